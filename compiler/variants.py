"""Compiling a run of layers for whatever input shapes turn up, as few times as possible.

The first variant takes any batch of the first image size. A second image size brings one that takes any. Only shapes
that change the program itself, such as another number of time steps, get a variant of their own.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered
from demitasse.runtime.executor import Binding, Shapes
from demitasse.runtime.memory import Memory
from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan
from demitasse.runtime.session import Session
from demitasse.support.errors import Error
from demitasse.support.sizes import Shape, symbol

Lowering = Callable[[Mapping[str, Shape]], Lowered]  # from the shapes of the inputs

_MOST_VARIANTS = 6  # each has prepared weights of its own
_MOST_REMEMBERED = 256


def _name(index: int, axis: int) -> str:
    """n, d2 and d3 for the first input's batch, height and width; n_1 and so on for the next."""
    return (f"d{axis}" if axis else "n") + f"_{index}" * (index > 0)


class Variants:
    def __init__(
        self,
        compiler: Compiler,
        weights: Mapping[str, Array | Memory],
        inputs: Sequence[str],
        lowering: Lowering,
        dynamic: bool = False,
        any_batch: bool = True,
    ) -> None:
        """`dynamic` has the first variant take any image size; without `any_batch` it takes only the first batch."""
        self.compiler, self.weights, self.inputs = compiler, weights, inputs
        self._lowering, self._dynamic, self._any_batch = lowering, dynamic, any_batch
        self.sessions: dict[Session, set[str]] = {}  # each with the parameters changed since it was prepared
        self._chosen: dict[Shapes, Session] = {}

    def lower(self, shapes: Shapes) -> Lowered:
        """The most general form of the next variant that holds for these shapes."""

        def with_free(axes: Collection[int]) -> Lowered:
            inputs = {
                name: tuple(
                    symbol(_name(index, axis), size) if axis in axes else size for axis, size in enumerate(shape)
                )
                for index, (name, shape) in enumerate(zip(self.inputs, shapes, strict=True))
            }
            return self._lowering(inputs)

        if self._dynamic or self.sessions:
            with suppress(Error):
                return with_free({0, *range(2, max(map(len, shapes), default=0))})
        if self._any_batch or self.sessions:
            with suppress(Error):
                return with_free({0})
        return with_free(())

    def adopt(self, plan: Plan) -> Session:
        options = self.compiler.options
        plan.platform.check(self.compiler.net.path, options.gpu)
        session = Session(plan, options.threads, gpu=options.gpu)
        session.prepare(self.weights)
        if len(self.sessions) == _MOST_VARIANTS:
            del self.sessions[list(self.sessions)[2]]
            self._chosen.clear()
        self.sessions[session] = set()
        return session

    def find(self, shapes: Shapes) -> Session | None:
        """A variant already built that takes these shapes."""
        if shapes not in self._chosen:
            if len(self._chosen) == _MOST_REMEMBERED:
                self._chosen.clear()
            for session in self.sessions:
                if session.executor.takes(shapes):
                    self._chosen[shapes] = session
                    break
        return self._chosen.get(shapes)

    def bind(self, shapes: Shapes) -> tuple[Session, Binding]:
        """A variant for these shapes with its weights up to date, built if need be."""
        session = self._chosen.get(shapes) or self.find(shapes)
        if session is None:
            session = self.adopt(*self.compiler.build([self.compiler.generate(self.lower(shapes))]))
        if changed := self.sessions[session]:
            session.prepare(self.weights, changed)
            changed.clear()
        return session, session.executor.bind(shapes)

    def use(self, compiler: Compiler) -> None:
        """Start again, with another device's compiler."""
        self.compiler = compiler
        self.sessions.clear()
        self._chosen.clear()

    def invalidate(self, keys: Collection[str]) -> None:
        for session, changed in self.sessions.items():
            changed.update(session.parameters.intersection(keys))
