"""Which kernels are chained, and that a chain computes what its stages would have."""

import random

import numpy as np
import pytest

import demitasse
from demitasse.compiler import pipeline
from demitasse.compiler.passes.chains import chain_kernels
from demitasse.compiler.passes.in_place import share_in_place
from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph
from demitasse.ir.schedule import Chain
from demitasse.ir.text import op_name
from helpers import conv, given, graph, inputs, layer, model, normal, parameter, pool, windows

CACHE = 512 * 1024


def image(side, channels=16, batch=1):
    return tuned.Copy(channels_last=True)(given("x", batch, channels, side, side))


def product(x, outputs, size=1):
    weights = parameter(f"w{x.shape[1]}", 1, 1, size * size * x.shape[1], outputs)
    return tuned.Gemm(windows(size), outputs, 1, tuned.Tile(4, 1))(x, weights)


def stencil(x, stride=1):
    return tuned.Stencil((ops.Window(3, stride, 1, 1, 1),) * 2, x.shape[1], "max")(x)


def block(x):
    return product(stencil(build.maximum(product(x, 96), 0)), 16)


def scheduled(before, threads=2, force=False):
    return chain_kernels(pipeline.schedule(before), threads, CACHE, force)


def chains(before, **settings):
    found = (kernel for kernel in scheduled(before, **settings).kernels if isinstance(kernel, Chain))
    return [" ".join(op_name(stage.anchor.op) for stage in chain.stages) for chain in found]


def test_large_images_are_chained_and_small_ones_are_not():
    assert chains(graph(y=block(image(56)))) == ["gemm stencil gemm"]
    assert chains(graph(y=block(image(14)))) == []


def test_rows_are_not_repeated_where_threads_have_few():
    assert chains(graph(y=block(image(16, batch=64))), threads=4) == ["gemm stencil gemm"]
    assert chains(graph(y=block(image(56))), threads=4) == ["stencil gemm"]


def test_a_chain_that_would_outgrow_the_cache_is_cut_at_its_smallest_image():
    assert chains(graph(y=block(block(image(112))))) == ["gemm stencil gemm"] * 2


def test_rings_hold_what_each_window_covers():
    (chain,) = (k for k in scheduled(graph(y=stencil(block(image(9)), 2)), force=True).kernels if isinstance(k, Chain))
    assert (chain.bands, chain.rings) == ([4, 4, 4, 2], [6, 4, 5])


def test_what_another_kernel_reads_or_a_window_of_a_product_covers_is_stored():
    wide = product(image(9), 96)
    assert chains(graph(y=stencil(wide), z=build.reduce("sum", wide, (1,))), force=True) == []
    assert chains(graph(y=product(wide, 8, size=3)), force=True) == []


def test_state_is_not_assigned_in_a_chain():
    state = ops.State((1, 1, 9, 9), "s")()
    assert chains(Graph([ops.Assign()(state, stencil(stencil(state)))]), force=True) == []


def test_a_chain_does_not_write_over_what_its_first_stage_reads():
    x = image(9)
    before = graph(y=build.reduce("sum", block(x) + x, (1,)))
    assert share_in_place(pipeline.schedule(before))
    assert not share_in_place(scheduled(before, force=True))


def random_stages(pick, channels):
    text, bottom = conv("x", "b0", channels, pick(["kernel_size: 1", "kernel_size: 2 stride: 2 pad: 1"])), "b0"
    for number in range(1, pick([3, 4, 6])):
        top, stride, size = f"b{number}", pick([1, 1, 2, 3]), pick([1, 2, 3, 5])
        window = f"kernel_size: {size} pad: {pick([size // 2, size - 1])} stride: "
        match pick(["pointwise", "depthwise", "pool"] if number > 1 else ["depthwise"]):
            case "pointwise":
                text += conv(bottom, top, channels := pick([3, 16, 37]))
            case "depthwise":
                dilated = f"kernel_size: 3 dilation: 2 pad: {pick([2, 5])}"
                text += conv(bottom, top, channels, f"{pick([window + str(stride)] * 2 + [dilated])} group: {channels}")
            case "pool":
                text += pool(bottom, top, f"{window}{min(stride, size)} pool: {pick(['MAX', 'AVE'])}")
        text, bottom = text + layer("ReLU", top, top, name=f"relu{number}") * pick([0, 1]), top
    return text


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_are_right_at_any_size_on_any_threads(folder, monkeypatch, seed):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    generator = random.Random(seed)
    files = model(folder, inputs(x=(1, 21, 20, 9)) + random_stages(generator.choice, generator.choice([8, 19])), seed)
    files.compile(dynamic=True).save("net.plan")
    nets = [demitasse.load("net.plan", threads=threads) for threads in (1, 2, 5)]
    assert any(kernel.calls for kernel in nets[0].memory.kernels)
    for _ in range(6):
        x = normal(generator.randint(1, 3), 21, generator.randint(1, 70), generator.randint(1, 20))
        files.check(nets[0], x=x)
        (alone,) = nets[0](x).values()
        for net in nets[1:]:
            np.testing.assert_array_equal(*net(x).values(), alone)


@pytest.mark.parametrize("shape", [(9, 9, 1, 7), (9, 9, 7, 1), (9, 9, 1, 1), (1, 9, 7, 7)])
def test_fixed_sizes_of_one(folder, monkeypatch, shape):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    text = conv("x", "a", 8) + conv("a", "b", 8, "kernel_size: 3 pad: 1 group: 8") + conv("b", "y", 5)
    files = model(folder, inputs(x=shape) + text)
    net = files.compile(threads=2)
    assert any(kernel.calls for kernel in net.memory.kernels)
    files.check(net, x=normal(*shape))
