"""The logic of the GPU bundle's script, with stand-ins for every program.

Nothing here touches a GPU, or says anything about one.
"""

import fcntl
import shutil
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

PARTS = [
    "smoke",
    "tests",
    "tests-tcp",
    "sanitizer",
    "sanitizer-ranks",
    "benchmarks",
    "pytorch",
]
UTILITIES = """bash cat dirname env flock grep mkdir readlink rm sed sleep tail
tee timeout"""
PASSES = """echo "gpu=$SHARDKIT_REQUIRE_GPU over=$SHARDKIT_TRANSPORT $*"
echo '[  PASSED  ] 1 test.'"""
# Its child, like a rank, holds the file "alive" for as long as it lives.
HANGS = """trap '' TERM
flock alive bash -c 'echo so far; sleep 100' &
wait"""


class GpuBundleRunTest(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.results = self.root / "shardkit-gpu-results"
        for folder in "the bundle/bin", "path":
            (self.root / folder).mkdir(parents=True)
        shutil.copy("tools/gpu_bundle_run", self.root / "the bundle/run")
        for name in UTILITIES.split():
            (self.root / "path" / name).symlink_to(shutil.which(name))
        self.stand_in("the bundle/bin/gpu_test", PASSES)
        for name in "cuda", "cuda_copy", "sharding":
            self.stand_in(f"the bundle/bin/{name}_benchmark", PASSES)

    def stand_in(self, name, script):
        (self.root / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (self.root / name).chmod(0o755)

    def start(self, *arguments):
        return subprocess.Popen(
            [self.root / "the bundle/run", *arguments],
            cwd=self.root,
            env={"PATH": str(self.root / "path")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def expect_run(self, status, *arguments):
        """Returns the lines that the script prints."""
        process = self.start(*arguments)
        output, _ = process.communicate(timeout=50)
        self.assertEqual(process.returncode, status, output)
        return output.splitlines()

    def read(self, name):
        path = self.results / name
        return path.read_text() if path.exists() else ""

    def await_true(self, condition):
        deadline = time.monotonic() + 20
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def nothing_is_alive(self):
        with (self.root / "alive").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def test_runs_every_part_in_order(self):
        self.stand_in("path/compute-sanitizer", 'shift 3; exec "$@"')
        self.stand_in("path/python3", 'echo "$*"')
        lines = self.expect_run(0)
        self.assertEqual(lines[-7:], [f"{part}: passed" for part in PARTS])
        for log, text in {
            "tests/cases.log": "gpu=1 over= \n",
            "tests-tcp/cases.log": "gpu=1 over=tcp \n",
            "sanitizer/memcheck.log": "filter=GpuTensorTest.*",
            "sanitizer-ranks/memcheck.log": "filter=-GpuTensorTest.*",
            "benchmarks/sharding.log": "filter=/cuda/2",
            "pytorch/reshard.log": "--only=reshard",
        }.items():
            self.assertIn(text, self.read(log))

    def test_a_missing_tool_is_a_skip_and_no_pass(self):
        self.assertEqual(
            self.expect_run(0, "sanitizer", "pytorch")[-2:],
            [
                "sanitizer: skipped, since compute-sanitizer is not on PATH",
                "pytorch: skipped, since python3 has no PyTorch",
            ],
        )

    def test_goes_on_after_a_failure(self):
        self.stand_in("the bundle/bin/cuda_copy_benchmark", "exit 3")
        lines = self.expect_run(1, "--out=other place", "benchmarks", "tests")
        self.assertEqual(lines[-2:], ["benchmarks: FAILED", "tests: passed"])
        self.results = self.root / "other place"
        summary = self.read("benchmarks/summary.txt")
        self.assertIn("copy ended with status 3", summary)
        self.assertIn("sharding ended with status 0", summary)

    def test_a_sanitizers_report_fails_though_the_cases_pass(self):
        self.stand_in("path/compute-sanitizer", 'shift 3; "$@"; exit 1')
        self.expect_run(1, "sanitizer")

    def test_running_no_case_fails(self):
        self.stand_in("the bundle/bin/gpu_test", "echo '[  PASSED  ] 0 tests.'")
        self.assertIn("smoke: copy ran no case", self.expect_run(1, "smoke"))

    def test_pytorch_may_lack_some_calls_but_not_all(self):
        self.stand_in("path/python3", '[[ "$*" != *=gather ]]')
        self.expect_run(0, "pytorch")
        self.stand_in("path/python3", '[[ "$1" == -c ]]')
        self.expect_run(1, "pytorch")

    def test_each_part_has_a_deadline_that_ends_its_processes(self):
        self.stand_in("the bundle/bin/cuda_copy_benchmark", HANGS)
        lines = self.expect_run(1, "--deadline=6", "benchmarks", "tests")
        self.assertEqual(lines[-2:], ["benchmarks: FAILED", "tests: passed"])
        self.assertEqual(self.read("benchmarks/copy.log"), "so far\n")
        summary = self.read("benchmarks/summary.txt")
        self.assertIn("copy TIMED OUT", summary)
        self.assertIn("sharding NOT RUN", summary)
        self.await_true(self.nothing_is_alive)

    def test_writes_as_it_goes_and_stops_when_told(self):
        self.expect_run(0, "tests")  # Its results must not linger.
        self.stand_in("the bundle/bin/gpu_test", HANGS)
        with self.start("tests") as process:
            self.await_true(lambda: self.read("tests/cases.log") == "so far\n")
            process.terminate()
            self.assertEqual(process.wait(timeout=20), 1)
        self.assertEqual(
            self.read("tests/summary.txt"),
            "tests: cases started\ntests: INTERRUPTED\n",
        )
        self.await_true(self.nothing_is_alive)

    def test_refuses_bad_arguments_before_running_anything(self):
        for bad in (
            "",
            "test",
            "smoke tests",
            "--out=",
            "--deadline=0",
            "--deadline=1m",
        ):
            self.expect_run(2, "smoke", bad)
        self.assertFalse(self.results.exists())
        self.expect_run(2, "--out=the bundle/run", "smoke")


if __name__ == "__main__":
    unittest.main(verbosity=2)
