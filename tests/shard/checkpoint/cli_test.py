"""Runs inspect, convert, compare and plan as a user does."""

import contextlib
import json
import os
import pty
import resource
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

SHARDKIT = Path("tools/shardkit").absolute()
DATA = Path("tests/shard/checkpoint/testdata").absolute()
SINGLE = DATA / "single"


def write_zeros(path, sizes):
    """Writes a sparse file of U8 tensors with the given shapes [rows, n]."""
    header, end = {}, 0
    for name, (rows, columns) in sizes.items():
        begin, end = end, end + rows * columns
        header[name] = {
            "dtype": "U8",
            "shape": [rows, columns],
            "data_offsets": [begin, end],
        }
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + end)


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class CommandsTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR"))
        self.addCleanup(shutil.rmtree, scratch)
        os.chdir(scratch)

    def shardkit(self, *arguments, status=0, **options):
        """Returns standard output, or standard error if there is none."""
        result = subprocess.run(
            [SHARDKIT, *arguments],
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
            **options,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        if status == 0:
            self.assertEqual(result.stderr, "")
        return result.stdout or result.stderr

    def shards(self, path, name):
        listing = json.loads(self.shardkit("inspect", path, "--json"))
        return [shard["sizes"] for shard in listing["tensors"][name]["shards"]]

    def test_inspect(self):
        text = self.shardkit("inspect", DATA / "fsdp3", "--shards")
        self.assertRegex(text, r"lm_head.weight +F32 +\[37, 16\] +2.3 KiB +3\n")
        self.assertRegex(text, r"at \[26, 0\] +\[11, 16\] .* shard-00003")
        self.assertIn("19 tensors", text)
        shutil.copytree(DATA / "fsdp3", "gap")
        next(Path("gap").glob("shard-00002-*")).unlink()
        self.assertIn(
            "there is a gap", self.shardkit("inspect", "gap", status=1)
        )

    def test_damage_is_found_and_not_copied(self):
        self.shardkit("convert", SINGLE, "out", "--ranks=2")
        self.assertIn(
            "all checksums match", self.shardkit("inspect", "out", "--verify")
        )
        file = next(Path("out").glob("shard-00002-*"))
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
        for arguments in (
            ["inspect", "out", "--verify"],
            ["compare", SINGLE, "out"],
            ["convert", "out", "copy.safetensors"],
            ["convert", "out", "copy"],
        ):
            self.assertIn("checksum", self.shardkit(*arguments, status=1))
        self.assertEqual(os.listdir(), ["out"])

    def test_split_reshard_and_merge(self):
        self.shardkit("convert", DATA / "mesh2x2", "four", "--ranks=4")
        self.assertEqual(
            self.shards("four", "lm_head.weight"), [[10, 16]] * 3 + [[7, 16]]
        )
        self.shardkit(
            "convert",
            "four",
            "three",
            "--ranks=3",
            "--dim=1",
            "--rule=*embed*=replicate",
            "--rule=*norm*=0",
            "--rule=*embed*=0",
        )
        self.assertEqual(
            self.shards("three", "lm_head.weight"), [[37, 6], [37, 6], [37, 4]]
        )
        self.assertEqual(
            self.shards("three", "model.embed_tokens.weight"), [[37, 16]]
        )
        self.assertEqual(
            self.shards("three", "model.norm.weight"), [[6], [6], [4]]
        )
        self.shardkit("convert", "three", "merged.safetensors")
        self.assertIn(
            "identical", self.shardkit("compare", SINGLE, "merged.safetensors")
        )
        self.assertIn(
            "no tensor matches",
            self.shardkit(
                "convert", "four", "x", "--ranks=2", "--rule=typo=0", status=1
            ),
        )
        self.assertIn(
            'tensor "logit_scale"',
            self.shardkit(
                "convert", "four", "x", "--ranks=2", "--rule=*=0", status=1
            ),
        )

    def test_version_1_is_still_what_we_write(self):
        self.shardkit("convert", SINGLE, "out", "--ranks=2", "--rule=*_proj*=1")
        self.assertEqual(
            {file.name: file.read_bytes() for file in Path("out").iterdir()},
            {
                file.name: file.read_bytes()
                for file in (DATA / "version1").iterdir()
            },
        )

    def test_every_dtype(self):
        self.shardkit(
            "convert", DATA / "dtypes.safetensors", "out", "--ranks=2"
        )
        self.shardkit("compare", "out", DATA / "dtypes.safetensors")

    def test_warns_of_dtypes_that_safetensors_refuses(self):
        for dtype in ("F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E4M3"):
            entry = {"dtype": dtype, "shape": [1], "data_offsets": [0, 1]}
            text = json.dumps({"w": entry}).encode()
            Path("in").write_bytes(struct.pack("<Q", len(text)) + text + b"0")
            self.assertEqual(
                "safetensors 0.7 cannot read"
                in self.shardkit("convert", "in", dtype),
                dtype.endswith("FNUZ"),
            )

    def test_hugging_face_directory(self):
        self.shardkit("convert", DATA / "fsdp3", "hf", "--max-file-size=3KB")
        index = json.loads(Path("hf/model.safetensors.index.json").read_text())
        files = set(index["weight_map"].values())
        self.assertGreater(len(files), 3)
        self.assertLessEqual(
            max(Path("hf", file).stat().st_size for file in files), 3000
        )
        self.shardkit("compare", "hf", SINGLE)

    def test_replaces_only_with_force(self):
        Path("out").mkdir()
        Path("out/config.json").write_text("{}")
        Path("one.safetensors").write_text("precious")
        self.shardkit("convert", SINGLE, "out", "--max-file-size=4KiB")
        for out in ("out", "one.safetensors"):
            self.assertIn(
                "--force", self.shardkit("convert", SINGLE, out, status=1)
            )
        self.assertEqual(Path("one.safetensors").read_text(), "precious")
        self.shardkit("convert", "out", "out", "--ranks=3", "--force")
        self.shardkit("convert", "out", "out", "--force")
        self.assertEqual(
            sorted(os.listdir("out")), ["config.json", "model.safetensors"]
        )
        self.shardkit("convert", "out", "one.safetensors", "--force")
        self.shardkit("compare", "one.safetensors", SINGLE)

    def test_compare_lists_differences(self):
        write_zeros(
            "a", {"gone": (1, 1), "shape": (2, 3), "value": (3000, 2000)}
        )
        write_zeros(
            "b", {"new": (1, 1), "shape": (3, 2), "value": (3000, 2000)}
        )
        Path("b").write_bytes(Path("b").read_bytes()[:-2] + b"\1\0")
        self.assertEqual(
            self.shardkit("compare", "a", "b", status=1).splitlines(),
            [
                '"gone" is only in the first',
                '"shape" is U8[2, 3] in the first and U8[3, 2] in the second',
                '"value" differs, first at index [2999, 1998]',
                '"new" is only in the second',
                "different: 4 tensors",
            ],
        )

    def test_control_characters_are_escaped(self):
        name = "é\x1b[2J\n\x9b\u202e"
        write_zeros("a", {name: (1, 1)})
        as_json = self.shardkit("inspect", "a", "--json")
        self.assertEqual(list(json.loads(as_json)["tensors"]), [name])
        for text in (
            as_json,
            self.shardkit("inspect", "a"),
            self.shardkit("compare", "a", SINGLE, status=1),
            self.shardkit("inspect", name, status=1),
            self.shardkit("convert", "a", name),
        ):
            self.assertIn("é", text)
            self.assertNotRegex(text, "[\x1b\x9b\u202e]")

    def test_names_that_look_alike_are_told_apart(self):
        marks = "\xa0\xad\u061c\u200b\u200e\u2060\u3164\ufe0f\ufeff\U000e0041"
        names = ["w", "w ", " w"] + [f"w{mark}" for mark in marks]
        write_zeros("a", dict.fromkeys(names, (1, 1)))
        as_json = self.shardkit("inspect", "a", "--json")
        self.assertCountEqual(json.loads(as_json)["tensors"], names)
        text = self.shardkit("inspect", "a")
        self.assertTrue(as_json.isascii() and text.isascii())
        rows = text.splitlines()[1 : 1 + len(names)]
        self.assertEqual(len({row.split()[0] for row in rows}), len(names))

    def within(self, kib, *arguments):
        """Runs the command with only that much address space."""
        limit = ["sh", "-c", f'ulimit -v {kib} && exec "$@"', "sh", SHARDKIT]
        version = subprocess.run(
            [*limit, "--version"], capture_output=True, check=False
        )
        if version.returncode != 0:
            self.skipTest(f"this build cannot even start in {kib} KiB")
        return subprocess.run(
            [*limit, *arguments], capture_output=True, text=True, check=False
        )

    def test_running_out_of_memory_is_an_error(self):
        names = [f"model.layers.{i}.weight" for i in range(100_000)]
        write_zeros("w.safetensors", dict.fromkeys(names, (1, 1)))
        index = {"weight_map": dict.fromkeys(names, "w.safetensors")}
        Path("model.safetensors.index.json").write_text(json.dumps(index))
        # From too little to read the index, until the listing fits too.
        for kib in range(20_000, 400_000, 15_000):
            result = self.within(kib, "inspect", ".", "--json")
            if result.returncode == 0:
                break
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertIn("out of memory", result.stderr)
        self.assertGreater(kib, 20_000)
        self.assertEqual(len(json.loads(result.stdout)["tensors"]), len(names))

    def test_blank_lines_are_refused_in_little_memory(self):
        blank = b"\n" * 20_000_000 + b"x"
        Path("a.index.json").write_bytes(blank)
        Path("b").write_bytes(struct.pack("<Q", len(blank)) + blank)
        for path in ("a.index.json", "b"):
            self.assertIn(
                "not valid JSON at its byte 20000001",
                self.within(60_000, "inspect", path).stderr,
            )

    def test_a_broken_string_is_refused_in_little_memory(self):
        start = b'{"' + "a\\n\\ud83d\\ude00é".encode() * 1_000_000
        for end in (b"", b'\n"', b'\\x"', b'\\ude00"', b'\xff"'):
            text = start + end
            Path("a.index.json").write_bytes(text)
            Path("b").write_bytes(struct.pack("<Q", len(text)) + text)
            for path in ("a.index.json", "b"):
                self.assertRegex(
                    self.within(60_000, "inspect", path).stderr,
                    "not valid JSON at its byte 1700000.: invalid string",
                )

    def test_progress_on_a_terminal(self):
        ours, theirs = pty.openpty()
        subprocess.run(
            [SHARDKIT, "convert", SINGLE, "out"],
            stdout=subprocess.DEVNULL,
            stderr=theirs,
            check=True,
        )
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
        os.close(ours)
        self.assertRegex(shown, rb"###\] 100% .* of .*B/s")

    def test_usage_errors(self):
        for line in (
            "inspect",
            "inspect a b",
            "inspect a --jsn",
            "compare a",
            "convert a",
            "convert a b --ranks=0",
            "convert a b --dim=1",
            "convert a b.safetensors --ranks=2",
            "convert a b --ranks=2 --rule=x",
            "convert a b --max-file-size=lots",
            "plan",
            "plan --shape=4 --from=2:S1 --to=1:R",
            "plan --shape=4 --from=2:Q --to=1:R",
            "plan --shape=0 --from=2:S0 --to=1:R",
            "plan --shape=4 --from=999:S0 --to=1:R",
        ):
            self.assertIn("Usage", self.shardkit(*line.split(), status=2), line)
        self.assertEqual(os.listdir(), [])

    def test_plan(self):
        arguments = [
            "plan",
            "--shape=5x8",
            "--from=2:S0",
            "--to=2@1,2:S1",
            "--dtype=u8",
        ]
        text = self.shardkit(*arguments)
        self.assertIn(
            "  0 +-----+\n    | 0   |\n  3 +-----+\n    | 1   |\n  5 +-----+\n",
            text,
        )
        self.assertIn(
            "    0     4     8\n  0 +-----+-----+\n    | 1   | 2   |\n", text
        )
        self.assertRegex(
            text, r"from 0 +- +12 B +12 B\nfrom 1 +- +\(8 B\) +8 B\n"
        )
        self.assertIn("32 B moves between ranks", text)
        svg = ElementTree.fromstring(self.shardkit(*arguments, "--svg"))
        self.assertEqual(len(svg.findall("{*}rect[@stroke]")), 4)
        self.assertIn("12 B", [each.text for each in svg.findall("{*}text")])
        self.assertIn(
            "0+2,1+3",
            self.shardkit("plan", "--shape=4", "--from=2x2:P,R", "--to=1:R"),
        )

    def test_plan_of_a_checkpoint(self):
        write_zeros("model", {"q": (12, 10), "k": (4, 10), "o": (10, 3)})
        rule = {"from": ["q", "k"], "to": "qk", "steps": [{"concat": 0}]}
        Path("map").write_text(json.dumps({"rules": [rule]}))

        def rows(*options):
            text = self.shardkit("plan", "model", *options).replace(" B", "")
            return [line.split() for line in text.splitlines()[3:]]

        # Of the sections' 3 and 1 units, the ranks hold 2 + 1 and 1 + 0.
        fused = ["--map=map", "--to=2:S0u4", "--to=o=1@1:R"]
        self.assertEqual(
            rows(*fused),
            [["0", "120", "120"], ["1", "70", "70"], ["all", "190", "190"]],
        )
        self.assertEqual(
            rows(*fused, "--from=1:R"),
            [
                ["0", "190", "120", "70", "0", "120"],
                ["1", "0", "70", "0", "70", "0"],
                ["all", "190", "190", "70", "70", "120"],
            ],
        )
        self.assertEqual(
            rows("--to=1024:R")[0], ["0..1023", "each", "190", "190"]
        )
        self.assertEqual(
            rows("--to=q=2:S0[8u4+4u4]r", "--to=1@5:R")[0],
            ["0..1", "each", "80", "80"],
        )
        for option, problem, status in (
            ("--to=q=2:S0", 'for "k", which is U8[4, 10]: no GLOB', 1),
            ("--to=*=2:S2", 'for "k"', 1),
            ("--to=*=2:S0[3+3]", "sections", 1),
            ("--to=2:S0[3", "is not like", 2),
            ("--to=1025:R", "at most 1024", 2),
        ):
            self.assertIn(
                problem, self.shardkit("plan", "model", option, status=status)
            )

    def test_plan_counts_up_to_64_bits(self):
        plan = ["plan", f"--shape={1 << 61}", "--dtype=u8"]
        self.assertIn(
            "4.0 EiB moves between ranks; 2.0 EiB is copied",
            self.shardkit(*plan, "--from=3:S0", "--to=3:R"),
        )
        # No one rank's total overflows, but their sum does.
        for source, target in (("5:S0", "5:R"), ("4:R", "4:R")):
            self.assertIn(
                "8 EiB or more",
                self.shardkit(
                    *plan, f"--from={source}", f"--to={target}", status=2
                ),
            )

    def test_convert_with_few_descriptors(self):
        write_zeros("w", {"w": (70, 70)})
        self.shardkit("convert", "w", "rows", "--ranks=70")
        limit = ["sh", "-c", 'ulimit -n 100 && exec "$@"', "sh", SHARDKIT]
        arguments = ["convert", "rows", "columns", "--ranks=35", "--dim=1"]
        subprocess.run([*limit, *arguments], capture_output=True, check=True)
        self.shardkit("compare", "w", "columns")

    def test_convert_needs_little_memory(self):
        write_zeros("big", {"w": (2, 96 << 20)})
        for arguments in (
            ["big", "out", "--ranks=3", "--dim=1"],
            ["out", "out.safetensors"],
        ):
            child = os.posix_spawn(
                SHARDKIT, [SHARDKIT, "convert", *arguments], os.environ
            )
            _, status, usage = os.wait4(child, 0)
            self.assertEqual(status, 0)
            self.assertLess(usage.ru_maxrss, 128 << 10)

    def test_opening_takes_linear_time(self):
        seconds = []
        for count in (10_000, 100_000):
            write_zeros("in", {f"layer.{i}": (2, 1) for i in range(count)})
            self.shardkit("convert", "in", "out", "--ranks=2", "--force")
            start = cpu_seconds()
            self.assertIn(f"{count} tensors", self.shardkit("inspect", "out"))
            seconds.append(cpu_seconds() - start)
        self.assertLess(seconds[1], 30 * seconds[0])


if __name__ == "__main__":
    unittest.main()
