"""Timing of function calls, and the subprocesses that the speed benchmark times."""

import http.client
import re
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus

MAX_REPEAT_COUNT = 25
_MIN_TOTAL_SECONDS = 0.5
_MAX_STDERR_LENGTH = 500
_CLI_COMMAND = (sys.executable, "-m", "tabnova")


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the median duration of `function`, which is repeated for half a second or `MAX_REPEAT_COUNT` times."""
    durations: list[float] = []
    while sum(durations) < _MIN_TOTAL_SECONDS and len(durations) < MAX_REPEAT_COUNT:
        # timeit disables garbage collection by default, but users pay for it.
        durations.append(timeit.timeit(function, setup="import gc; gc.enable()", number=1))
    return statistics.median(durations)


def format_duration(seconds: float) -> str:
    """Format a duration in milliseconds if it rounds to less than a second, and otherwise in seconds."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 99.95:
        return f"{seconds:.1f} s"
    return f"{seconds:.0f} s"


def run_command(*arguments: object) -> None:
    """Run a subprocess without showing its output, and raise a ValueError if it fails."""
    command = [str(argument) for argument in arguments]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        raise ValueError(f"`{' '.join(command)}` failed: {process.stderr.strip()[-_MAX_STDERR_LENGTH:]}")


def run_cli(*arguments: object) -> None:
    """Run a `tabnova` command in a subprocess."""
    run_command(*_CLI_COMMAND, *arguments)


@contextmanager
def run_server(*arguments: object) -> Iterator[tuple[int, int]]:
    """Run `tabnova serve` on a free port, and yield the port and the process id."""
    command = [*_CLI_COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            first_line = server.stderr.readline() if server.stderr else ""
            url_match = re.search(r"http://127\.0\.0\.1:(\d+)", first_line)
            if url_match is None:
                raise ValueError(f"`tabnova serve` failed: {first_line.removeprefix('error: ')}")
            yield int(url_match[1]), server.pid
        finally:
            server.terminate()


def post_prediction_request(port: int, body: str) -> None:
    """Send `body` to /predict on the local server, and read the whole response."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/predict", body)
        response = connection.getresponse()
        response_body = response.read()
        if response.status != HTTPStatus.OK:
            raise ValueError(f"`tabnova serve` responded with the status {response.status}: {response_body.decode()}")
