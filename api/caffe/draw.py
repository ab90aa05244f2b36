"""Drawing a NetParameter with Graphviz."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from demitasse.protos.schema import Message, enum_name
from demitasse.protos.text import net_file
from demitasse.support.errors import Error, printable, quoted
from demitasse.support.files import StrPath, replacing

_DIRECTIONS = ("LR", "RL", "TB", "BT")
_TEXT_FORMATS = ("raw", "dot", "gv")
_COLOURS = {"Convolution": "#f6b8a8", "Deconvolution": "#f6b8a8", "InnerProduct": "#d9c2f0", "Pooling": "#fbdf9d"}
_IN_PLACE_COLOUR, _OTHER_COLOUR = "#c5e6c0", "#bcd6f2"


def _label(*lines: str) -> str:
    """Graphviz reads both backslash escapes and HTML entities in a label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'


def _window(settings: Message) -> str:
    given = {field.name: value for field, value in settings.ListFields()}
    parts = ["global"] if given.get("global_pooling") else []
    for stem in ("kernel", "stride", "pad", "dilation", "group"):
        values = [given[key] for key in (stem, f"{stem}_size", f"{stem}_h", f"{stem}_w") if key in given]
        if sizes := [size for value in values for size in ([value] if isinstance(value, int) else value)]:
            parts.append(f"{stem} {'x'.join(map(str, sizes))}")
    return ", ".join(parts)


def _description(layer: Message, display_lrm: bool) -> Iterator[str]:
    yield layer.name
    if layer.type == "Pooling":
        yield f"{enum_name(layer.pooling_param, 'pool')} Pooling"
    else:
        outputs = layer.convolution_param.num_output or layer.inner_product_param.num_output
        yield f"{layer.type}, {outputs} outputs" if outputs else layer.type
    yield _window(layer.pooling_param) or _window(layer.convolution_param)
    if layer.data_param.batch_size:
        yield f"batch {layer.data_param.batch_size}"
    if display_lrm and layer.param:
        yield "lr_mult " + ", ".join(f"{spec.lr_mult:g}" for spec in layer.param)


def _may_run(layer: Message, phase: int) -> bool:
    """At some stage and level."""
    if layer.include:
        return any(rule.phase == phase or not rule.HasField("phase") for rule in layer.include)
    return type(layer)(exclude=[{"phase": phase}]).exclude[0] not in layer.exclude


def dot_text(caffe_net: Message, rankdir: str = "LR", phase: int | None = None, display_lrm: bool = False) -> str:
    """The net in Graphviz's language: boxes for layers and ovals for blobs. Without `phase`, every layer is shown."""
    if rankdir not in _DIRECTIONS:
        raise Error(f"rankdir is {rankdir!r} but must be one of {', '.join(_DIRECTIONS)}")
    lines = [f"rankdir={rankdir}", 'node [fontname="Helvetica", style=filled, fillcolor="#eeeeee"]']
    writers: dict[str, str] = {}  # by blob: its own node, or that of the last layer to change it in place

    def node_of(blob: str) -> str:
        if blob not in writers:
            writers[blob] = f"blob{len(writers)}"
            lines.append(f"{writers[blob]} [label={_label(blob)}]")
        return writers[blob]

    for index, layer in enumerate(net_file(caffe_net, "the net to draw").net.layer):
        if phase is not None and not _may_run(layer, phase):
            continue
        node, in_place = f"layer{index}", set(layer.top) & set(layer.bottom)
        colour = _IN_PLACE_COLOUR if in_place else _COLOURS.get(layer.type, _OTHER_COLOUR)
        label = _label(*filter(None, _description(layer, display_lrm)))
        lines.append(f'{node} [label={label}, shape=box, fillcolor="{colour}"]')
        edges = [f"{node_of(bottom)} -> {node}" for bottom in layer.bottom]
        edges += [f"{node} -> {node_of(top)}" for top in layer.top if top not in in_place]
        lines.extend(edges)
        writers.update(dict.fromkeys(in_place, node))
    return f"digraph {_label(caffe_net.name or 'Net')} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def draw_net(
    caffe_net: Message, rankdir: str, ext: str = "png", phase: int | None = None, display_lrm: bool = False
) -> bytes:
    """An image in any format that Graphviz writes. "raw", "dot" and "gv" are its input, and do not need it."""
    source = dot_text(caffe_net, rankdir, phase, display_lrm).encode()
    if ext in _TEXT_FORMATS:
        return source
    try:
        result = subprocess.run(["dot", f"-T{ext}"], input=source, capture_output=True)
    except OSError as error:
        raise Error(
            f"drawing an image needs Graphviz's `dot` ({error.strerror}); install Graphviz, or write a .dot file"
        ) from None
    if result.returncode:
        raise Error(f"Graphviz could not draw a {quoted(ext)} image: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def draw_net_to_file(
    caffe_net: Message, filename: StrPath, rankdir: str = "LR", phase: int | None = None, display_lrm: bool = False
) -> None:
    """In the format that the file's extension names."""
    if not (extension := Path(filename).suffix[1:].lower()):
        raise Error(f"{filename}: its name must end in the format to draw, such as .svg, .png or .dot")
    image = draw_net(caffe_net, rankdir, extension, phase, display_lrm)
    with replacing(filename) as file:
        file.write(image)
