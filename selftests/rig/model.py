# SPDX-License-Identifier: GPL-2.0
"""Our own target and the fault relay, both from rust/sim."""

import json
import random
import subprocess
from collections.abc import Sequence
from typing import Any, Self

from .session import Portal, portal_of
from .system import Json
from .targets import Outside

# iSCSI opcodes.
NOP_OUT, COMMAND, TMF_REQUEST, LOGIN_REQUEST, DATA_OUT, SNACK = 0x00, 0x01, 0x02, 0x03, 0x05, 0x10
LOGOUT_REQUEST = 0x06
NOP_IN, RESPONSE, TMF_RESPONSE, LOGIN_RESPONSE, TEXT_RESPONSE = 0x20, 0x21, 0x22, 0x23, 0x24
DATA_IN, LOGOUT_RESPONSE, R2T, ASYNC, REJECT = 0x25, 0x26, 0x31, 0x32, 0x3F

# SCSI opcodes.
READS, WRITES, FLUSHES = [0x28, 0x88], [0x2A, 0x8A], [0x35, 0x91]


def rule(opcodes: int | list[int], *actions: object, times: int | None = 1, **where: Any) -> Json:
    """A rule for the relay. rust/sim/src/relay/rule.rs describes the fields and the actions."""
    opcodes = opcodes if isinstance(opcodes, list) else [opcodes]
    return {"opcodes": opcodes, "actions": actions, "times": times, **where}


def redirect(to: Portal, times: int | None = 1) -> Json:
    """A rule that turns a Login Response into a temporary redirect."""
    address = f"TargetAddress={portal_of(to)}\0".encode()
    actions = {"set": [36, "0101"]}, {"resize": len(address)}, {"set_data": [0, address.hex()]}
    return rule(LOGIN_RESPONSE, *actions, times=times)


class _Instrument:
    def _command(self, *arguments: str) -> list[str]:
        return ["iscsi-model", *arguments, f"--seed={random.getrandbits(32)}"]

    def __init__(self, *arguments: str, prefix: Sequence[str] = ()) -> None:
        self._process = subprocess.Popen(
            [*prefix, *self._command(*arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.port: int = self._receive()["port"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def _receive(self) -> Json:
        assert self._process.stdout
        reply: Json = json.loads(self._process.stdout.readline())
        assert "error" not in reply, reply
        return reply

    def _ask(self, request: object) -> Json:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._receive()

    def report(self) -> Json:
        return self._ask("report")

    def cut(self) -> Json:
        return self._ask("cut")


class Model(_Instrument):
    """The model target. Leaving it fails if the initiator broke a rule of the RFC."""

    first_lun = 0

    def __init__(
        self, address: str = "127.0.0.1", prefix: Sequence[str] = (), **options: object
    ) -> None:
        super().__init__("target", f"{address}:0", prefix=prefix)
        self.address = address
        self.name = f"iqn.2026-01.test.iscsi-rs:model{self.port}"
        self.is_strict, self.is_tape = True, bool(options.get("is_tape"))
        self.set(**options)

    def __exit__(self, *_: object) -> None:
        violations = self.report()["violations"]
        super().__exit__()
        assert not (self.is_strict and violations), violations

    def set(self, **options: object) -> None:
        """Changes options, which rust/sim/src/target/options.rs describes."""
        self._ask({"set": options})

    def announce(self, event: int) -> None:
        self._ask({"announce": event})

    def announce_on(self, cid: int, event: int) -> None:
        self._ask({"announce_on": [cid, event]})

    def cut_one(self) -> None:
        """Closes a connection that is picked at random."""
        self._ask({"cut_one": random.getrandbits(16)})


class OutsideModel(Model):
    """One that scripts/lab.d/outside starts beside the guest, at native speed."""

    def _command(self, *_: str) -> list[str]:
        return ["busybox", "nc", Outside.address, "4445"]

    def __init__(self, **options: object) -> None:
        super().__init__(Outside().address, (), **options)


class Relay(_Instrument):
    """A portal that leads to another through the fault relay."""

    address = "127.0.0.1"

    def __init__(self, target: Portal, port: int = 0) -> None:
        super().__init__("relay", f"{self.address}:{port}", f"{target.address}:{target.port}")
        self.name, self.first_lun = target.name, target.first_lun
        self.is_tape = getattr(target, "is_tape", False)

    def rules(self, *rules: Json) -> None:
        self._ask({"rules": rules})

    def shape(self, **shape: object) -> Json:
        return self._ask({"shape": shape})

    def assert_hit(self) -> None:
        """Asserts that each rule has fired on a command in flight."""
        hits = self.report()["live_hits"]
        assert hits and all(hits), f"a fault hit no live command: {hits}"
