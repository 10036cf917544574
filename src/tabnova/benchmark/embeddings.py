"""Frozen e5 sentence embeddings for the baselines, cached on disk for each dataset."""

import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from tabnova.core.utils.atomic import write_atomically


class EmbeddingCache:
    """A Parquet file of embeddings by string.

    Each embedding is stored with the time that it took to compute, so that this time can be added to every run that
    uses it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._table = self._read_table()
        self._used_indices: set[int] = set()

    @property
    def seconds_used(self) -> float:
        """The time to compute the distinct embeddings that `get_embeddings` has returned."""
        if self._table is None:
            return 0.0
        return float(self._table["seconds"].to_numpy()[list(self._used_indices)].sum())

    def add_strings(self, strings: Iterable[str], encoder: str | None = None) -> None:
        """Compute and store the embeddings of the strings that are not cached yet."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Concurrent commands may use the same output directory.
        with FileLock(self.path.with_suffix(".lock")):
            table = self._table = self._read_table()
            cached_strings = [] if table is None else table["string"].to_pylist()
            new_strings = sorted(set(strings) - set(cached_strings))
            if not new_strings:
                return
            embeddings, seconds = embed_strings(new_strings, encoder)
            vectors = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), embeddings.shape[1])
            new_rows = pa.table({"string": new_strings, "vector": vectors, "seconds": seconds})
            self._table = new_rows if table is None else pa.concat_tables([table, new_rows.cast(table.schema)])
            with write_atomically(self.path) as temporary_path:
                pq.write_table(self._table, temporary_path)

    def get_embeddings(self, strings: pd.Series) -> np.ndarray:
        """Return the embeddings of strings that were passed to `add_strings`, [strings, hidden_size]."""
        assert self._table is not None
        row_indices = pd.Index(self._table["string"].to_pylist()).get_indexer(strings)
        if (row_indices < 0).any():
            raise KeyError(f"Some strings of the column {strings.name!r} are not in the embedding cache {self.path}.")
        self._used_indices.update(row_indices.tolist())
        vectors = self._table["vector"].take(row_indices).combine_chunks()
        return vectors.flatten().to_numpy().reshape(len(row_indices), -1)

    def _read_table(self) -> pa.Table | None:
        return pq.read_table(self.path) if self.path.exists() else None


def embed_strings(strings: list[str], encoder: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return each string's embedding, and the elapsed seconds divided among the strings by token count.

    As in sentence-transformers, an embedding is the normalized mean of the states of the first 512 tokens.
    """
    # Imported here, so that torch does not count towards the peak memory of a baseline that only reads the cache.
    import torch

    from tabnova.inference.hardware import Hardware
    from tabnova.network.config import PAPER_CONFIG
    from tabnova.network.encoder import TextEncoder
    from tabnova.network.packing import TOKEN_BUDGETS, SequencePacking, split_by_token_budget
    from tabnova.network.tokenizer import Tokenizer
    from tabnova.storage.encoders import load_encoder
    from tabnova.storage.tensor_keys import assign_stored_tensors

    pretrained_encoder = load_encoder(encoder, PAPER_CONFIG)
    config = pretrained_encoder.config
    hardware = Hardware.resolve()
    model = TextEncoder(config)
    assign_stored_tensors(model, pretrained_encoder.state_dict)
    model.to(hardware.device).requires_grad_(False)
    model.frozen_layer_count = len(model.layers)  # mean pooling needs every token of the last layer

    start_time = time.perf_counter()
    token_ids = Tokenizer(pretrained_encoder.tokenizer_json, config.max_tokens)(strings)
    token_counts = np.array([len(ids) for ids in token_ids])
    embeddings = np.empty((len(strings), config.hidden_size), np.float32)
    for string_indices in split_by_token_budget(token_counts, TOKEN_BUDGETS[hardware.device.type]):
        packing = SequencePacking(token_counts[string_indices], hardware.device, hardware.dtype)
        states = model.forward_frozen(np.concatenate([token_ids[index] for index in string_indices]), packing)
        embeddings[string_indices] = torch.nn.functional.normalize(packing.mean_pool(states)).cpu().numpy()
    elapsed_seconds = time.perf_counter() - start_time
    return embeddings, elapsed_seconds * token_counts / token_counts.sum()
