"""Notices, records and traces of real jobs, read as a user reads them."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SHARDKIT = Path("tools/shardkit").absolute()
MISTAKES = Path("tests/debugging/mistakes").absolute()


class StuckJobsTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.log = self.folder / "log"
        self.environment = os.environ | {"TMPDIR": str(self.folder)}

    def start(self, ranks, mistake, **variables):
        with self.log.open("w") as log:
            job = subprocess.Popen(
                [SHARDKIT, "launch", "-n", str(ranks), MISTAKES, mistake],
                cwd=self.folder,
                env=self.environment
                | {
                    f"SHARDKIT_{name}": str(value)
                    for name, value in variables.items()
                },
                stdout=log,
                stderr=log,
            )
        self.addCleanup(job.wait, 30)
        self.addCleanup(job.terminate)
        return job

    def await_output(self, text):
        deadline = time.monotonic() + 60
        while text not in self.log.read_text():
            self.assertLess(time.monotonic(), deadline, self.log.read_text())
            time.sleep(0.02)

    def shardkit(self, *arguments, status=0):
        result = subprocess.run(
            [SHARDKIT, *arguments],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stdout + result.stderr

    def test_a_sleeping_rank_is_named_and_the_job_goes_on(self):
        job = self.start(4, "sleep", NOTICE_AFTER="250ms")
        for wait in "250ms", "500ms", "1s", "2s":
            self.await_output(
                f"rank 0 has waited {wait} for rank 2 in AllReduce "
                r'("loss\x1b[2J"), call 101 of the group "world"'
            )
        report = self.shardkit("calls", "--last=100")
        self.assertIn(
            'call 101 of the group "world", ranks 0, 1, 3 wait for rank 2.',
            report,
        )
        self.assertRegex(
            report, r"Rank 2 \(process \d+ on .*waiting for nobody.* call 100 "
        )
        self.assertNotIn("cycle", report)
        self.assertNotIn("\x1b", report)
        self.assertEqual(report.count(" s ago  "), 4 * 64)
        self.assertEqual(report.count("OK, after 9 like it"), 4)
        (self.folder / "wake").touch()
        self.assertEqual(job.wait(30), 0)
        self.assertEqual(self.log.read_text().count("rank 0 has waited 1s"), 1)

    def test_a_stopped_rank_is_not_taken_for_its_old_record(self):
        self.start(3, "sleep", NOTICE_AFTER=1)
        self.await_output("rank 0 has waited 1s")
        pid = int(re.search(r"process (\d+)", self.shardkit("calls"))[1])
        os.kill(pid, signal.SIGSTOP)
        self.addCleanup(os.kill, pid, signal.SIGCONT)
        time.sleep(1.5)
        self.assertRegex(self.shardkit("calls"), "Rank 1 .* dead or stopped")

    def test_receives_that_were_posted_early_are_no_cycle(self):
        job = self.start(2, "early", NOTICE_AFTER=1)
        self.await_output("for rank 1 in a started Receive")
        report = self.shardkit("calls")
        self.assertIn("rank 0 waits in the background for rank 1", report)
        self.assertRegex(report, "(?s)for nobody.*Earlier, .* and went on")
        self.assertNotIn("cycle", report)
        (self.folder / "wake").touch()
        self.assertEqual(job.wait(30), 0)
        self.assertIn("No running job has answered", self.shardkit("calls"))

    def test_a_large_group_passes_the_culprit_along(self):
        self.start(70, "sleep", NOTICE_AFTER=2, RECORDS=0)
        for rank in 0, 33, 67:
            self.await_output(f"rank {rank} has waited 4s for rank 68 in")
        self.assertEqual(list(self.folder.iterdir()), [self.log])

    def test_a_ring_that_sends_first_is_a_cycle(self):
        self.start(3, "ring", NOTICE_AFTER=1)
        self.await_output("rank 2 has waited 1s for rank 0 in Send")
        report = self.shardkit("calls")
        self.assertIn("A cycle of 3 waits", report)
        self.assertIn(
            'rank 2 is in Send, message 1 of the group "world"', report
        )

    def test_groups_in_opposite_order_leave_their_cycle_after_a_timeout(self):
        records = self.folder / "new/records"
        job = self.start(2, "groups", ARRIVAL_TIMEOUT="1.5s", RECORDS=records)
        self.assertEqual(job.wait(30), 1)
        (records / "other.json").write_text("[]")
        report = self.shardkit("calls", records, "--wait=0")
        for text in (
            '0 is in AllReduce, call 1 of the group "tp", and needs rank 1',
            '1 is in AllReduce, call 2 of the group "dp", and needs rank 0',
            "arrival timeout of 1.5s",
            'other.json": it is no record',
        ):
            self.assertIn(text, report)

    def test_tensors_in_opposite_order_are_where_the_ranks_part(self):
        self.assertEqual(self.start(3, "tensors").wait(30), 1)
        self.assertIn(
            'the label: rank 0 has "weight", but rank 1 has "bias"',
            self.log.read_text(),
        )
        report = self.shardkit("calls")
        self.assertIn('part at call 2 of the group "world"', report)
        self.assertIn('ranks 0, 2: AllReduce ("weight")', report)
        self.assertIn('rank 1: AllReduce ("bias")', report)

    def test_a_job_that_succeeds_leaves_nothing(self):
        (self.folder / "wake").touch()
        self.assertEqual(self.start(2, "sleep").wait(30), 0)
        self.assertEqual(len(list(self.folder.iterdir())), 2)
        self.assertIn(
            "no job has", self.shardkit("calls", "--wait=0", status=1)
        )

    def test_a_trace_has_every_kind_of_span_and_survives_a_kill(self):
        job = self.start(2, "save", TRACE="traces", NOTICE_AFTER=1, LOG=1)
        self.await_output(r'("loss')
        (path,) = self.folder.glob("traces/rank-1-*.json")
        os.kill(int(path.stem.split("-")[-1]), signal.SIGKILL)
        job.wait(30)
        events = json.loads(path.read_text())
        begun, open_spans = set(), []
        for event in events:
            if event["ph"] == "B":
                begun.add(event["name"])
                open_spans.append(event["name"])
            elif event["ph"] == "E":
                open_spans.pop()
        self.assertLessEqual(
            {
                "save",
                "load",
                "wait",
                "move",
                "read",
                "write",
                "checksum",
                "sync",
            },
            begun,
        )
        self.assertEqual(open_spans, ["AllReduce", "wait"])
        self.assertIn(
            'a "name"', [event["args"].get("about") for event in events]
        )
        self.assertRegex(
            self.log.read_text(),
            r'time=\d{4}-\d\d-\d\dT[\d:.]{15}Z group="world" shardkit: rank=1 ',
        )

    def test_bad_variables_reach_every_rank(self):
        for name, value in (
            ("TRACE", "log/below"),
            ("NOTICE_AFTER", "soon"),
            ("ARRIVAL_TIMEOUT", "-1"),
            ("DEVICE_RING", "2"),
        ):
            self.assertEqual(
                self.start(2, "sleep", **{name: value}).wait(30), 1
            )
            self.assertRegex(
                self.log.read_text(),
                f"INVALID_ARGUMENT.*SHARDKIT_{name} is .{value}",
            )

    def test_help_and_suggestions(self):
        for command in (
            "launch",
            "inspect",
            "convert",
            "compare",
            "plan",
            "calls",
        ):
            self.assertEqual(
                self.shardkit("help", command), self.shardkit(command, "--help")
            )
        self.assertEqual(self.shardkit("help"), self.shardkit("--help"))
        for typed, meant in (
            ("lanuch", "launch"),
            ("help insp", "inspect"),
            ("launch --rank=2 true", "--ranks"),
            ("convert -force a b", "--force"),
        ):
            self.assertIn(
                f"did you mean '{meant}'?",
                self.shardkit(*typed.split(), status=2),
            )
        self.assertNotIn("did you mean", self.shardkit("xyz", status=2))
        for ranks in "-n2", "-n=2", "-n 2":
            self.assertEqual(
                self.shardkit("launch", *ranks.split(), "echo", "x").count("x"),
                2,
            )
        self.assertIn(
            "] x -n 2 --ranks=3 -h",
            self.shardkit(
                "launch", "-n", "1", "echo", "x", "-n", "2", "--ranks=3", "-h"
            ),
        )
        for typed, expected in (
            ("-n1 echo x --help", "] x --help"),
            ("--grace=1 -n 1 echo x -h", "] x -h"),
            ("-n1 --help echo", "Usage: shardkit launch"),
            ("--ranks=1 echo --help", "Usage: shardkit launch"),
        ):
            self.assertIn(expected, self.shardkit("launch", *typed.split()))


if __name__ == "__main__":
    unittest.main(verbosity=2)
