"""Loading ahead of the net, in bounded memory."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from demitasse.runtime.machine import thread_count
from demitasse.support.errors import Error

Report = Callable[[Error], object]  # hears of each input that is left out
Progress = Callable[[int, int], None]  # hears how much is done, and of how much

_MOST_LOADERS = 8  # each may hold a whole photo


def warn(error: Error) -> None:
    warnings.warn(str(error), stacklevel=2)


def loading[Item, Loaded](
    load: Callable[[Item], Loaded], items: Iterable[Item], report: Report, ahead: int, threads: int | None
) -> Iterator[tuple[Item, Loaded]]:
    """Each item and what `load` makes of it, in order. Other threads keep up to `ahead` items ready."""
    pool, remaining = ThreadPoolExecutor(min(thread_count(threads), _MOST_LOADERS)), iter(items)
    waiting: deque[tuple[Item, Future[Loaded]]] = deque()
    try:
        while True:
            waiting.extend((item, pool.submit(load, item)) for item in islice(remaining, ahead - len(waiting)))
            if not waiting:
                return
            item, future = waiting.popleft()
            try:
                loaded = future.result()
            except Error as error:
                report(error)
            else:
                yield item, loaded
    finally:
        pool.shutdown(cancel_futures=True)
