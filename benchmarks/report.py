"""Presents the results against PyTorch as Markdown tables and as a plot."""

from dataclasses import dataclass

Results = dict[str, dict[str, float]]  # By workload, then column. Milliseconds.

TIME_COLUMNS = {
    "auto": "`auto`",
    "auto/reused": "`auto` reused",
    "tcp": "`tcp`",
    "tcp/reused": "`tcp` reused",
    "pytorch": "PyTorch",
    "huge": "PyTorch, huge pages",
    "floor_memcpy": "`floor_memcpy`",
    "floor_gloo": "`floor_gloo`",
}
MAX_EXTRA_MIB = 32


@dataclass(frozen=True)
class Targets:
    """What a workload must reach on 2 ranks."""

    over_pytorch: float
    over_huge_pages: float | None = None
    of_floor: float | None = None


def targets_for(workload: str, transport: str) -> Targets:
    shared = transport == "auto"
    if workload.startswith("small"):
        return Targets(50 if shared else 1.5)
    if workload == "reduce_scatter":
        return Targets(8, 3) if shared else Targets(3, 1.5)
    return Targets(8, 3, 1.3) if shared else Targets(4, 1.5, 1.25)


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def markdown(heading: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, rule, *rows])


def ratio_row(
    workload: str, time: dict[str, float], transport: str, judge: bool
) -> list[str]:
    goals = targets_for(workload, transport)
    shared = transport == "auto"

    def marked(value: float, missed: bool) -> str:
        return f"**{number(value)}**" if missed and judge else number(value)

    def speedup(peer: str, least: float | None) -> str:
        ratio = time[peer] / time[transport]
        return marked(ratio, least is not None and ratio < least)

    def of_floor(floor: str, most: float | None) -> str:
        if floor not in time or most is None:
            return ""
        ratio = time[transport] / time[floor]
        return marked(ratio, ratio > most)

    extra = time[f"{transport}/extra"]
    return [
        f"`{workload}/{transport}`",
        speedup("pytorch", goals.over_pytorch),
        speedup("huge", goals.over_huge_pages),
        of_floor("floor_memcpy" if shared else "floor_gloo", goals.of_floor),
        marked(round(extra), extra > MAX_EXTRA_MIB),
    ]


def tables(results: Results, ranks: int) -> str:
    times = [
        [
            f"`{workload}`",
            *(number(time.get(column)) for column in TIME_COLUMNS),
        ]
        for workload, time in results.items()
    ]
    ratios = [
        ratio_row(workload, time, transport, judge=ranks == 2)
        for transport in ("auto", "tcp")
        for workload, time in results.items()
    ]
    ratio_heading = [
        "Workload",
        "Speed-up over PyTorch",
        "over PyTorch with huge pages",
        "Time / floor",
        "Extra MiB",
    ]
    return "\n\n".join(
        [
            f"Milliseconds, on {ranks} ranks:",
            markdown(["Workload", *TIME_COLUMNS.values()], times),
            "Ratios, with a missed target in bold:"
            if ranks == 2
            else "Ratios:",
            markdown(ratio_heading, ratios),
        ]
    )


def plot(results: Results, ranks: int) -> str:
    """Draws a group of bars for each workload, scaled to its slowest."""
    bars = {
        "auto": ("Shardkit", "#0b5cad"),
        "auto/reused": ("Shardkit, reused", "#4f97dd"),
        "tcp": ("Shardkit, TCP", "#9cc7ef"),
        "huge": ("PyTorch, huge pages", "#f0b27a"),
        "pytorch": ("PyTorch", "#d9662a"),
    }
    left, length, step = 280, 400, 14
    title = f"Milliseconds on {ranks} ranks; less is better"
    parts = [f'<text x="10" y="20">{title}</text>']
    y = 34
    for workload, time in results.items():
        shown = [column for column in bars if column in time]
        slowest = max(time[column] for column in shown)
        parts.append(
            f'<text x="10" y="{y + 10}" font-weight="bold">{workload}</text>'
        )
        for column in shown:
            label, colour = bars[column]
            width = max(1, round(length * time[column] / slowest))
            parts += [
                f'<text x="{left - 6}" y="{y + 10}" text-anchor="end">'
                f"{label}</text>",
                f'<rect x="{left}" y="{y}" width="{width}" height="12" '
                f'fill="{colour}"/>',
                f'<text x="{left + width + 4}" y="{y + 10}">'
                f"{number(time[column])}</text>",
            ]
            y += step
        y += step
    return svg(740, y, parts)


def svg(width: int, height: int, parts: list[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" '
        f'height="{height}" font-family="sans-serif" font-size="11">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>\n"])
