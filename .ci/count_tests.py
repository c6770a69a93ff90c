#!/usr/bin/env python3
"""Counts the test cases of one run of `bazel test`.

Usage: count_tests.py BUILD_EVENT_JSON_FILE

The first line is how many passed, failed and were skipped. The others name the
skipped ones, under their target and reason.
"""

import json
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


@dataclass
class Counts:
    passed: int = 0
    failed: int = 0
    # From a reason to the names of cases.
    skipped: dict[str, list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )


def reason_of(skip: ElementTree.Element) -> str:
    # GoogleTest's message starts with a line that gives the file.
    message = re.sub(r"^\S+:\d+\n", "", skip.get("message", ""))
    return " ".join(message.split()) or "no reason given"


def add_unittest_skips(log: str, counts: Counts) -> None:
    """Bazel reports a Python test as one case, so only its log has these."""
    total = re.search(r"^(?:OK|FAILED) \(.*skipped=(\d+)", log, re.MULTILINE)
    if not total:
        return
    named = re.findall(r"^(\w+) .*\.\.\. skipped .(.*).$", log, re.MULTILINE)
    unnamed = [("?", "not named without verbosity=2")] * int(total[1])
    for name, reason in named + unnamed[len(named) :]:
        counts.skipped[reason].append(name)


def count_cases(result: dict[str, Any]) -> Counts:
    """Counts the cases of one test program."""
    counts = Counts()
    for output in result.get("testActionOutput", []):
        if output["name"] != "test.xml":
            continue
        try:
            report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
        except (OSError, ElementTree.ParseError):
            return Counts(failed=1)
        for case in report.iter("testcase"):
            name = f"{case.get('classname')}.{case.get('name')}"
            if {child.tag for child in case} & {"error", "failure"}:
                counts.failed += 1
            elif (skip := case.find("skipped")) is not None:
                counts.skipped[reason_of(skip)].append(name)
            elif case.get("status") == "notrun":
                counts.skipped["disabled"].append(name)
            else:
                counts.passed += 1
        for log in report.iter("system-out"):
            add_unittest_skips(log.text or "", counts)
    # A program can fail after its last case, as on a sanitiser's report.
    if result.get("status") != "PASSED":
        counts.failed = max(counts.failed, 1)
    return counts


def main(events: Path) -> None:
    passed = failed = skipped = 0
    # Targets that skip the same cases for the same reason are listed together.
    targets: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for event in map(json.loads, events.read_text().splitlines()):
        if "testResult" not in event:
            continue
        counts = count_cases(event["testResult"])
        passed += counts.passed
        failed += counts.failed
        for reason, names in counts.skipped.items():
            skipped += len(names)
            targets[reason, *names].append(event["id"]["testResult"]["label"])
    print(passed, failed, skipped)
    for (reason, *names), labels in sorted(targets.items()):
        print(f"{', '.join(sorted(labels))}: {reason}")
        print("\n".join(f"    {name}" for name in names))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
