"""Gives programs and shared objects their own copies of shared libraries.

A process has one table of library names and one of symbols. PyTorch carries a
Gloo of another version, and the two crash if either binds to the other. So each
copy gets a new file name, and Gloo's symbols get a new namespace, both in the
copies and in the files that use them.
"""

import os
import re
import shutil
import struct
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

# The namespace as symbols spell it. The new name has the same length and the
# same GNU hash (33 * "o" + "o" == 33 * "p" + "N"), so no table has to change.
GLOO_NAMESPACE, PRIVATE_NAMESPACE = b"4gloo", b"4glpN"

SHT_DYNSYM, SHT_GNU_HASH = 11, 0x6FFFFFF6


def _needed_by(file: Path) -> dict[str, Path]:
    """Returns the libraries that loading `file` brings in, by name."""
    # What the build linked to, whatever this shell would load in its place.
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    listing = subprocess.run(
        ["ldd", file], capture_output=True, check=True, env=environment
    ).stdout
    if b"=> not found" in listing:
        raise OSError(f"{file} lacks a library:\n{os.fsdecode(listing)}")
    found = re.findall(r"(\S+) => (.+) \(0x", os.fsdecode(listing))
    return {name: Path(path) for name, path in found}


def _find_dynamic_strings(image: bytes) -> slice:
    """Returns the part of an ELF file that names its libraries and symbols."""
    if not image.startswith(b"\x7fELF\x02\x01"):
        raise ValueError("it is not a 64-bit little-endian ELF file")
    table, entry_size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    # Each is a type, an offset, a size and the index of a related section.
    sections = [
        struct.unpack_from("<4xI16xQQI", image, table + index * entry_size)
        for index in range(count)
    ]
    related = {kind: link for kind, _, _, link in sections}
    if SHT_GNU_HASH not in related:
        raise ValueError("it was linked without --hash-style=gnu")
    _, offset, size, _ = sections[related[SHT_DYNSYM]]
    return slice(offset, offset + size)


def _private_name(library: str) -> str:
    return "sk_" + library[3:]


def _copy_renaming(source: Path, target: Path, names: Iterable[str]) -> None:
    image = bytearray(source.read_bytes())
    try:
        where = _find_dynamic_strings(bytes(image))
    except ValueError as error:
        raise ValueError(f"cannot package {source}: {error}") from None
    strings = image[where]
    for name in names:
        old, new = name + "\0", _private_name(name) + "\0"
        strings = strings.replace(os.fsencode(old), os.fsencode(new))
    image[where] = strings.replace(GLOO_NAMESPACE, PRIVATE_NAMESPACE)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # A running program may have it mapped.
    target.write_bytes(image)
    target.chmod(0o755)


def _copy_licence(library: Path, folder: Path) -> None:
    """Copies the notice of the Debian package that has `library`, if any."""
    if not shutil.which("dpkg"):
        return
    owners = subprocess.run(
        ["dpkg", "--search", f"*/{library.resolve().name}"],
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    package = owners.partition(":")[0]
    notice = Path("/usr/share/doc", package, "copyright")
    if package and notice.is_file():
        shutil.copyfile(notice, folder / f"{package}.copyright")


def copy_with_libraries(
    files: dict[Path, Path], folder: Path, wanted: Callable[[str], bool]
) -> None:
    """Copies each of `files` to its value, and its libraries into `folder`.

    Only libraries whose names are `wanted` are copied, and Gloo must be one.
    The files must search `folder`: see search_for_libraries_in in defs.bzl.
    """
    libraries = {
        name: path
        for file in files
        for name, path in _needed_by(file).items()
        if wanted(name)
    }
    for source, target in files.items():
        _copy_renaming(source, target, libraries)
    for name, path in libraries.items():
        _copy_renaming(path, folder / _private_name(name), libraries)
    # Abseil has dozens of libraries and one notice.
    for path in {
        re.split("[._]", n)[0]: p for n, p in libraries.items()
    }.values():
        _copy_licence(path, folder)
