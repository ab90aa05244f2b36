"""Seeded random nets over every compiled layer type, with the labels, regions and other data that they need."""

import math
import runpy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from random_nets import CHANNELS, EXTENTS, Builder

import demitasse
from helpers import ROOT, conv, fully_connected, inputs, layer, lowered, pool, write

_STOCK_NEURONS = (
    ("Exp", "exp_param { base: 2 scale: 0.25 shift: -1 }"),
    ("PReLU", "prelu_param { channel_shared: true }"),
    ("Power", "power_param { power: 2 scale: 0.5 shift: 0.5 }"),
    ("BatchNorm", "batch_norm_param { use_global_stats: false eps: 0.1 }"),
    ("Scale", "scale_param { axis: -1 }"),
    ("Bias", "bias_param { num_axes: -1 }"),
)
_LATER_NEURONS = (
    ("Clip", "clip_param { min: -0.5 max: 0.75 }"),
    ("Swish", "swish_param { beta: 1.5 }"),
    ("ReLU6", ""),
    ("BN", "bn_param { bn_mode: INFERENCE }"),
    ("BN", "bn_param { momentum: 0.5 eps: 0.1 }"),
)
# A type that no step here names is drawn as its case in test_formulas.py has it, so that a new layer needs no step.
_STEPS = "".join((ROOT / "tests" / name).read_text() for name in ("random_cases.py", "random_nets.py", "helpers.py"))
_FORMULAS = runpy.run_path(str(ROOT / "tests/compiler/layers/test_formulas.py"))["CASES"]
_UNNAMED = [case for case in _FORMULAS if f'"{case.kind}"' not in _STEPS]


@dataclass(frozen=True)
class Case:
    deploy: str
    train: str  # the same, with a loss on its ends
    shapes: dict[str, tuple[int, ...]]  # of the inputs of `train`
    draws: dict[str, Callable]  # for each, from a generator and a shape to valid data

    def data(self, generator, shapes):
        return {name: np.asarray(self.draws[name](generator, shape), np.float32) for name, shape in shapes.items()}


def _normal(generator, shape):
    return generator.standard_normal(shape)


def _below(limit):
    return lambda generator, shape: generator.integers(limit, size=shape)


def _starting_afresh(generator, shape):
    return (generator.random(shape) < 0.8) * (np.arange(shape[0]) > 0)[:, None]


