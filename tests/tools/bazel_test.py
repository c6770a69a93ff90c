"""tools/bazel with installing turned off, on a machine made of stand-ins."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

VERSION = Path(".bazelversion").read_text().strip()
INSTALLERS = ("apt-get", "sudo", "micromamba", "curl")


class NoInstallTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory(dir=os.getenv("TEST_TMPDIR"))
        self.addCleanup(scratch.cleanup)
        self.home = Path(scratch.name)
        self.programs = self.home / "bin"
        self.programs.mkdir()
        for name in ("bash", "dirname", "flock", "mkdir", "readlink", "uname"):
            (self.programs / name).symlink_to(str(shutil.which(name)))
        for name in ("g++", "python3", *INSTALLERS):
            self.add_program(name, f"echo {name} >>{self.home}/calls; exit 1")

    def add_program(self, name: str, script: str) -> None:
        (self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / name).chmod(0o755)

    def bash(self, script: str) -> "subprocess.CompletedProcess[str]":
        """Runs `script`, and checks that it left no trace of installing."""
        done = subprocess.run(
            [self.programs / "bash", "-c", script],
            env={
                "HOME": str(self.home),
                "PATH": str(self.programs),
                "SHARDKIT_PREFIX": os.getenv("SHARDKIT_PREFIX", ""),
            },
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(list(self.home.iterdir()), [self.programs])
        return done

    def test_lists_what_is_missing(self) -> None:
        done = self.bash("tools/bazel --list-missing")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stdout, f"pkg-config\nbazel-{VERSION}\n")

    def test_fails_rather_than_install(self) -> None:
        done = self.bash("SHARDKIT_NO_INSTALL=1 tools/bazel build //...")
        self.assertEqual(done.returncode, 1)
        self.assertIn(
            f"not installing: pkg-config bazel-{VERSION}", done.stderr
        )

    def test_runs_bazel_if_nothing_is_missing(self) -> None:
        self.add_program("pkg-config", "")
        self.add_program(
            "bazel",
            f'test "$1" = --version && echo bazel {VERSION} || echo "ran $*"',
        )
        self.assertEqual(self.bash("tools/bazel --list-missing").stdout, "")
        done = self.bash("SHARDKIT_NO_INSTALL=1 tools/bazel build //...")
        self.assertEqual(done.stdout, "ran build //...\n")

    def test_holds_for_the_other_scripts(self) -> None:
        for call in ("apt_install clang", "conda_install ~/env clang"):
            done = self.bash(
                f"SHARDKIT_NO_INSTALL=1; source tools/setup.sh; {call}"
            )
            self.assertEqual(done.returncode, 1)
            self.assertIn("not installing: clang", done.stderr)


if __name__ == "__main__":
    unittest.main()
