"""The page in Chromium, against what `inspect --json` prints."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

import demitasse
from demitasse import models
from demitasse.commands.main import main
from helpers import SMALL_NET, conv, inputs, layer, write

pytestmark = pytest.mark.needs("chromium")

BOXES = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Nothing on it may fail, complain or be fetched."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 1400}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def show(page, folder, capsys):
    def open_page(text, *options, path="net.prototxt"):
        write("net.prototxt", text)
        assert main(["inspect", path, "--html", "plan.html", *options]) == 0
        assert main(["inspect", path, "--json", *options]) == 0
        page.goto((folder / "plan.html").as_uri())
        return json.loads(capsys.readouterr().out)

    return open_page


def chosen(page):
    step = int(page.locator("#steps .chosen").get_attribute("data-step"))
    assert page.inner_text("#details h2").startswith(f"Step {step}:")
    return step


def test_the_totals_and_the_peak(page, show):
    plan = show(str(models.lenet(64)))
    shown = [int(node.get_attribute("value")) for node in page.locator("#totals data").all()]
    ours, rest = plan["arena_bytes"] + plan["io_bytes"], ("arena", "io", "weight", "total")
    assert shown == [ours, ours, plan["unplanned_bytes"], *(plan[f"{name}_bytes"] for name in rest)]
    assert page.locator("#totals dd data").nth(1).inner_text() == "203 kB"  # 64 x (784 + 10) floats
    at_peak = [int(node.get_attribute("value")) for node in page.locator("#peak td data").all()]
    assert sum(at_peak) == plan["lower_bound_bytes"]
    assert chosen(page) == plan["peak_step"]


def test_the_map_is_to_scale_and_names_buffers_on_hover(page, show):
    plan = show(str(models.lenet(64)))
    area, boxes = page.locator("#map .grid").bounding_box(), page.locator("#map .buffer").evaluate_all(BOXES)
    pitch, floor = area["width"] / len(plan["kernels"]), area["y"] + area["height"]
    scale = (floor - min(box["top"] for box in boxes)) / plan["arena_bytes"]
    hovered = 0
    for buffer, box in zip(plan["buffers"], boxes, strict=True):
        left, right = (area["x"] + step * pitch for step in (buffer["first"], buffer["last"] + 1))
        top, bottom = (floor - offset * scale for offset in (buffer["offset"] + buffer["size"], buffer["offset"]))
        # Boxes are drawn with gaps between them, and some with outlines.
        assert [box[side] for side in ("left", "right", "top", "bottom")] == pytest.approx(
            [left, right, top, bottom], abs=4
        )
        if box["height"] > 4:
            page.mouse.click(box["x"] + 5, box["y"] + box["height"] / 2)
            assert page.inner_text("#tip b") == buffer["name"]
            assert f"at offset {buffer['offset']:,} " in page.inner_text("#tip")
            assert chosen(page) == buffer["first"]
            hovered += 1
    assert hovered >= 2
    page.hover("h1")
    assert page.is_hidden("#tip")


@pytest.mark.parametrize("target", ["native", "sm_90"])
def test_each_step_shows_its_layers_and_its_source(page, show, target):
    plan = show(SMALL_NET, "--target", target)
    sources = demitasse.compile("net.prototxt", target=target).plan.sources
    assert ["conv", "relu"] in [step["layers"][:2] for step in plan["kernels"]]
    for step, row in zip(plan["kernels"], page.locator("#steps li").all(), strict=True):
        assert row.locator(".fused span").all_inner_texts() == step["layers"]
        row.click()
        assert chosen(page) == step["step"]
        lines = page.locator("#code pre div").all_text_contents()
        assert list(filter(None, lines)) == list(filter(None, sources[step["kernel"]].strip().splitlines()))


def test_search_keys_and_links(page, show):
    plan = show(SMALL_NET)
    matches = [step["step"] for step in plan["kernels"] if "prob" in step["layers"]]
    page.fill("#search", "PROB")
    for position, step in enumerate(matches, 1):
        assert (chosen(page), page.inner_text("#matches")) == (step, f"{position} of {len(matches)}")
        page.press("#search", "Enter")
    page.fill("#search", "(")
    assert page.inner_text("#matches") == "no match"
    for key, step in [("Home", 0), ("ArrowUp", 0), ("ArrowDown", 1), ("End", len(plan["kernels"]) - 1)]:
        page.press("#graph", key)
        assert chosen(page) == step
    page.locator("#details .link").first.click()
    assert chosen(page) == plan["kernels"][-1]["after"][0]


def test_a_long_training_step_at_any_width(page, show):
    write("solver.prototxt", 'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" clip_gradients: 1')
    plan = show(str(models.resnet18(2, train=True)), path="solver.prototxt")
    assert "One training step" in page.inner_text("header")
    assert page.locator("#map .buffer").count() == len(plan["buffers"]) > 300
    page.fill("#zoom", "1")
    page.press("#graph", "End")
    for width in (360, 800, 1600):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("new Promise(done => requestAnimationFrame(done))")  # which follows the resize event
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        rows, dots = (page.locator(kind).evaluate_all(BOXES) for kind in ("#steps li", "#rails circle"))
        assert [dot["top"] + dot["bottom"] for dot in dots] == pytest.approx(
            [row["top"] + row["bottom"] for row in rows], abs=3
        )
        for inner, outer, start, end in [
            (".chosen", "#graph", "top", "bottom"),
            (".cursor", "#scroller", "left", "right"),
        ]:
            (mark,), (window,) = (page.locator(kind).evaluate_all(BOXES) for kind in (inner, outer))
            assert window[start] - 1 <= mark[start] < mark[end] <= window[end] + 1


@pytest.mark.parametrize(
    "text", [inputs(x=(2, 3)), inputs(x=(2, 3)) + layer("AbsVal"), inputs(x=(0, 3)) + layer("TanH")]
)
def test_a_net_with_an_empty_arena(page, show, text):
    show(text)
    assert page.inner_text("#peak h2") == "Nothing is stored between steps"
    assert page.is_hidden("#arena")


def test_it_follows_the_colour_scheme(page, show):
    show(SMALL_NET)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ink, paper = (
            page.evaluate(f"Number(getComputedStyle(document.body).{part}.match(/\\d+/))")
            for part in ("color", "backgroundColor")
        )
        assert (paper - ink if scheme == "light" else ink - paper) > 150


@pytest.mark.parametrize(
    "name", ["</script><u>x</u>", "<!--<script>", "\"'><u>&amp;{{ 7 }}${7}é", "</title></style><u>"]
)
def test_names_stay_text_alone_and_in_a_notebook(page, show, name):
    spelt = "".join(f"\\{byte:03o}" for byte in name.encode())
    text = 'name: "NAME"' + inputs(inNAME=(1, 2, 6, 6)) + conv("inNAME", "NAME", 3) + conv("NAME", "outNAME", 2)
    show(text.replace("NAME", spelt))

    def check(document):
        assert document.locator("h1").inner_text() == name
        assert document.locator(".blob b").all_inner_texts() == [f"in{name}", f"out{name}"]
        assert document.locator(".fused span").first.inner_text() == name
        document.locator("#peak tr", has_text=name).first.hover()
        assert document.locator("#tip b").inner_text() == name
        assert (document.locator("u").count(), document.locator("script").count()) == (0, 2)

    check(page)
    cell = demitasse.compile("net.prototxt").memory._repr_html_()
    page.goto("about:blank")
    page.set_content(f"<h1>Notebook</h1>{cell}{cell}")
    for frame in page.locator("iframe").all():
        check(frame.content_frame)
    assert page.locator("body > *").count() == 3
