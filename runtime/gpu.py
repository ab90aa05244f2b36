"""An NVIDIA GPU, through CuPy. Only this and its uploader know of CuPy, and neither knows of programs.

All of our work on one GPU goes in order on one stream, and only reading from it waits.
"""

import hashlib
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from demitasse.runtime.gpu_uploads import Uploader
from demitasse.runtime.native import Array
from demitasse.support.errors import Error

_NO_DEVICE = 100  # cudaErrorNoDevice
_PROGRAMMATIC_EDGE = 1  # CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
_SET_DEPENDENCIES = 1  # CU_STREAM_SET_CAPTURE_DEPENDENCIES
_RECORD_ON_REPLAY = 1  # CU_EVENT_RECORD_EXTERNAL
_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


class Block(Protocol):
    """Memory on a GPU, which is freed with this object."""

    ptr: int


class Launch(NamedTuple):
    kernel: Any
    blocks: int
    block_threads: int
    words: Sequence[int]
    starts_early: bool = True


@cache
def _cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        raise Error(f"running on a GPU needs CuPy, which demitasse's `cuda` extra installs: {error}") from None


def _driver() -> Any:
    """For what CuPy has no call."""
    return import_module("cuda.bindings.driver")


def _nccl() -> Any:
    _cupy()
    return import_module("cupy.cuda.nccl")


def load_nccl() -> Any:
    if not (nccl := _nccl()).available:
        raise Error("training on several GPUs needs NCCL, which CuPy cannot load; install nvidia-nccl-cu13")
    return nccl


def new_nccl_id() -> bytes:
    """By which the ranks find each other. The process that asks for it must last until they have."""
    nccl = load_nccl()
    try:
        unique_id: bytes = nccl.get_unique_id()
    except nccl.NcclError as error:
        raise Error(f"NCCL cannot start: {error}") from None
    return unique_id


def gpu_count() -> int:
    """Raises Error, saying what is missing, if there is none to use."""
    runtime = _cupy().cuda.runtime
    try:
        if not runtime.driverGetVersion():
            raise Error("there is no GPU to use: NVIDIA's driver is not installed")
        count: int = runtime.getDeviceCount()
    except RuntimeError as error:
        if getattr(error, "status", None) != _NO_DEVICE:
            raise error if isinstance(error, Error) else Error(f"there is no GPU to use: {error}") from None
        raise Error("there is no GPU to use: the driver finds none; is CUDA_VISIBLE_DEVICES set?") from None
    return count


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA


def existing_gpu(index: int) -> int:
    """Unlike opening it, this takes none of its memory, which may be meant for another rank."""
    if not 0 <= index < (count := gpu_count()):
        raise Error(f"there is no GPU {index}: this machine has {count}, numbered from 0")
    return index


@cache
def open_gpu(index: int) -> "Gpu":
    return Gpu(existing_gpu(index))


def _check(failure: int) -> None:
    if failure:
        raise Error(f"the GPU's driver cannot build a graph: {failure!r}")


def _let_next_start_early(stream: int) -> None:
    """The next kernel captured starts when the last one allows it, and itself waits for that one's results."""
    driver = _driver()
    edge, last = driver.CUgraphEdgeData(), driver.cuStreamGetCaptureInfo(stream)[4]
    edge.from_port, edge.type = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, _PROGRAMMATIC_EDGE
    _check(*driver.cuStreamUpdateCaptureDependencies(stream, last, [edge], 1, _SET_DEPENDENCIES))


