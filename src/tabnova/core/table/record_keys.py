"""Matching of column names, and of record keys whose spelling varies from record to record."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

from tabnova.core.utils.messages import format_value, format_values

type Record = Mapping[Any, Any]


def normalize_column_name(name: str) -> str:
    """Return a key for comparing column names that ignores case, underscores and extra whitespace."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def collect_record_keys(records: Iterable[Record], check_count: Callable[[int], None] | None = None) -> list[Any]:
    """Return the keys in order of appearance. Spellings of one name count once, unless a record has several.

    `check_count` is called with the number of keys so far, and can raise an error to stop early.
    """
    normalize_key = cache(lambda key: normalize_column_name(str(key)))
    keys: dict[Any, None] = {}
    distinct_names = set()
    for record_keys, _ in groupby(map(tuple, records)):
        keys |= dict.fromkeys(record_keys)
        if check_count:
            check_count(len(keys))
        distinct_names |= {name for name, count in Counter(map(normalize_key, record_keys)).items() if count > 1}
    first_keys = {normalize_key(key): key for key in reversed(keys)}
    return [key for key in keys if normalize_key(key) in distinct_names or key == first_keys[normalize_key(key)]]


def rename_record_keys(
    records: Sequence[Record], names: Collection[Any], reserved_names: Collection[str] = ()
) -> Sequence[Record]:
    """Where a record lacks one of `names`, add it from a key that differs only in case or spacing.

    `reserved_names` are known to identify other columns.
    """
    other_keys = {key for record in records for key in record}.difference(names, reserved_names)
    keys_by_name: dict[str, list[Any]] = {}
    for key in other_keys:
        keys_by_name.setdefault(normalize_column_name(str(key)), []).append(key)
    aliases = {name: keys for name in names if (keys := keys_by_name.get(normalize_column_name(str(name))))}

    def rename_keys(record: Record) -> Record:
        renamed = dict(record)
        for name, keys in aliases.items():
            matches = [key for key in keys if key in record and name not in record]
            if len(matches) > 1:
                raise ValueError(
                    f"The keys {format_values(sorted(map(str, matches)))} of one record all match the column "
                    f"{format_value(name)}. Keep one of them."
                )
            if matches:
                renamed[name] = record[matches[0]]
        return renamed

    return list(map(rename_keys, records)) if aliases else records
