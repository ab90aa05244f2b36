"""Writing nets in Python.

n = NetSpec()
n.data = layers.Input(shape=dict(dim=[1, 3, 32, 32]))
n.pool = layers.Pooling(n.data, pool=params.Pooling.MAX, kernel_size=2)
prototxt = str(n.to_proto())
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from demitasse.caffe.proto import caffe_pb2
from demitasse.caffe.refusals import BadField, BadType, BadValue
from demitasse.protos.schema import Message
from demitasse.support.errors import quoted, suggestion


def param_name_dict() -> dict[str, str]:
    """For each layer type with settings of its own, the stem of their field: "InnerProduct" has "inner_product"."""
    stems: dict[str, str] = {}
    for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields:
        if field.name.endswith("_param"):  # a fork's field may reuse a message, but Caffe's own comes first
            stems.setdefault(field.message_type.name.removesuffix("Parameter"), field.name.removesuffix("_param"))
    return stems


_STEMS = param_name_dict()


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Set a field: a dict fills a message, and a repeated field takes a list or a single value."""
    kind = proto.DESCRIPTOR
    if name not in kind.fields_by_name:
        raise BadField(f"{kind.name} has no field {quoted(name)}{suggestion(name, kind.fields_by_name)}")
    field, nested = getattr(proto, name), kind.fields_by_name[name].message_type is not None
    repeated = hasattr(field, "extend")
    several = repeated and isinstance(val, Iterable) and not isinstance(val, str | bytes | Mapping)
    for item in val if several else [val]:
        if nested and isinstance(item, Mapping):
            target = field.add() if repeated else field
            for key, value in item.items():
                assign_proto(target, key, value)
            continue
        try:
            if repeated:
                field.append(item)
            elif nested:
                field.MergeFrom(item)
            else:
                setattr(proto, name, item)
        except (TypeError, ValueError) as error:
            refusal = BadType if isinstance(error, TypeError) else BadValue
            raise refusal(f"{kind.name}.{name} cannot be {item!r}: {error}") from None


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: Function, n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> Message:
        return to_proto(self)


class Function:
    """A layer that has no name yet."""

    def __init__(self, type_name: str, inputs: Sequence[Top], params: Mapping[str, Any]) -> None:
        for index, bottom in enumerate(inputs):
            if not isinstance(bottom, Top):
                raise BadType(f"bottom {index} of a {type_name} layer is a {type(bottom).__name__}, not one top")
        self.type_name, self.inputs, self.params = type_name, inputs, dict(params)
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))

    def configure(self, layer: Message) -> Message:
        """Put each keyword in the type's own settings if they have such a field, and otherwise in the layer."""
        own = getattr(layer, f"{_STEMS[self.type_name]}_param") if self.type_name in _STEMS else layer
        own_fields, layer_fields = own.DESCRIPTOR.fields_by_name, layer.DESCRIPTOR.fields_by_name
        for key, value in self.params.items():
            if key not in own_fields and key not in layer_fields:
                hint = suggestion(key, [*own_fields, *layer_fields])
                raise BadField(f"a {self.type_name} layer has no setting {quoted(key)}{hint}")
            assign_proto(own if key in own_fields else layer, key, value)
        return layer


def _inputs_first(ends: Iterable[Top | Function]) -> Iterator[Function]:
    """Depth first, with a stack of our own: nets are deeper than Python lets calls nest."""
    seen: set[Function] = set()
    stack = [(end.fn if isinstance(end, Top) else end, False) for end in ends][::-1]
    while stack:
        function, ready = stack.pop()
        if ready:
            yield function
        elif function not in seen:
            seen.add(function)
            stack += [(function, True), *((bottom.fn, False) for bottom in reversed(function.inputs))]


def _net(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> Message:
    net = caffe_pb2.NetParameter()
    unnamed: Counter[str] = Counter()
    made: dict[Function, Message] = {}

    def name_of(part: Top | Function, kind: str) -> str:
        if part not in names:
            unnamed[kind] += 1
            names[part] = f"{kind}{unnamed[kind]}"
        return names[part]

    for function in _inputs_first(ends):
        kind = function.type_name
        bottoms = [made[bottom.fn].top[bottom.n] for bottom in function.inputs]
        tops = bottoms if function.in_place else [name_of(top, kind) for top in function.tops]
        name = name_of(function.tops[0] if function.tops and function not in names else function, kind)
        made[function] = function.configure(net.layer.add(name=name, type=kind, bottom=bottoms, top=tops))
    return net


def to_proto(*tops: Top) -> Message:
    """A NetParameter of the layers that these tops need, named after their types."""
    return _net(tops, {})


class NetSpec:
    """Names the tops that are assigned to its attributes or keys."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __setattr__(self, name: str, value: Any) -> None:
        self.tops[name] = value

    __setitem__ = __setattr__

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __getattr__(self, name: str) -> Any:
        tops = vars(self).get("tops", {})  # absent while being copied or unpickled
        if name not in tops:
            raise BadField(f"the NetSpec has no top {quoted(name)}{suggestion(name, tops)}")
        return tops[name]

    def to_proto(self) -> Message:
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise BadType(f"{quoted(name)} in the NetSpec is a {type(top).__name__}, not one top of a layer")
        return _net(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """`layers.ReLU(bottom, ...)` gives the layer's top; its tops if `ntop` is over 1; the layer if `ntop` is 0."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("__"):
            raise AttributeError(type_name)

        def layer(*bottoms: Top, **settings: Any) -> Any:
            function = Function(type_name, bottoms, settings)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return layer


class Parameters:
    """`params.Pooling.MAX` is `caffe_pb2.PoolingParameter.MAX`."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(caffe_pb2, f"{type_name}Parameter")


layers, params = Layers(), Parameters()
