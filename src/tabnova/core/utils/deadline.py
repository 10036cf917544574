"""The time by which a computation must end."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

type Clock = Callable[[], float]


@dataclass(frozen=True)
class Deadline:
    """A point in time on `clock`, which returns seconds. The default deadline never expires."""

    end_time: float = math.inf
    clock: Clock = time.monotonic

    @classmethod
    def from_time_limit(cls, time_limit: float | None, clock: Clock = time.monotonic) -> Self:
        """Return the deadline `time_limit` seconds from now. None means no limit."""
        return cls(math.inf if time_limit is None else clock() + time_limit, clock)

    @property
    def is_finite(self) -> bool:
        """Whether there is a time limit."""
        return math.isfinite(self.end_time)

    @property
    def remaining_seconds(self) -> float:
        """The time until the deadline, or 0 once it has expired."""
        return max(self.end_time - self.clock(), 0.0)

    def is_expired(self) -> bool:
        """Return whether no time remains."""
        return self.clock() >= self.end_time

    def allocate(self, fraction: float) -> Self:
        """Return an earlier deadline, which expires after `fraction` of the remaining time."""
        return replace(self, end_time=self.clock() + fraction * self.remaining_seconds)

    def ensure(self, seconds: float) -> Self:
        """Return the deadline, postponed if necessary so that at least `seconds` remain."""
        return replace(self, end_time=max(self.end_time, self.clock() + seconds))

    def reserve(self, seconds: float) -> Self:
        """Return the deadline that is `seconds` earlier, leaving that time for a later step."""
        return replace(self, end_time=self.end_time - seconds)


NO_DEADLINE = Deadline()
