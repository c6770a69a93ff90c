"""How tools/tidy joins files and reports on them, with a stand-in linter."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

TIDY = Path("tools/tidy").resolve()

# Notes each run, and objects to the lines that say "bad".
STAND_IN = """#!/bin/bash
echo >>runs
! grep -Hn bad "${@: -1}"
"""


def tidy(files, *arguments):
    """Returns the status, the output and the number of runs, for one target."""
    with tempfile.TemporaryDirectory() as folder:
        commands = [
            {"file": name, "arguments": ["cc", name], "output": f"t/{name}.o"}
            for name in files
        ]
        for name, text in {
            ".clang-tidy": "",
            "compile_commands.json": json.dumps(commands),
            "linter": STAND_IN,
            **files,
        }.items():
            Path(folder, name).write_text(text)
        Path(folder, "linter").chmod(0o755)
        result = subprocess.run(
            [TIDY, "--clang-tidy=./linter", *arguments],
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
        )
        runs = len(Path(folder, "runs").read_text())
        return result.returncode, result.stdout, runs


class TidyTest(unittest.TestCase):
    def test_joins_only_whole_targets(self):
        files = {"a.cc": "good\n", "b.cc": "good\n", "c.cc": "good\n"}
        self.assertEqual(tidy(files, *files), (0, "", 1))
        self.assertEqual(tidy(files, "a.cc", "b.cc"), (0, "", 2))
        self.assertEqual(tidy(files, "--separate", *files), (0, "", 3))

    def test_names_the_real_file_and_line(self):
        files = {"a.cc": "good\nbad\n", "b.cc": "bad\ngood\nbad\n"}
        self.assertEqual(
            tidy(files, *files), (1, "a.cc:2:bad\nb.cc:1:bad\nb.cc:3:bad\n", 1)
        )

    def test_a_use_in_another_file_excuses_no_alias(self):
        aliases = "using ::testing::Eq;\nnamespace fs = std::filesystem;\n"
        files = {"a.cc": aliases + "// Eq\n", "b.cc": aliases + "Eq(fs::x);\n"}
        findings = (
            "a.cc: error: the alias 'Eq' is unused\n"
            "a.cc: error: the alias 'fs' is unused\n"
        )
        self.assertEqual(tidy(files, *files), (1, findings, 1))


if __name__ == "__main__":
    unittest.main(verbosity=2)
