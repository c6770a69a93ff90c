#!/usr/bin/env python3
"""Installs the built library, its headers, and the files that describe it.

tools/install runs this at the root of the checkout.
"""

import argparse
import os
import re
import shutil
from pathlib import Path

from private_libraries import copy_with_libraries

TEMPLATES = {
    "shardkitConfig.cmake": "lib/cmake/shardkit",
    "shardkitConfigVersion.cmake": "lib/cmake/shardkit",
    "shardkit.pc": "lib/pkgconfig",
}


def with_their_includes(headers: list[Path]) -> set[Path]:
    found: set[Path] = set()
    waiting = list(headers)
    while waiting:
        header = waiting.pop()
        if header not in found:
            found.add(header)
            text = header.read_text(encoding="utf-8")
            waiting += map(Path, re.findall('#include "shardkit/(.+)"', text))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("version")
    parser.add_argument("library", type=Path)
    parser.add_argument("public_headers", type=Path, nargs="+")
    arguments = parser.parse_args()
    prefix: Path = arguments.prefix

    headers = with_their_includes(arguments.public_headers)
    for header in headers:
        target = prefix / "include/shardkit" / header
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(header, target)

    # Abseil stays shared, since its types are in our interface.
    copy_with_libraries(
        {arguments.library: prefix / "lib" / arguments.library.name},
        prefix / "lib/shardkit",
        wanted=lambda name: name.startswith("libgloo"),
    )

    values = {
        "@VERSION@": arguments.version,
        "@PREFIXES@": os.environ.get("SHARDKIT_PREFIX", "").replace(":", ";"),
    }
    for name, folder in TEMPLATES.items():
        template = Path(__file__).with_name(name + ".in")
        text = template.read_text(encoding="utf-8")
        for key, value in values.items():
            text = text.replace(key, value)
        (prefix / folder).mkdir(parents=True, exist_ok=True)
        (prefix / folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
