#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The generic netlink family: from its spec with the kernel's ynl, and with bad messages."""

import errno
import json
import os
import random
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from rig import ctl as exits
from rig import driver
from rig.ctl import Own, ctl, refused, url
from rig.disk import round_trip
from rig.genetlink import DUMP, Genetlink, attribute, nest, new_session, text, u32
from rig.ktap import case, main
from rig.model import Model
from rig.session import SESSIONS
from rig.system import run, wait_for

SPEC = Path(__file__).parents[1] / "Documentation/netlink/iscsi_rs.yaml"
SOURCE = Path(os.environ.get("KSRC", f"/lib/modules/{os.uname().release}/source"))
GET, NEW, DEL, RECONNECT = 1, 2, 3, 4
ADD_CONNECTION, DEL_CONNECTION, SET_POLICY, DEL_POLICY, GET_POLICY = 6, 7, 8, 9, 10


def ynl_command():
    tool = SOURCE / "tools/net/ynl/pyynl/cli.py"
    return ["/usr/bin/python3", "-u", tool, "--output-json", "--spec", SPEC]


def ynl(*words, **request):
    """`make test` also checks the spec against the kernel's schema, which is slow in a guest."""
    return json.loads(run(*ynl_command(), "--no-schema", *words, "--json", json.dumps(request)))


@case
def ynl_drives_it_from_the_spec(stack):
    target = stack.enter_context(Model(chap=["initiator-sesame", 16]))
    stack.callback(ctl, "logout", "--all", "--force")
    sid = ynl(
        "--do",
        "session-new",
        target=target.name,
        initiator=driver.INITIATOR,
        portals=[{"address": target.address, "port": target.port}],
        isid="80aabbccddee",
        chap={"name": "host", "secret": b"initiator-sesame".hex(), "algorithms": ["md5"]},
        settings={"data-digest": "require", "recovery-timeout": -1, "max-burst": 32768},
    )["id"]
    round_trip(Path(wait_for("the disk", lambda: ctl("list")[0]["disks"])[0]["device"]))
    ynl("--do", "session-reconnect", id=sid)
    wait_for("the second login", lambda: ctl("list")[0]["statistics"]["logins"] == 2)
    (session,) = ynl("--dump", "session-get")
    assert (session["id"], session["state"]) == (sid, "logged-in"), session
    assert bytes.fromhex(session["isid"]).hex() == "80aabbccddee"
    assert session["peer"] == {"address": target.address, "port": target.port}
    got = session["negotiated"]
    assert (got["chap-algorithm"], got["max-burst"], got["recovery-level"]) == ("md5", 32768, 1)
    assert session["statistics"]["bytes-sent"] > 1 << 20 and session["statistics"]["latency"]

    assert (
        ynl("--do", "connection-add", id=sid, route={"source": "127.0.0.2"})["connection-id"] == 1
    )
    wait_for("the connection", lambda: target.report()["connections"] == 2)
    added = ynl("--do", "session-get", id=sid)["connections"][1]
    assert (added["state"], added["local"]["address"]) == ("logged-in", "127.0.0.2")

    ynl("--do", "session-del", id=sid)
    wait_for("the session to go", lambda: not list(SESSIONS.iterdir()))


@case
def ynl_reads_events(stack):
    target = stack.enter_context(Model())
    session = stack.enter_context(Own(target, scan="no"))
    output = stack.enter_context(tempfile.NamedTemporaryFile("r"))
    command = [*ynl_command(), "--no-schema", "--subscribe=events"]
    listener = subprocess.Popen(command, stdout=output.file.fileno())
    stack.callback(listener.wait)
    stack.callback(listener.kill)

    def cut_and_look():
        target.cut()
        time.sleep(1)
        return [json.loads(line)["msg"] for line in Path(output.name).read_text().split("\n")[:-1]]

    events = wait_for(
        "an event", lambda: [e for e in cut_and_look() if e["event"] == "disconnected"]
    )
    assert (events[0]["id"], events[0]["error"]["reason"]) == (session.sid, "closed")


