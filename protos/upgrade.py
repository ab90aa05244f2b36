"""Bringing the older generations of net and solver definition to the current one."""

import warnings

from demitasse.protos.schema import Message, enum_name
from demitasse.support.errors import Error, quoted, suggestion

# V1 type names that are not simply their words capitalised.
_V1_TYPES = {
    "ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "BNLL": "BNLL", "HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col", "LRN": "LRN", "MVN": "MVN", "NONE": "", "RELU": "ReLU", "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}  # fmt: skip
_V0_TYPES = {"conv": "CONVOLUTION", "images": "IMAGE_DATA", "innerproduct": "INNER_PRODUCT", "pool": "POOLING"}
_V0_FIELDS = {
    "batchsize": "batch_size", "biasterm": "bias_term", "cropsize": "crop_size", "kernelsize": "kernel_size",
    "meanfile": "mean_file", "shuffle_images": "shuffle",
}  # fmt: skip
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")
_TRANSFORMING = {"Data": "data_param", "ImageData": "image_data_param", "WindowData": "window_data_param"}
_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")  # in the order of the old enum


def upgrade_solver(solver: Message) -> None:
    """Upgrade in place, with the nets that it embeds."""
    if solver.HasField("solver_type"):
        if solver.HasField("type"):
            raise Error("it has both `type` and the older `solver_type`; keep only `type`")
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")
    for net in (solver.net_param, solver.train_net_param, *solver.test_net_param):
        if net.ListFields():  # touching an absent one would make it present
            upgrade_net(net)


def upgrade_net(net: Message) -> list[int | None]:
    """Upgrade in place. For each resulting layer, return its position in the file, or None for `input` fields."""
    if net.layer and net.layers:
        raise Error("it mixes `layer` blocks with the older `layers` blocks; use one kind throughout")
    origins: list[int | None] = list(range(len(net.layer)))
    for layer in net.layer:
        _check_transform(layer)
    for position, old in _absorb_padding(net.layers):
        if old.HasField("layer"):
            _v0_to_v1(old)
        _v1_to_current(old, net.layer.add())
        _move_transform(net.layer[-1])
        origins.append(position)
    net.ClearField("layers")
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    if net.input:
        _inputs_to_layer(net)
        origins.insert(0, None)
    return origins


def _assign(message: Message, field: str, value: Message) -> None:
    current = getattr(message, field)
    if hasattr(current, "extend"):
        current.extend(value if hasattr(value, "extend") else [value])
    elif hasattr(current, "CopyFrom"):
        current.CopyFrom(value)
    else:
        setattr(message, field, value)


def _absorb_padding(layers: Message) -> list[tuple[int, Message]]:
    """V0 padded in a layer of its own, which becomes the `pad` of the layers that read it."""
    kept = []
    padded: dict[str, Message] = {}
    for position, old in enumerate(layers):
        if old.layer.type == "padding":
            if len(old.bottom) != 1 or len(old.top) != 1:
                raise Error(f"padding layer {quoted(old.layer.name)} needs one bottom and one top")
            padded[old.top[0]] = old
            continue
        for index, bottom in enumerate(old.bottom):
            if bottom in padded:
                if old.layer.type not in ("conv", "pool"):
                    raise Error(f"layer {quoted(old.layer.name)} reads a padding layer, as only conv and pool may")
                old.layer.pad, old.bottom[index] = padded[bottom].layer.pad, padded[bottom].bottom[0]
        for top in old.top:
            padded.pop(top, None)
        kept.append((position, old))
    return kept


def _v0_to_v1(old: Message) -> None:
    v0 = old.layer
    kind = _V0_TYPES.get(v0.type, v0.type.upper())
    if kind not in (known := old.LayerType.keys()):
        hint = suggestion(v0.type, [*_V0_TYPES, *(name.lower() for name in known)])
        raise Error(f"layer {quoted(v0.name)}: unknown type {quoted(v0.type)}{hint}")
    old.type = old.LayerType.Value(kind)
    settings = getattr(old, f"{kind.lower()}_param", None)
    for descriptor, value in v0.ListFields():
        field = _V0_FIELDS.get(descriptor.name, descriptor.name.removeprefix("det_"))
        if field in ("name", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param"):
            _assign(old, field, value)
        elif field in _TRANSFORM_FIELDS:
            _assign(old.transform_param, field, value)
        elif field != "type" and hasattr(settings, field):  # Caffe also drops a field that the type has no use for
            _assign(settings, field, value)
    old.ClearField("layer")


def _v1_to_current(old: Message, layer: Message) -> None:
    kind = enum_name(old, "type")
    layer.type = _V1_TYPES.get(kind, kind.title().replace("_", ""))
    per_blob = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}
    for descriptor, value in old.ListFields():
        if descriptor.name in per_blob:
            for index, setting in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, per_blob[descriptor.name], setting)
        elif descriptor.name != "type":
            _assign(layer, descriptor.name, value)


def _move_transform(layer: Message) -> None:
    if layer.type in _TRANSFORMING:
        settings = getattr(layer, _TRANSFORMING[layer.type])
        for field in filter(settings.HasField, _TRANSFORM_FIELDS):
            _assign(layer.transform_param, field, getattr(settings, field))
            settings.ClearField(field)


def _check_transform(layer: Message) -> None:
    """In a `layer` block Caffe leaves the old transform fields where they are, and does not read them there."""
    if layer.type not in _TRANSFORMING:
        return
    settings = getattr(layer, block := _TRANSFORMING[layer.type])
    for field in filter(settings.HasField, _TRANSFORM_FIELDS):
        if (layer.type, field) == ("WindowData", "scale"):  # the one that it does read
            layer.transform_param.scale = settings.scale
        elif getattr(settings, field) != getattr(layer.transform_param, field):
            warnings.warn(
                f"layer {quoted(layer.name)}: {block}.{field} is ignored, as in Caffe; move it to transform_param",
                stacklevel=1,
            )


def _inputs_to_layer(net: Message) -> None:
    shapes = [shape.dim for shape in net.input_shape]
    shapes = shapes or [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim) - 3, 4)]
    if len(shapes) != len(net.input) or (len(net.input_dim) % 4 and not net.input_shape):
        raise Error(
            f"each `input` needs one `input_shape` or four `input_dim`, but there are {len(net.input)} input, "
            f"{len(net.input_shape)} input_shape and {len(net.input_dim)} input_dim"
        )
    layer = type(net)().layer.add(name="input", type="Input", top=net.input)
    for dims in shapes:
        layer.input_param.shape.add(dim=dims)
    net.layer.insert(0, layer)
    for field in ("input", "input_shape", "input_dim"):
        net.ClearField(field)
