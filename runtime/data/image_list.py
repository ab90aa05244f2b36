"""The ImageData layer: image files named by a list."""

from demitasse.protos.datum import encode_datum
from demitasse.protos.schema import Message
from demitasse.runtime.data.images import read_image
from demitasse.runtime.data.kernels import Kernels, Pixels
from demitasse.runtime.data.lists import read_image_list
from demitasse.runtime.data.order import Order, random_skip
from demitasse.runtime.data.source import Batch, Loader, Position, layer_stream, naming, required
from demitasse.runtime.data.transform import Transform
from demitasse.runtime.native import Array
from demitasse.support.errors import Error


class ImageLoader(Loader):
    def __init__(self, proto: Message, training: bool, seed: int, kernels: Kernels) -> None:
        settings, stream = proto.image_data_param, layer_stream(proto)
        self._size, self._color, self._kernels = required(settings, "batch_size"), settings.is_color, kernels
        self._resized = (settings.new_height, settings.new_width)
        if any(self._resized) and not all(self._resized):
            raise Error("it needs both new_height and new_width, or neither")
        self._transform = Transform(kernels, proto.transform_param, training, stream)
        listed = read_image_list(required(settings, "source"))
        self._images = [(settings.root_folder + name, label) for name, label in listed]
        self._order = Order(len(listed), settings.shuffle, stream)
        self.start = Position(seed, random_skip(settings.rand_skip, seed, stream))
        path = self._images[self._order.take(seed, self.start.item, 1)[0]][0]
        shape = self._read(path).shape
        with naming(path):
            self.shapes = [(self._size, *self._transform.item_shape(shape)), (self._size,)]

    def _read(self, path: str) -> Pixels:
        image = read_image(path, self._color)
        return self._kernels.resize(image, *self._resized) if all(self._resized) else image

    def load(self, position: Position, spare: list[Array]) -> Batch:
        own, following = self.shard.split(position, self._size)
        chosen = [self._images[index] for index in self._order.take(own.seed, own.item, self._size)]
        paths = [path for path, _ in chosen]
        records = [encode_datum(self._read(path), label) for path, label in chosen]
        tops = self._transform.apply(records, own, spare, paths.__getitem__)
        return Batch(tops, paths.copy, following)
