"""tools/check_includes refuses what it should. CI runs it on the real tree."""

import subprocess
import tempfile
import unittest
from pathlib import Path

GLOO = "collectives/transport/gloo"
GOOD = {
    "base/rank.h": ["<vector>"],
    "tensor/box.h": ['"shardkit/base/rank.h"'],
    "tensor/values/box.cc": ['"shardkit/tensor/box.h"'],
    "tensor/values/print.h": [],
    f"{GLOO}/mesh.h": ['"gloo/context.h"'],
    f"{GLOO}/monitor.h": [f'"shardkit/{GLOO}/mesh.h"'],
    f"{GLOO}/transport.h": [],
    "collectives/bootstrap/join.cc": [f'"shardkit/{GLOO}/transport.h"'],
}


def check(files):
    with tempfile.TemporaryDirectory() as root:
        for name, headers in files.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"#include {h}\n" for h in headers))
        return subprocess.run(
            ["tools/check_includes", root], capture_output=True, text=True
        )


class CheckIncludesTest(unittest.TestCase):
    def expect_refused(self, files, *texts):
        result = check(files)
        self.assertEqual(result.returncode, 1, result)
        for text in texts:
            self.assertIn(text, result.stderr)

    def test_accepts_layers(self):
        result = check(GOOD)
        self.assertEqual(result.returncode, 0, result)

    def test_names_each_step_of_a_cycle(self):
        for header in (
            "shardkit/tensor/values/print.h",
            "../tensor/values/print.h",
        ):
            self.expect_refused(
                GOOD | {"base/spin.cc": [f'"{header}"']},
                "base/spin.cc includes tensor/values/print.h",
                "tensor/values/box.cc includes tensor/box.h",
                "tensor/box.h includes base/rank.h",
            )

    def test_refuses_gloo_elsewhere_even_through_our_headers(self):
        for header in (
            '"gloo/a.h"',
            "<gloo/a.h>",
            f'"shardkit/{GLOO}/monitor.h"',
        ):
            self.expect_refused(
                GOOD | {"shard/plan.h": [header]},
                "shard/plan.h gets Gloo's headers",
            )

    def test_refuses_a_tree_with_nothing_to_check(self):
        self.expect_refused({}, "none of the library's files")


if __name__ == "__main__":
    unittest.main(verbosity=2)
