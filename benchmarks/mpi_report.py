"""Presents the results against MPI as Markdown tables and as a plot."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from report import markdown, number, svg

Cell = tuple[str, int]  # A row, and the bytes in the whole tensor.
Run = dict[Cell, dict[str, float]]  # What mpi_benchmark printed under one MPI.
Runs = dict[str, Run]  # By the MPI's title.

CALLS = (
    "all_reduce",
    "broadcast",
    "all_gather",
    "all_to_all",
    "reduce_scatter",
    "ping_pong",
    "plan_shard_gather",
    "plan_reshard",
)
SIZES = {
    64: "64",
    4 << 10: "4Ki",
    16 << 10: "16Ki",
    64 << 10: "64Ki",
    1 << 20: "1Mi",
    16 << 20: "16Mi",
    256 << 20: "256Mi",
}
BARRIER = ("barrier", 0)
CELLS = [BARRIER, *((row, size) for row in CALLS for size in SIZES)]
SIDES = ("prepared", "plain")


@dataclass(frozen=True)
class Target:
    """The most that some cells' ratios may come to, on 2 ranks."""

    title: str
    cells: list[Cell]
    most: dict[str, float]  # By side.
    summarise: Callable[[list[float]], float] = max


TARGETS = (
    Target(
        f"Geometric mean of the {len(CELLS)} cells",
        CELLS,
        {"prepared": 0.7, "plain": 1.0},
        statistics.geometric_mean,
    ),
    Target(
        "Worst cell up to 16 KiB",
        [cell for cell in CELLS if cell[1] <= 16 << 10],
        {"prepared": 1.0, "plain": 2.0},
    ),
    Target(
        "Worst cell from 64 KiB",
        [cell for cell in CELLS if cell[1] >= 64 << 10],
        {"prepared": 1.1, "plain": 1.2},
    ),
    Target(
        "Worst `all_reduce` cell",
        [cell for cell in CELLS if cell[0] == "all_reduce"],
        {"prepared": 0.8},
    ),
)


def ratios(runs: Runs, side: str) -> dict[Cell, float]:
    """Our time over that of the faster MPI, each timed in one process."""
    return {
        cell: max(run[cell][f"{side}_ratio"] for run in runs.values())
        for cell in CELLS
        if all(cell in run for run in runs.values())
    }


def grid(corner: str, texts: dict[Cell, str]) -> str:
    """A table by row and size. The barrier stands in the first column."""
    sizes = [size for size in SIZES if any(size == cell[1] for cell in texts)]
    sizes = sizes or [0]
    rows = [
        [f"`{row}`"]
        + [
            texts.get((row, size), texts.get((row, 0), "") if i == 0 else "")
            for i, size in enumerate(sizes)
        ]
        for row in dict.fromkeys(row for row, _ in texts)
    ]
    return markdown([corner, *(SIZES.get(size, "") for size in sizes)], rows)


def ratio_table(runs: Runs, side: str) -> str:
    texts = {
        cell: f"**{ratio:.2f}**" if ratio > 1 else f"{ratio:.2f}"
        for cell, ratio in ratios(runs, side).items()
    }
    return grid(f"{side.capitalize()} calls, by bytes", texts)


def verdict(target: Target, side: str, runs: Runs) -> str:
    found = ratios(runs, side)
    if side not in target.most:
        return ""
    if any(cell not in found for cell in target.cells):
        return "not all run"
    value = target.summarise([found[cell] for cell in target.cells])
    most = target.most[side]
    if value <= most:
        return f"{value:.2f}, meets {most}"
    return f"**{value:.2f}, misses {most}**"


def target_table(runs: Runs) -> str:
    return markdown(
        ["Target", *(side.capitalize() for side in SIDES)],
        [
            [target.title, *(verdict(target, side, runs) for side in SIDES)]
            for target in TARGETS
        ],
    )


def time_table(title: str, run: Run) -> str:
    texts = {
        cell: " / ".join(number(run[cell][side]) for side in (*SIDES, "mpi"))
        for cell in CELLS
        if cell in run
    }
    return grid(f"Prepared / plain / {title}", texts)


def mean_of(runs: Runs, cell: Cell, name: str) -> float:
    return statistics.mean(run[cell][name] for run in runs.values())


