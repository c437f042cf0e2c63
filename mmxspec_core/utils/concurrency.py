"""Reading and writing in threads during inference. OpenCV and the runtimes all release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

_MAX_PENDING_CALLS = 2


def read_ahead[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield the same items and errors in the same order, producing the next item in a thread."""
    iterator, sentinel = iter(items), object()
    with ThreadPoolExecutor(1) as executor:
        future: Future[Any] = executor.submit(next, iterator, sentinel)
        while (item := future.result()) is not sentinel:
            future = executor.submit(next, iterator, sentinel)
            yield item


@contextmanager
def run_in_background() -> Iterator[Callable[..., None]]:
    """Yield a function that queues a call. Calls run in order, the queue is bounded, and errors reach the caller."""
    pending: deque[Future[Any]] = deque()

    def submit(function: Callable[..., Any], *arguments: Any) -> None:
        if len(pending) == _MAX_PENDING_CALLS:
            pending.popleft().result()
        pending.append(executor.submit(function, *arguments))

    with ThreadPoolExecutor(1) as executor:
        yield submit
        for call in pending:
            call.result()
