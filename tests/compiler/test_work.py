import pytest

import demitasse
from demitasse.support.sizes import hint
from helpers import conv, fully_connected, inputs, pool, write


@pytest.mark.parametrize(
    ("text", "operations", "floats"),
    [
        (conv("x", "y", 64, "kernel_size: 1 bias_term: false"), 2 * 100 * 32 * 64, 100 * 32 + 32 * 64 + 100 * 64),
        (pool("x", "y", "kernel_size: 2 stride: 2"), 2 * 100 * 32, 100 * 32 + 25 * 32),
        (fully_connected("x", "y", 16, "bias_term: false"), 2 * 3200 * 16, 3200 + 3200 * 16 + 16),
    ],
)
def test_a_kernel_knows_its_work(folder, text, operations, floats):
    plan = demitasse.compile(write("net.prototxt", inputs(x=(1, 32, 10, 10)) + text)).plan
    (step,) = (step for step in plan.main.steps if step.algorithm not in ("elementwise", "transposition"))
    assert (hint(step.operations), hint(step.traffic)) == (operations, 4 * floats)
