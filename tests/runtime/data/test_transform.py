import io
import itertools

import numpy as np
import pytest
from PIL import Image

from demitasse import Error
from demitasse.codegen.targets import TARGETS
from demitasse.compiler.data import data_kernels
from demitasse.protos.datum import datum_values, encode_datum, parse_datum
from demitasse.protos.schema import message_class
from demitasse.runtime import machine
from demitasse.runtime.data.source import Position
from demitasse.runtime.data.transform import Transform

Datum, Settings = message_class("caffe.Datum"), message_class("caffe.TransformationParameter")
RUNNABLE = [t for t in TARGETS.values() if t.machine == machine.architecture() and machine.features() >= {*t.features}]


def transformed(records, training=True, target=None, **settings):
    transform = Transform(data_kernels(target), Settings(**settings), training, 0)
    return transform.apply(records, Position(5), [], "record {}".format)


def views(image, crop, mirror, training):
    """Everything that Caffe might make of an image."""
    spare = [size - (crop or size) for size in image.shape[1:]]
    for top, left in itertools.product(*(range(n + 1) if training else [n // 2] for n in spare)):
        view = image[:, top : top + crop, left : left + crop] if crop else image
        yield from [view, view[..., ::-1]][: 1 + mirror]


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
def test_random_settings_match_the_definition(target, write_mean):
    random = np.random.default_rng(0)
    for _ in range(150):
        side = int(random.choice([1, 3, 4, 7, 8, 9, 15, 16, 17, 33]))
        shape = (random.integers(1, 4), *(side + random.integers(0, 3, 2)))
        crop, (mirror, training, floats) = int(random.choice([0, side])), (random.random(3) < 0.5).tolist()
        images = random.uniform(0, 256, (3, *shape)).astype(np.float32 if floats else np.uint8)
        mean = random.uniform(0, 256, [shape, (shape[0], 1, 1), (1, 1, 1)][kind := random.integers(3)]).astype("f")
        write_mean(mean)
        settings = {"mean_value": mean.ravel()} if kind else {"mean_file": "mean"}
        records = [encode_datum(image, label - 1) for label, image in enumerate(images)]
        data, labels = transformed(records, training, target, crop_size=crop, mirror=mirror, scale=0.3, **settings)
        assert labels.tolist() == [-1, 0, 1]
        for got, wanted in zip(data, (images - mean) * np.float32(0.3), strict=True):
            assert any(np.array_equal(got, view) for view in views(wanted, crop, mirror, training))


@pytest.mark.parametrize(("training", "choices"), [(True, 12), (False, 2)])
def test_crops_and_mirrors_are_equally_likely(training, choices):
    record = encode_datum(np.arange(12, dtype=np.uint8).reshape(1, 3, 4))
    data, _ = transformed([record] * 6000, training, crop_size=2, mirror=True)
    counts = np.unique(data, axis=0, return_counts=True)[1]
    assert len(counts) == choices
    assert abs(counts - 6000 / choices).max() < 4 * (6000 / choices) ** 0.5


def test_any_layout_of_a_datum_is_read():
    head, floats = Datum(channels=2, height=1, width=1).SerializeToString(), np.array([1, 2], "<f4").tobytes()
    records = [
        head + b"\x32\x08" + floats,  # packed
        b"\x35" + floats[:4] + head + b"\x35" + floats[4:],  # scattered
        head + b"\x22\x02\x01\x02" + b"\xf8\x01\x07",  # with a fork's field
        head + b"\x22\x02\x09\x09" + b"\x22\x02\x01\x02",  # the last of two counts
        Datum(channels=2, height=1, width=1, data=b"\1\2", float_data=[8, 9], encoded=False).SerializeToString(),
    ]
    assert transformed(records)[0].reshape(-1, 2).tolist() == [[1, 2]] * len(records)


@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_damaged_records_are_read_as_protobuf_reads_them(kind):
    random = np.random.default_rng(1)
    sound = encode_datum(np.arange(4, dtype=kind).reshape(1, 2, 2), 3)
    for _ in range(1500):
        record = bytearray(sound[: random.choice([len(sound), random.integers(1, len(sound))])])
        record[random.integers(len(record))] = random.integers(256)
        try:
            datum = parse_datum(record)
            wanted = None if datum.encoded else datum_values(datum)
        except Error:
            wanted = None
        if wanted is None or wanted.shape != (1, 2, 2):
            with pytest.raises(Error, match="record 1"):
                transformed([sound, bytes(record)])
        else:
            data, labels = transformed([sound, bytes(record)])
            np.testing.assert_array_equal(data[1], wanted)
            assert labels[1] == np.float32(datum.label)


@pytest.mark.parametrize(
    ("settings", "pixel"), [({}, [30, 20, 10, 40]), ({"force_color": True}, [30, 20, 10]), ({"force_gray": True}, [18])]
)
def test_encoded_records(settings, pixel):
    Image.new("RGBA", (3, 2), (10, 20, 30, 40)).save(file := io.BytesIO(), "PNG")
    data, labels = transformed([Datum(data=file.getvalue(), encoded=True, label=7).SerializeToString()] * 2, **settings)
    assert data.shape == (2, len(pixel), 2, 3)
    assert data[1, :, 1, 2].tolist() == pixel
    assert labels.tolist() == [7, 7]


def test_cropped_records_may_differ_in_size():
    images = [np.arange(n * n, dtype=np.uint8).reshape(1, n, n) for n in (3, 5, 1)]
    assert transformed(list(map(encode_datum, images)), False, crop_size=1)[0].ravel().tolist() == [4, 12, 0]


@pytest.mark.parametrize(
    ("second", "settings", "message"),
    [
        ((3, 4, 5), {}, "record 1: it is 3x4x5, but the first of its batch is 3x4x4"),
        ((1, 4, 4), {"crop_size": 2}, "record 1: it is 1x4x4, but the first of its batch has 3 channels"),
        ((3, 4, 2), {"crop_size": 3}, "record 1: it is 3x4x2, too small for crop_size 3"),
        ((3, 5, 5), {"crop_size": 3, "mean_file": "mean"}, "record 1: it is 3x5x5, but the mean in mean is 3x4x4"),
        ((3, 4, 4), {"mean_value": [1, 2]}, "1 mean_value or 3, not 2"),
        ((3, 4, 4), {"mean_value": [1], "mean_file": "mean"}, "both a mean_file and a mean_value"),
        ((3, 4, 4), {"mean_file": "absent"}, "absent: cannot read it"),
        ((3, 4, 4), {"force_color": True, "force_gray": True}, "both force_color and force_gray"),
    ],
)
def test_refusals(second, settings, message, write_mean):
    write_mean(np.zeros((3, 4, 4)))
    with pytest.raises(Error, match=message):
        transformed([encode_datum(np.zeros(shape, np.uint8)) for shape in ((3, 4, 4), second)], **settings)
