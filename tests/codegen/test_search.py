"""The irregular operations' templates on each target, with their work split among threads."""

import numpy as np
import pytest

from helpers import inputs, layer, model, normal, use_target


@pytest.fixture(params=["x86-64", "native"])
def target(request, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    return use_target(request.param, monkeypatch)


@pytest.mark.parametrize("k", [1, 2, 37, 100])
def test_top_k_orders_ties_infinities_and_nans(folder, k):
    x = np.round(3 * normal(6, 100))
    x[1, ::9], x[2], x[3, 40:60], x[4], x[5] = np.nan, np.nan, -np.inf, np.arange(100), -np.arange(100)
    files = model(folder, inputs(x=x.shape) + layer("ArgMax", settings=f"argmax_param {{ axis: 1 top_k: {k} }}"))
    expected = [sorted(range(100), key=lambda j: (np.nan_to_num(row[j], nan=1e9), j))[: -k - 1 : -1] for row in x]
    assert files.compile(threads=2)(x)["y"].tolist() == expected


@pytest.mark.parametrize("channels", [1, 16, 37])
def test_tasks_may_end_inside_a_box(folder, target, channels):
    text = inputs(x=(2, channels, 6, 7), regions=(2, 5))
    text += layer("ROIPooling", "x regions", "largest", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }")
    mean = f"psroi_pooling_param {{ spatial_scale: 1 group_size: 1 output_dim: {channels} }}"
    files = model(folder, text + layer("PSROIPooling", "x regions", "mean", mean))
    regions = np.array([[1, 1, 0, 4, 3], [0, -2, 2, 9, 9]])
    files.check(files.compile(target=target, threads=3), x=normal(2, channels, 6, 7), regions=regions)
