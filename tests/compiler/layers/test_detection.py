"""Priors, detections and proposals against loops in NumPy."""

import math

import numpy as np
import pytest

import demitasse
from demitasse.runtime.plan_file import read_plan
from helpers import SSD_HEADS, assert_close, fully_connected, inputs, layer, model, normal, refused, write

VARIANCES = [0.1, 0.1, 0.2, 0.2]


def priors(cells, image, sizes, step=None, offsets=((0.5, 0.5),)):
    (rows, columns), (height, width) = cells, image
    boxes = [
        np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) / [width, height, width, height]
        for i, j in np.ndindex(rows, columns)
        for w, h in sizes
        for dx, dy in offsets
        for x, y in [((j + dx) * (step or width / columns), (i + dy) * (step or height / rows))]
    ]
    return np.array([[np.ravel(boxes), VARIANCES * len(boxes)]])


def overlap(a, b, extra):
    def area(left, top, right, bottom):
        return max(right - left + extra, 0) * max(bottom - top + extra, 0)

    shared = area(*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:]))
    return shared and shared / (area(*a) + area(*b) - shared)


def suppress(boxes, scores, least, limit, top_k=None, eta=1, extra=0):
    kept = []
    for i in sorted((i for i, score in enumerate(scores) if score > least), key=lambda i: -scores[i])[:top_k]:
        if all(overlap(boxes[i], boxes[j], extra) <= limit for j in kept):
            kept.append(i)
            limit *= eta if limit > 0.5 else 1
    return kept


def decode(code, prior, d, extra=0):
    w, h = prior[2:] - prior[:2] + extra
    if code != "CENTER_SIZE":
        return prior + d * ([w, h, w, h] if code == "CORNER_SIZE" else 1)
    x, y, w, h = prior[0] + w / 2 + d[0] * w, prior[1] + h / 2 + d[1] * h, w * math.exp(d[2]), h * math.exp(d[3])
    return np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2])


def detect(loc, conf, priors, code, least, limit, keep=None, background=0, encoded=False, clip=False, **nms):
    rows, (anchors, variances) = [], priors.reshape(2, -1, 4)
    for n in range(len(loc)):
        found, scores, offsets = [], conf[n].reshape(len(anchors), -1), loc[n].reshape(len(anchors), -1, 4)
        for label in sorted(set(range(scores.shape[1])) - {background}):
            own = offsets[:, label % offsets.shape[1]] * (1 if encoded else variances)
            boxes = [decode(code, *pair, nms.get("extra", 0)) for pair in zip(anchors, own, strict=True)]
            boxes = np.clip(boxes, 0, 1) if clip else boxes
            kept = suppress(boxes, scores[:, label], least, limit, **nms)
            found += [[n, label, scores[i, label], *boxes[i]] for i in kept]
        best = sorted(found, key=lambda row: -row[2])[:keep]
        rows += [row for row in found if row in best]
    return np.array([[rows or [[n, *[-1] * 6] for n in range(len(loc))]]])


def compiled(text, **options):
    return demitasse.compile(write("net.prototxt", text), **options)


def prior_box(settings, bottoms="cells image"):
    return layer("PriorBox", bottoms, "priors", f"prior_box_param {{ {settings} variance: {VARIANCES} }}")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            "min_size: [8.9, 20] max_size: [18.5, 45] aspect_ratio: [4, 1, 0.25]",
            priors((3, 5), (30, 40), [(8, 8), (12, 12), (16, 4), (4, 16), (20, 20), (30, 30), (40, 10), (10, 40)]),
        ),
        (
            "min_size: 30 aspect_ratio: 4 flip: false clip: true step: 16 offset: 0 img_h: 50 img_w: 60",
            priors((3, 5), (50, 60), [(30, 30), (60, 15)], 16, [(0, 0)]).clip(0, 1),
        ),
        (
            "width: [3, 5.5] height: [4, 6] offset_w: [0.5, 0.5] offset_h: [0.5, 1]",
            priors((3, 5), (30, 40), [(3, 4), (5.5, 6)], offsets=[(0.5, 0.5), (0.5, 1)]),
        ),
    ],
)
def test_priors(settings, expected, folder):
    net = compiled(inputs(cells=(2, 1, 3, 5), image=(2, 3, 30, 40)) + prior_box(settings))
    assert_close(net(cells=normal(2, 1, 3, 5), image=normal(2, 3, 30, 40))["priors"], expected, 1e-6)


