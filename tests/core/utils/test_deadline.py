import math

from tabnova.core.utils.deadline import Deadline


def test_deadline_follows_its_clock():
    now = 10.0
    deadline = Deadline.from_time_limit(100, lambda: now)
    now = 30.0
    stage = deadline.allocate(0.25)
    assert (deadline.remaining_seconds, stage.remaining_seconds, deadline.reserve(5).remaining_seconds) == (80, 20, 75)
    now = 50.0
    assert stage.is_expired()
    assert not deadline.is_expired()
    now = 200.0
    assert deadline.remaining_seconds == 0
    assert deadline.allocate(0.5).is_expired()


def test_deadline_without_time_limit_never_expires():
    deadline = Deadline.from_time_limit(None).allocate(0.1).reserve(1e9)
    assert deadline.remaining_seconds == math.inf
    assert not deadline.is_finite
    assert not deadline.is_expired()
