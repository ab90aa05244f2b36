"""Every source continues from a saved position, and those with threads leave nothing running."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from demitasse import Error
from demitasse.runtime.data.prefetch import PrefetchedSource
from demitasse.runtime.data.source import Batch, Loader, Position, Shard

AUGMENT = "transform_param { crop_size: 3 mirror: true }"
DATA = 'data_param { source: "db" backend: LMDB batch_size: 3 %s }' + AUGMENT
LAYERS = [
    ("Data", DATA % "rand_skip: 700"),
    ("Data", DATA % "shuffle: true rand_skip: 5 prefetch: 4"),
    ("ImageData", 'image_data_param { source: "images" batch_size: 3 shuffle: true rand_skip: 5 }' + AUGMENT),
    ("WindowData", 'window_data_param { source: "windows" batch_size: 4 }' + AUGMENT),
    ("HDF5Data", 'hdf5_data_param { source: "tables" batch_size: 3 shuffle: true }'),
    ("DummyData", 'dummy_data_param { shape { dim: 3 } data_filler { type: "gaussian" } }'),
]


@pytest.fixture
def files(write_database):
    h5py = pytest.importorskip("h5py")
    images = np.random.default_rng(0).integers(0, 256, (7, 3, 6, 6), np.uint8)
    write_database(images)
    for index, image in enumerate(images):
        Image.fromarray(image.T).save(f"{index}.png")
        with h5py.File(f"{index}.h5", "w") as file:
            file["data"], file["label"] = images[:index], np.arange(index)
    Path("images").write_text("".join(f"{index}.png {index}\n" for index in range(7)))
    Path("tables").write_text("".join(f"{index}.h5\n" for index in range(7)))
    Path("windows").write_text("".join(f"# {n}\n{n}.png\n3 6 6 2\n1 1 0 0 3 4\n0 0 1 1 5 5\n" for n in range(7)))


def take(source, count):
    return [([top.tobytes() for top in source.next()], source.keys()) for _ in range(count)]


@pytest.mark.parametrize(("kind", "settings"), LAYERS)
def test_restoring_continues_bit_for_bit(kind, settings, files, source):
    unbroken = take(source(kind, settings), 45)
    assert take(source(kind, settings, seed=2), 45) != unbroken
    assert take(source(kind, settings, name="another"), 45) != unbroken
    for stop in (0, 1, 7, 16, 33):
        first, second = source(kind, settings), source(kind, settings, seed=-99)
        take(first, stop)
        position = json.loads(json.dumps(first.position()))
        for resumed in (second, first):
            take(resumed, stop % 2)
            resumed.restore(position)
            assert take(resumed, 12) == unbroken[stop : stop + 12]


@pytest.mark.parametrize(("kind", "settings"), LAYERS)
@pytest.mark.parametrize("ranks", [2, 3])
def test_shards_together_read_as_one_source_with_a_larger_batch(kind, settings, ranks, files, source):
    whole = source(kind, re.sub(r"(?<=batch_size: )\d+", lambda size: str(ranks * int(size[0])), settings))
    shards = [source(kind, settings) for _ in range(ranks)]
    for rank, shard in enumerate(shards):
        shard.take_shard(Shard(rank, ranks))

    def items(source):
        return [b"".join(map(np.ndarray.tobytes, map(np.asarray, item))) for item in zip(*source.next(), strict=True)]

    for turn in range(9):
        wanted = [item for _ in range(1 if "batch_size" in settings else ranks) for item in items(whole)]
        assert sorted(item for shard in shards for item in items(shard)) == sorted(wanted)
        whole.restore(shards[turn % ranks].position())


@pytest.mark.parametrize(("kind", "settings"), LAYERS)
def test_tops_are_writable_floats_of_the_promised_shapes(kind, settings, files, source):
    data = source(kind, settings)
    tops = data.next()
    assert [top.shape for top in tops] == data.shapes
    assert all(top.dtype == np.float32 and top.flags.c_contiguous and top.flags.writeable for top in tops)
    data.close()
    data.close()
    with pytest.raises(Error, match="the layer: it has been closed"):
        data.next()


@pytest.mark.parametrize(
    "position", [None, {"seed": 1}, {"seed": 1, "item": -1, "key": ""}, {"seed": 1, "item": 1, "key": "?"}]
)
def test_a_damaged_position(position, source):
    with pytest.raises(Error, match=r"^the layer: "):
        source(*LAYERS[-1]).restore(position)


def test_the_thread_lives_from_the_first_batch_until_collection(files, source):
    before = set(threading.enumerate())
    data = source(*LAYERS[0])
    assert set(threading.enumerate()) <= before
    data.next()
    (thread,) = set(threading.enumerate()) - before
    del data
    assert not thread.is_alive()
    pytest.importorskip("lmdb").open("db").close()  # which fails while anything else has it open


def test_loading_runs_ahead_but_spares_the_batch_in_use():
    loaded = threading.Semaphore(0)

    class Counting(Loader):
        def __init__(self):
            self.shapes, self.start = [(1 << 20,)], Position(0)

        def load(self, position, spare):
            tops = spare or [np.empty(self.shapes[0], np.float32)]
            tops[0][:] = position.item
            loaded.release()
            return Batch(tops, list, Position(0, position.item + 1))

    data = PrefetchedSource(Counting(), "the layer")
    for item in range(5):
        (top,) = data.next()
        assert all(loaded.acquire(timeout=60) for _ in range(1 if item else 2))
        assert not loaded.acquire(timeout=0.01)
        assert (top == item).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_continues_and_neither_is_kept_from_exiting(files, layer):
    Path("net").write_text(f"layer {{ {layer('Data', DATA % '')} }}")
    program = """if True:
        import os
        from demitasse.compiler.data import open_source
        from demitasse.protos.text import read_net
        data = open_source(read_net("net").net.layer[0], "the layer", True, 0)
        data.next()
        if os.fork():
            os.wait()
        print([int(data.next()[1][0]) for _ in range(50)])
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.splitlines() == [str([3 * batch % 7 for batch in range(1, 51)])] * 2
