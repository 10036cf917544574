from hypothesis import given
from hypothesis import strategies as st

from tabnova.core.members.ngrams import CHARACTER_NGRAM, HashedNgrams, get_ngram_kinds


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_ngrams_do_not_span_strings(strings):
    ngrams = HashedNgrams.from_strings(strings)
    for index, string in enumerate(strings):
        hashes = ngrams.hashes[ngrams.string_indices == index]
        assert hashes.tolist() == HashedNgrams.from_strings([string]).hashes.tolist()
        padded = f" {string.lower()} "
        expected = {padded[start : start + size] for size in range(2, 6) for start in range(len(padded) - size + 1)}
        assert (get_ngram_kinds(hashes) == CHARACTER_NGRAM).sum() == len(expected)


def test_hashes_match_those_in_released_model_files():
    expected = [
        1014591406, 1233553326, 1503642946, 1583217838, 1817414184, 1864436055, 1869406423, 2026076932, 2110748942,
        2127409941, 2134486007, 2708167106, 2724432877, 2819159824,
    ]  # fmt: skip
    assert HashedNgrams.from_strings(["É b"]).hashes.tolist() == expected
