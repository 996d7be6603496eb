# SPDX-License-Identifier: GPL-2.0
"""iscsictl, and the sessions that it makes."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from .session import SESSIONS, Portal, Sysfs, portal_of
from .system import Json, wait_for

INVALID, NO_DRIVER, PERMISSION, NO_SESSION, UNREACHABLE = range(2, 7)
AUTHENTICATION, NO_TARGET, LOGIN, BUSY = range(7, 11)

UP = "logged-in"


def attempt(
    *words: object, stdin: str = "", prefix: Sequence[str] = ()
) -> subprocess.CompletedProcess[str]:
    command = [*prefix, "iscsictl", *map(str, words)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=500)


def ctl(*words: object, **how: Any) -> Any:
    """Runs a command that must succeed, and returns its JSON."""
    result = attempt("--json", *words, **how)
    assert result.returncode == 0, f"iscsictl exited with {result.returncode}: {result.stderr}"
    return json.loads(result.stdout or "null")


def refused(code: int, text: str, *words: object, **how: Any) -> None:
    result = attempt(*words, **how)
    assert result.returncode == code and text in result.stderr, result


def url(portal: Portal) -> str:
    return f"iscsi://{portal_of(portal)}/{portal.name}"


def flags(**options: object) -> list[str]:
    return [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]


def chap(
    secret: str, target_secret: str | None = None, algorithms: str | None = None
) -> tuple[list[str], str]:
    """The flags and the standard input for the names `host` and `array`."""
    words = flags(chap_name="host", chap_secret_file="-")
    if target_secret:
        words += flags(chap_target_name="array", chap_target_secret_file="-")
    if algorithms:
        words += flags(chap_algorithms=algorithms)
    return words, f"{secret}\n{target_secret or ''}\n"


def describe(sid: int, **how: Any) -> Json:
    (session,) = (session for session in ctl("list", **how) if session["id"] == sid)
    return dict(session)


def connections(session: Sysfs) -> dict[int, Json]:
    return {connection["id"]: connection for connection in describe(session.sid)["connections"]}


def wait_for_connections(session: Sysfs, *states: str) -> dict[int, Json]:
    """Waits until the session's connections have these states, in any order."""

    def probe() -> dict[int, Json] | None:
        found = connections(session)
        return found if sorted(each["state"] for each in found.values()) == sorted(states) else None

    return wait_for(f"connections that are {', '.join(states)}", probe)


class Own(Sysfs):
    """A session of the kernel's own, logged in while it is entered."""

    def __init__(
        self,
        portal: Portal,
        *words: object,
        stdin: str = "",
        prefix: Sequence[str] = (),
        **options: object,
    ) -> None:
        self.portal, self._how = portal, {"prefix": prefix}
        self._words, self._stdin = [url(portal), *words, *flags(**options)], stdin

    def __enter__(self) -> Self:
        (self.first,) = ctl("login", *self._words, stdin=self._stdin, **self._how)
        self.adopt(SESSIONS / f"session{self.first['id']}")
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.exists():
            ctl("logout", "--force", self.sid, **self._how)

    def describe(self) -> Json:
        return describe(self.sid, **self._how)

    def count_connections(self) -> int:
        """How many are logged in."""
        return sum(each["state"] == UP for each in self.describe()["connections"])


class Monitor:
    """Collects events while it is entered."""

    def __init__(self, path: Path = Path("/run/events")) -> None:
        self._path = path
        with open(path, "w") as output:
            command = ["iscsictl", "monitor", "--json"]
            self._process = subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE)
        assert self._process.stderr and b"listening" in self._process.stderr.readline()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def events(self, kind: str | None = None) -> list[Json]:
        lines = self._path.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def wait_for(self, kind: str, count: int = 1) -> list[Json]:
        wait_for(f"{count} {kind} events", lambda: len(self.events(kind)) >= count)
        return self.events(kind)
