"""The part of CuPy that demitasse uses.

Work waits in its stream until something forces it, so a missing wait gives a wrong result. New memory is NaN, and
lies between guards that are checked after every launch.
"""

import ctypes
import math
import threading
import time
import weakref
from collections import Counter, deque
from contextlib import AbstractContextManager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from emulator import compiler

GUARD = 512  # bytes, which is also how CuPy aligns
POISON = 0xFF
calls = Counter()  # of each kind of work, for tests to read
capacity = 2**33  # bytes that one allocation may have

_lock = threading.RLock()
_local = threading.local()
_device_memory = weakref.WeakValueDictionary()  # by address
_pinned_memory = weakref.WeakValueDictionary()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


class CUDADriverError(RuntimeError):
    pass


class Device(AbstractContextManager):
    def __init__(self, device=None):
        assert device in (0, 1)
        self.id = device

    def __enter__(self):
        vars(_local).setdefault("devices", []).append(self.id)

    def __exit__(self, *exception):
        _local.devices.pop()

    @staticmethod
    def selected():
        return (getattr(_local, "devices", None) or [0])[-1]


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._place, self.ptr = None, self

    def record(self, stream=None):
        self._place = stream, stream._queued

    def synchronize(self):
        if self._place:
            self._place[0]._run_to(self._place[1])


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream=None):
        stream._add("graph", lambda: [each() for each in self._work])


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self._null = id(self), null
        self._work, self._queued, self._captured = deque(), 0, None
        _streams[self.ptr] = self

    def __enter__(self):
        vars(_local).setdefault("outer", []).append(get_current_stream())
        _local.stream = self

    def __exit__(self, *exception):
        _local.stream = _local.outer.pop()

    def _add(self, kind, work):
        if self._captured is not None:
            assert kind == "launch", f"a {kind} would be replayed with the graph"
            return self._captured.append(work)
        with _lock:
            calls[kind] += 1
            self._work.append(work)
            self._queued += 1

    def _run_to(self, count):
        with _lock:
            while self._queued - len(self._work) < count:
                self._work.popleft()()

    def synchronize(self):
        calls["wait"] += 1
        self._run_to(self._queued)

    def record(self, event=None):
        event.record(self)
        return event

    def wait_event(self, event):
        if place := event._place:
            self._add("dependency", lambda: place[0]._run_to(place[1]))

    def begin_capture(self, mode=None):
        assert not self._null, "cannot capture on the default stream"
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        return graph


_streams = weakref.WeakValueDictionary()
_default_stream = Stream(null=True)


def get_current_stream(device_id=-1):
    return getattr(_local, "stream", _default_stream)


class _Allocation:
    def __init__(self, size):
        self.size, self.whole = size, np.full(size + 3 * GUARD, POISON, np.uint8)
        self.start = GUARD + -self.whole.ctypes.data % GUARD
        self.ptr = self.whole.ctypes.data + self.start
        self.guards = self.whole[: self.start], self.whole[self.start + size :]
        _device_memory[self.ptr] = self

    def check(self):
        assert all(guard.min() == POISON for guard in self.guards), "a kernel wrote outside its memory"

    def free(self):
        self.check()
        self.whole[...] = POISON


class MemoryPointer:
    """Like CuPy's pool, it lets the memory be used again by later work on the stream that it was allocated for."""

    def __init__(self, size):
        allocation = _Allocation(size)
        self.ptr = allocation.ptr
        weakref.finalize(self, get_current_stream()._add, "free", allocation.free).atexit = False


def alloc(size):
    if size > capacity:
        raise MemoryError
    return MemoryPointer(size)


def alloc_pinned_memory(size):
    memory = np.empty(size, np.uint8)
    _pinned_memory[memory.ctypes.data] = memory
    return memory


def _is_on_device(address, size):
    for allocation in [_device_memory[address]] if address in _device_memory else list(_device_memory.values()):
        if allocation.ptr <= address < allocation.ptr + allocation.size + GUARD:
            assert address + size <= allocation.ptr + allocation.size, "a copy runs past the end of its memory"
            return True
    return False


