"""Loading batches on a thread of their own while the net computes."""

import math
import os
import threading
import weakref
from contextlib import suppress
from queue import SimpleQueue

from demitasse.runtime.data.source import Batch, LoadedSource, Loader, Position
from demitasse.runtime.native import Array

# Waking a thread takes a core from the net, and costs more than loading a small batch. So batches change hands in
# groups, of a size that stays in the last-level cache.
_GROUP_FLOATS = 512 * 1024
_MOST_IN_GROUP = 16
_PATIENCE = 5  # seconds that closing waits for a read which may never return


class _Worker:
    """Fills each group of spare arrays that it is handed, and sleeps when it has none."""

    def __init__(self, loader: Loader, position: Position, groups: int) -> None:
        floats = max(1, sum(map(math.prod, loader.shapes)))
        self.spare: SimpleQueue[list[list[Array]] | None] = SimpleQueue()
        self.ready: SimpleQueue[list[Batch | BaseException]] = SimpleQueue()
        for _ in range(groups):
            self.spare.put([[]] * max(1, min(_GROUP_FLOATS // floats, _MOST_IN_GROUP)))
        self.process = os.getpid()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, args=(loader, position), name="demitasse data", daemon=True)
        self._thread.start()

    def _run(self, loader: Loader, position: Position) -> None:
        while (spares := self.spare.get()) is not None:
            group: list[Batch | BaseException] = []
            try:
                for spare in spares:
                    if self._stopping:
                        return
                    group.append(batch := loader.load(position, spare))
                    position = batch.following
            except BaseException as error:  # raised when the net reaches that batch, if it ever does
                group.append(error)
                return
            finally:
                self.ready.put(group)

    def stop(self, patience: float | None = _PATIENCE) -> bool:
        self._stopping = True
        self.spare.put(None)
        with suppress(RuntimeError):  # garbage may be collected on the worker's own thread
            self._thread.join(patience)
        return not self._thread.is_alive()


class PrefetchedSource(LoadedSource):
    def __init__(self, loader: Loader, place: str, ahead: int = 1) -> None:
        super().__init__(loader, place)
        self._groups = ahead + 1
        self._worker: _Worker | None = None
        self._group: list[Batch | BaseException] = []
        self._taken = 0
        self._peeked: list[Batch | BaseException] | None = None  # the group after this one

    def _fetch(self) -> Batch:
        if self._taken == len(self._group):
            self._next_group()
        batch = self._group[self._taken]
        if isinstance(batch, BaseException):
            self._stop()
            raise batch
        self._taken += 1
        return batch

    def _next_group(self) -> None:
        if self._worker is None or self._worker.process != os.getpid():  # a forked child has no threads
            self._stop()
            self._worker = _Worker(self._loader, self._last.following, self._groups)
            self._finalizer = weakref.finalize(self, self._worker.stop)
            self._finalizer.atexit = False
        used, self._group, self._taken = self._group, [], 0
        if used:
            self._worker.spare.put([batch.tops for batch in used if isinstance(batch, Batch)])
        self._group, self._peeked = self._peeked or self._worker.ready.get(), None

    def peek(self) -> list[Array]:
        """The very arrays that `next` will return, or none if it will fail."""
        if self._taken < len(self._group):
            batch = self._group[self._taken]
        elif self._worker and self._worker.process == os.getpid():
            self._peeked = self._peeked or self._worker.ready.get()
            batch = self._peeked[0]
        else:
            return []
        return batch.tops if isinstance(batch, Batch) else []

    def _stop(self, patience: float | None = None) -> bool:
        worker, self._worker, self._group, self._taken = self._worker, None, [], 0
        self._peeked = None
        if worker is None:
            return True
        self._finalizer.detach()
        return worker.stop(patience)

    def restore(self, position: object) -> None:
        self._stop()
        super().restore(position)

    def close(self) -> None:
        self._closed = True
        if self._stop(_PATIENCE):
            self._loader.close()
