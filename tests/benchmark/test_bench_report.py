import json

import pytest

from tabnova.benchmark import summary

# The expected values in this file are derived from these scores, by table and split.
SCORES = {
    ("a", 0): {"ours": 0.9, "catboost-e5": 0.8, "weak": 0.5},
    ("a", 1): {"ours": 0.7, "catboost-e5": 0.9, "weak": 0.5},
    ("b", 0): {"ours": 0.8, "catboost-e5": 0.6, "weak": 0.8},
    ("b", 1): {"ours": 0.9, "catboost-e5": 0.6},
}
RESULTS = [
    {"table": table, "model": model, "split": split, "score": score, "protocol": "small", "task": "classification"}
    | {"seconds": 2, "peak_mb": 9, "log_loss": 0.5}
    for (table, split), scores in SCORES.items()
    for model, score in scores.items()
]


def write_results(directory, results):
    (directory / "results.jsonl").write_text("".join(json.dumps(result) + "\n" for result in results))


def test_summary_statistics_match_worked_example():
    scores = summary.pivot_by_run(RESULTS)
    normalized_scores = summary.normalize_scores(scores)  # drops ("b", 1), for which "weak" has no score
    assert normalized_scores["ours"].tolist() == pytest.approx([1, 0.5, 1])
    assert normalized_scores["catboost-e5"].tolist() == pytest.approx([0.75, 1, 0])
    # The sample standard deviation of 1, 1/2 and 1 is sqrt(1/12), so the standard error is 1/6.
    assert summary.compute_confidence_interval(normalized_scores["ours"]) == pytest.approx((5 / 6, 1.96 / 6))
    assert summary.compute_gains(scores, "ours", "catboost-e5").tolist() == pytest.approx([-0.05, 0.25])
    assert summary.compute_wins(scores["ours"] - scores["weak"]).tolist() == [1, 1, 0.5]


def test_model_with_few_runs_does_not_limit_the_comparison_of_other_models():
    scores = summary.pivot_by_run([*RESULTS, RESULTS[0] | {"model": "slow"}])
    subsets = summary.select_comparable_models(scores)
    assert [subset.dropna().shape for subset in subsets] == [(4, 2), (3, 3), (1, 4)]


def test_report_command_writes_markdown_and_plot(run_cli, tmp_path):
    write_results(tmp_path, RESULTS)
    report = run_cli("bench", "report", tmp_path).out
    assert "| ours | 0.750 ± 0.490 | +10.0 | -5.0 | 0.500 | 2 | 9 |" in report  # all four splits, without "weak"
    assert "| ours | 0.833 ± 0.327 | +7.5 | -5.0 | 0.500 | 2 | 9 |" in report
    assert "| ours | 50%; 75% ± 49% |  | 75%; 83% ± 33% |" in report
    assert "| b | 60.0 | 85.0 | 80.0* |" in report
    assert (tmp_path / "report.md").read_text("utf-8") == report
    assert (tmp_path / "score-against-time.png").read_bytes().startswith(b"\x89PNG")


def test_report_omits_undefined_statistics_and_escapes_names(run_cli, tmp_path):
    # One split has no confidence interval, and there is no reference model to compute gains from.
    write_results(tmp_path, [RESULTS[0] | {"model": "a|b"}])
    assert r"| a\|b | 1.000 |  |  | 0.500 | 2 | 9 |" in run_cli("bench", "report", tmp_path).out
