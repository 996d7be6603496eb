# SPDX-License-Identifier: GPL-2.0
"""Tables of medians and spreads."""

import statistics

from .loads import Figures, Load

# For each setup's name and each load, the figures of each round.
type Samples = dict[str, dict[Load, list[Figures]]]


def describe(values: list[float]) -> str:
    median = statistics.median(values)
    spread = (max(values) - min(values)) / median if median else 0
    return f"{median:,.{0 if median >= 100 else 2}f} ({spread:.0%})"


def print_tables(heading: str, samples: Samples) -> None:
    """With two setups, a last column has the first one's median over the second's."""
    loads, *_ = samples.values()
    rounds, *_ = loads.values()
    for title in rounds[0]:
        print(f"\n{heading}. {title}: median of {len(rounds)}, and spread")
        print(f"{'':30}", *(f"{name:>22}" for name in samples))
        for load in loads:
            columns = [[run[title] for run in runs[load]] for runs in samples.values()]
            cells = [f"{describe(values):>22}" for values in columns]
            if len(columns) == 2:
                cells.append(
                    f"{statistics.median(columns[0]) / statistics.median(columns[1]):8.2f}"
                )
            print(f"{load.name:30}", *cells, flush=True)
