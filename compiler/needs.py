"""Which gradients Caffe computes, given a net's loss weights, `lr_mult`, `propagate_down` and `force_backward`."""

from dataclasses import dataclass

from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.compiler.parameters import Parameters

# Bottoms that `force_backward` leaves alone, where that is not a loss's labels.
_UNFORCED = {
    "ContrastiveLoss": {2},
    "EuclideanLoss": set(),
    "InfogainLoss": {1, 2},
    "LSTM": {1},
    "LSTMUnit": {2},
    "RNN": {1},
}


@dataclass(frozen=True)
class Need:
    """Whether one layer passes a gradient to each of its bottoms, and to each of its blobs."""

    bottoms: tuple[bool, ...]
    blobs: tuple[bool, ...]


def backward_needs(net: NetDefinition, parameters: Parameters) -> list[Need]:
    learned: set[str] = set()  # blobs with something to learn before them
    wishes = []
    for position, layer in enumerate(net.layers):
        count = len(parameters.by_layer[position].keys) if position in parameters.by_layer else 0
        blobs = tuple(
            index >= len(layer.proto.param) or layer.proto.param[index].lr_mult != 0 for index in range(count)
        )
        bottoms = tuple(layer.proto.propagate_down) or tuple(bottom in learned for bottom in layer.bottoms)
        runs = any(blobs) or not learned.isdisjoint(layer.bottoms)
        learned.update(layer.tops * runs)
        wishes.append((runs, Need(bottoms, blobs)))
    needs: list[Need] = []
    under_loss: set[str] = set()
    cut_off: set[str] = set()
    for layer, (runs, need) in zip(net.layers[::-1], wishes[::-1], strict=True):
        counts = any(layer.loss_weights) or not under_loss.isdisjoint(layer.tops)
        under_loss.update(layer.bottoms * counts)
        skipped = not counts or (runs and cut_off.issuperset(layer.tops))
        bottoms = tuple(wanted and not skipped for wanted in need.bottoms)
        cut_off.update(name for name, wanted in zip(layer.bottoms, bottoms, strict=True) if not wanted)
        if net.force_backward:
            unforced = _UNFORCED.get(layer.proto.type, {1} if LAYER_TYPES[layer.proto.type].is_loss else set())
            needs.append(Need(tuple(b or i not in unforced for i, b in enumerate(bottoms)), (True,) * len(need.blobs)))
        else:
            needs.append(need if runs and not skipped else Need((False,) * len(bottoms), (False,) * len(need.blobs)))
    return needs[::-1]
