"""What .ci/count_tests.py makes of Bazel's reports."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

PASS = '<testcase classname="A" name="Passes" status="run"/>'
FAIL = '<testcase classname="A" name="Fails"><failure/></testcase>'
SKIP = """<testcase classname="A" name="Skips">
    <skipped message="tests/a.cc:4&#x0A;no GPU"/></testcase>"""
DISABLED = '<testcase classname="A" name="DISABLED_B" status="notrun"/>'


def count(*results):
    """Each result is a target's label, its status and its report's content."""
    with tempfile.TemporaryDirectory() as folder:
        events = [{"id": {"started": {}}}]
        for label, status, content in results:
            report = Path(folder, f"report {len(events)}.xml")
            report.write_text(f"<testsuites>{content}</testsuites>")
            outputs = [{"name": "test.xml", "uri": report.as_uri()}]
            events.append(
                {
                    "id": {"testResult": {"label": label}},
                    "testResult": {
                        "status": status,
                        "testActionOutput": outputs,
                    },
                }
            )
        path = Path(folder, "events.json")
        path.write_text("\n".join(map(json.dumps, events)))
        return subprocess.check_output(
            [".ci/count_tests.py", path], text=True
        ).splitlines()


class CountTestsTest(unittest.TestCase):
    def test_names_skipped_cases_with_their_reasons(self):
        self.assertEqual(
            count(
                ("//:a", "FAILED", PASS + FAIL + SKIP + DISABLED),
                ("//:a_tcp", "PASSED", PASS + SKIP),
            ),
            [
                "2 1 3",
                "//:a: disabled",
                "    A.DISABLED_B",
                "//:a, //:a_tcp: no GPU",
                "    A.Skips",
            ],
        )

    def test_finds_pythons_skips_in_the_log(self):
        log = "test_x (m.T.test_x) ... skipped 'no ip'\n\nOK (skipped=1)\n"
        self.assertEqual(
            count(("//:p", "PASSED", f"{PASS}<system-out>{log}</system-out>")),
            ["1 0 1", "//:p: no ip", "    test_x"],
        )

    def test_a_failure_outside_any_case_counts(self):
        self.assertEqual(count(("//:a", "FAILED", PASS)), ["1 1 0"])
        self.assertEqual(count(("//:a", "PASSED", "<torn")), ["0 1 0"])


if __name__ == "__main__":
    unittest.main(verbosity=2)