class _CaseBuilder(Builder):
    """A top whose name ends in "_end" is not built upon: it has no gradient, or data decides its size."""

    def __init__(self, seed, stock):
        super().__init__(seed)
        self.stock, self.draws = stock, {}
        self.neuron_types = [
            (kind, "phase: TEST" if stock and kind == "Dropout" else settings)  # Caffe's masks are not ours
            for kind, settings in (*self.neuron_types, *_STOCK_NEURONS, *_LATER_NEURONS * (not stock))
        ]

    def given(self, name, shape, draw=_normal):
        self.draws[name] = draw
        return inputs(**{name: shape})

    def flag(self):
        return self.pick("true", "false")

    # What the tuned kernels look for

    def rectified_product(self, x, top):
        text = conv(x, f"{top}a", self.pick(*CHANNELS[10:])) + layer("ReLU", f"{top}a", f"{top}a", name=f"{top}r")
        self.shapes[f"{top}a"] = (1, 1, *self.shapes[x][2:])  # enough to choose an ungrouped convolution
        text += self.pick(self.convolution, self.convolution, self.inner_product)(f"{top}a", top)
        del self.shapes[f"{top}a"]
        return text

    def usual_convolution(self, x, top):
        size, stride = self.pick((3, 1), (3, 1), (3, 1), (5, 1), (3, 2), (7, 2), (11, 4))
        return conv(x, top, self.pick(*CHANNELS[8:]), f"kernel_size: {size} stride: {stride} pad: {size // 2}")

    def depthwise(self, x, top):
        kind = "Convolution" if self.stock else self.pick("DepthwiseConvolution", "ConvolutionDepthwise")
        settings = f"kernel_size: {self.pick(3, 3, 5)} pad: {self.pick(0, 1, 2)} stride: {self.pick(1, 2)}"
        return conv(x, top, self.shapes[x][1], f"{settings} group: {self.shapes[x][1]}", kind)

    # Caffe's own layers

    def shared_filters(self, x, top):
        both = conv(f"{x} {self.partner(x)}", f"{top}a {top}b", self.pick(*CHANNELS), "kernel_size: 3 pad: 1")
        return both + layer("Eltwise", f"{top}a {top}b", top, "eltwise_param { coeff: [1, -0.5] }")

    def logarithm(self, x, top):
        kind, settings = self.pick(("Log", "log_param { base: 2 shift: 0.5 }"), ("Power", "power_param { power: 1.5 }"))
        return (
            layer("AbsVal", x, f"{top}a")
            + layer("Power", f"{top}a", f"{top}b", "power_param { shift: 0.25 }")
            + layer(kind, f"{top}b", top, settings)
        )

    def learned_operand(self, x, top):
        axis, kind = self.axis(x), self.pick("Scale", "Bias")
        shape = list(self.shapes[x][axis : axis + self.pick(1, 2)])
        operand = layer("Parameter", "", f"{top}a", f"parameter_param {{ shape {{ dim: {shape} }} }}")
        return operand + layer(kind, f"{x} {top}a", top, f"{kind.lower()}_param {{ axis: {axis} }}")

    def split(self, x, top):
        return layer("Split", x, f"{top}a {top}b {top}") + layer("Silence", f"{top}b", "", name=f"{top}s")

    def reduction(self, x, top):
        settings = f"axis: {self.axis(x)} operation: {self.pick('SUM', 'MEAN', 'SUMSQ', 'ASUM')} coeff: 0.1"
        return layer("Reduction", x, top, f"reduction_param {{ {settings} }}")

    def pyramid(self, x, top):
        return layer(
            "SPP", x, top, f"spp_param {{ pyramid_height: {self.pick(2, 3)} pool: {self.pick('MAX', 'AVE')} }}"
        )

    def embedding(self, x, top):
        words, shape = self.pick(*CHANNELS), self.shapes[x]
        settings = f"embed_param {{ input_dim: {words} num_output: {shape[-1]} bias_term: {self.flag()} }}"
        return (
            self.given(f"{top}_words", shape[:-1], _below(words))
            + layer("Embed", f"{top}_words", f"{top}a", settings)
            + layer("Eltwise", f"{x} {top}a", top)
        )

    def reindexing(self, x, top):
        rows = self.given(f"{top}_rows", (self.pick(1, 2, 3, 7),), _below(self.shapes[x][0]))
        return rows + layer("BatchReindex", f"{x} {top}_rows", top)

    def filtering(self, x, top):
        keep = self.given(f"{top}_keep", self.shapes[x][:1], lambda g, shape: g.permutation(shape[0]) % 2 == 0)
        return keep + layer("Filter", f"{x} {top}_keep", f"{top}a_end") + layer("TanH", f"{top}a_end", f"{top}_end")

    def choosing(self, x, top):
        settings = f"top_k: {self.pick(1, 1, 2, 5)} out_max_val: {self.flag()} {self.pick('', f'axis: {self.axis(x)}')}"
        kind, settings = self.pick(
            ("ArgMax", f"argmax_param {{ {settings} }}"), ("Threshold", "threshold_param { threshold: 0.1 }")
        )
        return layer(kind, x, f"{top}_end", settings)

    def recurrent(self, x, top):
        settings = f"recurrent_param {{ num_output: {self.pick(*CHANNELS[:15])} }}"
        cont = self.given(f"{top}_cont", self.shapes[x][:2], _starting_afresh)
        return cont + layer(self.pick("LSTM", "RNN"), f"{x} {top}_cont", top, settings)

    def lstm_unit(self, x, top):
        streams, width = self.shapes[x][0], self.pick(*CHANNELS[:15])
        return (
            self.given(f"{top}_cell", (1, streams, width))
            + self.given(f"{top}_cont", (1, streams), _below(2))
            + fully_connected(x, f"{top}a", 4 * width)
            + layer("Reshape", f"{top}a", f"{top}b", f"reshape_param {{ shape {{ dim: [1, {streams}, -1] }} }}")
            + layer("LSTMUnit", f"{top}_cell {top}b {top}_cont", f"{top}c {top}")
        )

    def loss_by_pixel(self, x, top):
        batch, classes, *extents = self.shapes[x]
        ignoring = self.pick("", "ignore_label: 0")
        settings = f"loss_param {{ {ignoring} normalization: {self.pick('FULL', 'VALID', 'BATCH_SIZE')} }}"
        kind, more = self.pick(*[("SoftmaxWithLoss", "")] * 2, ("InfogainLoss", f"{top}_gains"), ("Accuracy", ""))
        text = self.given(f"{top}_labels", (batch, 1, *extents), _below(classes))
        if more:
            text += self.given(more, (1, 1, classes, classes), lambda generator, shape: generator.random(shape))
        if kind == "Accuracy":
            settings = f"accuracy_param {{ top_k: {self.pick(1, 2)} {ignoring} }}"
        return text + layer(kind, f"{x} {top}_labels {more}", f"{top}_end", settings)

    def loss_by_image(self, x, top):
        batch, classes = self.shapes[x][0], self.pick(*CHANNELS[1:15])
        kind, bottoms, settings = self.pick(
            ("HingeLoss", f"{top}a", f"hinge_loss_param {{ norm: {self.pick('L1', 'L2')} }}"),
            ("MultinomialLogisticLoss", f"{top}b", ""),
            ("ContrastiveLoss", f"{top}a {top}b", "contrastive_loss_param { margin: 4 }"),
        )
        return (
            self.given(f"{top}_labels", (batch,), _below(2 if kind == "ContrastiveLoss" else classes))
            + fully_connected(x, f"{top}a", classes)
            + layer("Softmax", f"{top}a", f"{top}b")
            + layer(kind, f"{bottoms} {top}_labels", f"{top}_end", settings)
        )

    def loss_by_element(self, x, top):
        kind = self.pick("EuclideanLoss", "SigmoidCrossEntropyLoss", *["SmoothL1Loss"] * (not self.stock))
        targets = self.given(f"{top}_targets", self.shapes[x], _below(2))
        return targets + layer(kind, f"{x} {top}_targets", f"{top}_end", "loss_weight: 0.5")

    # The forks' layers

    def axpy(self, x, top):
        gains = fully_connected(x, f"{top}a", self.shapes[x][1])
        return gains + layer("Axpy", f"{top}a {x} {self.partner(x)}", top)

    def permutation(self, x, top):
        order = self.random.sample(range(rank := len(self.shapes[x])), rank)
        return layer("Permute", x, top, f"permute_param {{ order: {order} }}")

    def shuffling(self, x, top):
        kind, settings = self.pick(
            ("ShuffleChannel", f"shuffle_channel_param {{ group: {self.pick(2, 3, 4)} }}"),
            ("Reorg", f"reorg_param {{ stride: 2 reverse: {self.flag()} }}"),
        )
        return conv(x, f"{top}a", self.pick(12, 24, 36)) + layer(kind, f"{top}a", top, settings)

    def resizing(self, x, top):
        size = self.pick("zoom_factor: 2", "shrink_factor: 2", f"height: {self.pick(*EXTENTS)} width: 9")
        kind, settings = self.pick(
            ("Interp", f"interp_param {{ {size} }}"),
            ("Upsample", f"upsample_param {{ scale: {self.pick(2, 3)} }}"),
            ("Normalize", f"norm_param {{ across_spatial: {self.flag()} channel_shared: {self.flag()} eps: 0.1 }}"),
        )
        return layer(kind, x, top, settings)

    def unpooling(self, x, top):
        sizes = f"upsample_param {{ upsample_h: {self.shapes[x][-2]} upsample_w: {self.shapes[x][-1]} }}"
        pooled = pool(x, f"{top}a {top}m_end", "pool: MAX kernel_size: 2 stride: 2")
        return pooled + layer("Upsample", f"{top}a {top}m_end", top, sizes)

    def regions(self, x, top):
        batch, side, outputs = self.shapes[x][0], self.pick(1, 2, 4), self.pick(1, 3, 17)
        limits = [batch, *[2 * max(self.shapes[x][2:]) + 4] * 4]  # some are back to front, and some outside
        text = self.given(f"{top}_rois", (self.pick(1, 3, 9), 5), _below(limits))
        if self.pick(True, False):
            settings = f"roi_pooling_param {{ pooled_h: {side} pooled_w: {self.pick(1, 2, 4)} spatial_scale: 0.5 }}"
            return text + layer("ROIPooling", f"{x} {top}_rois", top, settings)
        settings = f"psroi_pooling_param {{ output_dim: {outputs} group_size: {side} spatial_scale: 0.5 }}"
        return text + conv(x, f"{top}a", outputs * side**2) + layer("PSROIPooling", f"{top}a {top}_rois", top, settings)

    def detection(self, x, top):
        classes, code = self.pick(2, 3, 5), self.pick("CENTER_SIZE", "CORNER", "CORNER_SIZE")
        text = layer("PriorBox", f"{x} {x}", f"{top}p_end", "prior_box_param { min_size: 3 aspect_ratio: 2 }")
        for name, outputs in (f"{top}l", 12), (f"{top}c", 3 * classes):
            text += conv(x, name, outputs) + layer("Permute", name, f"{name}p", "permute_param { order: [0, 2, 3, 1] }")
        settings = f"num_classes: {classes} code_type: {code} keep_top_k: {self.pick(3, 20)} confidence_threshold: 0.25"
        settings = f"detection_output_param {{ {settings} nms_param {{ top_k: {self.pick(5, 30)} }} }}"
        return text + layer("DetectionOutput", f"{top}lp {top}cp {top}p_end", f"{top}_end", settings)

    def proposals(self, x, top):
        settings = (
            "proposal_param { feat_stride: 4 base_size: 4 ratio: [1, 2] scale: 2 pre_nms_topn: 30 post_nms_topn: 9 }"
        )
        return (
            self.given(f"{top}_info", (self.shapes[x][0], 3), lambda _, shape: np.broadcast_to([60, 70, 1], shape))
            + conv(x, f"{top}a", 4)
            + conv(x, f"{top}b", 8)
            + layer("Proposal", f"{top}a {top}b {top}_info", f"{top}_end {top}s_end", settings)
        )

    def by_formula(self, x, top):
        case = self.pick(*_UNNAMED)
        if len(case.bottoms) == case.tops == 1:
            return layer(case.kind, x, top, case.settings)
        bottoms = {f"{top}_{index}": array for index, array in enumerate(case.bottoms)}
        text = "".join(self.given(name, np.shape(a), lambda *_, a=a: a) for name, a in bottoms.items())
        return text + layer(
            case.kind, " ".join(bottoms), " ".join(f"{top}{n}_end" for n in range(case.tops)), case.settings
        )

    def step(self, x, top):
        rank, chance = len(self.shapes[x]), self.random.random()
        if rank > 1 and chance < 0.45:
            return super().step(x, top)
        if rank > 2 and chance < 0.65:
            return self.pick(self.rectified_product, self.usual_convolution, self.depthwise, self.halving)(x, top)
        steps = [self.logarithm, self.split, self.reindexing, self.filtering, self.loss_by_element]
        if rank > 1:
            steps += [self.learned_operand, self.reduction, self.embedding, self.choosing, self.lstm_unit]
            steps += [self.loss_by_pixel, self.loss_by_image, self.normalization, self.rearrangement] * 2
        if rank > 2:
            steps += [self.shared_filters, self.pyramid, self.recurrent]
        if rank > 2 and not self.stock:
            steps += [self.axpy, self.unpooling, self.detection, self.proposals]
            steps += [self.permutation, self.shuffling, self.resizing, self.regions] * 2
        return self.pick(*steps, *[self.by_formula] * bool(_UNNAMED and not self.stock))(x, top)


