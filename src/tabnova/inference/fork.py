"""Support for `os.fork` in a process whose libraries have started worker threads.

A forked child has only the thread that forked. A thread pool that does not know this waits for its workers forever.
"""

import ctypes
import os
import sys
from functools import partial

import tokenizers
import torch

_OMP_PAUSE_SOFT = 1  # releases the threads and keeps the settings


def register_fork_handlers() -> None:
    """Make the thread pools of torch and tokenizers usable in forked children."""
    # Only torch's Linux builds use GNU OpenMP, which has no fork handler (pytorch/pytorch#49555). Its threads are
    # stopped before each fork. Both processes start new ones on demand, so each keeps its thread count.
    if sys.platform == "linux" and torch.backends.openmp.is_available():
        # Symbol lookup includes a library's dependencies, so this finds the runtime that torch is linked to.
        pause_threads = ctypes.CDLL(torch._C.__file__).omp_pause_resource_all
        os.register_at_fork(before=partial(pause_threads, _OMP_PAUSE_SOFT))
    # tokenizers 0.23 disables its pool in a child, but not if TOKENIZERS_PARALLELISM is true.
    if sys.platform != "win32" and tokenizers.__version__.startswith("0."):
        os.register_at_fork(after_in_child=partial(os.environ.update, TOKENIZERS_PARALLELISM="false"))
