"""What `shardkit inspect` shows of values and warnings, and how it shortens."""

import contextlib
import json
import os
import pickle
import pty
import struct
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

SAMPLES = Path("tests/shard/checkpoint/formats/testdata")


def inspect(
    *args: str | Path, check: bool = True
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["tools/shardkit", "inspect", *args],
        capture_output=True,
        encoding="utf-8",
        timeout=60,
        check=check,
    )


def inspect_saved(
    state: object, *flags: str, protocol: int = 2
) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "state.pt")
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("state/data.pkl", pickle.dumps(state, protocol))
        return inspect(path, *flags)


class InspectTest(unittest.TestCase):
    def test_values_follow_the_tensors(self) -> None:
        result = inspect(SAMPLES / "dcp_fsdp/checkpoint", "--verify")
        self.assertRegex(result.stdout, r"(?s)model\.head\.bias.*\nstep +2\n")
        self.assertRegex(result.stdout, r'\ntrainer\.name +"demo"\n')
        self.assertEqual(result.stderr, "")

    def test_json_gives_values_back(self) -> None:
        state = {
            'a"\n\x1b[2J': 'é\u202e", "x": "\\' * 500,
            "digits": "12",
            "numbers": [0, -1, 2**63, -(7**200), 0.1, 1e300, 5e-324, -0.0],
            "others": [None, True, [[], ["x"]]],
        }
        extra = {"t": (1,), "b": b"\0\xff", "n": float("nan"), "s": {1}}
        for protocol in range(2, 6):
            result = inspect_saved(state | extra, "--json", protocol=protocol)
            self.assertEqual(
                json.loads(result.stdout)["values"],
                state
                | {"t": [1], "b": {"bytes": "00ff"}, "n": {"float": "nan"}},
            )

    def test_what_is_from_numpy_is_named(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "state.pt")
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr(
                    "state/data.pkl",
                    b"\x80\x02}X\x04\0\0\0best"
                    b"cnumpy._core.multiarray\nscalar\n)Rs.",
                )
            self.assertRegex(inspect(path).stderr, 'NumPy.*left out: "best"')

    def test_text_is_safe_and_short(self) -> None:
        state = {"\x1b[2J": "\x1b\n", "long": list(range(100_000))}
        text = inspect_saved(state).stdout
        self.assertRegex(text, r'\n\\x1b\[2J +"\\x1b\\x0a"\n')
        self.assertRegex(text, r"\nlong +\[0, 1, .*, \.\.\. \(100000 items\)\n")
        self.assertLess(len(text), 1000)

    def test_warnings_go_to_standard_error_and_into_json(self) -> None:
        state: dict[str, object] = {}
        state["self"] = state
        result = inspect_saved(state, "--json")
        (warning,) = json.loads(result.stdout)["warnings"]
        self.assertIn('"self" is left out', warning)
        self.assertIn(f"warning: {warning}\n", result.stderr)

    def test_only_equal_values_fold(self) -> None:
        long = list(range(1000))
        groups = [{"lr": 1, "ids": [*long, i]} for i in range(3)] + [{"lr": 2}]
        text = inspect_saved({"g": groups}, "--fold").stdout
        self.assertRegex(text, r"\ng\.\{0\.\.2\}\.lr +1\n")
        self.assertRegex(text, r"\ng\.3\.lr +2\n")
        self.assertEqual(text.count(".ids"), 3)
        text = inspect_saved({"g": groups}, "--filter=*.lr").stdout
        self.assertEqual((text.count(".lr"), text.count(".ids")), (4, 0))


class ShorteningTest(unittest.TestCase):
    def setUp(self) -> None:
        self.sizes = {"head": 8, "n.07": 1, "n.7": 1}
        for layer in range(12):
            self.sizes[f"l.{layer}.norm"] = 3 if layer == 4 else 2
            for expert in range(3 if layer < 11 else 2):
                self.sizes[f"l.{layer}.e.{expert}.w"] = 4
        header: dict[str, object] = {"__metadata__": {"by": "me\x1b" * 100}}
        end = 0
        for name, size in self.sizes.items():
            end += size
            header[name] = {
                "dtype": "U8",
                "shape": [size],
                "data_offsets": [end - size, end],
            }
        text = json.dumps(header).encode()
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory()), "m")
        self.path.write_bytes(struct.pack("<Q", len(text)) + text + bytes(end))

    def rows(self, *flags: str) -> list[str]:
        lines = inspect(self.path, *flags).stdout.splitlines()
        return [" ".join(line.split()) for line in lines]

    def on_terminal(self, *flags: str) -> str:
        ours, theirs = pty.openpty()
        command = ["tools/shardkit", "inspect", str(self.path), *flags]
        with (
            subprocess.Popen(command, stdout=theirs),
            open(ours, "rb", 0) as screen,
        ):
            os.close(theirs)
            text = b""
            with contextlib.suppress(OSError):  # Its end is an error.
                while part := screen.read(4096):
                    text += part
        return text.decode().replace("\r", "")

    def test_a_pipe_gets_a_row_for_each_tensor_and_the_summary(self) -> None:
        names = [row.split()[0] for row in self.rows()[1:-2]]
        self.assertEqual(names, sorted(self.sizes))

    def test_a_folded_row_stands_for_exactly_its_names(self) -> None:
        self.assertEqual(
            self.rows("--fold")[:-2],
            [
                "TENSOR DTYPE SHAPE SIZE SHARDS COUNT TOTAL",
                "head U8 [8] 8 B 1 1 8 B",
                "l.{0..10}.e.{0..2}.w U8 [4] 4 B 1 33 132 B",
                "l.{0..3,5..11}.norm U8 [2] 2 B 1 11 22 B",
                "l.11.e.{0..1}.w U8 [4] 4 B 1 2 8 B",
                "l.4.norm U8 [3] 3 B 1 1 3 B",
                "n.07 U8 [1] 1 B 1 1 1 B",
                "n.7 U8 [1] 1 B 1 1 1 B",
            ],
        )

    def test_filters_add_up_and_the_summary_stays_whole(self) -> None:
        rows = self.rows("--filter=l.1?.norm", "--filter", "h*")
        self.assertEqual(
            [row.split()[0] for row in rows[1:-3]],
            ["head", "l.10.norm", "l.11.norm"],
        )
        self.assertEqual(
            rows[-2:], ["the filter matches 3 tensors, 12 B", self.rows()[-1]]
        )
        self.assertIn("matches 0 tensors", self.rows("--filter=norm")[-2])

    def test_metadata_is_safe_and_short(self) -> None:
        self.assertRegex(
            self.rows("--metadata")[-3], r"^by me\\x1bme.{,400}\.\.\.$"
        )

    def test_a_terminal_gets_folds_and_metadata(self) -> None:
        for flags, same in (
            ([], ["--fold", "--metadata"]),
            (["--no-fold"], ["--metadata"]),
            (["--shards"], ["--shards", "--metadata"]),
            (["--json"], ["--json"]),
        ):
            self.assertEqual(
                self.on_terminal(*flags), inspect(self.path, *same).stdout
            )

    def test_options_that_contradict_are_refused(self) -> None:
        for flags in (
            "--json --fold",
            "--json --filter=*",
            "--fold --shards",
            "--fold --no-fold",
        ):
            result = inspect(self.path, *flags.split(), check=False)
            self.assertEqual((result.returncode, result.stdout), (2, ""))


if __name__ == "__main__":
    unittest.main()
