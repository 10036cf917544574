"""Run the examples in the documentation, with a tiny text encoder and one epoch."""

import re
import shlex
import shutil
import warnings
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from tabnova import TabSTARClassifier, TabSTARRegressor, load
from tabnova.benchmark.speed.timing import run_server
from tabnova.cli import app, main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
# These download data, need a cluster or take hours, so only their arguments are checked.
PARSE_ONLY = re.compile(r"^(bench|pretrain) |--cluster |--base ")


def read_code_blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def find_tabnova_commands(shell_code):
    """Return the arguments of each `tabnova` and `-m tabnova` command."""
    commands = re.findall(r"(?:^|-m )tabnova (.*)", shell_code.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(command, comments=True) for command in commands]


@contextmanager
def use_cheap_fits(encoder, *, with_trees):
    """Override the parameters that make a fit slow or need a download. `fit` and the command line call `_fit`."""
    overrides = {"encoder": encoder, "max_epochs": 1, "max_tokens": 24, "time_limit": None, "precision": "fp32"}
    original_fit = TabSTARClassifier._fit  # both estimators inherit the same method

    def fit(self, *args, **kwargs):
        self.set_params(**overrides, trees=with_trees)
        if "/" in self.base:  # a Hugging Face Hub id
            self.set_params(base="paper")
        return original_fit(self, *args, **kwargs)

    with pytest.MonkeyPatch.context() as monkeypatch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*are truncated.*max_tokens=24")  # caused by the override
        for estimator_class in (TabSTARClassifier, TabSTARRegressor):
            monkeypatch.setattr(estimator_class, "_fit", fit)
        yield


def run_examples(page):
    """Run a page's code blocks in order, in the current directory, and return the Python variables."""
    variables, port = {}, 8000
    with ExitStack() as servers:
        for language, code in read_code_blocks(page):
            if language == "python":
                exec(compile(code.replace(":8000", f":{port}"), page, "exec"), variables)
                continue
            for arguments in find_tabnova_commands(code):
                if arguments[0] == "serve":
                    port_index = arguments.index("--port")  # run_server chooses a free port instead
                    del arguments[port_index : port_index + 2]
                    port, _ = servers.enter_context(run_server(*arguments[1:]))
                elif not PARSE_ONLY.search(" ".join(arguments)):
                    with pytest.raises(SystemExit) as exit_info:
                        main(arguments)
                    assert not exit_info.value.code, arguments
    return variables


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory, tiny_encoder):
    """The files that the quick start writes, which the other pages use."""
    directory = tmp_path_factory.mktemp("tutorial")
    (directory / "examples").mkdir()
    reports = pd.read_csv(ROOT / "examples/bird_strikes.csv").sample(600, random_state=0)
    reports.to_csv(directory / "examples/bird_strikes.csv", index=False)
    with chdir(directory), use_cheap_fits(tiny_encoder, with_trees=True):
        run_examples("docs/tutorial.md")
    return directory


@pytest.mark.slow
def test_tutorial_writes_a_report_and_accurate_predictions(tutorial_directory):
    test = pd.read_csv(tutorial_directory / "test.csv")
    predictions = pd.read_excel(tutorial_directory / "predictions.xlsx", engine="calamine")
    assert list(predictions)[:3] == ["date", "operator", "prediction"]
    majority_class_accuracy = test["effect"].value_counts(normalize=True).max()
    assert (predictions["prediction"] == test["effect"]).mean() > majority_class_accuracy + 0.1
    assert "Precautionary Landing" in (tutorial_directory / "birds.html").read_text("utf-8")


def check_readme(variables):
    assert len(pd.read_csv("predictions.csv")) == len(variables["reports"])


def check_python_guide(variables):
    assert (variables["lower"] < variables["upper"]).all()
    restored_probabilities = variables["restored"].predict_proba(variables["test"])
    np.testing.assert_allclose(restored_probabilities, variables["probabilities"], atol=1e-4)


def check_tables_guide(variables):
    kinds = {column.name: column.kind for column in variables["model"].columns_}
    assert (kinds["ac_mass"], kinds["opid"], kinds["date"]) == ("text", "ignored", "date")


def check_explaining_guide(variables):
    log_probabilities = np.log(variables["model"].predict_proba(variables["test"][:20]))
    predicted = log_probabilities.max(axis=1)
    others = (log_probabilities.sum(axis=1) - predicted) / (log_probabilities.shape[1] - 1)
    np.testing.assert_allclose(variables["scores"], predicted - others, atol=1e-3)
    assert variables["nearest"][0] == 0


def check_serving_guide(variables):
    expected = load("birds.tabnova").predict(pd.read_csv("test.csv")[:2])
    assert [record["prediction"] for record in variables["predictions"]] == expected.tolist()


RESULT_CHECKS = {
    "README.md": check_readme,
    "docs/python.md": check_python_guide,
    "docs/tables.md": check_tables_guide,
    "docs/explaining.md": check_explaining_guide,
    "docs/serving.md": check_serving_guide,
}


def has_runnable_examples(page):
    return any(
        language == "python" or any(not PARSE_ONLY.search(" ".join(command)) for command in find_tabnova_commands(code))
        for language, code in read_code_blocks(page)
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if has_runnable_examples(page) and page != "docs/tutorial.md"])
def test_examples_run(page, tutorial_directory, tiny_encoder, tmp_path):
    shutil.copytree(tutorial_directory, tmp_path, dirs_exist_ok=True)
    with chdir(tmp_path), use_cheap_fits(tiny_encoder, with_trees=False):
        variables = run_examples(page)
        if page in RESULT_CHECKS:
            RESULT_CHECKS[page](variables)


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(arguments, id=f"{page}: {' '.join(arguments[:2])}")
        for page in PAGES
        for language, code in read_code_blocks(page)
        if language == "sh"
        for arguments in find_tabnova_commands(code)
        if PARSE_ONLY.search(" ".join(arguments))
    ],
)
def test_commands_that_cannot_run_in_tests_have_valid_arguments(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for environment in ("peer", "autogluon-env"):  # an option that names an interpreter requires an existing file
        Path(environment, "bin").mkdir(parents=True)
        Path(environment, "bin/python").touch()
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    assert command.make_context(command.name, arguments).args == []


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "CONTRIBUTING.md"])
def test_relative_links_name_existing_files(page):
    """`make docs` checks anchors and links to pages and images, but not links to other files."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)\s]*\)", (ROOT / page).read_text("utf-8"))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
