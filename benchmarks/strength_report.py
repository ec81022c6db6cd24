"""Tables and a plot from the measured cells."""

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from strength_cases import CASES


@dataclass(frozen=True)
class Cell:
    """One attack on one case. `budget` is for each image, and `breaks` has the total spent at each success."""

    case: str
    images: int
    budget: int
    seed: int
    attack: str
    source: str
    breaks: list[int]
    seconds: int
    """Of the processor, the model's included."""
    times: list[int] = field(default_factory=list)
    """The seconds by each success, for feint's attacks."""

    @property
    def key(self) -> tuple[str, int, int, int, str]:
        return self.case, self.images, self.budget, self.seed, self.attack

    def broken(self, queries: int) -> float:
        """The share broken once `queries` for each image had been spent."""
        return bisect_right(self.breaks, queries * self.images) / self.images

    def queries_for(self, share: float) -> str:
        count = math.ceil(share * self.images)
        return f"{self.breaks[count - 1] / self.images:.0f}" if count <= len(self.breaks) else "–"

    def seconds_for(self, share: float) -> str:
        count = math.ceil(share * self.images)
        return str(self.times[count - 1]) if count <= len(self.times) else "–"


def _groups(cells: list[Cell]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: (list(CASES).index(cell.case), cell.key)):
        groups[cell.key[:-1]].append(cell)
    return [sorted(group, key=lambda cell: not cell.source.startswith("feint")) for group in groups.values()]


def tables(cells: list[Cell]) -> str:
    lines = []
    for group in _groups(cells):
        first = group[0]
        marks = sorted({max(1, first.budget // part) for part in (20, 10, 4, 2, 1)})
        rows = [
            [
                f"`{cell.attack}`",
                *(f"{cell.broken(mark):.1%}" for mark in marks),
                *map(cell.queries_for, (0.5, 0.9)),
                cell.seconds_for(0.5),
                str(cell.seconds),
            ]
            for cell in group
        ]
        header = ["attack", *(f"at {mark:,}" for mark in marks), "queries for 50%", "for 90%"]
        header += ["seconds for 50%", "in all"]
        lines += [f"`{first.case}`: {CASES[first.case].describe()}; {first.images} images, seed {first.seed}.", ""]
        lines += [f"| {' | '.join(row)} |" for row in [header, ["---", *["---:"] * (len(header) - 1)], *rows]] + [""]
    return "\n".join(lines)


def plot(cells: list[Cell], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    groups = [group for group in _groups(cells) if len(group) > 1] or _groups(cells)
    attacks = sorted({cell.attack for cell in cells})
    columns = min(3, len(groups))
    rows = math.ceil(len(groups) / columns)
    figure = Figure((4.4 * columns, 3.4 * rows), layout="constrained")
    colours = {attack: "black" if attack == "auto" else f"C{place}" for place, attack in enumerate(attacks)}
    for place, group in enumerate(groups):
        axes, first = figure.add_subplot(rows, columns, place + 1), group[0]
        for cell in reversed(group):
            queries = [0, *(total / cell.images for total in cell.breaks), cell.budget]
            shares = [count / cell.images for count in (*range(len(cell.breaks) + 1), len(cell.breaks))]
            style = "-" if cell.source.startswith("feint") else "--"
            axes.step(queries, shares, style, where="post", color=colours[cell.attack], label=cell.attack)
        axes.set(xscale="log", xlim=(first.budget / 200, first.budget), ylim=(-0.02, 1.02))
        axes.set(xlabel="queries for each image", ylabel="broken")
        axes.set_title(f"{first.case}, {first.images} images\n{CASES[first.case].describe()}", fontsize=10)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8, reverse=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