@case
def malformed_requests_are_refused(stack):
    door = stack.enter_context(Genetlink())
    good = new_session("iqn.a", 1)
    portal, credentials = nest(5, attribute(1, bytes(4))), text(1, "me") + attribute(2, b"secret")
    for payload, error, message in (
        (b"", errno.EINVAL, "portals is missing"),
        (portal + text(3, "iqn.i"), errno.EINVAL, "target is missing"),
        (good + text(2, "x" * 224), errno.EINVAL, "policy"),
        (good + attribute(2, b"unterminated"), errno.EINVAL, "policy"),
        (good + text(2, "iqn.\n"), errno.EINVAL, "control character"),
        (good + text(2, "iqn.\0Key=1"), errno.EINVAL, "control character"),
        (good + text(7, "x" * 16), errno.EINVAL, "policy"),
        (good + u32(1, 1), errno.EINVAL, "Unsupported attribute"),
        (good + u32(999, 1), errno.EINVAL, "Unknown attribute"),
        (good + b"\x40\x00\x02\x00", errno.EINVAL, "leftover"),
        (good + attribute(6, bytes(5)), errno.ERANGE, "range"),
        (good + attribute(6, b"\x00\x02\x3e\0\0\1"), errno.EINVAL, "must begin with 0x80"),
        (good + attribute(9, u32(1, 0)), errno.EINVAL, "NLA_F_NESTED"),
        (good + nest(9, u32(1, 4)), errno.ERANGE, "range"),
        (good + nest(9, u32(5, 511)), errno.ERANGE, "range"),
        (good + nest(9, attribute(5, b"\1")), errno.EINVAL, "length"),
        (good + nest(5, attribute(1, bytes(5))), errno.EINVAL, "4 or 16 bytes"),
        (good + nest(5, attribute(1, b"\xfe\x80" + bytes(14))), errno.EINVAL, "needs an interface"),
        (good + portal * 8, errno.EINVAL, "at most 8"),
        (good + nest(10, text(1, "me")), errno.EINVAL, "secret is missing"),
        (good + nest(10, credentials + text(3, "it")), errno.EINVAL, "target_secret is missing"),
        (
            good + nest(10, credentials + text(3, "it") + attribute(4, b"secret")),
            errno.EINVAL,
            "differ",
        ),
    ):
        code, reply = door.call(NEW, payload)
        assert code == error and message.encode() in reply, (message, code, reply)
    assert door.call(DEL, b"")[0] == door.call(GET, u32(1, 1), DUMP)[0] == errno.EINVAL
    assert {door.call(command, u32(1, 9999))[0] for command in (GET, DEL, RECONNECT)} == {
        errno.ENODEV
    }
    assert door.call(5, b"")[0] == door.call(99, b"")[0] == errno.EOPNOTSUPP

    # The last attribute is always wrong, so that none of these makes a session.
    rng, seed = random.Random(1), good + nest(10, credentials) + nest(9, u32(5, 4096))
    for _ in range(2000):
        payload = bytearray(seed[: rng.randrange(len(seed) + 1)])
        for _ in range(rng.randrange(3) if payload else 0):
            payload[rng.randrange(len(payload))] = rng.randrange(256)
        padded = bytes(payload).ljust(-(-len(payload) // 4) * 4, b"\0")
        assert door.call(NEW, padded + struct.pack("HH6sxx", 10, 6, bytes(6)))[0]
    assert not list(SESSIONS.iterdir())


@case
def bad_connections_and_policies_are_refused(stack):
    door, target = stack.enter_context(Genetlink()), stack.enter_context(Model())
    sid = u32(1, stack.enter_context(Own(target, scan="no")).sid)
    name, route = text(2, "iqn.a"), nest(23, nest(1, attribute(1, bytes([127, 0, 0, 1]))))
    mixed = nest(24, nest(1, attribute(1, bytes([127, 0, 0, 1]))) + attribute(2, bytes(16)))
    for command, payload, error, message in (
        (NEW, new_session("iqn.a", 1) + route * 16, errno.ENOSPC, "at most 16"),
        (NEW, new_session("iqn.a", 1) + nest(9, u32(20, 17)), errno.ERANGE, "range"),
        (ADD_CONNECTION, u32(1, 9999), errno.ENODEV, "no session"),
        (ADD_CONNECTION, sid + nest(24, attribute(2, bytes(5))), errno.EINVAL, "4 or 16 bytes"),
        (ADD_CONNECTION, sid + mixed, errno.EINVAL, "IP version"),
        (DEL_CONNECTION, sid, errno.EINVAL, "connection_id is missing"),
        (DEL_CONNECTION, sid + u32(25, 16), errno.ERANGE, "range"),
        (DEL_CONNECTION, sid + u32(25, 3), errno.ENXIO, "no connection 3"),
        (DEL_CONNECTION, sid + u32(25, 0), errno.EBUSY, "no other connection"),
        (SET_POLICY, b"", errno.EINVAL, "target is missing"),
        (SET_POLICY, name + nest(9, u32(22, 3)), errno.ERANGE, "range"),
        (SET_POLICY, name + nest(9, u32(5, 4096)), errno.EINVAL, "cannot set max_burst"),
        (SET_POLICY, name + route * 2 + nest(9, u32(20, 2)), errno.EINVAL, "at least 3"),
        (GET_POLICY, name, errno.ENXIO, "no policy"),
    ):
        code, reply = door.call(command, payload)
        assert code == error and message.encode() in reply, (message, code, reply)

    names = [text(2, f"iqn.{number:04}") for number in range(1025)]
    for name in names:
        stack.callback(door.call, DEL_POLICY, name)
    assert [door.call(SET_POLICY, name)[0] for name in names] == [0] * 1024 + [errno.ENOSPC]
    assert door.call(SET_POLICY, names[0] + route)[0] == 0
    assert door.call(GET_POLICY, b"", DUMP)[1].count(b"iqn.") == 1024


@case
def changes_need_privilege_in_the_initial_user_namespace(stack):
    target = stack.enter_context(Model())
    session = stack.enter_context(Own(target))
    port = session.local_port()
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    without = ["setpriv", "--bounding-set=-net_admin"]
    in_own_namespaces = ["unshare", "--user", "--map-root-user", "--net"]
    for prefix in (nobody, without, in_own_namespaces):
        words = ("login", url(target) + "x", f"--initiator={driver.INITIATOR}")
        refused(exits.PERMISSION, "CAP_NET_ADMIN", *words, prefix=prefix)
    for words in (("logout", "--force"), ("reconnect",), ("connection", "add")):
        refused(exits.PERMISSION, "CAP_NET_ADMIN", *words, session.sid, prefix=nobody)
    assert [listed["id"] for listed in ctl("list", prefix=nobody)] == [session.sid]
    assert session.local_port() == port


main()
