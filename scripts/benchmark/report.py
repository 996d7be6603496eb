# SPDX-License-Identifier: GPL-2.0
"""Tables of medians and spreads."""

import statistics
from collections import defaultdict

INSTRUCTIONS = "Guest instructions per I/O"

# Begins a line of JSON for the chart.
CHART_DATA = "chart data: "

# What is measured, by name.
type Figures = dict[str, float]


def describe(values: list[float]) -> str:
    median = statistics.median(values)
    spread = (max(values) - min(values)) / median if median else 0
    return f"{median:,.{0 if median >= 100 else 2}f} ({spread:.0%})"


class Results:
    def __init__(self) -> None:
        # The value of each round, by what is measured, the load and the setup.
        self.tables: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(list))
        )

    def add(self, load: str, setup: str, figures: Figures) -> None:
        for title, value in figures.items():
            self.tables[title][load][setup].append(value)

    def print(self, heading: str) -> None:
        """The last column is the first setup's median over the second's."""
        for title, rows in self.tables.items():
            setups = next(iter(rows.values()))
            rounds = len(next(iter(setups.values())))
            print(f"\n{heading}. {title}: median of {rounds} (spread)")
            print(f"{'':30}", *(f"{name:>20}" for name in setups), "   ratio")
            for load, columns in rows.items():
                first, second, *_ = map(statistics.median, columns.values())
                ratio = f"{first / second:8.2f}" if second else f"{'-':>8}"
                cells = (f"{describe(values):>20}" for values in columns.values())
                print(f"{load:30}", *cells, ratio, flush=True)
