"""Reads what the real PyTorch writes in its own formats; see `run`."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

TESTS = Path("tests/shard/checkpoint").absolute()
SHARDKIT = Path("tools/shardkit").absolute()
PYTHON = os.environ.get("SHARDKIT_PYTHON", "python3")


class OwnFilesTest(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def call(self, *command: str | Path, status: int = 0) -> str:
        result = subprocess.run(
            command,
            cwd=self.scratch,
            capture_output=True,
            encoding="utf-8",
            timeout=240,
            check=False,
        )
        self.assertEqual(result.returncode, status, result)
        return result.stdout or result.stderr

    def check_cases(self, count: int) -> None:
        cases = sorted(self.scratch.iterdir())
        self.assertEqual(len(cases), count)
        for case in cases:
            (saved,) = case.glob("checkpoint*")
            (reference,) = case.glob("reference*")
            if case.name.startswith("bad_"):
                error = self.call(SHARDKIT, "inspect", saved, status=1)
                self.assertRegex(error, "missing|truncated|beyond its storage")
                continue
            self.call(SHARDKIT, "compare", saved, reference)
            self.call(SHARDKIT, "convert", saved, case / "split", "--ranks=3")
            self.call(SHARDKIT, "compare", case / "split", reference)

    def test_the_samples_with_other_names_shapes_and_ranks(self) -> None:
        self.call(
            PYTHON, TESTS / "formats/testdata/generate.py", ".", "--seed=1"
        )
        self.check_cases(17)

    def test_what_trainers_save(self) -> None:
        self.call(PYTHON, TESTS / "pytorch/own_files.py", "small")
        self.check_cases(12)
        for case in ("protocol_2_False", "protocol_5_True", "distributed"):
            text = self.call(
                SHARDKIT, "inspect", f"{case}/checkpoint", "--json"
            )
            self.assertEqual(json.loads(text)["values"]["step"], 12)
            self.assertEqual(json.loads(text)["warnings"], [])
        text = self.call(
            SHARDKIT, "inspect", "unsupported/checkpoint", "--json"
        )
        self.assertCountEqual(
            json.loads(text)["unsupported"],
            ["sparse", "meta", "conjugate", "module"],
        )

    @unittest.skipUnless(
        os.environ.get("SHARDKIT_TEST_ZIP64"),
        "takes 4 GiB of memory and of disk; set SHARDKIT_TEST_ZIP64=1",
    )
    def test_zip64(self) -> None:
        self.call(PYTHON, TESTS / "pytorch/own_files.py", "zip64")
        self.assertGreater(
            (self.scratch / "zip64/checkpoint").stat().st_size, 2**32
        )
        self.check_cases(1)


if __name__ == "__main__":
    unittest.main(verbosity=2)
