import pytest
from pretraining_helpers import make_table, read_checkpoint


@pytest.fixture(scope="session")
def corpus_directory(tmp_path_factory):
    """Three tables with five tasks."""
    directory = tmp_path_factory.mktemp("tables")
    make_table(300, 1).to_csv(directory / "a.csv", index=False)
    make_table(200, 2).drop(columns="bought").to_parquet(directory / "b.parquet")
    make_table(100, 3).drop(columns="tip").to_csv(directory / "c.csv", index=False, sep=";", decimal=",")
    (directory / "README.md").write_text("No table.")
    return directory


@pytest.fixture
def build_command(corpus_directory, tiny_encoder, tmp_path):
    def build(*options, output="base", **settings):
        settings = {"batches": 4, "batch_size": 32, "epochs": 1, **settings}
        arguments = ["pretrain", corpus_directory, "--target", "mood", "--target", "tip", "-o", tmp_path / output]
        arguments += ["--precision", "fp32", "--device", "cpu", *options]
        if "--base" not in options:
            arguments += ["--encoder", tiny_encoder]
        for name, value in settings.items():
            arguments += ["--set", f"{name}={value}"]
        return arguments

    return build


@pytest.fixture
def run_pretraining(run_cli, build_command, tmp_path):
    def run(*options, output="base", **settings):
        result = run_cli(*build_command(*options, output=output, **settings))
        assert result.code == 0, result.err
        return read_checkpoint(tmp_path / output)

    return run
