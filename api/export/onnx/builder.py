"""An ONNX graph in the making."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from demitasse.compiler.passes.static import Static
from demitasse.ir import ops
from demitasse.ir.evaluate import evaluate
from demitasse.ir.graph import Graph
from demitasse.ir.value import Value
from demitasse.runtime.native import Array
from demitasse.support.sizes import Expr, Guard, Size

BOOL, FLOAT, INT = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.INT64

type Tensor = str  # its name in the model
# An array or a float is a constant; a size, or a list or tuple of sizes, is a vector of integers; None is left out.
type Operand = Tensor | Value | NDArray[Any] | float | Size | Sequence[Size] | None


class Builder:
    """`builder.Relu(x)` adds a node and returns its result, and so for every ONNX operator.

    Equal nodes are made once, and whatever no output needs is dropped at the end, so rules need not be thrifty.
    """

    def __init__(self, graph: Graph, weights: Mapping[str, Array], guards: Iterable[Guard]) -> None:
        self.graph, self.weights, self.is_static = graph, weights, Static()
        self.opset = 13  # the oldest with Softmax over one axis; only a shape that holds a 0 needs 14
        self.scope = ""  # the layer that new names start with
        self.nodes: list[NodeProto] = []
        self.constants: dict[Tensor, Value | NDArray[Any]] = {}
        self.tensors: dict[Value | Expr, Tensor] = {}
        self._agreeing = {frozenset((guard.left, guard.right)) for guard in guards if guard.relation == "=="}
        self._made: dict[object, list[Tensor]] = {}
        self._names: dict[str, int] = {"": 0}

    def __getattr__(self, operator: str) -> Callable[..., Tensor]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *operands, **attributes: self.node(operator, operands, attributes)[0]

    def node(
        self, operator: str, operands: Iterable[Operand], attributes: Mapping[str, Any], results: int = 1
    ) -> list[Tensor]:
        inputs = [self.tensor(operand) for operand in operands]
        key = (operator, *inputs, repr(attributes))
        if key not in self._made:
            outputs = self._made[key] = [self.fresh(f"{self.scope}/{operator}") for _ in range(results)]
            self.nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return self._made[key]

    def fresh(self, wanted: str) -> Tensor:
        """This name, with a number after it if it is taken."""
        name = wanted
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted}_{self._names[wanted]}"
        self._names[name] = 0
        return name

    def tensor(self, operand: Operand) -> Tensor:
        match operand:
            case None:
                return ""
            case str():
                return operand
            case Value() | Expr():
                if operand not in self.tensors:
                    self.tensors[operand] = (
                        self._constant(operand) if isinstance(operand, Value) else self._size(operand)
                    )
                return self.tensors[operand]
            case np.ndarray():
                key = (operand.dtype, operand.shape, operand.tobytes())
                if key not in self._made:
                    self._made[key] = [self._constant(operand)]
                return self._made[key][0]
            case float():
                return self.tensor(np.array(operand, np.float32))
            case int():
                return self.tensor([operand])
        if all(isinstance(size, int) for size in operand):
            return self.tensor(np.array(operand, np.int64))
        return self.tensor(operand[0]) if len(operand) == 1 else self.Concat(*operand, axis=0)

    def _constant(self, contents: Value | NDArray[Any]) -> Tensor:
        name = self.fresh(f"{self.scope}/constant")
        self.constants[name] = contents
        return name

    def array(self, contents: Value | NDArray[Any]) -> NDArray[Any]:
        """A constant's numbers. Whatever depends on weights alone is worked out here, in float64."""
        if not isinstance(contents, Value):
            return contents
        if isinstance(contents.op, ops.Parameter):
            return self.weights[contents.op.name]
        return evaluate(Graph([ops.Output("result")(contents)]), self.weights)["result"].astype(np.float32)

    # Sizes

    def _size(self, size: Expr) -> Tensor:
        terms = []
        for atoms, coefficient in size.terms:
            factors: list[Operand] = [
                self._function(atom.function, *atom.operands) if atom.function else Expr((((atom,), 1),))
                for atom in atoms
            ]
            terms.append(reduce(self.Mul, factors + [coefficient] * (coefficient != 1 or not atoms)))
        return self.tensor(reduce(self.Add, terms))

    def _function(self, function: str, a: Size, b: Size) -> Tensor:
        if function != "div":
            return self.node(function.title(), (a, b), {})[0]
        may_be_negative = a < 0 if isinstance(a, int) else any(coefficient < 0 for _, coefficient in a.terms)
        return self.Div(self.Sub(a, self.Mod(a, b)) if may_be_negative else a, b)  # Div rounds towards zero

    def agree(self, a: Size, b: Size) -> bool:
        """Whether the net refuses any input for which these sizes differ."""
        return a == b or frozenset((a, b)) in self._agreeing

    def extent(self, x: Operand, axis: int) -> Tensor:
        return self.Gather(self.Shape(x), axis)

    def scalar(self, size: Size | Tensor) -> Operand:
        """A size with no axes."""
        return np.array(size, np.int64) if isinstance(size, int) else self.Squeeze(size)

    def arange(self, count: Size | Tensor) -> Operand:
        if isinstance(count, int):
            return np.arange(count, dtype=np.int64)
        return self.Range(self.scalar(0), self.scalar(count), self.scalar(1))
