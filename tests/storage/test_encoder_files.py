"""The variants of BERT's files that encoders come in, and their resolution in a directory or on the hub."""

import errno
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tabnova.storage.checkpoint import load_checkpoint
from tabnova.storage.hub import resolve_files

TOKEN_TYPES_KEY = "embeddings.token_type_embeddings.weight"


@pytest.fixture
def encoder(tiny_encoder, tmp_path):
    return Path(shutil.copytree(tiny_encoder, tmp_path / "encoder"))


def load_scratch_checkpoint(encoder):
    return load_checkpoint("scratch", encoder, None, torch.Generator().manual_seed(0))


def edit_json(path, modify):
    document = json.loads(path.read_text())
    modify(document)
    path.write_text(json.dumps(document))


def test_tensorflow_names_and_omitted_defaults_give_the_same_network(encoder, tiny_encoder):
    tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(Path(tiny_encoder) / "model.safetensors").items()
    }
    save_file(tensors, encoder / "model.safetensors")
    edit_json(encoder / "config.json", lambda config: (config.pop("layer_norm_eps"), config.pop("hidden_act")))
    network, expected = load_scratch_checkpoint(encoder).network, load_scratch_checkpoint(tiny_encoder).network
    assert network.config == expected.config
    torch.testing.assert_close(network.state_dict(), expected.state_dict())


@pytest.mark.parametrize("type_count", [1, 16])
def test_first_token_type_is_used_whatever_their_number(encoder, tiny_encoder, type_count):
    tensors = load_file(Path(tiny_encoder) / "model.safetensors")
    token_types = torch.arange(type_count * 24.0).view(type_count, 24)
    save_file(tensors | {TOKEN_TYPES_KEY: token_types}, encoder / "model.safetensors")
    assert load_scratch_checkpoint(encoder).network.encoder.token_type_embeddings[0].equal(token_types[0])


@pytest.mark.parametrize(
    ("file_name", "modify", "message"),
    [
        ("tokenizer.json", lambda document: document["model"]["vocab"].update(north=164), "id 164.*vocab_size is 164"),
        ("tokenizer.json", lambda document: document.pop("model"), "cannot parse tokenizer.json"),
        ("config.json", lambda config: config.update(hidden_size="24"), "hidden_size"),
        ("config.json", lambda config: config.update(is_decoder=True), "is_decoder"),
    ],
)
def test_invalid_encoder_is_rejected_by_name(encoder, file_name, modify, message):
    edit_json(encoder / file_name, modify)
    with pytest.raises(ValueError, match=f"text encoder '.*encoder'.*{message}"):
        load_scratch_checkpoint(encoder)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("./models/e5", "neither an existing directory"),
        ("~/absent/e5", "neither"),
        ("encoder/config.json", "is a file"),
    ],
)
def test_local_path_is_not_reported_as_a_hub_repository(encoder, monkeypatch, name, message):
    monkeypatch.chdir(encoder.parent)
    with pytest.raises(ValueError, match=message):
        load_scratch_checkpoint(name)


@pytest.mark.parametrize(("name", "first_revision"), [("owner/model", None), ("owner/model@v1", "v1")])
def test_hub_files_come_from_one_commit(monkeypatch, name, first_revision):
    requests = []

    def download_file(repository, file_name, revision):
        requests.append((repository, revision))
        return f"snapshots/commit{len(requests)}/{file_name}"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    resolve_files(name, "encoder", ("a", "b", "c"))
    assert requests == [("owner/model", first_revision), ("owner/model", "commit1"), ("owner/model", "commit1")]


def test_unusable_hub_cache_names_the_setting(monkeypatch):
    def download_file(repository, file_name, revision):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    with pytest.raises(ValueError, match=r"Read-only file system.*HF_HOME"):
        resolve_files("owner/model", "encoder", ("a",))
