import runpy

from helpers import ROOT


def test_the_list_of_layers_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "layer_docs.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/layer_docs.py"
