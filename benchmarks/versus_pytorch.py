"""Times whole moves beside PyTorch's, and beside their floors."""

import argparse
import json
import statistics
import sys
from collections import defaultdict

import report
from programs import PEERS, build, output_of, set_up

WORKLOADS = (
    "shard_dim0",
    "shard_dim1",
    "gather",
    "all_gather",
    "reshard",
    "reduce_scatter",
    "state_dict_gather",
    "small_shard",
    "small_reshard",
)

Samples = dict[tuple[str, str], list[float]]  # By workload and column.


def selected(args: argparse.Namespace) -> list[str]:
    return [name for name in WORKLOADS if not args.only or name in args.only]


def run_shardkit(
    args: argparse.Namespace, program: str, samples: Samples
) -> None:
    names = f"({'|'.join(selected(args))})"
    ours = f"{names}/(tcp|auto)/{args.ranks}(/reused)?"
    floors = f"floor_[a-z]+/{names}/{args.ranks}"
    command = [
        program,
        f"--benchmark_filter=^({ours}|{floors})/iterations",
        "--benchmark_format=json",
        f"--reps={args.reps}",
    ]
    for row in json.loads(output_of(command, {}))["benchmarks"]:
        first, second, *rest = row["name"].split("/")
        if first.startswith("floor"):
            samples[second, first].append(row["real_time"])
            continue
        column = f"{second}/reused" if "reused" in rest else second
        samples[first, column].append(row["real_time"])
        samples[first, f"{second}/extra"].append(row.get("extra_MiB", 0.0))


def add_peer(samples: Samples, column: str, output: str) -> None:
    for line in output.splitlines():
        row = json.loads(line) if line.startswith("{") else {}
        if (row.get("workload"), "tcp") in samples:
            samples[row["workload"], column].append(row["seconds"] * 1000)


def run_pytorch(
    args: argparse.Namespace, python: str, samples: Samples, huge: bool
) -> None:
    command = [
        python,
        str(PEERS / "pytorch_bench.py"),
        f"--ranks={args.ranks}",
    ]
    command += [f"--reps={args.reps}", f"--only={','.join(selected(args))}"]
    text = output_of(command, {"THP_MEM_ALLOC_ENABLE": str(int(huge))})
    add_peer(samples, "huge" if huge else "pytorch", text)


def compare(args: argparse.Namespace) -> None:
    python = set_up("find_pytorch") or sys.exit(1)
    program = build("benchmarks", "sharding_benchmark")
    samples: Samples = defaultdict(list)
    for number in range(1, args.rounds + 1):
        print(f"PyTorch: round {number} of {args.rounds}", file=sys.stderr)
        run_shardkit(args, program, samples)
        run_pytorch(args, python, samples, huge=False)
        run_pytorch(args, python, samples, huge=True)

    results: report.Results = defaultdict(dict)
    for (workload, column), values in samples.items():
        summarise = max if column.endswith("extra") else statistics.median
        results[workload][column] = summarise(values)
    print(report.tables(results, args.ranks))
    if args.plot:
        args.plot.write_text(report.plot(results, args.ranks))
