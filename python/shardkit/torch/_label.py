"""Lets the ranks check that a call is about the same thing on all of them."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardkit import _native


@contextmanager
def label(text: str) -> Iterator[None]:
    """Labels the collective calls that this thread makes meanwhile.

    Ranks whose labels differ get a ValueError, and nothing is written.
    """
    outer = _native.Label.set(text)
    try:
        yield
    finally:
        outer.restore()
