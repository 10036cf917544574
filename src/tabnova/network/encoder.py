"""A BERT encoder on packed tokens, split in two so that the frozen layers can run once per string and be cached."""

import numpy as np
import torch
from torch import Tensor, nn

from tabnova.network.config import NetworkConfig
from tabnova.network.layers import NO_DROPOUT, WEIGHT_DTYPE, Dropout, LayerNorm, TransformerBlock
from tabnova.network.packing import SequencePacking

TOKEN_TYPE_COUNT = 2  # as in most BERT checkpoints; only the first type is used


class TextEncoder(nn.Module):
    """Maps each string's tokens to its [CLS] embedding, by `forward_frozen` and then `forward_trainable`."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        eps = config.encoder_norm_eps
        self.word_embeddings = nn.Parameter(torch.empty(config.vocab_size, hidden_size, dtype=WEIGHT_DTYPE))
        self.position_embeddings = nn.Parameter(torch.empty(config.max_positions, hidden_size, dtype=WEIGHT_DTYPE))
        self.token_type_embeddings = nn.Parameter(torch.empty(TOKEN_TYPE_COUNT, hidden_size, dtype=WEIGHT_DTYPE))
        self.norm = LayerNorm(hidden_size, eps)
        self.layers = nn.ModuleList(
            TransformerBlock(hidden_size, config.encoder_heads, config.encoder_intermediate_size, is_bert=True, eps=eps)
            for _ in range(config.encoder_layers)
        )
        # The last layer computes only the [CLS] tokens, so forward_trainable runs it even when it is frozen.
        self.frozen_layer_count = config.encoder_layers - max(config.tuned_layers, 1)

    @torch.no_grad()
    def forward_frozen(self, token_ids: np.ndarray, packing: SequencePacking) -> Tensor:
        """Map the strings' concatenated token ids to the frozen layers' hidden states, [slots, hidden_size]."""
        x = self.word_embeddings.index_select(0, packing.to_tensor(packing.scatter_to_slots(token_ids)))
        x += self.position_embeddings.index_select(0, packing.to_tensor(packing.scatter_to_slots(packing.positions)))
        x += self.token_type_embeddings[0]
        x = self.norm(x).to(packing.dtype)
        for layer in list(self.layers)[: self.frozen_layer_count]:
            x = layer(x, packing.all_tokens_layout)
        return x

    def forward_trainable(self, x: Tensor, packing: SequencePacking, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Map hidden states, [slots, hidden_size], to [CLS] embeddings, [strings and padding, hidden_size]."""
        *inner_layers, last_layer = list(self.layers)[self.frozen_layer_count :]
        for layer in inner_layers:
            x = layer(x, packing.all_tokens_layout, dropout)
        return last_layer(x, packing.build_first_token_layout(), dropout)
