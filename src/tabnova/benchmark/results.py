"""The results file, which has one JSON line for each run of a model on a split of a dataset."""

import json
from pathlib import Path
from typing import Any

type RunResult = dict[str, Any]

RESULTS_FILENAME = "results.jsonl"
_KEY_FIELDS = ("table", "model", "split", "protocol", "settings")


def get_run_key(result: RunResult) -> str:
    """Return a string that is equal for two results if they are attempts at the same run."""
    return json.dumps([result.get(name) for name in _KEY_FIELDS], sort_keys=True)


def read_results(directory: Path) -> list[RunResult]:
    """Return the last result of each run, so that a successful retry replaces a failure."""
    path = directory / RESULTS_FILENAME
    if not path.exists():
        return []
    results = {}
    for line_number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if not line.strip():
            continue
        try:
            result = json.loads(line)
        except ValueError as error:
            raise ValueError(
                f"Line {line_number} of {path} is not valid JSON. Delete the line to repeat its run."
            ) from error
        results[get_run_key(result)] = result
    return list(results.values())


def append_result(directory: Path, result: RunResult) -> None:
    """Append one line to the results file in `directory`."""
    with (directory / RESULTS_FILENAME).open("a", encoding="utf-8") as file:
        file.write(json.dumps(result) + "\n")
