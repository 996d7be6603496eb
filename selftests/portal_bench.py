#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The comparison that users run on their own disks."""

import re
import subprocess
from pathlib import Path

from rig import driver
from rig.ktap import case, main, note
from rig.session import Session, portal_of
from rig.system import run
from rig.targets import Lio

PROGRAM = Path(__file__).parents[1] / "scripts/bench_portal.py"


@case
def it_writes_only_with_consent(stack):
    target = stack.enter_context(Lio())
    untouched = target.files[0].read_bytes()

    def bench(*words):
        # On the debug kernel, one queueful of I/O can take a second.
        quick = ["--lun=0", "--rounds=1", "--seconds=3", "--only=depth 32"]
        command = [PROGRAM, portal_of(target), target.name, *quick, *words]
        return subprocess.run(command, capture_output=True, text=True)

    with Session(target) as session:
        result = bench()
        assert result.returncode == 1 and f"log {session.path.name} out" in result.stderr, result
        assert session["state"] == "LOGGED_IN"
    session.create()
    stack.callback(run, "iscsiadm", *session.node, "-o", "delete")

    result = bench()
    assert result.returncode == 0 and "random write" not in result.stdout, result
    wwid = re.search(r"--overwrite '(.+)'", result.stdout)[1]
    result = bench("--overwrite", f"{wwid}0")
    assert result.returncode == 1 and "WWID" in result.stderr, result
    assert target.files[0].read_bytes() == untouched and driver.OURS.exists()

    result = bench("--overwrite", wwid, "--only=random write")
    note(result.stdout)
    assert result.returncode == 0 and "99th percentile" in result.stdout, result
    assert target.files[0].read_bytes() != untouched and driver.OURS.exists()


main()
