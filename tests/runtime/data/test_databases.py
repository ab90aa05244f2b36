import os
import shutil
from pathlib import Path

import lmdb
import numpy as np
import pytest

from demitasse import Error
from demitasse.protos.datum import encode_datum
from demitasse.protos.schema import message_class
from demitasse.runtime.data.databases import Database, new_database


def numbered(count, shape=(1, 2, 2)):
    return [np.full(shape, index, np.uint8) for index in range(count)]


def settings(backend="LMDB", size=4, more="", path="db"):
    return f'data_param {{ source: "{path}" backend: {backend} batch_size: {size} {more} }}'


def labels(source, batches):
    return [int(label) for _ in range(batches) for label in source.next()[1]]


@pytest.mark.parametrize("size", [1, 4, 5, 12])
def test_records_come_in_order_and_wrap(size, backend, source, write_database):
    write_database(numbered(5), backend)
    data = source("Data", settings(backend, size))
    assert data.shapes == [(size, 1, 2, 2), (size,)]
    for batch in range(40):
        wanted = [(batch * size + item) % 5 for item in range(size)]
        pixels, found = data.next()
        assert found.tolist() == pixels[:, 0, 1, 1].tolist() == wanted
        assert data.keys() == [f"k{index:04}" for index in wanted]


@pytest.mark.needs("plyvel")
def test_snappy_tables(source, write_database):
    write_database(numbered(20, (3, 64, 64)), "LEVELDB")
    assert 0 < sum(table.stat().st_size for table in Path("db").glob("*.ldb")) < 20 * 3 * 64 * 64 / 4
    assert source("Data", settings("LEVELDB", 20)).next()[0].mean((1, 2, 3)).tolist() == list(range(20))


def test_each_batch_takes_its_first_record_s_shape(source, write_database):
    write_database([np.ones((1, n, 2), np.uint8) for n in (2, 3, 1)])
    data = source("Data", settings(size=1), tops=["data"])
    assert [[top.shape[2] for top in data.next()] for _ in range(70)] == ([[2], [3], [1]] * 24)[:70]


def test_two_nets_share_a_database(backend, source, write_database):
    write_database(numbered(7), backend)
    first, second = source("Data", settings(backend)), source("Data", settings(backend, path="./db/"))
    assert labels(first, 1) == labels(second, 1) == [0, 1, 2, 3]
    first.close()
    assert labels(second, 50) == [item % 7 for item in range(4, 204)]


def test_a_replaced_database_is_not_mistaken_for_the_old_one(source, write_database):
    write_database(numbered(2))
    old = source("Data", settings())
    write_database(numbered(3), path="new")
    shutil.rmtree("db")
    os.rename("new", "db")
    try:
        assert labels(source("Data", settings()), 1) == [0, 1, 2, 0]
    except Error as error:  # some versions of lmdb go by the path
        assert "open already" in str(error)
    assert labels(old, 1) == [0, 1, 0, 1]


def test_shuffling_is_new_each_epoch_and_keeps_databases_paired(backend, source, write_database):
    write_database(numbered(30), backend)
    write_database(numbered(30, (2, 1, 1)), backend, "other")
    data = source("Data", settings(backend, 4, "shuffle: true"))
    seen = labels(data, 15)
    assert data.keys() == [f"k{index:04}" for index in seen[-4:]]
    assert sorted(seen[:30]) == sorted(seen[30:]) == list(range(30))
    assert list(range(30)) != seen[:30] != seen[30:]
    assert labels(source("Data", settings(backend, 4, "shuffle: true", "other"), name="targets"), 15) == seen
    assert labels(source("Data", settings(backend, 4, "shuffle: true"), seed=2), 15) != seen


def test_rand_skip(backend, source, write_database):
    write_database(numbered(9), backend)
    runs = [labels(source("Data", settings(backend, 2, "rand_skip: 3"), seed=seed), 1) for seed in range(20)]
    assert set(map(tuple, runs)) == {(0, 1), (1, 2), (2, 3)}


@pytest.mark.parametrize("bad", [b"\xff\xff\xff", b"", np.zeros((1, 3, 2), np.uint8), b"\x22\x03abc\x38\x01"])
def test_a_bad_record_fails_its_own_batch_by_name(bad, backend, source, write_database):
    write_database([*numbered(9), bad], backend)
    data = source("Data", settings(backend))
    assert labels(data, 2) == list(range(8))
    for _ in range(2):
        with pytest.raises(Error, match=r'^the layer: db: record "k0009": '):
            data.next()


