import numpy as np
import pytest
from google.protobuf import text_format

from demitasse.compiler.data import open_source
from demitasse.protos.schema import message_class


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["LMDB", pytest.param("LEVELDB", marks=pytest.mark.needs("plyvel"))])
def backend(request):
    return request.param


@pytest.fixture
def layer():
    def parse(kind, settings, tops=("data", "label"), name="input"):
        proto = text_format.Parse(settings, message_class("caffe.LayerParameter")())
        proto.MergeFrom(type(proto)(name=name, type=kind, top=tops))
        return proto

    return parse


@pytest.fixture
def source(layer):
    def make(kind, settings, training=True, seed=1, **options):
        return open_source(layer(kind, settings, **options), "the layer", training, seed)

    return make


@pytest.fixture
def write_database():
    """Writes with the libraries alone. An array becomes a Datum whose label is its index."""

    def record(item, label):
        if isinstance(item, bytes):
            return item
        values = {"data": item.tobytes()} if item.dtype == np.uint8 else {"float_data": item.ravel()}
        sizes = dict(zip(("channels", "height", "width"), item.shape, strict=True))
        return message_class("caffe.Datum")(label=label, **sizes, **values).SerializeToString()

    def write(items, backend="LMDB", path="db"):
        pairs = [(b"k%04d" % index, record(item, index)) for index, item in enumerate(items)]
        if backend == "LMDB":
            import lmdb

            with lmdb.open(path, map_size=1 << 26) as database, database.begin(write=True) as transaction:
                transaction.cursor().putmulti(pairs)
        else:
            import plyvel

            with plyvel.DB(path, create_if_missing=True, compression="snappy") as database:
                for pair in pairs:
                    database.put(*pair)
                database.compact_range(start=b"a", stop=b"z")

    return write


@pytest.fixture
def write_mean():
    def write(mean):
        with open("mean", "wb") as file:
            blob = message_class("caffe.BlobProto")(data=mean.ravel(), shape={"dim": (1, *mean.shape)})
            file.write(blob.SerializeToString())

    return write