class _Selection:
    """Makes a GPU current, and its failures our errors. Each run does so several times, and a generator is slower."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __enter__(self) -> None:
        self._device.__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._device.__exit__(kind, error, traceback)
        if error and isinstance(error, (_cupy().cuda.runtime.CUDARuntimeError, _cupy().cuda.driver.CUDADriverError)):
            raise Error(f"GPU {self._device.id} failed: {error}") from None


class Gpu:
    def __init__(self, index: int) -> None:
        self.index, self._cuda = index, _cupy().cuda
        with self._selected():
            self.properties = self._cuda.runtime.getDeviceProperties(index)
            self._stream, self._side_stream = (self._cuda.Stream(non_blocking=True) for _ in range(2))
        self.target = f"sm_{self.properties['major']}{self.properties['minor']}"
        self._kernels: dict[bytes, Any] = {}
        self._write = Uploader(self._cuda, self._selected, self._copy).write
        self._written_aside: dict[int, Block] = {}  # held, or a late copy could land in their next owner's data

    def _selected(self) -> _Selection:
        return _Selection(self._cuda.Device(self.index))

    def allocate(self, floats: int, purpose: str) -> Block:
        with self._selected(), self._stream:
            if self._written_aside:
                held, self._written_aside = self._written_aside, {}
                self._stream.wait_event(self._side_stream.record(self._event()))
                held.clear()
            return self._allocate(floats, purpose)

    def _allocate(self, floats: int, purpose: str) -> Block:
        try:
            block: Block = self._cuda.alloc(4 * floats)
        except MemoryError:
            free, total = self._cuda.runtime.memGetInfo()
            raise Error(
                f"GPU {self.index} is out of memory: {purpose} needs {4 * floats:,} bytes, "
                f"and {free:,} of its {total:,} are free"
            ) from None
        return block

    def _copy(self, to: int, source: int, size: int, stream: Any) -> None:
        if size:
            self._cuda.runtime.memcpyAsync(to, source, size, self._cuda.runtime.memcpyDefault, stream.ptr)

    def write(self, address: int, array: Array) -> None:
        """The array, which is contiguous, may be changed as soon as this returns."""
        with self._selected():
            self._write(address, array, self._stream)

    def write_aside(self, block: Block, array: Array, after: object) -> object:
        """Write while the kernels launched since the mark `after` run. Returns a mark to `wait_for`."""
        with self._selected():
            self._side_stream.wait_event(after)
            self._written_aside[block.ptr] = block
            self._write(block.ptr, array, self._side_stream)
            return self._side_stream.record(self._event())

    def _event(self) -> Any:
        return self._cuda.Event(disable_timing=True)

    def mark(self) -> object:
        with self._selected():
            return self._stream.record(self._event())

    def wait_for(self, mark: object) -> None:
        """Later work waits; the caller does not."""
        with self._selected():
            self._stream.wait_event(mark)

    def read(self, address: int, array: Array) -> None:
        with self._selected():
            self._copy(array.ctypes.data, address, array.nbytes, self._stream)
            self._stream.synchronize()

    def copy(self, to: int, source: int, floats: int) -> None:
        with self._selected():
            self._copy(to, source, 4 * floats, self._stream)

    def clear(self, address: int, floats: int) -> None:
        if floats:
            with self._selected():
                self._cuda.runtime.memsetAsync(address, 0, 4 * floats, self._stream.ptr)

    def finish(self) -> None:
        with self._selected():
            self._stream.synchronize()

    def load(self, cubin: bytes) -> Any:
        if cubin not in self._kernels:
            with self._selected(), tempfile.TemporaryDirectory(prefix="demitasse-") as folder:
                path = Path(folder, f"{hashlib.sha256(cubin).hexdigest()}.cubin")  # CuPy remembers modules by path
                path.write_bytes(cubin)
                self._kernels[cubin] = _cupy().RawModule(path=str(path)).get_function("kernel")
        return self._kernels[cubin]

    def launch(self, launches: Sequence[Launch], stream: Any = None) -> None:
        with self._selected():
            for kernel, blocks, block_threads, words, _ in launches:
                # CuPy passes an array of one element by value, as a struct.
                table = np.array(words, np.int64).view(f"V{8 * len(words)}")
                kernel((blocks,), (block_threads,), (table,), stream=stream or self._stream)

    def _graph(self, launches: Sequence[Launch], between: Callable[[int, int], None]) -> Any:
        """`between` is called with the stream and the number of launches so far, before each and after the last."""
        stream = self._cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            for number, launch in enumerate(launches):
                between(stream.ptr, number)
                self.launch([launch], stream)
            between(stream.ptr, len(launches))
        finally:
            graph = stream.end_capture()
        return graph

    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A function that makes all these launches as one CUDA graph."""

        def overlap(stream: int, done: int) -> None:
            if 0 < done < len(launches) and launches[done].starts_early and self.properties["major"] >= 9:
                _let_next_start_early(stream)

        with self._selected():
            graph = self._graph(launches, overlap)

        def replay() -> None:
            with self._selected():
                graph.launch(self._stream)

        return replay

    def time(self, launches: Sequence[Launch]) -> list[float]:
        """Makes these launches, one strictly after another, and returns the seconds that each took."""
        with self._selected():
            events = [self._cuda.Event() for _ in range(len(launches) + 1)]

            def record(stream: int, done: int) -> None:
                _check(*_driver().cuEventRecordWithFlags(events[done].ptr, stream, _RECORD_ON_REPLAY))

            graph = self._graph(launches, record)
            graph.launch(self._stream)
            self._stream.synchronize()
            return [self._cuda.get_elapsed_time(*pair) / 1000 for pair in pairwise(events)]

    def for_caller[Result](self, run: Callable[[], Result]) -> Result:
        """Order that work after what the caller has queued on CuPy's current stream, and before what it queues next."""
        with self._selected():
            theirs, event = self._cuda.get_current_stream(), self._event()
            self._stream.wait_event(theirs.record(event))
            try:
                return run()
            finally:
                theirs.wait_event(self._stream.record(event))

    def new_array(self, shape: tuple[int, ...], purpose: str, block: Block | None = None) -> Any:
        """A CuPy array for the caller."""
        with self._selected():
            return _cupy().ndarray(shape, np.float32, block or self._allocate(math.prod(shape), purpose))

    def import_array(self, given: Any) -> Any:
        """Another library's array as CuPy's: the same memory if that is contiguous, aligned float32."""
        if (index := given.__dlpack_device__()[1]) != self.index:
            raise Error(f"it is on GPU {index} but the net is on GPU {self.index}")
        with self._selected():
            array = given if isinstance(given, _cupy().ndarray) else _cupy().from_dlpack(given)
            if array.dtype.kind not in "fiub":
                raise Error(f"it must hold real numbers, not {array.dtype}")
            return array.astype(np.float32, order="C", copy=array.data.ptr % 16 != 0)