def random_case(seed, folder, stock=False):
    """If it is `stock`, it has only what Caffe 1.0 has, and nothing left to chance."""
    builder = _CaseBuilder(seed, stock)
    pick, most_elements = builder.pick, builder.pick(*[30_000] * 7, 400_000)
    extents = pick(*[[EXTENTS] * 2] * 10, [EXTENTS], [EXTENTS[:6]] * 3, [(28, 37, 56)] * 2)
    shape = (pick(1, 1, 2, 3, 5), pick(3, pick(*CHANNELS[:-1]), pick(*CHANNELS[:-4])), *(pick(*e) for e in extents))
    text, latest, builder.shapes = builder.given("data", shape), "data", {"data": shape}
    known, steps = {"data"}, pick(2, 3, 3, 4, 5)
    while steps:
        longer = text + builder.step(pick(latest, latest, pick(*builder.shapes)), f"b{steps}")
        try:
            net, parameters = lowered(write(folder / "draft.prototxt", longer))
        except demitasse.Error:
            continue
        made = [value.shape for name, value in net.blobs.items() if name not in known and not name.endswith("_end")]
        made += [each for slots in parameters.slots for each in slots.shapes]
        if all(0 < math.prod(each) <= max(most_elements, math.prod(shape)) for each in made):
            builder.shapes |= {name: value.shape for name, value in net.blobs.items() if value.rank and "_" not in name}
            latest = f"b{steps}" if f"b{steps}" in builder.shapes else latest
            text, known, kept, steps = longer, set(net.blobs), net, steps - 1
    train = text
    for end in [name for name in kept.outputs if name in builder.shapes][-2:]:
        train += builder.given(f"{end}_aim", builder.shapes[end])
        train += layer("EuclideanLoss", f"{end} {end}_aim", f"{end}_loss")
    return Case(text, train, dict(lowered(write(folder / "draft.prototxt", train))[0].inputs), builder.draws)
