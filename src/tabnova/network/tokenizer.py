"""Conversion of strings to token ids."""

import json
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import tokenizers

# The library's encodings take many times the memory of their ids, so only this many exist at a time.
_BATCH_SIZE = 1024
# A word with more tokens per character than this has been split into single letters.
_MAX_TOKENS_PER_CHARACTER = 0.8


class Tokenizer:
    """A `tokenizer.json`, configured to truncate at `max_tokens`, never to pad, and to encode "[SEP]" as plain text."""

    def __init__(self, tokenizer_json: str, max_tokens: int) -> None:
        self.tokenizer_json = tokenizer_json
        self.max_tokens = max_tokens
        try:
            backend: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
        except AttributeError, TypeError, MemoryError:  # these come from the library or the machine, not the file
            raise
        except Exception as error:  # tokenizers 0.23 raises no more specific class
            raise ValueError(f"tokenizers {tokenizers.__version__} cannot parse tokenizer.json: {error}") from error
        # tokenizers 0.23, which transformers requires, and 1.x have no encoding method in common.
        # Their ids are equal, except for about 140 rare characters that only one of them splits as punctuation.
        if tokenizers.__version__.startswith("0."):
            backend.no_padding()
            backend.enable_truncation(max_tokens)
            backend.encode_special_tokens = True
            self._encode_batch = backend.encode_batch_fast
        else:
            backend.padding = None
            backend.truncation = tokenizers.Truncation(max_tokens)
            backend = backend.compile()
            self._encode_batch = partial(backend.encode_batch, encode_special_tokens=True)
        self._unknown_ids = {backend.token_to_id(token) for token in ("[UNK]", "<unk>")}

    def __call__(self, strings: list[str]) -> list[np.ndarray]:
        """Return the token ids of each string, including the special tokens."""
        return [
            np.array(encoding.ids, np.int32)
            for batch in batched(strings, _BATCH_SIZE, strict=False)
            for encoding in self._encode_batch(batch)
        ]

    def find_known_words(self, words: list[str]) -> list[bool]:
        """Return whether each word is encoded without unknown tokens, and without being split into letters."""
        encodings = self._encode_batch(words, add_special_tokens=False)
        return [
            len(encoding.ids) < _MAX_TOKENS_PER_CHARACTER * len(word) and self._unknown_ids.isdisjoint(encoding.ids)
            for word, encoding in zip(words, encodings, strict=True)
        ]

    def find_max_token_id(self) -> int:
        """Return the largest id of a token that text can be encoded to."""
        document = json.loads(self.tokenizer_json)
        vocabulary = document["model"]["vocab"]  # a dict of ids, or a list in a Unigram model
        model_ids = vocabulary.values() if isinstance(vocabulary, dict) else range(len(vocabulary))
        added_ids = [token["id"] for token in document.get("added_tokens") or [] if not token["special"]]
        return int(max([*model_ids, *added_ids, *self([""])[0]]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor's arguments instead of the backend."""
        return Tokenizer, (self.tokenizer_json, self.max_tokens)
