"""A memory plan as one self-contained web page."""

import base64
import hashlib
import html
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2

_SCRIPTS = ("common.js", "arena.js", "graph.js", "details.js", "page.js")
_LISTED_AT_PEAK = 6


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _paragraphs(sources: Mapping[int, str]) -> tuple[list[str], dict[int, list[int]]]:
    """Kernels have much text in common: each paragraph once, and each source as a list of their numbers."""
    numbers: dict[str, int] = {}
    split = {
        kernel: [numbers.setdefault(paragraph, len(numbers)) for paragraph in source.strip().split("\n\n")]
        for kernel, source in sources.items()
    }
    return list(numbers), split


def render(plan: Mapping[str, Any], sources: Sequence[str]) -> str:
    """`plan` is what `inspect --json` prints."""
    used = (number for step in plan["kernels"] for number in (step["kernel"], *step["calls"]))
    paragraphs, split = _paragraphs({number: sources[number] for number in used})
    at_peak = [
        {"number": number, **buffer}
        for number, buffer in enumerate(plan["buffers"])
        if buffer["first"] <= plan["peak_step"] <= buffer["last"]
    ]
    at_peak.sort(key=lambda buffer: -buffer["size"])
    script = "\n".join(map(_read, _SCRIPTS))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_read("page.html.j2")).render(
        plan,
        data={**plan, "paragraphs": paragraphs, "sources": split},
        largest=at_peak[:_LISTED_AT_PEAK],
        others=at_peak[_LISTED_AT_PEAK:],
        style=_read("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def framed(page: str) -> str:
    """The page as a piece of another, such as a notebook, whose styles and scripts it cannot touch."""
    style = "width: 100%; height: 760px; border: 0; resize: vertical"
    return f'<iframe title="Memory plan" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
