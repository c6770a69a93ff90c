"""Runs the programs of release 0.1.0 with all their flags and variables."""

import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path.cwd()
SHARDKIT = "tools/shardkit"
USER_PROGRAM = str(ROOT / "tests/release/user_program")


def write_model(path: Path, shapes: dict[str, list[int]]) -> None:
    """Writes a safetensors file of F32 vectors and matrices."""
    header: dict[str, object] = {}
    data = b""
    for name, shape in shapes.items():
        count = shape[0] * (shape[1] if len(shape) > 1 else 1)
        offsets = [len(data), len(data) + 4 * count]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += struct.pack(f"<{count}f", *(i / count for i in range(count)))
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


class ReleaseTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory(dir=os.getenv("TEST_TMPDIR"))
        self.addCleanup(scratch.cleanup)
        self.directory = Path(scratch.name)
        write_model(
            self.directory / "model",
            {
                "h.0.mlp.c_fc.weight": [4, 6],
                "h.0.mlp.c_fc.bias": [6],
                "h.0.mlp.c_proj.weight": [6, 4],
                "h.0.mlp.c_proj.bias": [4],
            },
        )

    def start(
        self, program: str, arguments: str = "", **variables: object
    ) -> "subprocess.Popen[str]":
        """Starts a program as `bazel run` would from the test's directory."""
        variables["BUILD_WORKING_DIRECTORY"] = self.directory
        process = subprocess.Popen(
            [ROOT / program, *arguments.split()],
            env=os.environ | {k: str(v) for k, v in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.addCleanup(process.kill)
        return process

    def finish(self, process: "subprocess.Popen[str]", status: int = 0) -> str:
        output = process.communicate(timeout=120)[0]
        self.assertEqual(process.returncode, status, output)
        return output

    def output(self, program: str, arguments: str = "", status: int = 0) -> str:
        return self.finish(self.start(program, arguments), status)

    def reserve_port(self) -> int:
        """Returns a port that only a server that asks for it can get."""
        reserved = socket.socket()
        self.addCleanup(reserved.close)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        return int(reserved.getsockname()[1])

    def test_every_header(self) -> None:
        output = self.output(USER_PROGRAM, str(self.directory))
        self.assertIn("every check passed", output)

    def test_help_and_version(self) -> None:
        self.assertRegex(self.output(SHARDKIT, "--version"), r"^shardkit \d")
        self.assertIn("Usage:", self.output(SHARDKIT, status=2))
        for flag in ("--help", "-h"):
            for name in ("launch", "inspect", "convert", "compare", "plan"):
                self.assertIn(name, self.output(SHARDKIT, flag))
                usage = self.output(SHARDKIT, f"{name} {flag}")
                self.assertIn(f"shardkit {name}", usage)

    def test_convert_inspect_and_compare(self) -> None:
        rules = "--rule=*c_fc.weight=0 --rule *c_fc.bias=replicate"
        for out, options in {
            "one.safetensors": "",
            "indexed": "--max-file-size=100B",
            "ranks": f"--ranks 2 --dim=-1 {rules}",
        }.items():
            command = f"convert model {out} {options}"
            self.output(SHARDKIT, command)
            self.output(SHARDKIT, command, status=1)
            self.output(SHARDKIT, f"{command} --force")
            self.output(SHARDKIT, f"compare model {out}")
        write_model(self.directory / "other", {"w": [1]})
        self.output(SHARDKIT, "compare model other", status=1)

        indexed = json.loads(self.output(SHARDKIT, "inspect indexed --json"))
        self.assertGreater(len(indexed["files"]), 1)
        found = json.loads(self.output(SHARDKIT, "inspect ranks --json"))
        self.assertEqual((found["bytes"], found["checksums"]), (232, True))
        self.assertIsInstance(found["metadata"], dict)
        self.assertLessEqual({"name", "bytes"}, found["files"][0].keys())
        for name, sizes in {
            "c_fc.weight": [[2, 6], [2, 6]],
            "c_fc.bias": [[6]],
            "c_proj.weight": [[6, 2], [6, 2]],
        }.items():
            tensor = found["tensors"][f"h.0.mlp.{name}"]
            self.assertLessEqual({"dtype", "shape", "bytes"}, tensor.keys())
            self.assertEqual([s["sizes"] for s in tensor["shards"]], sizes)
            self.assertLessEqual(
                {"offsets", "file"}, tensor["shards"][0].keys()
            )
        listing = self.output(SHARDKIT, "inspect ranks --shards --verify")
        self.assertIn("[2, 0]", listing)
        self.output(SHARDKIT, "inspect absent", status=1)

    def test_plan(self) -> None:
        plan = "plan --shape=8x4 --from=2x2:S0/2,P --to=2x1@4,5:S1,R"
        self.assertIn("F32", self.output(SHARDKIT, plan))
        self.assertIn("BF16", self.output(SHARDKIT, f"{plan} --dtype=bf16"))
        self.assertIn("<svg", self.output(SHARDKIT, f"{plan} --svg"))

    def test_launch_sets_the_variables(self) -> None:
        lines = self.output(SHARDKIT, "launch --ranks=2 -- env").splitlines()
        for variable in (
            "RANK=1",
            "LOCAL_RANK=1",
            "WORLD_SIZE=2",
            "LOCAL_WORLD_SIZE=2",
            "MASTER_ADDR=127.0.0.1",
            "TORCHELASTIC_USE_AGENT_STORE=True",
        ):
            self.assertIn(f"[rank 1] {variable}", lines)
        plain = self.output(SHARDKIT, "launch --ranks=1 --no-labels env")
        self.assertRegex(plain, r"(?m)^MASTER_PORT=\d+$")
        self.output(SHARDKIT, "launch --ranks=1 --grace=1 false", status=1)

    def test_launch_on_two_hosts_with_the_librarys_variables(self) -> None:
        port = self.reserve_port()
        hosts = [
            self.start(
                SHARDKIT,
                f"launch --ranks=1 --hosts=2 --host-index={index} "
                f"--master-addr=127.0.0.1 --master-port={port} {USER_PROGRAM}",
                GLOO_SOCKET_IFNAME="lo",
                SHARDKIT_LOG=1,
                SHARDKIT_TRANSPORT="tcp",
            )
            for index in range(2)
        ]
        for rank, host in enumerate(hosts):
            output = self.finish(host)
            self.assertIn(
                f"rank={rank} size=2 local=0 served=1 restarts=0 tcp_peers=1 "
                f"master=127.0.0.1:{port}",
                output,
            )
            self.assertIn("operation=Barrier", output)
        launch = f"launch --ranks=1 {USER_PROGRAM}"
        self.finish(self.start(SHARDKIT, launch, SHARDKIT_TRANSPORT="auto"))
        refused = self.start(SHARDKIT, launch, GLOO_SOCKET_IFNAME="absent0,lo")
        self.assertIn("absent0", self.finish(refused, status=1))

    def test_the_variables_of_other_launchers(self) -> None:
        for names in (
            "RANK WORLD_SIZE LOCAL_RANK",
            "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE "
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "PMI_RANK PMI_SIZE MPI_LOCALRANKID",
            "SLURM_PROCID SLURM_NTASKS SLURM_LOCALID",
            "SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_LOCALID",
        ):
            process = self.start(
                USER_PROGRAM,
                "",
                MASTER_ADDR="127.0.0.1",
                MASTER_PORT=self.reserve_port(),
                SLURM_STEP_ID=0,
                **dict(zip(names.split(), (0, 1, 3), strict=True)),
            )
            self.assertIn(
                "rank=0 size=1 local=3 served=0", self.finish(process)
            )

    def test_examples(self) -> None:
        self.assertIn("F32[2, 3]", self.output("examples/quick_start"))
        output = self.output(
            "examples/shard_model", "--ranks=3 --out=out model"
        )
        self.assertIn("on 3 ranks", output)
        self.output(SHARDKIT, "compare model out")
        output = self.output(
            "examples/tensor_parallel", "--ranks=1 --resume_ranks=2 model saved"
        )
        self.assertIn("resumed on 2", output)
        self.assertIn(
            "step 1", self.output("examples/train_to_serve", "--steps=1")
        )

    def test_benchmarks(self) -> None:
        """Lists the workloads, since running them would take minutes."""
        ranks = "--reps=1 --chunk_bytes=4096 --window=2"
        model = f"--model={self.directory}/model --scratch={self.directory}"
        for name, flags in {
            "sharding_benchmark": f"--scale=10 {ranks}",
            "checkpoint/checkpoint_benchmark": f"{model} {ranks}",
            "collectives/collectives_benchmark": ranks,
            "shard/planning_benchmark": "",
            "shard/sweep_benchmark": ranks,
            "tensor/allocator_benchmark": "",
            "tensor/copy_benchmark": "",
            "tensor/reduce_benchmark": "",
        }.items():
            listing = f"--benchmark_list_tests --benchmark_filter=. {flags}"
            self.output(f"benchmarks/{name}", listing)
        # With no GPU it has no workloads, which is a failure.
        self.assertTrue(
            (ROOT / "benchmarks/tensor/cuda_copy_benchmark").exists()
        )
        usage = self.output(sys.executable, "-BE benchmarks/compare.py --help")
        for flag in ("--ranks", "--reps", "--rounds", "--only", "--plot"):
            self.assertIn(flag, usage)


if __name__ == "__main__":
    unittest.main()