def memcpyAsync(dst, src, size, kind, stream):
    assert kind == runtime.memcpyDefault
    direction = {(True, False): "upload", (False, True): "download", (True, True): "copy"}
    name = direction[_is_on_device(dst, size), _is_on_device(src, size)]
    source = ctypes.string_at(src, size) if name == "upload" and src not in _pinned_memory else src
    calls[f"{name} bytes"] += size
    _streams[stream]._add(name, lambda: ctypes.memmove(dst, source, size))


def memsetAsync(ptr, value, size, stream):
    assert _is_on_device(ptr, size)
    _streams[stream]._add("clear", lambda: ctypes.memset(ptr, value, size))


class RawKernel:
    def __init__(self, path):
        self._scheduler, self._library = compiler.scheduler(), ctypes.CDLL(path)
        self._waits = b"wait_for_" in Path(path).read_bytes()

    def __call__(self, grid, block, args, *, stream=None):
        (blocks,), (threads,), (table,), library = grid, block, args, self._library
        assert table.size == 1 and table.nbytes <= 4096 and 0 < blocks < 2**31
        assert threads % 32 == 0 and threads == ctypes.c_int.in_dll(library, "most_threads").value
        arguments = table.tobytes()

        def run():
            entries = library.enter, library.poison_shared_memory
            fault = self._scheduler.launch(*entries, arguments, blocks, threads, self._waits)
            assert not fault, fault
            for address in np.frombuffer(arguments, np.int64).tolist():
                if allocation := _device_memory.get(address):
                    allocation.check()

        stream._add("launch", run)


class RawModule:
    def __init__(self, *, path=None):
        self._path = path

    def get_function(self, name):
        assert name == "kernel"
        return RawKernel(self._path)


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None):
        self.shape, self.dtype, self.data = shape, np.dtype(dtype), memptr

    def _host(self):
        size = math.prod(self.shape) * self.dtype.itemsize
        return np.frombuffer((ctypes.c_char * size).from_address(self.data.ptr), self.dtype).reshape(self.shape)

    def get(self):
        get_current_stream().synchronize()
        return self._host().copy()

    def astype(self, dtype, order="K", copy=True):
        return self if dtype == self.dtype and not copy else asarray(self.get().astype(dtype))

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


def asarray(a):
    array, values = ndarray(a.shape, a.dtype, alloc(a.nbytes)), a.copy()
    get_current_stream()._add("caller", lambda: np.copyto(array._host(), values))
    return array


def from_dlpack(array):
    return ndarray(array.shape, array.dtype, array.data)


def getDeviceProperties(device):
    sizes = {"totalGlobalMem": capacity, "sharedMemPerBlock": 49152, "regsPerBlock": 65536, "maxThreadsPerBlock": 1024}
    return {"name": b"Emulator", "major": 9, "minor": 0, "multiProcessorCount": 2, "warpSize": 32, **sizes}


def cuStreamUpdateCaptureDependencies(hStream, dependencies, dependencyData, numDependencies, flags):
    assert dependencies == _streams[hStream]._captured[-1:] and len(dependencyData) == numDependencies == 1
    calls["early start"] += 1
    return (0,)


def cuEventRecordWithFlags(hEvent, hStream, flags):
    _streams[hStream]._captured.append(lambda: setattr(hEvent, "_time", time.perf_counter()))
    return (0,)


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event._time - start_event._time)


driver = SimpleNamespace(
    cuEventRecordWithFlags=cuEventRecordWithFlags,
    CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC=1,
    CUgraphEdgeData=SimpleNamespace,
    cuStreamGetCaptureInfo=lambda hStream: (0, 1, 1, None, _streams[hStream]._captured[-1:]),
    cuStreamUpdateCaptureDependencies=cuStreamUpdateCaptureDependencies,
)
runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    driverGetVersion=lambda: 13000,
    getDeviceCount=lambda: 2,
    getDeviceProperties=getDeviceProperties,
    memGetInfo=lambda: (capacity, capacity),
    memcpyAsync=memcpyAsync,
    memcpyDefault=4,
    memsetAsync=memsetAsync,
)
cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Stream=Stream,
    alloc=alloc,
    alloc_pinned_memory=alloc_pinned_memory,
    driver=SimpleNamespace(CUDADriverError=CUDADriverError),
    get_elapsed_time=get_elapsed_time,
    get_current_stream=get_current_stream,
    runtime=runtime,
)