PRIORS = priors((5, 6), (50, 60), [(20, 20), (30, 15)])


def detector(settings, sets=1):
    declared = inputs(loc=(1, 240 * sets), conf=(1, 240), priors=PRIORS.shape)
    return declared + layer("DetectionOutput", "loc conf priors", "y", f"detection_output_param {{ {settings} }}")


# fmt: off
DETECTORS = [
    ("code_type: CENTER_SIZE confidence_threshold: 0.3 keep_top_k: 25 nms_param { nms_threshold: 0.45 top_k: 20 }",
     {"code": "CENTER_SIZE", "least": 0.3, "limit": 0.45, "keep": 25, "top_k": 20}),
    ("background_label_id: -1 clip: true",
     {"code": "CORNER", "least": -9, "limit": 0.3, "background": -1, "clip": True}),
    ("code_type: CORNER_SIZE share_location: false background_label_id: 2 nms_param { nms_threshold: 0.8 eta: 0.9 }",
     {"code": "CORNER_SIZE", "least": -9, "limit": 0.8, "background": 2, "eta": 0.9}),
    ("code_type: CENTER_SIZE variance_encoded_in_target: true normalized_bbox: false keep_top_k: 7",
     {"code": "CENTER_SIZE", "least": -9, "limit": 0.3, "encoded": True, "extra": 1, "keep": 7}),
    ("confidence_threshold: 50 keep_top_k: 5", {"code": "CORNER", "least": 50, "limit": 0.3}),
]
# fmt: on


@pytest.mark.parametrize(("settings", "reference"), DETECTORS)
def test_detections(settings, reference, folder):
    sets = 4 if "share_location" in settings else 1
    files = model(folder, detector("num_classes: 4 " + settings, sets))
    net = files.compile(threads=2)
    for batch in (1, 3):
        arrays = {"loc": normal(batch, 240 * sets) / 2, "conf": normal(batch, 240, seed=1), "priors": PRIORS}
        expected = {"y": detect(*arrays.values(), **reference)}
        assert_close(net(**arrays), expected, 1e-6)
        assert_close(files.expected(arrays), expected, 1e-6)


def test_ties_nans_and_an_image_with_nothing(folder):
    net = compiled(detector("num_classes: 4 confidence_threshold: 0.5 nms_param { top_k: 9 }"))
    loc, conf = np.zeros((2, 240)), np.ones((2, 240))
    conf[0], conf[1, ::7] = 0, np.nan
    expected = detect(loc, conf, PRIORS, "CORNER", 0.5, 0.3, top_k=9)
    assert set(expected[0, 0, :, 0]) == {1}
    assert_close(net(loc=loc, conf=conf, priors=PRIORS)["y"], expected, 1e-6)
    assert net(loc=loc * np.nan, conf=conf, priors=PRIORS)["y"].shape == (1, 1, 27, 7)


SSD = (
    SSD_HEADS
    + prior_box("min_size: 6 aspect_ratio: 2", "loc image")
    + layer(
        "DetectionOutput",
        "loc_flat conf_flat priors",
        "y",
        "detection_output_param { num_classes: 3 code_type: CENTER_SIZE keep_top_k: 30 nms_param { top_k: 40 } }",
    )
)


def test_one_saved_detector_takes_any_image_size(folder):
    files = model(folder, SSD)
    files.compile(dynamic=True).save("net.plan")
    for shape in ((1, 3, 16, 16), (2, 3, 4, 8), (1, 3, 40, 28)):
        files.check(demitasse.load("net.plan"), image=normal(*shape))


def test_priors_are_prepared_once(folder):
    model(folder, SSD).compile().save("net.plan")
    plan = read_plan("net.plan").plan
    assert not any("priors" in step.layers for step in plan.main.steps)
    assert any("priors" in step.layers for step in plan.prepare.steps)