def test_what_is_not_a_database(backend, source, write_database):
    with pytest.raises(Error, match=r"^the layer: db: there is no such database"):
        source("Data", settings(backend))
    assert os.listdir() == []
    os.mkdir("db")
    with pytest.raises(Error, match="not a database"):
        source("Data", settings(backend))
    write_database([], backend)
    with pytest.raises(Error, match="empty"):
        source("Data", settings(backend))
    with pytest.raises(Error, match=f"set backend to {backend}"):
        source("Data", settings("LMDB" if backend == "LEVELDB" else "LEVELDB"))


@pytest.mark.parametrize("size", [0, 100, 50_000])
def test_a_truncated_lmdb(size, source, write_database):
    write_database(numbered(20, (3, 64, 64)))
    os.truncate("db/data.mdb", size)
    with pytest.raises(Error, match=r"^the layer: db: "):
        source("Data", settings())


def test_a_key_damaged_out_of_order(source, write_database):
    write_database(numbered(20))
    file = Path("db/data.mdb")
    file.write_bytes(file.read_bytes().replace(b"k0003", b"z0003"))
    with pytest.raises(Error, match="cannot be found; the database is damaged"):
        source("Data", settings(size=20, more="shuffle: true")).next()


@pytest.mark.needs("plyvel")
def test_a_flipped_bit_in_a_leveldb_table(source, write_database):
    write_database(np.random.default_rng(0).integers(0, 256, (20, 3, 64, 64), np.uint8), "LEVELDB")
    (table,) = Path("db").glob("*.ldb")
    contents = bytearray(table.read_bytes())
    contents[len(contents) // 2 - 5000] ^= 1
    table.write_bytes(contents)
    data = source("Data", settings("LEVELDB", 2))
    seen = []
    with pytest.raises(Error, match=r'db: the database cannot be read at or after record "k000\d".*checksum'):
        for _ in range(10):
            seen += labels(data, 1)
    assert seen == list(range(len(seen)))


def test_writing_in_any_order(backend):
    pairs = {b"%03d" % index: bytes([index]) * 400_000 for index in np.random.default_rng(0).permutation(100)}
    with new_database("é b/", backend) as database:
        for key, value in pairs.items():
            database.put(key.decode(), value)
    assert os.listdir() == ["é b"]
    if backend == "LMDB":
        with lmdb.open("é b", readonly=True) as opened, opened.begin() as transaction:
            assert dict(transaction.cursor()) == pairs
    else:
        with pytest.importorskip("plyvel").DB("é b") as opened:
            assert dict(opened.iterator()) == pairs
    opened = Database("é b", backend)
    assert list(opened.items()) == sorted(pairs.items())


def test_writing_is_all_or_nothing(backend):
    with pytest.raises(KeyboardInterrupt), new_database("db", backend) as database:
        database.put("a", b"b")
        database.commit()
        raise KeyboardInterrupt
    assert os.listdir() == []
    with pytest.raises(Error, match="null/db: cannot write it"), new_database(f"{os.devnull}/db", backend):
        pass
    with pytest.raises(Error, match="db: it already exists"), new_database("db", backend):
        Path("db").write_text("made meanwhile")
    with pytest.raises(Error, match="db: it already exists"), new_database("db", backend):
        pytest.fail("it was not refused at once")
    assert os.listdir() == ["db"]
    assert Path("db").read_text() == "made meanwhile"


def test_encode_datum():
    make = message_class("caffe.Datum")
    pixels = np.arange(6, dtype=np.uint8).reshape(3, 2, 1).transpose(2, 1, 0)
    assert make.FromString(encode_datum(pixels, -4)) == make(
        channels=1, height=2, width=3, data=bytes([0, 2, 4, 1, 3, 5]), label=-4
    )
    assert make.FromString(encode_datum(np.array([0.5, -2]))) == make(
        channels=2, height=1, width=1, float_data=[0.5, -2]
    )
    with pytest.raises(Error, match="at most three axes"):
        encode_datum(np.zeros((1, 1, 1, 1)))
    with pytest.raises(Error, match="label 4294967296"):
        encode_datum(pixels, 2**32)
