import torch
from safetensors.torch import load_file

from tabnova.datasets import catalog
from tabnova.storage import bundled
from tabnova.storage.checkpoint import load_checkpoint
from tabnova.storage.encoders import load_encoder


def load_base(name, encoder=None):
    return load_checkpoint(name, encoder, None, torch.Generator())


def test_default_base_is_pretrained_on_the_corpus_and_on_no_benchmark_table():
    base = load_base("default")
    records = base.pretraining_records
    assert base.is_pretrained
    assert all(catalog.was_pretrained_on(records, dataset) for dataset in catalog.get_suite("corpus"))
    assert not any(catalog.was_pretrained_on(records, dataset) for dataset in catalog.get_suite("benchmark"))
    assert sum(path.stat().st_size for path in bundled.BUNDLED_DIRECTORY.iterdir()) < 30e6


def test_bundled_base_is_the_default_only_for_its_own_encoder(run_pretraining, tiny_encoder, tmp_path, monkeypatch):
    pretrained = run_pretraining(tuned_layers=1)
    expected = load_base(pretrained.directory)
    assert not load_base("default", tiny_encoder).is_pretrained
    monkeypatch.setattr(bundled, "BUNDLED_DIRECTORY", tmp_path)
    bundled.save_bundled_checkpoint(
        expected.network, pretrained.records, load_encoder(tiny_encoder, expected.network.config)
    )
    stored_names = load_file(tmp_path / "weights.safetensors")
    assert {name.split(".")[2] for name in stored_names if name.startswith("encoder.")} == {"3"}
    actual = load_base("default", tiny_encoder)
    assert actual.is_pretrained
    assert actual.pretraining_records == pretrained.records
    assert not load_base("scratch", tiny_encoder).is_pretrained
    torch.testing.assert_close(actual.network.state_dict(), expected.network.state_dict(), atol=1e-5, rtol=1e-3)