def propose(scores, offsets, info, scales, stride, before, after, limit=0.7, least=16):
    anchors = [
        np.array([-w, -h, w, h]) * scale / 2 + [8, 8, 7, 7]
        for w, h in ((23, 12), (16, 16), (11, 22))
        for scale in scales
    ]
    rows = []
    for n, (height, width, zoom) in enumerate(info):
        boxes, values = [], []
        for i, j, a in np.ndindex(*scores.shape[2:], len(anchors)):
            anchor = anchors[a] + np.array([j, i, j, i]) * stride
            box = decode("CENTER_SIZE", anchor, offsets[n, 4 * a : 4 * a + 4, i, j], 1)
            box = box.clip(0, [width - 1, height - 1] * 2)
            if min(box[2:] - box[:2] + 1) >= least * zoom:
                boxes.append(box)
                values.append(scores[n, len(anchors) + a, i, j])
        rows += [[n, *boxes[i], values[i]] for i in suppress(boxes, values, -9, limit, before, extra=1)[:after]]
    return {"regions": np.array(rows)[:, :5], "scores": np.array(rows)[:, 5:]}


RPN = inputs(p=(1, 12, 5, 6), d=(1, 24, 5, 6), info=(1, 3))
PYTHON = (
    "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' "
    "param_str: \"'feat_stride': 12 \\n'scales': !!python/tuple [1, 3]\" }"
)


@pytest.mark.parametrize(
    ("kind", "settings", "limits"),
    [
        ("Python", PYTHON, (6000, 300)),
        ("Proposal", "proposal_param { feat_stride: 12 scale: [1, 3] }", (6000, 300, 0.7, 0)),
        (
            "Proposal",
            "proposal_param { feat_stride: 12 scale: [1, 3] pre_nms_topn: 50 post_nms_topn: 9 "
            "nms_thresh: 0.4 min_size: 8 }",
            (50, 9, 0.4, 8),
        ),
    ],
)
def test_proposals(kind, settings, limits, folder):
    net = compiled(RPN + layer(kind, "p d info", "regions scores", settings))
    for batch, *cells in ((1, 5, 6), (2, 4, 3)):
        info = np.array([[60, 70, 1], [45, 40, 1.25]][:batch])
        arrays = {"p": normal(batch, 12, *cells), "d": normal(batch, 24, *cells) / 3, "info": info}
        assert_close(net(**arrays), propose(*arrays.values(), (1, 3), 12, *limits), 1e-6)


def test_a_head_runs_on_however_many_regions_are_proposed(folder):
    text = RPN + layer("Python", "p d info", "regions", PYTHON)
    text += layer(
        "ROIPooling", "d regions", "pooled", "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.08 }"
    )
    files = model(folder, text + fully_connected("pooled", "fc", 7) + layer("Softmax", "fc"))
    net, counts = files.compile(), []
    for zoom in (1, 3, 100):
        arrays = {"p": normal(1, 12, 5, 6), "d": normal(1, 24, 5, 6) / 3, "info": np.array([[60, 70, zoom]])}
        files.check(net, **arrays)
        counts.append(len(net(**arrays)["y"]))
    assert counts[0] > counts[1] > counts[2] == 0


def test_a_variant_of_the_python_layer_stays_python(folder):
    with refused("(Python)", "rpn.proposal_layer"):
        compiled(RPN + layer("Python", "p d info", "regions", PYTHON.replace("'scales'", "'angles'")))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (detector(""), "num_classes is 0"),
        (detector("num_classes: 3"), "there are 240 confidences where 180 are needed"),
        (detector("num_classes: 4 share_location: false"), "240 location predictions where 960"),
        (detector("num_classes: 4 keep_top_k: 0"), "keeps nothing"),
        (detector("num_classes: 4 confidence_threshold: nan"), "must be finite"),
        (detector("num_classes: 4 objectness_score: 0.1"), 'no field "objectness_score"'),
        (SSD.replace("min_size: 6", ""), "min_size is missing"),
        (SSD.replace("min_size: 6", "min_size: 6 max_size: 6"), "a larger one for each"),
        (SSD.replace("min_size: 6", "min_size: 6 step_h: 4"), "either step or both step_h and step_w"),
        (RPN + layer("Proposal", "p d info"), "is 1x12x5x6"),
    ],
    ids=lambda text: text[-20:],
)
def test_bad_settings(text, complaint, folder):
    with refused(complaint):
        compiled(text)
