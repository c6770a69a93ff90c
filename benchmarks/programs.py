"""Installs, builds and runs the programs that compare.py times."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks" / "peers"
TIME_LIMIT_SECONDS = 1800


def output_of(command: list[str], extra_env: dict[str, str]) -> str:
    done = subprocess.run(
        command,
        env=os.environ | extra_env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT_SECONDS,
        check=False,
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def set_up(*call: str) -> str:
    """Returns what a function of tools/setup.sh prints, or "" if it fails."""
    script = ["bash", "-c", 'source "$0" && "$@"', ROOT / "tools/setup.sh"]
    done = subprocess.run(
        [*map(str, script), *call],
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    return done.stdout.strip() if done.returncode == 0 else ""


def build(package: str, name: str) -> str:
    """Builds a program with Bazel, and returns its path."""
    command = ["tools/bazel", "build", f"//{package}:{name}"]
    done = subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return str((ROOT / "bazel-bin" / package / name).resolve())
