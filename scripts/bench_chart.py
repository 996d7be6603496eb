#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Passes the output of bench.py on, and draws its main table into the file that is named."""

import json
import statistics
import sys

import matplotlib.pyplot as plt
from benchmark.report import CHART_DATA, INSTRUCTIONS

COLOURS = ["#9a9a9a", "#b7410e"]
THICKNESS = 0.4


def draw(rows: dict[str, dict[str, list[float]]], path: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "iscsi-rs"})
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for row, columns in enumerate(rows.values()):
        stock = statistics.median(next(iter(columns.values())))
        for index, (name, values) in enumerate(columns.items()):
            median, place = statistics.median(values), row + (index - 0.5) * THICKNESS
            low, middle, high = (100 * each / stock for each in (min(values), median, max(values)))
            label = name if row == 0 else None
            spread = [[middle - low], [high - middle]]
            axes.barh(place, middle, THICKNESS, xerr=spread, color=COLOURS[index], label=label)
            axes.text(high + 1, place, f"{median:,.0f}", va="center", size=8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel(f"{INSTRUCTIONS}, in % of iscsi_tcp's (emulated; median and range)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    print(f"The chart is {path}")


for line in sys.stdin:
    if line.startswith(CHART_DATA):
        draw(json.loads(line.removeprefix(CHART_DATA)), sys.argv[1])
    else:
        print(line, end="", flush=True)