class Communicator:
    """One GPU's link to the others. Its sums have a stream of their own, so that they overlap with kernels."""

    def __init__(self, gpu: Gpu, unique_id: object, rank: int, size: int) -> None:
        self._gpu, self._nccl = gpu, load_nccl()
        with self._selected("; each rank needs a GPU of its own"):
            self._stream = gpu._cuda.Stream(non_blocking=True)
            self._ranks = self._nccl.NcclCommunicator(size, unique_id, rank)

    @contextmanager
    def _selected(self, hint: str = "") -> Iterator[None]:
        try:
            with self._gpu._selected():
                yield
        except self._nccl.NcclError as error:
            raise Error(f"NCCL failed on GPU {self._gpu.index}: {error}{hint}") from None

    def start_sums(self, spans: Sequence[tuple[int, int]], whole_numbers: bool = False) -> None:
        """In place, after the GPU's work so far. Each span is an address and a count of float32 or int32."""
        nccl = self._nccl
        kind = nccl.NCCL_INT32 if whole_numbers else nccl.NCCL_FLOAT32
        with self._selected():
            self._stream.wait_event(self._gpu.mark())
            nccl.groupStart()
            for address, count in spans:
                self._ranks.allReduce(address, address, count, kind, nccl.NCCL_SUM, self._stream.ptr)
            nccl.groupEnd()

    def join(self) -> None:
        """The GPU's later work waits for the sums; the caller does not."""
        with self._selected():
            self._gpu.wait_for(self._stream.record(self._gpu._event()))
