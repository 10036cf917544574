"""The fitted model on the torch backend."""

from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tabnova.core.model.fitted_model import FittedModel
from tabnova.core.table.frame import Table
from tabnova.core.table.verbalize import VerbalizedTable, VerbalizerConfig, get_verbalizer_config
from tabnova.inference.hardware import Hardware
from tabnova.inference.network_member import NetworkMember, TorchBatch
from tabnova.inference.runner import NetworkRunner, TextEmbeddings
from tabnova.network.model import Network
from tabnova.network.tokenizer import Tokenizer


@dataclass(frozen=True)
class TorchModel(FittedModel[Hardware]):
    """A fitted model with its network and tokenizer."""

    network: Network
    tokenizer: Tokenizer
    # [features, hidden_size]: the training rows' mean fused features, which are the reference for feature attribution.
    # None in the earliest model files.
    baseline_features: np.ndarray | None
    _static_embeddings: dict[Hardware, TextEmbeddings] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without device tensors, so that the pickle loads on a machine without a GPU."""
        self.network.cpu()  # the next prediction moves it back
        return vars(self) | {"_static_embeddings": {}}

    @property
    @override
    def verbalizer_config(self) -> VerbalizerConfig:
        return get_verbalizer_config(self.network.config)

    @override
    def encode_batch(self, verbalized_table: VerbalizedTable, hardware: Hardware) -> TorchBatch:
        runner = self.create_runner(verbalized_table, hardware)
        row_indices = np.arange(len(verbalized_table.string_ids))
        if any(isinstance(member, NetworkMember) for member in self.members.values()):
            embeddings = self.encode_strings(runner, row_indices)
        else:
            embeddings = runner.encode_strings(runner.get_string_ids(row_indices), run_trainable_layers=False)
        return TorchBatch.from_embeddings(runner, embeddings)

    @torch.inference_mode(False)
    def create_runner(self, verbalized_table: VerbalizedTable, hardware: Hardware) -> NetworkRunner:
        """Move the network to the device, and return its runner for a table."""
        if self.network.text_mean.is_inference():
            # The model was loaded or copied in inference mode. Autograd, which explanations use, rejects its tensors.
            tensors = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
            self.network.load_state_dict(tensors, assign=True)
        if self.network.text_mean.device != hardware.device:
            self.network.to(hardware.device)
        return NetworkRunner(self.network, self.tokenizer, verbalized_table, hardware)

    def encode_strings(self, runner: NetworkRunner, row_indices: np.ndarray) -> TextEmbeddings:
        """Embed the rows' strings.

        The static strings, which are the numeric bins and the target tokens, are encoded once, in one batch of their
        own. No other string is cached, or bf16 rounding would make a prediction depend on earlier calls.
        """
        static_ids = runner.verbalized_table.static_string_ids
        hardware = runner.text_cache.hardware
        if hardware not in self._static_embeddings:
            self._static_embeddings[hardware] = runner.encode_strings(static_ids)
        static_embeddings = replace(self._static_embeddings[hardware], string_ids=static_ids)
        other_ids = np.setdiff1d(runner.get_string_ids(row_indices), static_ids, assume_unique=True)
        return static_embeddings.merge(runner.encode_strings(other_ids)) if len(other_ids) else static_embeddings

    def compute_row_embeddings(self, table: Table, hardware: Hardware) -> np.ndarray:
        """Return the normalized mean of each row's target tokens after the interaction layers, [rows, hidden_size]."""

        def pool_target_tokens(targets: Tensor, features: Tensor, row_indices: np.ndarray) -> Tensor:
            tokens = self.network.apply_interaction(targets, features).unflatten(0, (len(row_indices), -1))
            return F.normalize(tokens.float().mean(1))

        row_embeddings = [np.empty((0, self.network.config.hidden_size), np.float32)]
        for chunk, verbalized_table in self.iter_verbalized([table]):
            if chunk.row_count:
                runner = self.create_runner(verbalized_table, hardware)
                row_indices = np.arange(chunk.row_count)
                text_embeddings = self.encode_strings(runner, row_indices)
                row_embeddings.append(runner.map_row_batches(row_indices, text_embeddings, pool_target_tokens))
        return np.concatenate(row_embeddings)
