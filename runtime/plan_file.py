"""The plan file. docs/plans.md describes its format."""

import dataclasses
import hashlib
import json
import mmap
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from demitasse.protos.matching import Slots
from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan, Platform
from demitasse.runtime.program import ALIGNMENT, Buffer, Count, Program, Step
from demitasse.runtime.session import pack
from demitasse.support import sizes
from demitasse.support.errors import Error
from demitasse.support.files import StrPath, reading, replacing

MAGIC = b"DEMIPLAN"
VERSION = 1
_PREFIX = struct.Struct("<8sIIQQ32s")  # magic, version, bytes of header, of code and of arrays, checksum
_PAGE = 4096
_RECORDS = {kind.__name__: kind for kind in (Buffer, Count, sizes.Guard, Platform, Program, Slots, Step)}


@dataclass(frozen=True)
class Stored:
    plan: Plan
    prepared: Mapping[str, Array] | None  # None in a plan compiled without weights
    state: Mapping[str, Array]


def _tuples(data: Any) -> Any:
    return tuple(map(_tuples, data)) if isinstance(data, list) else data


def _encode_header(header: dict[str, Any]) -> bytes:
    """Two lines of JSON: the atoms that sizes are made of, then the header."""
    codec = sizes.SizeCodec()

    def encode(thing: Any) -> Any:
        if isinstance(thing, sizes.Expr):
            return {"Size": codec.encode(thing)}
        return {type(thing).__name__: [getattr(thing, field.name) for field in dataclasses.fields(thing)]}

    body = json.dumps(header, default=encode, separators=(",", ":"))
    return zlib.compress(f"{json.dumps(codec.atoms)}\n{body}".encode(), 1)


def _decode_header(data: bytes) -> Any:
    atoms, body = zlib.decompress(data).split(b"\n")
    codec = sizes.SizeCodec(json.loads(atoms))

    def decode(record: dict[str, Any]) -> Any:
        if len(record) != 1:
            return record
        ((kind, contents),) = record.items()
        return codec.decode(contents) if kind == "Size" else _RECORDS[kind](*_tuples(contents))

    return json.loads(body, object_hook=decode)


def _checksum(front: bytes, arrays: mmap.mmap, start: int) -> bytes:
    """SHA-256 of the header and code, and of a sum for each page of the arrays: that much runs at memory speed."""
    pages = np.frombuffer(arrays, "<u8", offset=start).reshape(-1, _PAGE // 8)
    return hashlib.sha256(front + pages.sum(axis=1).astype("<u8").tobytes()).digest()


def write_plan(path: StrPath, stored: Stored) -> None:
    plan = stored.plan
    groups = {"constants": plan.constants, "state": stored.state, "prepared": stored.prepared or {}}
    header = {
        **{field.name: getattr(plan, field.name) for field in dataclasses.fields(plan) if field.name != "constants"},
        "libraries": [len(library) for library in plan.libraries],
        "has_weights": stored.prepared is not None,
        "arrays": [(group, name, array.shape) for group, arrays in groups.items() for name, array in arrays.items()],
    }
    text = _encode_header(header)
    code = b"".join(plan.libraries)
    code += bytes(-(_PREFIX.size + len(text) + len(code)) % _PAGE)
    with replacing(path, durable=False) as file:
        file.write(bytes(_PREFIX.size) + text + code)
        start = file.tell()
        for arrays in groups.values():
            for array in arrays.values():
                file.write(array.reshape(-1).data)
                file.write(bytes(-file.tell() % ALIGNMENT))
        file.write(bytes(-file.tell() % _PAGE))
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            prefix = (MAGIC, VERSION, len(text), len(code), len(mapped) - start, _checksum(text + code, mapped, start))
        file.seek(0)
        file.write(_PREFIX.pack(*prefix))


def is_plan(path: StrPath) -> bool:
    with reading(path) as file:
        return file.read(len(MAGIC)) == MAGIC


def read_plan(path: StrPath) -> Stored:
    """Checks the whole file and maps its arrays. It loads none of the machine code."""
    with reading(path) as file:
        prefix = file.read(_PREFIX.size)
        if not prefix.startswith(MAGIC):
            raise Error(f"{path}: this is not a plan; `demitasse compile` makes one from a prototxt")
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _, version, text_bytes, code_bytes, array_bytes, checksum = _PREFIX.unpack(prefix.ljust(_PREFIX.size, b"\0"))
    if version > VERSION:
        raise Error(
            f"{path}: it has plan format {version}, and this demitasse reads up to {VERSION}; upgrade demitasse"
        )
    start = _PREFIX.size + text_bytes + code_bytes
    if len(mapped) != start + array_bytes:
        raise Error(
            f"{path}: the plan is cut short or damaged: it has {len(mapped):,} of {start + array_bytes:,} bytes"
        )
    front = mapped[_PREFIX.size : start]
    if version < 1 or array_bytes % _PAGE or _checksum(front, mapped, start) != checksum:
        raise Error(f"{path}: the plan is damaged: its checksum does not match")
    try:
        return _unpack(_decode_header(front[:text_bytes]), front[text_bytes:], mapped, start)
    except (zlib.error, ValueError, LookupError, TypeError) as error:
        raise Error(f"{path}: the plan's header is damaged: {error}") from None


def _unpack(header: dict[str, Any], code: bytes, mapped: mmap.mmap, start: int) -> Stored:
    shapes = {f"{group} {name}": tuple(shape) for group, name, shape in header.pop("arrays")}
    groups: dict[str, dict[str, Array]] = {"constants": {}, "state": {}, "prepared": {}}
    for key, array in pack(shapes, np.frombuffer(mapped, np.float32, offset=start))[0].items():
        group, _, name = key.partition(" ")
        groups[group][name] = array
    ends = np.cumsum([0, *header.pop("libraries")]).tolist()
    libraries = tuple(code[first:last] for first, last in pairwise(ends))
    prepared = groups["prepared"] if header.pop("has_weights") else None
    plan = Plan(
        **{key: _tuples(item) for key, item in header.items()}, constants=groups["constants"], libraries=libraries
    )
    return Stored(plan, prepared, {name: array.copy() for name, array in groups["state"].items()})
