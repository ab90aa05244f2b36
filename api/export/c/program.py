"""A plan's main program in the terms that the templates lay out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from demitasse.export.c.formulas import Formulas, constant_for
from demitasse.export.c.weights import WeightsFile
from demitasse.runtime.plan import Plan
from demitasse.runtime.program import THREADS, Buffer, Count, Kind, Program, Step
from demitasse.support.sizes import Bindings, Expr, Guard, hints, shape_text, symbols

Record = dict[str, Any]


@dataclass(frozen=True)
class _Describer:
    program: Program
    pixel_inputs: tuple[str, ...]
    formula: Formulas
    default: Bindings

    def buffers(self, kind: Kind) -> list[tuple[int, Buffer]]:
        return [(number, buffer) for number, buffer in enumerate(self.program.buffers) if buffer.kind == kind]

    def tensor(self, number: int, buffer: Buffer) -> Record:
        is_uint8 = buffer.kind == "input" and buffer.name in self.pixel_inputs
        shape = tuple(buffer.shape[axis] for axis in (0, 2, 3, 1)) if is_uint8 else buffer.shape
        description = f"{shape_text(self.default.shape(shape))} {'uint8' if is_uint8 else 'float'}"
        free = [str(axis) for axis, size in enumerate(shape) if isinstance(size, Expr)]
        if buffer.kind == "input" and free:
            description += f"; the options may change {'axes' if free[1:] else 'axis'} {', '.join(free)}"
        if any(count.symbol in symbols(size) for count in self.program.counts for size in shape):
            description += " at most; the data decides"
        return {
            "number": number,
            "name": buffer.name,
            "is_uint8": is_uint8,
            "shape": [*map(self.formula, shape)],
            "default": self.default.shape(shape),
            "description": description,
        }

    def step(self, step: Step) -> Record:
        sizes = [*(size for pointer in step.pointers for size in pointer), *step.sizes]
        return vars(step) | {"tasks": self.formula(step.tasks), "arguments": [*map(self.formula, sizes)]}

    def count(self, count: Count) -> Record:
        constant = constant_for(count.symbol)
        return {
            "symbol": constant,
            "size": f"v[{constant}]",
            "bound": self.formula(count.bound),
            "buffer": count.buffer,
        }

    def stage_of(self, guard: Guard) -> int:
        """The first stage before which all that the guard reads is known."""
        read = symbols(guard.left) | symbols(guard.right)
        pauses = enumerate(self.program.pauses(checks_early=True), 1)
        return max((stage for stage, (_, count) in pauses if count and count.symbol in read), default=0)

    def stages(self) -> Iterator[Record]:
        """Runs of steps, each but the last ending where the data decides a size or may hold a bad index."""
        program, start = self.program, 0
        for stage, (end, count) in enumerate([*program.pauses(checks_early=True), (len(program.steps), None)]):
            guards = [guard for guard in program.guards if self.stage_of(guard) == stage]
            yield {
                "conditions": list(dict.fromkeys(map(self.formula.condition, guards))),
                "steps": [*map(self.step, program.steps[start:end])],
                "count": count and self.count(count),
            }
            start = end


def describe_program(plan: Plan, weights: WeightsFile, threads: int) -> Record:
    program = plan.main
    defaults = program.symbols_for({name: hints(shape) for name, shape in program.shapes("input").items()}, threads)
    formula = Formulas(dict.fromkeys([THREADS, *defaults]))
    describer = _Describer(program, plan.pixel_inputs, formula, Bindings(defaults))
    inputs, outputs = ([describer.tensor(*each) for each in describer.buffers(kind)] for kind in ("input", "output"))
    return {
        "inputs": inputs,
        "outputs": outputs,
        "most_axes": max([1, *(len(tensor["shape"]) for tensor in inputs + outputs)]),
        "buffers": max(len(program.buffers), 1),
        "arena": [
            {"number": number, "name": buffer.name, "bytes": formula(buffer.bytes), "above": buffer.above}
            for number, buffer in describer.buffers("arena")
        ],
        "arena_bytes": program.arena_layout(describer.default)[1],
        "prepared": [(number, weights.offsets[number]) for number, _ in describer.buffers("prepared")],
        "state": [
            {
                "number": number,
                "bytes": formula(buffer.bytes),
                "offset": weights.offsets.get(number, 0),
                "stored_bytes": weights.arrays[number].nbytes if number in weights.arrays else 0,
            }
            for number, buffer in describer.buffers("state")
        ],
        "faults": [number for number, _ in describer.buffers("fault")],
        "stages": list(describer.stages()),
        "kernels": sorted({number for step in program.steps for number in step.libraries}),
        "table_words": 1 + sum(3 + step.words for step in program.steps),
        "symbols": [*map(constant_for, formula.symbols)],
        "derived": formula.derived,
    }
