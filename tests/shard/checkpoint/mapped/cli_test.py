"""Runs convert and compare with mappings, as a user does."""

import json
import os
import pickle
import shutil
import struct
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

SHARDKIT = Path("tools/shardkit").absolute()
CODES = {"F32": "f", "F16": "e", "I64": "q"}

MODEL = {
    "model.q": ("F32", [2, 2], [1, 2, 3, 4]),
    "model.k": ("F32", [1, 2], [5, 6.001]),
    "model.freq": ("F32", [1], [7]),
    "step": ("I64", [], [8]),
}
RULES = [
    {
        "from": ["model.q", "model.k"],
        "to": "qk",
        "steps": [{"concat": 0}, {"pad": {"dim": 0, "multiple": "rows"}}],
    },
    {"from": "{path*}.freq", "to": []},
]
CONFIG = (
    '{\r\n "note": "a \\"dtype\\": \\"float32\\"", "rows": 4, "x": "float32",'
    '\r\n "limit": [0, Infinity], "torch_dtype" : "float32",'
    ' "text_config": {"dtype": "float32"}, "quant": {"dtype": "int8"}}'
)


def write(path, tensors):
    header, data = {}, b""
    for name, (dtype, shape, values) in tensors.items():
        begin = len(data)
        data += struct.pack(f"<{len(values)}{CODES[dtype]}", *values)
        offsets = [begin, len(data)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def read(path):
    data = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    assert all(isinstance(v, str) for v in header.pop("__metadata__").values())
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        code = "<" + CODES[entry["dtype"]]
        values = struct.iter_unpack(code, data[start + begin : start + end])
        rounded = [round(value, 3) for (value,) in values]
        tensors[name] = (entry["dtype"], entry["shape"], rounded)
    return tensors


class MappedCommandsTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR"))
        self.addCleanup(shutil.rmtree, scratch)
        os.chdir(scratch)
        Path("in").mkdir()
        write("in/model.safetensors", MODEL)
        Path("in/config.json").write_bytes(CONFIG.encode())
        Path("map").write_text(json.dumps({"rules": RULES}))

    def shardkit(self, line, status=0):
        result = subprocess.run(
            [SHARDKIT, *line.split()],
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result

    def test_there_and_back(self):
        result = self.shardkit("convert in a.safetensors --map=map")
        self.assertIn('dropped 1 tensor: "model.freq"', result.stdout)
        self.assertEqual(result.stderr, "")
        self.assertEqual(
            read("a.safetensors"),
            {
                "qk": ("F32", [4, 2], [1, 2, 3, 4, 5, 6.001, 0, 0]),
                "step": MODEL["step"],
            },
        )
        self.shardkit("compare in a.safetensors --map=map")
        # What was recorded outlives resharding, splitting and a wider dtype.
        self.shardkit("convert a.safetensors b --ranks=3 --dtype=f64")
        self.shardkit("convert b c --max-file-size=1")
        kept = {name: MODEL[name] for name in ("model.q", "model.k", "step")}
        for options in ("", "--like=in"):
            result = self.shardkit(
                f"convert c d --map=map --reverse --force {options}"
            )
            self.assertRegex(result.stderr, 'warning: .*"model.freq"')
            self.assertEqual(read("d/model.safetensors"), kept)
        self.shardkit("convert c e.safetensors --map=map --reverse --dtype=F16")
        self.assertEqual(
            read("e.safetensors")["model.k"], ("F16", [1, 2], [5, 6])
        )
        result = self.shardkit("convert d f --map=map --reverse", status=1)
        self.assertIn("--like", result.stderr)

    def test_dry_run(self):
        text = self.shardkit(
            "convert in out --map=map --set rows=5 --dtype=F16 --dry-run"
        ).stdout
        self.assertRegex(text, r'"qk" +F16 +\[5, 2\] +"model.q", "model.k"\n')
        self.assertRegex(text, r'"step" +I64 +\[\] +"step"\n')
        self.assertRegex(text, r'dropped +"model.freq"\n')
        self.assertFalse(Path("out").exists())
        line = "convert in out --ranks=2 --rule=step=0 --dry-run"
        self.assertIn('"step"', self.shardkit(line, status=1).stderr)

    def test_a_bad_mapping_lists_all_its_errors(self):
        rules = [
            {
                "from": ["model.q", "model.v"],
                "to": "x",
                "steps": [{"concat": 0}],
            },
            {"from": "model.k", "to": "y", "steps": [{"reshape": [5]}]},
            {"from": "step", "to": "z", "steps": [{"spin": 1}]},
        ]
        Path("map").write_text(json.dumps({"rules": rules}))
        errors = self.shardkit("convert in out --map=map", status=1).stderr
        for part in ("rule 1", "model.v", "rule 2", "rule 3", "spin"):
            self.assertIn(part, errors)
        self.assertFalse(Path("out").exists())
        Path("map").write_text('{"rules": [{"from": "typo", "to": "x"}]}')
        for line in ("convert in out --map=map", "compare in out --map=map"):
            self.assertRegex(self.shardkit(line).stderr, 'warning: .*"typo"')

    def test_model_only(self):
        self.shardkit("convert in out.safetensors --model-only")
        self.assertEqual(
            read("out.safetensors"),
            {name: MODEL[f"model.{name}"] for name in ("q", "k", "freq")},
        )
        self.shardkit("compare in out.safetensors --model-only")
        result = self.shardkit("convert out.safetensors x --model-only", 1)
        self.assertRegex(result.stderr, 'finds no tensor.*"freq", "k".*--map')
        write("hf.safetensors", MODEL | {"lm_head.weight": MODEL["model.q"]})
        result = self.shardkit("convert hf.safetensors y --model-only")
        self.assertIn("looks like a model already", result.stderr)

    def test_a_config_that_may_not_fit_the_weights_is_mentioned(self):
        text = self.shardkit("convert in out --dtype=F8_E4M3").stdout
        self.assertIn("pass it a wider `dtype`", text)
        text = self.shardkit("convert in out --force").stdout
        self.assertIn("differs from the input's", text)
        self.shardkit("convert in same")
        text = self.shardkit("convert in same --force").stdout
        self.assertNotIn("differs", text)

    def test_compare_mentions_values_that_differ(self):
        for step in (1, 2):
            with zipfile.ZipFile(f"{step}.pt", "w") as archive:
                state = {"step": step, "same": 0}
                archive.writestr("state/data.pkl", pickle.dumps(state, 2))
        result = self.shardkit("compare 1.pt 2.pt")
        self.assertRegex(result.stderr, 'values differ: "step"\n')

    def test_side_files(self):
        Path("blob").write_text("words")
        Path("in/tokenizer.json").symlink_to("../blob")
        Path("in/broken").symlink_to("nowhere")
        Path("in/folder").mkdir()
        for name in ("LICENSE", ".hidden", "rng.pt", "x.onnx", "empty", "huge"):
            Path("in", name).write_text("" if name == "empty" else "theirs")
        os.truncate("in/huge", 200 << 20)
        Path("out").mkdir()
        Path("out/LICENSE").write_text("mine")
        text = self.shardkit("convert in out --dtype=F16").stdout
        self.assertRegex(text, 'kept .*"LICENSE"\ndid not copy.*"huge"')
        self.assertEqual(
            " ".join(sorted(os.listdir("out"))),
            "LICENSE config.json empty model.safetensors tokenizer.json",
        )
        self.assertEqual(Path("out/LICENSE").read_text(), "mine")
        self.assertEqual(Path("out/tokenizer.json").read_text(), "words")
        halved = CONFIG.replace('" : "float32', '" : "float16').replace(
            '{"dtype": "float32', '{"dtype": "float16'
        )
        self.assertEqual(Path("out/config.json").read_bytes().decode(), halved)
        self.assertEqual(read("out/model.safetensors")["step"], MODEL["step"])

        text = self.shardkit("convert in out --dtype=F64 --force").stdout
        self.assertIn("was not set to F64", text)
        self.assertEqual(Path("out/config.json").read_bytes().decode(), halved)
        # The way back restores the dtype, there too.
        self.shardkit("convert in a --map=map --dtype=F16 --ranks=2")
        self.shardkit("convert a b --map=map --reverse")
        self.assertEqual(Path("b/config.json").read_bytes().decode(), CONFIG)

    def test_a_lone_file_takes_no_neighbours_along(self):
        write("lone.safetensors", MODEL)
        self.shardkit("convert lone.safetensors a")
        self.assertEqual(os.listdir("a"), ["model.safetensors"])
        self.shardkit("convert in/model.safetensors b")
        self.assertEqual(Path("b/config.json").read_bytes().decode(), CONFIG)

    def test_compare_prints_the_largest_differences(self):
        self.shardkit("convert in half --dtype=F16")
        self.assertIn("F16[1, 2]", self.shardkit("compare in half", 1).stdout)
        row = r'"model.k" +0.000999\d* +\[0, 1\] +6.000999\d* +6 +%d of 2\n'
        text = self.shardkit("compare in half --rtol=1e-3").stdout
        self.assertRegex(text, row % 0 + "within tolerance: 4 tensors")
        text = self.shardkit("compare in half --atol=1e-4", 1).stdout
        self.assertRegex(text, row % 1 + "different: 1 tensor")
        changes = {
            "model.q": ("F32", [2, 2], [1, 2, float("nan"), 4]),
            "model.freq": ("F32", [1], [9]),
        }
        write("other", MODEL | changes)
        self.assertRegex(
            self.shardkit("compare in other", 1).stdout,
            r'"model.q" +inf +\[1, 0\] +3 +nan .*\n +"model.freq" +2 ',
        )

    def test_compare_as_json(self):
        def compare(line, status):
            text = self.shardkit(f"compare {line} --json", status).stdout
            return json.loads(text, parse_constant=self.fail)

        empty = {"differences": [], "tolerated": [], "warnings": []}
        self.assertEqual(compare("in in", 0), {"result": "identical"} | empty)
        lost = compare("in nowhere", 1)
        self.assertEqual(lost["result"], "error")
        self.assertEqual(lost["error"]["code"], "NOT_FOUND")
        self.assertIn("nowhere", lost["error"]["message"])

        odd = 'a"\\\n\x1b'
        changes = {
            "model.q": ("F32", [2, 2], [1, 2, float("nan"), 4]),
            "model.freq": ("F32", [1], [7.5]),
            odd: MODEL["step"],
        }
        write("other", MODEL | changes)
        found = compare("in other --atol=1", 1)
        self.assertEqual(found["result"], "different")
        square = {"dtype": "F32", "shape": [2, 2]}
        self.assertEqual(
            found["differences"],
            [
                {
                    "name": "model.q",
                    "first": square,
                    "second": square,
                    "index": [1, 0],
                    "mismatches": 1,
                    "largest": {
                        "index": [1, 0],
                        "first": 3,
                        "second": "nan",
                        "difference": "inf",
                    },
                },
                {
                    "name": odd,
                    "first": None,
                    "second": {"dtype": "I64", "shape": []},
                },
            ],
        )
        self.assertEqual(found["tolerated"][0]["largest"]["difference"], 0.5)
        Path("map").write_text('{"rules": [{"from": "typo", "to": "x"}]}')
        found = compare("in in --map=map --rtol=0", 0)
        self.assertEqual(found["result"], "within_tolerance")
        self.assertIn("typo", found["warnings"][0])

    def test_warnings_of_what_was_hardly_meant(self):
        for line, warning in (
            ("x.gguf", 'warning: "x.gguf" will be a directory'),
            ("x.PT --dry-run", "not a .pt file"),
            ("a --ranks=2 --dim=5", "warning: no tensor has a dimension 5"),
            ("b --ranks=2 --dim=-3", "warning: no tensor has a dimension -3"),
        ):
            self.assertIn(warning, self.shardkit(f"convert in {line}").stderr)
        self.shardkit("compare in x.gguf")
        for line in ("v1.5", "y.gguf/", "y.safetensors", "c --ranks=2 --dim=1"):
            self.assertEqual(self.shardkit(f"convert in {line}").stderr, "")

    def test_usage_errors(self):
        for line in (
            "convert in out --reverse",
            "convert in out --map=map --like=in",
            "convert in out --map=map --map=map",
            "convert in out --set a=1",
            "convert in out --map=map --set a",
            "convert in out --map=map --set a=1.5",
            "convert in out --dtype=I64",
            "convert in out --dtype=",
            "compare in in --atol=-1",
            "compare in in --rtol=nan",
        ):
            self.assertIn("Usage", self.shardkit(line, status=2).stderr, line)


if __name__ == "__main__":
    unittest.main()
