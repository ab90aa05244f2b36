"""From a deploy net to the nets that learn other classes with its features."""

from collections.abc import Mapping
from copy import deepcopy

from demitasse.apps.image_model import ImageModel
from demitasse.protos.schema import Message, message_class
from demitasse.support.errors import Error, quoted, suggestion

_LEARNED = {"Convolution": "convolution_param", "InnerProduct": "inner_product_param"}
_NEW_LAYER_RATE = 20  # times that of the layers which have learned already


def _layer(name: str, kind: str, *bottoms: str, **settings: object) -> Message:
    return message_class("caffe.LayerParameter")(name=name, type=kind, bottom=bottoms, top=[name], **settings)


def _net(model: ImageModel, layers: list[Message]) -> Message:
    return message_class("caffe.NetParameter")(name=model.net.name, layer=layers)


def _body(model: ImageModel, classes: int) -> tuple[list[Message], Message]:
    """The layers from the input to the scores, and the new one among them."""
    protos = [layer.proto for layer in model.net.layers[: -1 if model.gives_probabilities else None]]
    layers = [deepcopy(proto) for proto in protos if proto.type != "Input"]
    for layer in layers:
        layer.ClearField("include")
        layer.ClearField("exclude")
    new = next(layer for layer in reversed(layers) if layer.name == model.scoring_layer.name)
    new.name += "_new"  # so that the old weights pass it by
    settings = getattr(new, _LEARNED[new.type])
    settings.num_output = classes
    settings.ClearField("bias_filler")
    settings.weight_filler.CopyFrom(type(settings.weight_filler)(type="gaussian", std=0.01))
    return layers, new


def tied_to_size(model: ImageModel) -> str | None:
    """The layer, if any, whose old weights would not fit an input of another size."""
    for layer in (layer.proto for layer in model.net.layers):
        if layer.pooling_param.global_pooling or layer.name == model.scoring_layer.name:
            break
        if layer.type == "InnerProduct":
            return str(layer.name)
    return None


def deploy_net(model: ImageModel, classes: int) -> Message:
    layers, _ = _body(model, classes)
    source = _layer(model.net.fed[0], "Input", input_param={"shape": [{"dim": [1, *model.preprocessing.shape]}]})
    return _net(model, [source, *layers, _layer("prob", "Softmax", layers[-1].top[0])])


def training_net(
    model: ImageModel, classes: int, data: Message, pretrained: Mapping[str, int], freeze: str | None
) -> Message:
    """`pretrained` has the number of blobs of each layer that will be copied. Those up to `freeze` stay as they are."""
    layers, new = _body(model, classes)
    names = [layer.name for layer in layers[: layers.index(new)]]
    if freeze is not None and freeze not in names:
        raise Error(f"there is no layer {quoted(freeze)} before the last to freeze up to{suggestion(freeze, names)}")
    frozen = names[: names.index(freeze) + 1] if freeze else []
    for layer in layers:
        if layer.type == "BatchNorm":
            # Small batches of a few classes would spoil good statistics. New ones must settle within a short run.
            layer.batch_norm_param.use_global_stats = bool(pretrained)
            layer.batch_norm_param.moving_average_fraction = 0.9
        elif layer is new and pretrained:
            _set_rate(layer, 1 + getattr(new, _LEARNED[new.type]).bias_term, _NEW_LAYER_RATE)
        elif layer.name in frozen:
            _set_rate(layer, pretrained.get(layer.name, 0), 0)
        elif layer.type in _LEARNED and not (settings := getattr(layer, _LEARNED[layer.type])).HasField(
            "weight_filler"
        ):
            settings.weight_filler.type = "msra"  # deploy nets often have none, which means zeros
    data = deepcopy(data)
    data.top[0] = model.net.fed[0]
    return _net(model, [data, *layers, _layer("loss", "SoftmaxWithLoss", layers[-1].top[0], data.top[1])])


def _set_rate(layer: Message, blobs: int, rate: float) -> None:
    del layer.param[:]
    for _ in range(blobs):
        layer.param.add(lr_mult=rate)
