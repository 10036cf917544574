"""The bounded queue of the server's predictions."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import BoundedSemaphore


class QueueFullError(Exception):
    """The queue has no room for another call."""


class PredictionQueue:
    """Runs calls in order on one thread, since torch is multithreaded. The event loop stays free for /health."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._free_slots = BoundedSemaphore(capacity)
        self._executor = ThreadPoolExecutor(max_workers=1)

    def submit[T](self, function: Callable[[], T]) -> Future[T]:
        """Enqueue a call. Cancelling its future frees its slot and its arguments, unless it has started."""
        if not self._free_slots.acquire(blocking=False):
            raise QueueFullError(f"The server already has {self._capacity:,} pending requests. Retry later.")
        # The executor keeps a cancelled call until its turn, so the call must not hold the request body itself.
        pending_call = [function]

        def release_resources(_: Future[T]) -> None:
            pending_call.clear()
            self._free_slots.release()

        future = self._executor.submit(lambda: pending_call[0]())
        future.add_done_callback(release_resources)
        return future
