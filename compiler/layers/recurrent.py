"""Recurrent layers, unrolled over their time steps."""

from dataclasses import dataclass

from demitasse.compiler.layers.arithmetic import input_rows, linear
from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir.build import aligned, as_matrix, concat, narrow, reshape, sigmoid, stop, tanh, where
from demitasse.ir.value import Value

_MOST_STEPS = 10_000


@dataclass
class _Sequence:
    """What LSTM and RNN have in common. Every value is a matrix with one row per stream."""

    layer: Layer
    width: int
    drives: list[Value]  # the input's share of each step's gates
    continues: list[Value]  # 0 where a stream starts afresh
    hidden: list[Value]

    def finish(self, outputs: Value, hidden: list[Value]) -> list[Value]:
        streams = hidden[0].shape[0]
        tops = [reshape(outputs, (len(self.drives), streams, self.width))]
        if self.layer.proto.recurrent_param.expose_hidden:
            return tops + [stop(reshape(last, (1, streams, self.width))) for last in hidden]
        for state, last in zip(self.hidden, hidden, strict=True):
            self.layer.assign(state, last)
        return tops


def _sequence(layer: Layer, x: Value, cont: Value, extras: tuple[Value, ...], gates: int, names: str) -> _Sequence:
    p = layer.proto.recurrent_param
    width, exposed = layer.positive(p, "num_output"), len(names) * p.expose_hidden
    layer.require(x.rank, ">=", 3, "its first bottom needs axes for time, stream and input, but has {0}")
    layer.require(len(layer.proto.top), "==", 1 + exposed, "it has {0} tops but needs {1}")
    layer.require(len(extras), ">=", exposed, "it has {0} bottoms for its hidden state but needs {1}")
    layer.require(3 + exposed, ">=", 2 + len(extras), "it has {1} bottoms but takes at most {0}")
    steps, streams = layer.fixed(x.shape[0], "time steps"), x.shape[1]
    layer.require(steps, ">=", 1, "it has no time steps")
    layer.require(_MOST_STEPS, ">=", steps, "it has {1} time steps; the limit is {0}, so feed them in parts")
    x = layer.conform(x, (steps, *x.shape[1:]), "the input")
    cont = reshape(layer.conform(stop(cont), (steps, streams), "the continuation bottom"), (steps * streams, 1))
    rows = input_rows(layer, x, 2)
    weights = layer.parameter((gates * width, rows.shape[1]), p.weight_filler)
    driven = linear(rows, weights, layer.parameter((gates * width,), p.bias_filler))
    drives, continues = ([narrow(whole, 0, t * streams, streams) for t in range(steps)] for whole in (driven, cont))
    if len(extras) > exposed:
        static = input_rows(layer, extras[0], layer.axis(1, extras[0]))
        static = layer.conform(static, (streams, static.shape[1]), "the static input")
        share = linear(static, layer.parameter((gates * width, static.shape[1]), p.weight_filler))
        drives = [drive + share for drive in drives]
    if exposed:  # Caffe passes no gradient through these, in or out
        hidden = [
            as_matrix(layer.conform(stop(h), (1, streams, width), "the hidden state"), 2) for h in extras[-exposed:]
        ]
    else:
        hidden = [layer.state(name, (streams, width)) for name in names]
    return _Sequence(layer, width, drives, continues, hidden)


def _lstm_step(cell: Value, gates: Value, cont: Value) -> tuple[Value, Value]:
    width = cell.shape[-1]
    admit, forget, emit, candidate = (narrow(gates, gates.rank - 1, k * width, width) for k in range(4))
    cell = where(cont, cont * sigmoid(forget), 0) * cell + sigmoid(admit) * tanh(candidate)
    return cell, sigmoid(emit) * tanh(cell)


@layer_type("LSTM", tops=range(1, 4))
def lstm(layer: Layer, x: Value, cont: Value, *extras: Value) -> list[Value]:
    sequence = _sequence(layer, x, cont, extras, gates=4, names="hc")
    recurrent = layer.parameter((4 * sequence.width, sequence.width), layer.proto.recurrent_param.weight_filler)
    hidden, cell = sequence.hidden
    outputs = []
    for drive, continues in zip(sequence.drives, sequence.continues, strict=True):
        cell, hidden = _lstm_step(cell, linear(hidden * continues, recurrent) + drive, continues)
        outputs.append(hidden)
    return sequence.finish(concat(outputs, 0), [hidden, cell])


@layer_type("RNN", tops=range(1, 3))
def rnn(layer: Layer, x: Value, cont: Value, *extras: Value) -> list[Value]:
    p = layer.proto.recurrent_param
    sequence = _sequence(layer, x, cont, extras, gates=1, names="h")
    recurrent, output = (layer.parameter((sequence.width, sequence.width), p.weight_filler) for _ in range(2))
    states = list(sequence.hidden)
    for drive, continues in zip(sequence.drives, sequence.continues, strict=True):
        states.append(tanh(linear(states[-1] * continues, recurrent) + drive))
    bias = layer.parameter((sequence.width,), p.bias_filler)
    return sequence.finish(tanh(linear(concat(states[1:], 0), output, bias)), states[-1:])


@layer_type("LSTMUnit", tops=range(2, 3))
def lstm_unit(layer: Layer, cell: Value, gates: Value, cont: Value) -> tuple[Value, Value]:
    layer.rank(cell, 3)
    _, streams, width = cell.shape
    cell = layer.conform(cell, (1, streams, width), "the cell state")
    gates = layer.conform(gates, (1, streams, 4 * width), "the gate input")
    return _lstm_step(cell, gates, aligned(layer.conform(stop(cont), (1, streams), "the continuation bottom"), 0, 3))
