"""Seeded random nets, with sizes on either side of every vector, tile and panel width."""

import math
import random

import demitasse
from helpers import conv, fully_connected, inputs, layer, lowered, pool, write

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 64, 65, 97, 256)
EXTENTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 16, 17, 19, 23, 24, 25, 33)
_MOST_ELEMENTS = 60_000  # in a blob, so that the evaluator stays quick
_NEURONS = (
    ("ReLU", ""),
    ("ReLU", ""),
    ("ReLU", "relu_param { negative_slope: 0.1 }"),
    ("PReLU", ""),
    ("Sigmoid", ""),
    ("TanH", ""),
    ("ELU", ""),
    ("BNLL", ""),
    ("Dropout", ""),
    ("BatchNorm", ""),
    ("Scale", "scale_param { bias_term: true }"),
    ("Bias", ""),
    ("Power", "power_param { scale: -0.5 shift: 0.25 }"),
)


class Builder:
    """Each step returns the text of layers that make `top` from `x`. A net that the compiler refuses is drawn again."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = lambda *choices: self.random.choice(choices)
        self.shapes, self.neuron_types = {}, _NEURONS

    def window(self, rank, sizes, strides):
        """Usually the same on every axis, as in real nets."""
        kernels = [self.pick(*sizes) for _ in range(self.pick(1, 1, rank))]
        pads = [self.pick(0, size // 2, size // 2, size - 1) for size in kernels]
        return kernels, pads, [self.pick(*strides) for _ in kernels]

    def convolution(self, x, top, kind="Convolution"):
        channels, rank = self.shapes[x][1], len(self.shapes[x]) - 2
        kernels, pads, strides = self.window(rank, (1, 1, 2, 3, 3, 3, 4, 5, 7, 9), (1, 1, 1, 1, 2, 2, 3))
        group = self.pick(1, 1, 1, channels, *[n for n in (2, 3) if channels % n == 0])
        outputs = group * (self.pick(1, 1, 1, 2) if group == channels > 1 else self.pick(*CHANNELS[:-1]))
        settings = f"kernel_size: {kernels} pad: {pads} stride: {strides} group: {group} "
        settings += f"dilation: {self.pick(1, 1, 1, 1, 2)} bias_term: {self.pick('true', 'true', 'false')}"
        return conv(x, top, outputs, settings, kind)

    def deconvolution(self, x, top):
        return self.convolution(x, top, "Deconvolution")

    def pooling(self, x, top):
        method = self.pick("MAX", "AVE")
        if self.random.random() < 0.15:
            return pool(x, top, f"pool: {method} global_pooling: true")
        kernels, pads, strides = self.window(2, (2, 2, 3, 3, 5, 8), (1, 2))
        sides = {"kernel": kernels, "pad": pads, "stride": strides}
        return pool(x, top, f"pool: {method} " + " ".join(f"{k}_h: {v[0]} {k}_w: {v[-1]}" for k, v in sides.items()))

    def neurons(self, x, top):
        text = ""
        for index in range(self.pick(1, 1, 2, 3)):
            kind, settings = self.pick(*self.neuron_types)
            text += layer(kind, top if index else x, top, settings, f"{top}_{index}")
        return text

    def halving(self, x, top):
        size = self.pick(3, 3, 5)
        return (
            conv(x, f"{top}a", self.pick(*CHANNELS), f"kernel_size: {size} pad: {self.pick(0, size // 2)}")
            + self.neurons(f"{top}a", f"{top}b")
            + pool(f"{top}b", top, "pool: MAX kernel_size: 2 stride: 2")
        )

    def residual(self, x, top):
        size, stride = self.pick(1, 3), self.pick(1, 2, 2, 3)
        return (
            conv(x, f"{top}a", self.shapes[x][1], f"kernel_size: {size} pad: {size // 2}")
            + layer("Eltwise", f"{top}a {x}", f"{top}b")
            + self.neurons(f"{top}b", f"{top}c")
            + conv(f"{top}c", top, self.pick(*CHANNELS), f"kernel_size: 1 stride: {stride}")
        )

    def branches(self, x, top):
        return (
            conv(x, f"{top}a", self.pick(*CHANNELS))
            + conv(x, f"{top}b", self.pick(*CHANNELS), "kernel_size: 3 pad: 1")
            + self.neurons(f"{top}b", f"{top}c")
            + layer("Concat", " ".join(self.random.sample([x, f"{top}a", f"{top}c"], self.pick(2, 3))), top)
        )

    def gate(self, x, top):
        return (
            pool(x, f"{top}a", "pool: AVE global_pooling: true")
            + fully_connected(f"{top}a", f"{top}b", self.shapes[x][1])
            + layer("Scale", f"{x} {top}b", top, "scale_param { axis: 0 }")
        )

    def partner(self, x, axis=None):
        """A blob with the shape of `x`, except perhaps on one axis."""

        def outline(name):
            return [size * (other != axis) for other, size in enumerate(self.shapes[name])]

        return self.pick(*(name for name in self.shapes if outline(name) == outline(x)))

    def axis(self, x):
        return self.pick(1, *range(len(self.shapes[x])))

    def eltwise(self, x, top):
        operation = self.pick("operation: SUM", "operation: MAX", "operation: PROD", "coeff: [0.5, -2]")
        return layer("Eltwise", f"{x} {self.partner(x)}", top, f"eltwise_param {{ {operation} }}")

    def concat(self, x, top):
        axis = self.axis(x)
        return layer("Concat", f"{self.partner(x, axis)} {x}", top, f"concat_param {{ axis: {axis} }}")

    def slice(self, x, top):
        axis = self.axis(x)
        point = self.random.randint(1, max(self.shapes[x][axis] - 1, 1))
        tops = self.pick(f"{top} {top}a", f"{top}a {top}")
        return layer("Slice", x, tops, f"slice_param {{ axis: {axis} slice_point: {point} }}")

    def crop(self, x, top):
        settings = f"crop_param {{ axis: {self.pick(1, 2, 2)} offset: {self.pick(0, 1)} }}"
        return layer("Crop", f"{x} {self.pick(*self.shapes)}", top, settings)

    def inner_product(self, x, top):
        settings = f"axis: {self.pick(1, 1, 1, -1)} transpose: {self.pick('false', 'false', 'true')}"
        return fully_connected(x, top, self.pick(*CHANNELS), settings)

    def normalization(self, x, top):
        region = self.pick("ACROSS_CHANNELS", "ACROSS_CHANNELS", "WITHIN_CHANNEL")
        lrn = f"local_size: {self.pick(1, 3, 5)} alpha: 0.5 beta: {self.pick(0.75, 0.6)} norm_region: {region}"
        kind, settings = self.pick(
            ("LRN", f"lrn_param {{ {lrn} }}"),
            ("MVN", f"mvn_param {{ eps: 0.5 across_channels: {self.pick('true', 'false')} }}"),
            ("Softmax", f"softmax_param {{ axis: {self.axis(x)} }}"),
        )
        return layer(kind, x, top, settings)

    def rearrangement(self, x, top):
        dims = self.pick([0, 0, -1], [0, -1, 1, 1], [0, 2, -1, 0], [0, 1, -1, 0], [-1, 0, 0, 0], [0, 0, 0, 1, -1])
        kind, settings = self.pick(
            ("Reshape", f"reshape_param {{ shape {{ dim: {dims} }} }}"),
            ("Flatten", f"flatten_param {{ axis: {self.axis(x)} }}"),
            ("Tile", f"tile_param {{ axis: {self.axis(x)} tiles: 2 }}"),
            ("Im2col", "convolution_param { kernel_size: 2 pad: 1 stride: 2 }"),
            ("Reduction", f"reduction_param {{ axis: {self.pick(2, -1)} operation: ASUM coeff: 0.1 }}"),
        )
        return layer(kind, x, top, settings)

    def step(self, x, top):
        if len(self.shapes[x]) < 3:
            return self.pick(self.neurons, self.eltwise, self.concat, self.slice, self.inner_product)(x, top)
        common = [self.convolution, self.convolution, self.neurons, self.pooling, self.concat, self.eltwise]
        rare = [self.deconvolution, self.halving, self.residual, self.branches, self.gate, self.slice, self.crop]
        return self.pick(*common * 2, *rare, self.inner_product, self.normalization, self.rearrangement)(x, top)


def random_net(seed, folder, steps=5):
    """The text of a net, and the shape of its input "data"."""
    builder = Builder(seed)
    extents = builder.pick(*[[EXTENTS] * 2] * 10, [EXTENTS], [EXTENTS[:6]] * 3)
    shape = (builder.pick(1, 1, 2, 3, 5), builder.pick(*CHANNELS[:-4]), *(builder.pick(*each) for each in extents))
    text, latest, builder.shapes = inputs(data=shape), "data", {"data": shape}
    while steps:
        longer = text + builder.step(builder.pick(latest, latest, builder.pick(*builder.shapes)), f"b{steps}")
        try:
            net, parameters = lowered(write(folder / "draft.prototxt", longer))
        except demitasse.Error:
            continue
        shapes = {name: value.shape for name, value in net.blobs.items()}
        made = [each for name, each in shapes.items() if name not in builder.shapes]
        made += [each for slots in parameters.slots for each in slots.shapes]
        if all(0 < math.prod(each) <= _MOST_ELEMENTS for each in made):
            text, latest, builder.shapes, steps = longer, f"b{steps}", shapes, steps - 1
    return text, shape


def other_shapes(seed, shape):
    """Another batch, then other image sizes. The net need not accept them."""
    pick = random.Random(seed).choice
    resized = [(pick((1, 2, 3)), shape[1], *(max(n + pick(range(-4, 9)), 1) for n in shape[2:])) for _ in range(3)]
    return [(shape[0] + pick((1, 2, 8)), *shape[1:]), *resized]