def decoding_table(runs: Runs, cells: list[Cell]) -> str:
    def both(where: Runs, cell: Cell, side: str) -> str:
        median, p99 = (mean_of(where, cell, side + end) for end in ("", "_p99"))
        return f"{number(median)} / {number(p99)}"

    rows = []
    for cell in cells:
        shape = [round(mean_of(runs, cell, n)) for n in ("tokens", "width")]
        rows.append(
            [f"`{shape}`"]
            + [both(runs, cell, side) for side in SIDES]
            + [both({title: run}, cell, "mpi") for title, run in runs.items()]
        )
    return markdown(["BF16 all-reduce", "Prepared", "Plain", *runs], rows)


def tables(runs: Runs, judge: bool) -> str:
    parts = []
    if ratios(runs, "plain"):
        parts.append("Our time over the faster MPI's, with a loss in bold:")
        parts += [ratio_table(runs, side) for side in SIDES]
        if judge:
            parts.append(target_table(runs))
        parts.append("Microseconds:")
        parts += [time_table(title, run) for title, run in runs.items()]
    cells = list(next(iter(runs.values())))
    if decoding := [cell for cell in cells if cell[0] == "decoding"]:
        parts.append("Decoding, in microseconds, median / 99th percentile:")
        parts.append(decoding_table(runs, decoding))
    if limits := [c for c in cells if c[0] in ("round_trip", "memcpy")]:
        texts = {cell: number(mean_of(runs, cell, "time")) for cell in limits}
        parts.append(grid("The hardware's limits, in microseconds", texts))
    return "\n\n".join(parts)


COLOURS = {"prepared": "#0b5cad", "plain": "#d9662a"}
PANEL_WIDTH, PANEL_HEIGHT = 210, 150


def panel(row: str, runs: Runs, octaves: range) -> list[str]:
    """One row's ratios by size, with both axes in steps of a factor."""

    def x(size: int) -> int:
        return 14 + list(SIZES).index(size) * (PANEL_WIDTH - 28) // 6

    def y(ratio: float) -> int:
        share = (octaves[-1] - math.log2(ratio)) / (len(octaves) - 1)
        return round(PANEL_HEIGHT * share)

    parts = [
        f'<text y="-7" font-weight="bold">{row}</text>',
        f'<rect width="{PANEL_WIDTH}" height="{y(1)}" fill="#fbeeee"/>',
    ]
    for octave in octaves:
        ratio = 2.0**octave
        parts += [
            f'<path d="M0 {y(ratio)}h{PANEL_WIDTH}" '
            f'stroke="{"#ddd" if octave else "#444"}"/>',
            f'<text x="-4" y="{y(ratio) + 3}" text-anchor="end" '
            f'font-size="9">{ratio:g}</text>',
        ]
    parts += [
        f'<text x="{x(size)}" y="{PANEL_HEIGHT + 13}" text-anchor="middle" '
        f'font-size="9">{name}</text>'
        for size, name in SIZES.items()
    ]
    for side in reversed(SIDES):
        points = [
            (x(size), y(ratio))
            for (name, size), ratio in ratios(runs, side).items()
            if name == row
        ]
        line = " ".join(f"{left},{top}" for left, top in points)
        parts.append(
            f'<polyline points="{line}" fill="none" stroke="{COLOURS[side]}" '
            'stroke-width="2"/>'
        )
        parts += [
            f'<circle cx="{left}" cy="{top}" r="2.5" fill="{COLOURS[side]}"/>'
            for left, top in points
        ]
    return parts


def plot(runs: Runs, ranks: int) -> str:
    found = {side: ratios(runs, side) for side in SIDES}
    every = [0.5, 2, *(r for side in SIDES for r in found[side].values())]
    octaves = range(
        math.floor(math.log2(min(every))), math.ceil(math.log2(max(every))) + 1
    )
    parts = [
        f'<text x="10" y="20" font-size="13">Our time over that of the faster '
        f"of {' and '.join(runs)}, on {ranks} ranks, by bytes. "
        "In the shaded part we lose.</text>"
    ]
    for i, side in enumerate(SIDES):
        barrier = found[side].get(BARRIER)
        note = "" if barrier is None else f" (barrier: {barrier:.2f})"
        parts.append(
            f'<text x="{10 + 230 * i}" y="40" fill="{COLOURS[side]}" '
            f'font-weight="bold">&#9679; {side} calls{note}</text>'
        )
    rows = [row for row in CALLS if any(c[0] == row for c in found["plain"])]
    across, down = PANEL_WIDTH + 42, PANEL_HEIGHT + 48
    for i, row in enumerate(rows):
        left, top = 40 + i % 4 * across, 72 + i // 4 * down
        parts.append(f'<g transform="translate({left} {top})">')
        parts += [*panel(row, runs, octaves), "</g>"]
    return svg(8 + 4 * across, 50 + math.ceil(len(rows) / 4) * down, parts)
