"""Reading prototxt files."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from google.protobuf import text_format

from demitasse.protos import custom
from demitasse.protos.schema import POOL, Message, message_class
from demitasse.protos.upgrade import upgrade_net, upgrade_solver
from demitasse.support.errors import Error, quoted, suggestion
from demitasse.support.files import StrPath, read_text

MOST_NESTING = 32
MOST_LAYERS = 100_000

_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|[{}<>\n]""")


@dataclass(frozen=True)
class NetFile:
    """A net in the current format, and the line on which each of its layers starts."""

    path: str
    net: Message
    lines: tuple[int, ...]


def read_net(path: StrPath) -> NetFile:
    text, starts = _read_text(path)
    net = _parse(text, "caffe.NetParameter", path)
    origins = _upgrade_layers(net, path)
    layers, inputs = starts.get("layer") or starts.get("layers", []), starts.get("input_shape", [1])
    return NetFile(str(path), net, tuple(inputs[0] if origin is None else layers[origin] for origin in origins))


def net_file(message: Message, path: StrPath) -> NetFile:
    """An upgraded copy of a net that is part of the file at `path`. A message keeps no positions: its lines are 0."""
    net = copy.deepcopy(message)
    return NetFile(str(path), net, (0,) * len(_upgrade_layers(net, path)))


def read_solver(path: StrPath) -> Message:
    """A SolverParameter in the current format, as are the nets embedded in it."""
    solver = _parse(_read_text(path)[0], "caffe.SolverParameter", path)
    with _naming(path):
        upgrade_solver(solver)
    return solver


@contextmanager
def _naming(path: StrPath) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _upgrade_layers(net: Message, path: StrPath) -> list[int | None]:
    with _naming(path):
        origins = upgrade_net(net)
        if not origins:
            raise Error("it defines no layers")
    return origins


def _read_text(path: StrPath) -> tuple[str, dict[str, list[int]]]:
    """The text and where its blocks start. Parsing is slow, so its limits are checked first."""
    text = read_text(path, "a prototxt")
    return text, _block_lines(text, path)


def _parse(text: str, message_name: str, path: StrPath, with_plugins: bool = False) -> Message:
    try:
        message = text_format.Parse(_with_extensions(text), message_class(message_name)())
    except text_format.ParseError as error:
        if not with_plugins and '"caffe.LayerParameter" has no field' in str(error):
            custom.load_plugins()
            return _parse(text, message_name, path, with_plugins=True)
        raise Error(f"{path}:{error.GetLine() or text.count(chr(10)) + 1}: {_explain(str(error))}") from None
    if missing := message.FindInitializationErrors():
        raise Error(f"{path}: required field {missing[0]} is missing")
    return message


def _with_extensions(text: str) -> str:
    """The text with the blocks of users' own layers spelt as protobuf spells extensions."""
    enclosing, field = [""], ""

    def respelt(match: re.Match[str]) -> str:
        nonlocal field
        token = match[0]
        if token in "{<":
            enclosing.append(field)
        elif token in "}>" and len(enclosing) > 1:
            field = enclosing.pop()
        elif token.isidentifier():
            field = token
        return f"[{custom.BLOCKS[token].full_name}]" if token in custom.BLOCKS and enclosing[-1] == "layer" else token

    return _TOKEN.sub(respelt, text) if any(name in text for name in custom.BLOCKS) else text


def _explain(complaint: str) -> str:
    if found := re.search(r'Message type "([\w.]+)" has no field named "(.*)"', complaint):
        kind = POOL.FindMessageTypeByName(found[1])
        is_block = kind.name == "LayerParameter" and found[2].endswith("_param")
        nearest = suggestion(found[2], [*kind.fields_by_name, *(custom.BLOCKS if is_block else ())])
        return f"{kind.name} has no field {quoted(found[2])}{nearest}" + f" ({custom.ADVICE})" * is_block
    if found := re.search(r'Enum type "([\w.]+)" has no value named (.*)\.', complaint):
        enum = POOL.FindEnumTypeByName(found[1])
        return f"{found[2]} is not a {enum.name}; choose from {', '.join(enum.values_by_name)}"
    complaint = re.sub(r"^\d+:\d+ : ", "", complaint)
    return complaint if len(complaint) < 300 else f"{complaint[:100]} ... {complaint[-150:]}"


def _block_lines(text: str, path: StrPath) -> dict[str, list[int]]:
    """Where each outermost block starts, by field name. The protobuf parser keeps no positions."""
    starts: dict[str, list[int]] = {}
    line, depth, layers, field, latest = 1, 0, 0, "", ""
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "{<":
            if depth == 0:
                starts.setdefault(field, []).append(line)
            depth += 1
            layers += (field if depth == 1 else latest) in ("layer", "layers")
            if depth > MOST_NESTING:
                raise Error(f"{path}:{line}: its blocks are nested too deeply; the limit is {MOST_NESTING}")
            if layers > MOST_LAYERS:
                raise Error(f"{path}:{line}: it has too many layers; the limit is {MOST_LAYERS:,}")
        elif token in "}>":
            depth -= 1
        elif token.isidentifier():
            field, latest = field if depth else token, token
    return starts
