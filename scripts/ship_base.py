"""Replace the package's default base with a checkpoint: python scripts/ship_base.py CHECKPOINT"""

import sys

import torch

from tabnova.storage.bundled import save_bundled_checkpoint
from tabnova.storage.checkpoint import load_checkpoint
from tabnova.storage.encoders import load_encoder

if __name__ == "__main__":
    checkpoint = load_checkpoint(sys.argv[1], None, None, torch.Generator())
    encoder = load_encoder(None, checkpoint.network.config)
    save_bundled_checkpoint(checkpoint.network, checkpoint.pretraining_records, encoder)
