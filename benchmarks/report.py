"""Writes saved runs into the manual: every thread count in one table, and a chart."""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .race import OURS

Row = dict[str, Any]  # a `Result` as JSON, with its `suite` and `threads`

_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_TABLE = re.compile(r"(<!-- table of ([a-z ]+) -->\n).*?(?=<!-- end of table -->)", re.DOTALL)
_CHART = Path("pictures", "speed.png")
_CHARTED = ("ops", "networks", "server")
_COLORS = "#8fb4d9", "#1f5c99"


def milliseconds(seconds: float) -> str:
    value = 1000 * seconds
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f} ms"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 1 else 1}f}x"


def _peers(row: Row) -> list[str]:
    return [name for name in row["peak_bytes"] if name != OURS]


def _measured(row: Row | None) -> list[str]:
    if row is None:
        return ["", ""]
    seconds = row["seconds"]
    ratios = " / ".join(times(seconds[peer] / seconds[OURS]) for peer in _peers(row))
    if "missed" in row["verdicts"].values():
        ratios = f"**{ratios}**"
    if share := row["share_of_best_rate"]:
        ratios += f", {share:.0%} of the rate"
    return [milliseconds(seconds[OURS]), ratios + (f", {row['note']}" if row["note"] else "")]


def table(rows: Sequence[Row]) -> str:
    """Peers and peak memory are those of the run with the most threads."""
    counts = sorted({row["threads"] for row in rows})
    by_job: dict[tuple[str, str], dict[int, Row]] = defaultdict(dict)
    for row in rows:
        by_job[row["work"], row["input"]][row["threads"]] = row
    columns = [name for n in counts for name in (f"{n} thread{'s' * (n > 1)}", "Ratio")]
    lines = [
        ["Work", "Input", "Peer", "Target", *columns, "Peak MB"],
        ["---"] * 4 + ["--:"] * (len(columns) + 1),
    ]
    for job, runs in by_job.items():
        last = runs[max(runs)]
        peaks = [f"{peak / 1e6:,.0f}" for peak in last["peak_bytes"].values() if peak is not None]
        measured = [cell for count in counts for cell in _measured(runs.get(count))]
        aims = " / ".join(_peers(last)), ", ".join(last["verdicts"])
        lines.append([*job, *aims, *measured, " / ".join(peaks)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    """A dot for each input of the work that has a rival to beat."""
    from matplotlib.figure import Figure

    def is_charted(row: Row) -> bool:
        return row["suite"] in _CHARTED and bool(row["peer_targets"] or (row["target"] or 0) > 0.9)

    rows = [row for row in rows if is_charted(row)]
    works = list(dict.fromkeys(row["work"] for row in rows))
    figure = Figure(figsize=(8, 1.2 + 0.36 * len(works)), layout="constrained")
    axes = figure.subplots()
    for turn, count in enumerate(sorted({row["threads"] for row in rows})[-len(_COLORS) :]):
        own = [row for row in rows if row["threads"] == count]
        heights = [works.index(row["work"]) + 0.26 * (turn - 0.5) for row in own]
        label = f"{count} thread{'s' * (count > 1)}"
        axes.scatter([row["ratio"] for row in own], heights, 24, _COLORS[turn], label=label)
    axes.axvline(1, color="#444", linewidth=1)
    axes.set_xscale("log")
    marks = [1, 2, 3, 5, 10, 20]
    axes.set_xticks(marks, [f"{mark}x" for mark in marks])
    axes.set_yticks(range(len(works)), works)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.grid(color="#e4e4e4")
    axes.set_axisbelow(True)
    axes.set_frame_on(False)
    axes.set_title("Speed against the fastest peer, one dot for each input", loc="left")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE", help="written by --json")
    parser.add_argument("--page", type=Path, default=_PAGE, help="the page to rewrite")
    args = parser.parse_args()
    rows = [row for path in args.runs for row in json.loads(path.read_text())]

    def rewritten(place: re.Match[str]) -> str:
        """A table names its suites, and is left alone if none of them was run."""
        suites = place[2].split()
        own = [row for suite in suites for row in rows if row["suite"] == suite]
        return place[1] + table(own) if own else place[0]

    page, found = _TABLE.subn(rewritten, args.page.read_text())
    if not found:
        parser.error(f"{args.page} has no place for the table")
    args.page.write_text(page)
    draw_chart(rows, args.page.parent / _CHART)


if __name__ == "__main__":
    main()
