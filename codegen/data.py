"""The C source of the data layers' kernels."""

from demitasse.codegen.emit import templates
from demitasse.codegen.targets import Target


def data_source(target: Target) -> str:
    return templates().get_template("data.j2").render(target=target)
