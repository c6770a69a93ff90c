"""Has Bazel build the compiled parts of the Python package."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "tools/packaging"))

from private_libraries import copy_with_libraries  # noqa: E402

# Every Linux has these, and a process must not hold two of any.
SYSTEM_LIBRARY = re.compile(r"lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+)\.so")


def find_python_headers() -> str:
    """Debian keeps those of its own Python in a separate package."""
    folder = sysconfig.get_path("include")
    if not Path(folder, "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        script = (
            f"source tools/setup.sh && with_setup_lock apt_install {package}"
        )
        if subprocess.call(["bash", "-c", script], cwd=ROOT) != 0:
            sys.exit(f"{folder} lacks Python.h: install {package}, or its like")
    return folder


def wants_cuda() -> bool:
    """SHARDKIT_CUDA decides, or else whether there is a toolkit."""
    wish = os.environ.get("SHARDKIT_CUDA", "")
    if wish not in ("", "0", "1"):
        sys.exit(f"SHARDKIT_CUDA is {wish!r}; expected 0 or 1")
    has_toolkit = bool(shutil.which("nvcc") or os.environ.get("CUDA_HOME"))
    return wish == "1" if wish else has_toolkit


def build(package: Path, extension: Path, startup: list[str]) -> None:
    def bazel(*arguments: str) -> str:
        command = [str(ROOT / "tools/bazel"), *startup, *arguments]
        return os.fsdecode(subprocess.check_output(command, cwd=ROOT)).strip()

    flags = [
        f"--repo_env=SHARDKIT_PYTHON_INCLUDE={find_python_headers()}",
        f"--repo_env=SHARDKIT_PYBIND11_INCLUDE={pybind11.get_include()}",
    ]
    if wants_cuda():
        flags.append("--config=cuda")
    bazel("build", *flags, "//python/native:_native.so", "//tools:shardkit")
    built = Path(bazel("info", *flags, "bazel-bin"))
    copy_with_libraries(
        {
            built / "python/native/_native.so": extension,
            built / "tools/shardkit": package / "bin/shardkit",
        },
        package / "lib/shardkit",
        wanted=lambda name: not SYSTEM_LIBRARY.match(name),
    )


class BuildWithBazel(build_ext):  # type: ignore[misc,unused-ignore]
    def run(self) -> None:
        extension = Path(self.get_ext_fullpath("shardkit._native"))
        if not ROOT.parent.name.startswith("pip-") and not ROOT.name.startswith(
            "pip-"
        ):
            build(extension.parent, extension, [])
            return
        # This is pip's own clone, so leave no server or outputs behind.
        with tempfile.TemporaryDirectory() as outputs:
            build(
                extension.parent,
                extension,
                ["--batch", f"--output_base={outputs}"],
            )


setup(
    version=re.findall(
        r'version = "(.*)"', (ROOT / "MODULE.bazel").read_text()
    )[0],
    ext_modules=[Extension("shardkit._native", sources=[])],
    cmdclass={"build_ext": BuildWithBazel},
)
