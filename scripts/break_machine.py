#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Breaks the session machine in one way at a time, and checks that the simulator's seeds notice.

Each break is made in a copy of the sources. Names on the command line pick some of them.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
# As many as `make test` runs.
SEEDS = 4000


class Break(NamedTuple):
    file: str
    right: str
    wrong: str


BREAKS = {
    "no-back-off": Break("loss", "entry.pause.0.saturating_mul(2)", "0"),
    "no-time2wait": Break("loss", "None => next_login,", "None => now,"),
    "old-session-left-alive": Break("loss", "!writers.is_empty() &&", "false &&"),
    "shared-session-reinstated": Break("loss", "&& lost.shared_since.is_some()", "&& false"),
    "function-outlives-session": Break("loss", "self.management.handle_loss();", ""),
    "disks-not-blocked": Break("closing", "!self.is_closing() && !self.is_stopped", "false"),
    "cleanup-before-time2wait": Break(
        "recovery", "self.timers[Timer::Time2Wait(cid)] = Some(first_step);", ""
    ),
    "logout-lost-with-carrier": Break(
        "recovery", "self.connections[carried].cleanup = Some(CleanupWait);", ""
    ),
    "recovery-during-reset": Break("recovery", " || self.management.is_under_way()", ""),
    "redirect-ignored": Break("connecting", "redirects.latest.or(route.portal)", "route.portal"),
    "policy-ignored": Break(
        "connecting", "false => self.adopt_policy(", "false => self.adopt_preferences("
    ),
    "iscsid-not-told": Break("iscsid", "self.actions.push(Action::ReportLoss(trouble));", ""),
    "iscsid-overtaken": Break("standby", "match self.is_silent {", "match true {"),
    "stopped-iscsid-awaited": Break("iscsid", "is_late && self.has_logged_in()", "false"),
    "shutdown-leaves-disks-blocked": Break("logout", "self.actions.push(Action::FailDisks);", ""),
    "iscsid-logs-out-of-lio": Break(
        "messages", " || self.features.habits().answers_logout_early", ""
    ),
}


def build_output(_folder: str, names: list[str]) -> list[str]:
    """Cargo's folder has the same name as some of the simulator's modules."""
    return ["target"] if "Cargo.toml" in names else []


def first_failure(sources: Path) -> str | None:
    """The first seed that fails, if one does."""
    manifest = f"--manifest-path={sources / 'Cargo.toml'}"
    subprocess.run(["cargo", "build", "--quiet", "--locked", manifest, "-p", "sim"], check=True)
    model = Path(os.environ["CARGO_TARGET_DIR"], "debug/iscsi-model")
    with subprocess.Popen(
        [model, "simulate", f"--count={SEEDS}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as run:
        line = next((line for line in run.stdout or () if line.startswith("seed ")), None)
        run.kill()
    return line and line.split()[1]


def is_caught(name: str, sources: Path) -> bool:
    file, right, wrong = BREAKS[name]
    path = sources / "proto/session" / f"{file}.rs"
    whole = path.read_text()
    if whole.count(right) != 1:
        sys.exit(f"{name}: {path.name} does not have exactly one `{right}`")
    path.write_text(whole.replace(right, wrong))
    seed = first_failure(sources)
    path.write_text(whole)
    print(f"{name}: " + (f"caught by seed {seed}" if seed else "NOT CAUGHT"), flush=True)
    return seed is not None


def main() -> None:
    names = sys.argv[1:] or list(BREAKS)
    if unknown := [name for name in names if name not in BREAKS]:
        sys.exit(f"there is no break {unknown[0]!r}; there are {', '.join(BREAKS)}")
    with tempfile.TemporaryDirectory() as folder:
        sources = Path(folder, "rust")
        shutil.copytree(ROOT / "rust", sources, ignore=build_output)
        os.environ["CARGO_TARGET_DIR"] = f"{folder}/target"
        os.environ["RUSTFLAGS"] = "--cap-lints=allow"
        if seed := first_failure(sources):
            sys.exit(f"seed {seed} fails without any break")
        caught = sum(is_caught(name, sources) for name in names)
    print(f"{caught} passed, {len(names) - caught} failed")
    sys.exit(caught < len(names))


if __name__ == "__main__":
    main()
