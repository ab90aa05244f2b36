"""Compiling a prototxt into a net."""

from collections.abc import Container, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from demitasse.codegen.libraries import Progress
from demitasse.compiler.definition import NetDefinition, define
from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered, lower
from demitasse.compiler.options import choose_options
from demitasse.compiler.parameters import Parameters
from demitasse.compiler.pixels import Pixels, pixels_by_input, taking_pixels
from demitasse.compiler.variants import Variants
from demitasse.net import Net
from demitasse.protos.matching import match_all_weights, unmatched_layers
from demitasse.protos.text import read_net
from demitasse.protos.weights import read_weights
from demitasse.runtime.executor import Binding, Shapes
from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan
from demitasse.runtime.plan_file import Stored
from demitasse.runtime.session import Session
from demitasse.runtime.state import initial_state
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath
from demitasse.support.sizes import Shape, shape_text


def compile(
    prototxt: StrPath,
    weights: StrPath | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    pixels: Pixels | Mapping[str, Pixels] | None = None,
    device: str | None = None,
    precision: str = "fp32",
    threads: int | None = None,
    target: str | None = None,
    dynamic: bool = False,
    phase: str = "test",
    stages: Sequence[str] = (),
    level: int | None = None,
    allow_python: bool = False,
    progress: Progress | None = None,
) -> Net:
    """Compile a Caffe net.

    The files are read and checked at once. Code is built for `shapes` if they are given, and otherwise for the first
    inputs that the net is called on; it then takes any batch and image size.

    weights: a .caffemodel, binary or HDF5. Without it the net can be inspected and saved, but not run.
    shapes: input shapes to use instead of those that the prototxt declares.
    outputs: the blobs to return, instead of those that no layer reads.
    pixels: preprocessing to build in, for the one image input or by name; such an input takes uint8 images.
    device: "cpu", "cuda" or "cuda:N"; by default the CPU, unless `target` names a GPU.
    precision: of the factors in convolutions and matrix products: "fp32" or "bf16"; on a GPU also "tf32", "fp16".
    threads: by default OMP_NUM_THREADS, else every core that the process may use.
    target: an instruction set, or a GPU such as "sm_90"; by default DEMITASSE_TARGET, else "native".
        "aarch64-macos" names a system too, and "x86-64-v4,x86-64-v3" has the saved plan carry both.
    dynamic: make the saved plan take any image size, not only any batch.
    phase, stages, level: the state that layers' include and exclude rules are matched against.
    allow_python: import the modules that the net's Python layers name, and run them. Such a net cannot be saved.
    progress: called with the number of kernels built and the number to build.
    """
    options = choose_options(target, threads, device, precision, progress)
    if phase not in ("test", "train", "TEST", "TRAIN"):
        raise Error(f'phase is {phase!r} but must be "test" or "train"')
    net = define(read_net(prototxt), phase.upper(), stages, level)
    if outputs:
        net = net.needed_for(_names(outputs))
    net = with_data_as_inputs(net, shapes or {}, allow_python)
    has_python = any(layer.proto.type == "Python" for layer in net.layers)
    if pixels and (has_python or options.target.is_gpu):
        raise Error(f"{net.path}: pixels can be built in only on the CPU, and only without Python layers")
    if has_python:
        from demitasse.caffe.python_net import PythonNet

        net = replace(net, inputs={**net.input_shapes(shapes or {})})
        return PythonNet(net, options, _names(outputs or net.results), weights)
    inputs = net.input_shapes(shapes or {})
    pixels = pixels_by_input(pixels, inputs)
    compiler = Compiler(net, Parameters(), options, tuple(pixels))
    origin = Compiled(compiler, inputs, _names(outputs or net.results), weights, dynamic, pixels)
    if shapes and weights is not None and not options.platform.obstacle(options.gpu):
        origin.bind(origin.shapes)
    return Net(origin, initial_state(origin.weights, compiler.parameters.mutable))


def with_data_as_inputs(net: NetDefinition, given: Container[str], allow_python: bool) -> NetDefinition:
    """A compiled net is called on its data. A data layer's tops become inputs, of the shapes that it would give."""
    inputs, layers = dict(net.inputs), list(net.layers)
    for position, layer in enumerate(net.layers):
        if not layer.on_host or layer.proto.type == "Input":
            continue
        is_replaced = not layer.bottoms and all(top in given for top in layer.tops)
        if layer.proto.type == "Python" and not is_replaced:
            if allow_python:
                continue
            way_round = "leave it out with --outputs" if layer.bottoms else "make its tops inputs with --shape"
            raise Error(
                f"{layer.place}: it would import and run module {quoted(layer.proto.python_param.module)}; "
                f"if you trust that, give --allow-python (allow_python=True), or else {way_round}"
            )
        if layer.bottoms:
            raise Error(
                f"{layer.place}: a plan cannot hold this layer; leave it out with outputs=, or use demitasse.caffe"
            )
        layers[position] = replace(layer, proto=type(layer.proto)(name=layer.proto.name, type="Input", top=layer.tops))
        inputs.update(dict.fromkeys(layer.tops))
        if not is_replaced:
            from demitasse.compiler.data import open_source

            with closing(open_source(layer.proto, layer.place, layer.training, 0)) as source:
                inputs.update(zip(layer.tops, source.shapes, strict=True))
    return replace(net, inputs=inputs, layers=tuple(layers))


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


