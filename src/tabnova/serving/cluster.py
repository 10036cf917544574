"""Distributed prediction of a directory of Parquet files on a Dask cluster.

Workers read fragments of the directory and return their predictions. Only the client process writes the output, in
fragment order, so a fragment that is recomputed after a worker failure still appears exactly once.
"""

import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock

from distributed import Client, Future, KilledWorker

from tabnova.core.io.parquet import ParquetFragment, list_parquet_fragments
from tabnova.core.model.fitted_model import FittedModel
from tabnova.core.table.drift import DriftMonitor
from tabnova.storage.model_file import read_model

type FragmentFunction[T] = Callable[[FittedModel, ParquetFragment, DriftMonitor], T]

_MAX_IN_FLIGHT_PER_THREAD = 3  # fragments submitted but not yet yielded; this bounds the client's memory
_WORKER_TIMEOUT_SECONDS = 60
_PREDICTION_LOCK = Lock()  # each worker process predicts one fragment at a time, since torch is multithreaded


@dataclass(frozen=True)
class _ModelCacheKey:
    path: Path
    run_id: str  # makes a later run reload the file, which may have changed


@lru_cache(maxsize=1)
def _load_cached_model(key: _ModelCacheKey) -> FittedModel:
    model, _ = read_model(key.path)
    return model


def _run_on_worker[T](
    model_key: _ModelCacheKey, function: FragmentFunction[T], fragment: ParquetFragment
) -> tuple[T, DriftMonitor]:
    with _PREDICTION_LOCK:
        model = _load_cached_model(model_key)
        drift_monitor = DriftMonitor(model.schema)
        return function(model, fragment, drift_monitor), drift_monitor


def map_fragments_on_cluster[T](
    scheduler_address: str,
    model_path: Path,
    directory: Path,
    function: FragmentFunction[T],
    drift_monitor: DriftMonitor,
) -> Iterator[T]:
    """Apply `function` to each Parquet fragment of `directory` on Dask workers.

    Parameters
    ----------
    scheduler_address : str
        The Dask scheduler, as tcp://HOST:PORT.
    model_path, directory : Path
        The model file and the Parquet files. Every worker must see them at the same absolute paths.
    function : callable
        Called on a worker with the model, a fragment and a new `DriftMonitor`. It and its result must be picklable.
    drift_monitor : DriftMonitor
        Updated in place with the drift statistics of each fragment.

    Yields
    ------
    object
        The results of `function`, in fragment order.
    """
    pending = deque(list_parquet_fragments(directory.resolve()))
    in_flight: deque[tuple[ParquetFragment, Future]] = deque()
    model_key = _ModelCacheKey(model_path.resolve(), uuid.uuid4().hex)
    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(scheduler_address, set_as_default=False))
            client.wait_for_workers(1, _WORKER_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"Found no Dask scheduler with a worker at {scheduler_address!r}: {error}. "
                "Pass the address of a running scheduler as tcp://HOST:PORT."
            ) from error
        while pending or in_flight:
            thread_count = max(sum(client.nthreads().values()), 1)  # workers may join or leave during the run
            while pending and len(in_flight) < _MAX_IN_FLIGHT_PER_THREAD * thread_count:
                fragment = pending.popleft()
                in_flight.append((fragment, client.submit(_run_on_worker, model_key, function, fragment, pure=False)))
            fragment, future = in_flight.popleft()
            try:
                result, fragment_drift = future.result()
            except KilledWorker as error:
                raise ValueError(
                    f"Several Dask workers were killed while predicting {fragment.path}. Increase their memory limit."
                ) from error
            except CancelledError as error:
                raise ValueError(
                    f"Lost the connection to the Dask scheduler at {scheduler_address!r}. "
                    "Restart it, and run the command again."
                ) from error
            drift_monitor.merge(fragment_drift)
            yield result
