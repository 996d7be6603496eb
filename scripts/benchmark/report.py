# SPDX-License-Identifier: GPL-2.0
"""Tables of medians, and of the ratios between paired runs."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

INSTRUCTIONS = "Guest instructions per I/O"
IOPS = "I/Os per second"

# Begins a line of JSON for the chart.
CHART_DATA = "chart data: "

# Student's t for a two-sided interval of 95%, by the least degrees of freedom that it holds for.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26}
T_95 |= {10: 2.23, 12: 2.18, 15: 2.13, 20: 2.09, 30: 2.04}

# By the clock, a load is run until the interval of its ratio is this narrow, within these limits.
WIDEST_MARGIN = 1.1
LEAST_ROUNDS, MOST_ROUNDS = 8, 40

# What is measured, by name.
type Figures = dict[str, float]
# The names of the setups above and below the line of a ratio.
type Pair = tuple[str, str]


@dataclass(frozen=True)
class Ratio:
    """The geometric mean of the rounds' own ratios. A slow minute of the machine cancels out."""

    mean: float
    # The 95% interval runs from the mean divided by this to the mean times this.
    margin: float

    @classmethod
    def of(cls, above: list[float], below: list[float]) -> Self | None:
        if min(above + below) <= 0:
            return None
        logs = [math.log(one / other) for one, other in zip(above, below, strict=True)]
        factors = [t for freedom, t in T_95.items() if freedom < len(logs)]
        error = factors[-1] * statistics.stdev(logs) / len(logs) ** 0.5 if factors else math.inf
        return cls(math.exp(statistics.mean(logs)), math.exp(error))

    def __str__(self) -> str:
        interval = f" ({self.mean / self.margin:.2f} to {self.mean * self.margin:.2f})"
        return f"{self.mean:.2f}{interval if math.isfinite(self.margin) else ''}"


def describe(values: list[float]) -> str:
    median = statistics.median(values)
    return f"{median:,.{0 if median >= 100 else 2}f}"


def in_turn[T](setups: list[T], number: int) -> list[T]:
    """The order for the round with this number. It alternates, so that a drift favours neither."""
    return setups if number % 2 else setups[::-1]


class Results:
    def __init__(self, pairs: list[Pair]) -> None:
        self.pairs = pairs
        # The value of each round, by what is measured, the load and the setup.
        self.tables: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(list))
        )

    def add(self, load: str, setup: str, figures: Figures) -> None:
        for title, value in figures.items():
            self.tables[title][load][setup].append(value)

    def ratio(self, title: str, load: str, pair: Pair) -> Ratio | None:
        columns = self.tables[title][load]
        is_there = all(name in columns for name in pair)
        return Ratio.of(columns[pair[0]], columns[pair[1]]) if is_there else None

    def is_certain(self, title: str, load: str) -> bool:
        """Whether the first of the ratios needs no more rounds."""
        ratio = self.ratio(title, load, self.pairs[0])
        rounds = len(self.tables[title][load][self.pairs[0][0]])
        return rounds >= LEAST_ROUNDS and ratio is not None and ratio.margin <= WIDEST_MARGIN

    def print(self, heading: str) -> None:
        for title, rows in self.tables.items():
            setups = list(dict.fromkeys(name for columns in rows.values() for name in columns))
            print(f"\n{heading}. {title}: medians, and ratios with their 95% intervals")
            names = [f"{name:>20}" for name in setups]
            print(f"{'':30} rounds", *names, *(f"{' / '.join(pair):>30}" for pair in self.pairs))
            for load, columns in rows.items():
                rounds = max(map(len, columns.values()))
                cells = [describe(columns[name]) if name in columns else "" for name in setups]
                ratios = (f"{self.ratio(title, load, pair) or ''!s:>30}" for pair in self.pairs)
                print(f"{load:30} {rounds:6}", *(f"{c:>20}" for c in cells), *ratios, flush=True)
