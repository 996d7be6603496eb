#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: what an I/O costs, ours beside the stock driver's.

Documentation/performance.rst describes the method.
"""

import argparse
import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from benchmark import loads, setups
from benchmark.loads import COUNTS_INSTRUCTIONS, Load, measure
from benchmark.report import Samples, print_tables

from rig import driver


@dataclass
class Comparison:
    heading: str
    loads: list[Load]
    setups: dict[str, setups.Setup]


SMALL = [loads.SMALL_READS, loads.SMALL_WRITES]
LARGE = [loads.LARGE_READS, loads.LARGE_WRITES]

COMPARISONS = {
    "tuned": Comparison(
        "Tuned alike",
        [*SMALL, loads.SINGLE_READS, *LARGE, loads.CHECKED_WRITES],
        {
            "iscsi_tcp": setups.by_iscsid(is_stock=True, is_tuned=True),
            "iscsi_tcp_rs": setups.by_iscsid(is_stock=False, is_tuned=True),
        },
    ),
    "defaults": Comparison(
        "Untuned, and the floor",
        SMALL + LARGE,
        {
            "iscsi_tcp": setups.by_iscsid(is_stock=True, is_tuned=False),
            "iscsi_tcp_rs, iscsid": setups.by_iscsid(is_stock=False, is_tuned=False),
            "iscsi_tcp_rs, iscsictl": setups.untuned_iscsictl,
            "no network": setups.no_network,
        },
    ),
    "paths": Comparison(
        "Four paths",
        SMALL,
        {"iscsi_tcp, multipath": setups.four_stock_paths, "iscsi_tcp_rs": setups.four_connections},
    ),
    "levels": Comparison(
        "Recovery levels", SMALL, {"level 2": setups.at_level(2), "level 0": setups.at_level(0)}
    ),
    "sessions": Comparison(
        "Many sessions",
        [loads.SMALL_READS],
        {"64 sessions": setups.sessions(64), "1 session": setups.sessions(1)},
    ),
}


def compare(name: str, chosen: list[Load], rounds: int, seconds: float) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for number in range(1, rounds + 1):
        for label, set_up in COMPARISONS[name].setups.items():
            print(f"{name}, round {number} of {rounds}: {label}", flush=True)
            for has_digests in sorted({load.has_digests for load in chosen}):
                with ExitStack() as stack:
                    disks = set_up(stack, has_digests)
                    for load in (load for load in chosen if load.has_digests == has_digests):
                        samples[label][load].append(measure(disks, load, seconds, name == "tuned"))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=COMPARISONS, help="the comparisons, or all")
    parser.add_argument("--rounds", type=int, default=3, help="alternated runs of each setup")
    parser.add_argument("--seconds", type=float, help="the length of each run")
    parser.add_argument("--only", default="", help="only loads with this text in their name")
    arguments = parser.parse_args()
    seconds = arguments.seconds
    if seconds is None:
        seconds = 0.5 if COUNTS_INSTRUCTIONS else 3
    plan = {
        name: chosen
        for name in arguments.names or COMPARISONS
        if (chosen := [load for load in COMPARISONS[name].loads if arguments.only in load.name])
    }
    if not plan or arguments.rounds < 1 or seconds <= 0:
        parser.error("these arguments leave nothing to measure")

    driver.ensure_loaded()
    for name, chosen in plan.items():
        if COUNTS_INSTRUCTIONS or name == "tuned":
            print_tables(
                COMPARISONS[name].heading, compare(name, chosen, arguments.rounds, seconds)
            )


if __name__ == "__main__":
    main()