class Compiled:
    def __init__(
        self,
        compiler: Compiler,
        inputs: dict[str, tuple[int, ...]],
        outputs: list[str],
        weights: StrPath | None,
        dynamic: bool,
        pixels: Mapping[str, Pixels],
    ) -> None:
        net, parameters = compiler.net, compiler.parameters
        self.path: StrPath = net.path
        self.threads, self.inputs, self.outputs = compiler.options.threads, inputs, outputs
        self.gpu = compiler.options.gpu if compiler.options.target.is_gpu else None
        self.pixel_inputs: Sequence[str] = compiler.pixel_inputs
        self.ignored_inputs: Sequence[str] = net.ignored_inputs
        self.sources: Sequence[StrPath | None] = [net.path, weights]
        self.shapes = tuple(inputs.values())

        def lowering(shapes: Mapping[str, Shape]) -> Lowered:
            return taking_pixels(lower(net, parameters, shapes, outputs), pixels)

        lowering(inputs)  # checks every layer, and finds the parameters
        self.weights = parameters.written
        if weights is not None:
            self.weights = match_all_weights(parameters.slots, read_weights(weights), str(weights), self.weights)
        self.has_weights = not unmatched_layers(parameters.slots, self.weights)
        self._compiler, self._lowering = compiler, lowering
        self._variants = Variants(compiler, self.weights, list(inputs), lowering, dynamic)

    def bind(self, shapes: Shapes) -> tuple[Session, Binding]:
        if not self._variants.find(shapes):
            self._check(shapes)
        return self._variants.bind(shapes)

    def _check(self, shapes: Shapes) -> None:
        """Say in the caller's terms why the net cannot run on these shapes, if it cannot."""
        self._compiler.options.platform.check(str(self.path), self.gpu or 0)
        if not self.has_weights:
            raise Error(f"{self.path}: it was compiled without weights, so it cannot run; give them with weights=")
        pairs = list(zip(self.inputs.items(), shapes, strict=True))
        differences = " and ".join(
            f"input {quoted(name)} has shape {shape_text(shape)} where the net has {shape_text(declared)}"
            for (name, declared), shape in pairs
            if shape != declared
        )
        for (_, declared), shape in pairs:
            if len(shape) != len(declared):
                raise Error(f"{self.path}: {differences}: {len(shape)} axes instead of {len(declared)}")
        try:
            if differences:
                lower(self._compiler.net, self._compiler.parameters, dict(zip(self.inputs, shapes, strict=True)), [])
        except Error as error:
            raise Error(f"{differences}, and that does not fit: {error}") from None

    @cached_property
    def _draft(self) -> Plan:
        return self._compiler.generate(self._variants.lower(self.shapes))

    def describe(self) -> Plan:
        return next((session.plan for session in self._variants.sessions), None) or self._draft

    def export(self, state: Mapping[str, Array], with_code: bool = True) -> Stored:
        if not (levels := self._compiler.options.levels):
            return Stored(*self._prepared_plan(with_code), state)
        lowered, compilers = self._first_lowering(), map(self._compiler.for_level, levels)
        best, *others = (
            each.build([each.generate(lowered)])[0] if with_code else each.generate(lowered) for each in compilers
        )
        return Stored(best, None, state, tuple(others), self.weights if self.has_weights else None)

    def _first_lowering(self) -> Lowered:
        """What `describe` gives a plan for: the first shapes that ran, else those compiled with."""
        for session in self._variants.sessions:
            return self._lowering(session.plan.main.shapes("input"))
        return self._variants.lower(self.shapes)

    def _prepared_plan(self, with_code: bool) -> tuple[Plan, Mapping[str, Array] | None]:
        for session in self._variants.sessions:
            return session.plan, session.prepared
        plan = self._compiler.build([self._draft])[0] if with_code else self._draft
        if not self.has_weights:
            return plan, None
        runs_here = with_code and not plan.platform.obstacle(self.gpu or 0)
        preparer = plan if runs_here else self._compiler.native_preparer(self._variants.lower(self.shapes))
        session = Session(preparer, self.threads, gpu=self.gpu or 0)
        session.prepare(self.weights)
        return plan, session.prepared
