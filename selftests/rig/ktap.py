# SPDX-License-Identifier: GPL-2.0
"""Runs a program's cases and reports them in KTAP. Arguments pick cases by name."""

import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

from . import driver
from .system import KernelLog, is_lockdep_off

CASE_TIMEOUT = 600

type Case = Callable[[ExitStack], None]

_cases: dict[str, Case] = {}


class Skip(Exception):
    """The case cannot run here, for this reason."""


def case(function: Case) -> Case:
    """Registers a case. What it puts on the stack is undone afterwards."""
    _cases[function.__name__] = function
    return function


def cases(table: Mapping[str, Any]) -> Callable[[Callable[[Any, ExitStack], None]], None]:
    """Registers a case for each row of a table."""

    def register(function: Callable[[Any, ExitStack], None]) -> None:
        for name, row in table.items():
            _cases[f"{function.__name__}.{name}"] = partial(function, row)

    return register


def note(text: str) -> None:
    for line in text.splitlines():
        print(f"# {line}", flush=True)


def _time_out(_signal: int, _frame: object) -> None:
    raise TimeoutError("the case has run out of time")


def allow(seconds: int = 0) -> None:
    """Gives the case its usual time from now on, and `seconds` more."""
    signal.alarm(CASE_TIMEOUT + seconds)


def _run(function: Case) -> tuple[bool, str]:
    log = KernelLog()
    allow()
    try:
        driver.ensure_loaded()
        with ExitStack() as stack:
            function(stack)
        assert not log.complaints(), f"the kernel complained: {log.complaints()[0]}"
        assert not is_lockdep_off(), "lockdep is off, so this case's locking was not checked"
    except Skip as reason:
        return True, f" # SKIP {reason}"
    except Exception:
        note(traceback.format_exc())
        lines, complaints = log.lines(), log.complaints()
        note("\n".join(lines[lines.index(complaints[0]) :][:150] if complaints else lines[-25:]))
        return False, ""
    finally:
        signal.alarm(0)
    return True, ""


def main(tear_down: Case | None = None) -> NoReturn:
    """`tear_down` runs as a last case, to end what the others have shared."""
    wanted = tuple(sys.argv[1:])
    chosen = {name: run for name, run in _cases.items() if not wanted or name.startswith(wanted)}
    if not chosen:
        sys.exit(f"no such case; there are: {', '.join(_cases)}")
    if tear_down:
        chosen[tear_down.__name__] = tear_down
    signal.signal(signal.SIGALRM, _time_out)
    print(f"KTAP version 1\n1..{len(chosen)}", flush=True)
    failures = 0
    for number, (name, function) in enumerate(chosen.items(), 1):
        started = time.monotonic()
        passed, directive = _run(function)
        failures += not passed
        directive = directive or f" # {time.monotonic() - started:.1f} s"
        print(f"{'ok' if passed else 'not ok'} {number} {name}{directive}", flush=True)
    sys.exit(1 if failures else 0)
