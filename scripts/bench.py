#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest of `scripts/lab bench`: what an I/O costs, ours beside the stock driver's."""

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from benchmark import loads, peer, setups
from benchmark.loads import Load
from benchmark.meters import InstructionMeter, by_wakeup_latency, by_wall_clock
from benchmark.report import CHART_DATA, INSTRUCTIONS, Figures, Results

from rig import driver


@dataclass
class Comparison:
    heading: str
    loads: list[Load]
    setups: dict[str, setups.Setup]
    # The depth of each setup that has one of its own.
    depths: dict[str, int] = field(default_factory=dict)


TUNED = Comparison(
    "Tuned alike",
    [*loads.PLAIN, loads.CHECKED_WRITES],
    {
        "iscsi_tcp": setups.by_iscsid(is_stock=True, is_tuned=True),
        "iscsi_tcp_rs": setups.by_iscsid(is_stock=False, is_tuned=True),
    },
)

COMPARISONS = {
    "tuned": TUNED,
    "clock": TUNED,
    "latency": Comparison(
        "cyclictest under I/O",
        [loads.SMALL_READS, loads.LARGE_READS, loads.CHECKED_WRITES],
        TUNED.setups,
    ),
    "defaults": Comparison(
        "Untuned",
        loads.PLAIN,
        {
            "ours, tuned": setups.by_iscsid(is_stock=False, is_tuned=True),
            "ours, by iscsid": setups.by_iscsid(is_stock=False, is_tuned=False),
            "ours, by iscsictl": setups.untuned_iscsictl,
            "iscsi_tcp": setups.by_iscsid(is_stock=True, is_tuned=False),
            "no network": setups.no_network,
        },
    ),
    "paths": Comparison(
        "Four paths",
        loads.SMALL,
        {"iscsi_tcp, multipath": setups.four_stock_paths, "iscsi_tcp_rs": setups.four_connections},
    ),
    "levels": Comparison(
        "Recovery", loads.SMALL, {"level 2": setups.at_level(2), "level 0": setups.at_level(0)}
    ),
    "depths": Comparison(
        "Depth at the target",
        [replace(loads.SMALL_READS, name="4 KiB random read")],
        {"4,096": setups.at_depth(4096), "32": setups.at_depth(32)},
        depths={"4,096": 4096},
    ),
    "sessions": Comparison(
        "Sessions", [loads.SMALL_READS], {"64": setups.sessions(64), "1": setups.sessions(1)}
    ),
    "peer": Comparison(
        "Targets in a second guest",
        [*loads.SMALL, loads.LARGE_READS, loads.LARGE_WRITES],
        {
            "iscsi_tcp": setups.to_peer(is_stock=True),
            "iscsi_tcp_rs": setups.to_peer(is_stock=False),
            "nvme-tcp": setups.nvme_tcp,
        },
    ),
    "iser": Comparison(
        "iSER over soft RoCE",
        loads.PLAIN,
        {"ib_iser": setups.by_iser(is_stock=True), "ib_iser_rs": setups.by_iser(is_stock=False)},
    ),
}


def compare(
    comparison: Comparison, rounds: int, measure: Callable[[list[Path], Load], Figures]
) -> Results:
    results = Results()
    for number in range(1, rounds + 1):
        for label, set_up in comparison.setups.items():
            print(f"{comparison.heading}, round {number} of {rounds}: {label}", flush=True)
            for has_digests in sorted({load.has_digests for load in comparison.loads}):
                with ExitStack() as stack:
                    disks = set_up(stack, has_digests)
                    for load in comparison.loads:
                        if load.has_digests == has_digests:
                            depth = comparison.depths.get(label, load.depth)
                            results.add(
                                load.name, label, measure(disks, replace(load, depth=depth))
                            )
    results.print(comparison.heading)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/lab bench", description=__doc__)
    parser.add_argument("names", nargs="*", choices=COMPARISONS, help="the comparisons, or all")
    parser.add_argument("--rounds", type=int, default=3, help="alternated runs of each setup")
    parser.add_argument("--seconds", type=float, help="the length of each run, when busy")
    parser.add_argument("--only", default="", help="only loads with this text in their name")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return peer.serve()
    plan = {
        name: replace(COMPARISONS[name], loads=chosen)
        for name in arguments.names
        if (chosen := [load for load in COMPARISONS[name].loads if arguments.only in load.name])
    }
    seconds = arguments.seconds
    if not plan or arguments.rounds < 1 or (seconds is not None and seconds <= 0):
        parser.error("these arguments leave nothing to measure")

    driver.ensure_loaded()
    if "clock" in plan:
        compare(plan["clock"], arguments.rounds, partial(by_wall_clock, seconds=seconds or 2))
        return
    if "latency" in plan:
        compare(
            plan["latency"], arguments.rounds, partial(by_wakeup_latency, seconds=seconds or 0.25)
        )
        return
    meter = InstructionMeter()
    for name, comparison in plan.items():
        measure = partial(meter.measure, seconds=seconds or 0.25, in_detail=name == "tuned")
        results = compare(comparison, arguments.rounds, measure)
        if name == "tuned":
            print(CHART_DATA + json.dumps(results.tables[INSTRUCTIONS]), flush=True)


if __name__ == "__main__":
    main()
