"""Write tests/tiny_encoder: a random BERT with four narrow layers, in the layout of a hub repository.

    .venv-reference/bin/python scripts/make_tiny_encoder.py

The output is committed because the main test environment has no transformers.
"""

import string
from pathlib import Path

import tokenizers
import torch
from transformers import BertConfig, BertModel

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "tests" / "tiny_encoder"
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
# The words of the table that make_orders builds in tests/helpers.py, and of its verbalization.
WORDS = [
    *["great", "lovely", "perfect", "awful", "broken", "late"],
    *["the", "parcel", "was", "really", "and", "box", "very", "today"],
    *["review", "price", "shop", "bought", "target", "missing", "to", "feature", "value"],
]


def main() -> None:
    tokens = [*SPECIAL_TOKENS, *CHARACTERS, *(f"##{character}" for character in CHARACTERS), *WORDS]
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=24,
        num_hidden_layers=4,
        num_attention_heads=2,
        intermediate_size=48,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(OUTPUT_DIRECTORY)
    tokenizer = tokenizers.BertWordPieceTokenizer({token: index for index, token in enumerate(tokens)})
    tokenizer.save(str(OUTPUT_DIRECTORY / "tokenizer.json"))


if __name__ == "__main__":
    main()
