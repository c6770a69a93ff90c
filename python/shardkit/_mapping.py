"""How Python spells a mapping; docs/mappings.md has the form itself."""

import json
import os
from collections.abc import Mapping
from typing import Any

from shardkit import _native

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# A JSON file, or what json.load would make of one.
MappingSource = Path | Mapping[str, Any]


def read_mapping(
    source: MappingSource | None, numbers: Mapping[str, int] | None
) -> _native.Mapping | None:
    if source is None:
        if numbers:
            raise ValueError("numbers were given, but no mapping")
        return None
    if isinstance(source, Mapping):
        mapping = _native.Mapping.from_json(json.dumps(dict(source)))
    else:
        mapping = _native.Mapping.from_file(os.fsencode(source))
    return mapping.with_numbers(dict(numbers or {}))
