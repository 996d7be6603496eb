#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""libiscsi's test suite, test by test beside the stock driver."""

import re
from collections import Counter
from contextlib import ExitStack

from rig import driver
from rig.ctl import UP, Own, wait_for_connections
from rig.ktap import allow, cases, main, note
from rig.model import COMMAND, DATA_IN, DATA_OUT, RESPONSE, Relay, rule
from rig.session import Session
from rig.system import run
from rig.targets import MIB, Lio, Tgt

# From the worst to the best. The suite itself counts a skip as a pass.
RESULTS = ["failed", "skipped", "passed"]
PATIENCE = 1500
KEYS = {"MaxConnections": 4, "HeaderDigest": "CRC32C,None", "DataDigest": "CRC32C,None"}

DELAYS = rule([COMMAND, DATA_OUT, DATA_IN, RESPONSE], {"delay": 20}, one_in=200, times=None)
DAMAGE = rule(DATA_IN, "corrupt_data", with_data=True, one_in=100, times=None)

# Nothing retries the suite's commands, so only a target with level 1 can be given damage.
TARGETS = {
    "lio": (lambda: Lio(64 * MIB, recovery_level=1, **KEYS), [DELAYS, DAMAGE]),
    "tgt": (lambda: Tgt(64 * MIB, DefaultTime2Wait=0, **KEYS), [DELAYS]),
}

stock_results = {}


def run_suite(label, session):
    command = ["iscsi-test-cu", "--dataloss", "--verbose", "--test=LINUX", session.disk]
    allow(PATIENCE)
    output = run("timeout", PATIENCE, *command, check=False, timeout=2 * PATIENCE)
    assert "Run Summary" in output, output[-2000:]
    results = {}
    for suite in re.split(r"^Suite: ", output, flags=re.MULTILINE)[1:]:
        for test in re.split(r"^  Test: ", suite, flags=re.MULTILINE)[1:]:
            name = f"{suite.split()[0]}.{test.split()[0]}"
            verdict = re.search(r"(?:^|\.\.\.)(passed|FAILED)", test, re.MULTILINE)
            assert verdict, test
            is_skipped = verdict[1] == "passed" and "[SKIPPED]" in test[: verdict.start()]
            results[name] = "skipped" if is_skipped else verdict[1].lower()
    counts = Counter(results.values())
    note(f"{label}: " + ", ".join(f"{counts[result]} {result}" for result in RESULTS))
    (ran, failed), *_ = re.findall(r"tests +\d+ +(\d+) +\d+ +(\d+)", output)
    assert (len(results), counts["failed"]) == (int(ran), int(failed)) and counts["passed"] > 50
    return results


def compare(make, ours):
    if make not in stock_results:
        with driver.stock(), make() as target, Session(target) as session:
            stock_results[make] = run_suite("iscsi_tcp", session)
    stock = stock_results[make]
    assert ours.keys() == stock.keys()
    worse = {
        name: (stock[name], result)
        for name, result in ours.items()
        if RESULTS.index(result) < RESULTS.index(stock[name])
    }
    assert not worse, worse


@cases(TARGETS)
def plain(row, _stack):
    make, _ = row
    with make() as target, Session(target) as session:
        results = run_suite("iscsi_tcp_rs", session)
    compare(make, results)


@cases(TARGETS)
def four_connections_with_faults(row, _stack):
    make, faults = row
    digests = {"header_digest": "require", "data_digest": "require"}
    with ExitStack() as stack:
        relay = stack.enter_context(Relay(stack.enter_context(make())))
        stack.enter_context(driver.parameter("mended_targets", "Y"))
        session = stack.enter_context(Own(relay, connections=4, placement="round-robin", **digests))
        wait_for_connections(session, *[UP] * 4)
        relay.rules(*faults)
        results = run_suite("iscsi_tcp_rs", session)
        relay.assert_hit()
        note(f"faults: {relay.report()['hits']}")
    compare(make, results)


main()
