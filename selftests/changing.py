#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Changing a live session with iscsictl set, and telling a monitor how it is."""

import json
import mmap
import os
import re
import subprocess
import tempfile
from pathlib import Path

from rig import ctl as exits
from rig.ctl import UP, Own, attempt, chap, ctl, refused, url, wait_for_connections
from rig.disk import Fio, round_trip, scribbling_on
from rig.ktap import case, cases, main
from rig.model import Model, Relay, redirect
from rig.session import Session, portal_at, portal_of
from rig.system import KernelLog, read, run, wait_for
from rig.targets import Lio, Tgt
from rig.udev import install_udev_rules

OLD, NEW = "the-old-sesame", "the-new-sesame"
DIGESTS = {"HeaderDigest": "CRC32C,None", "DataDigest": "CRC32C,None"}


def saved_session(stack, target, *words, **how):
    """Also gives the flag that names its folder, and its file."""
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    config = f"--config={folder}"
    session = stack.enter_context(Own(target, config, "--save", "--name=data", *words, **how))
    file = Path(folder, "sessions/data.toml")
    file.write_text("# my comment\n" + file.read_text())
    return session, config, file


def under_load(stack, session):
    fio = stack.enter_context(Fio.endless(session.disk, iodepth=4, size="2m"))
    session.moves()
    return fio


def survives_a_cut(session):
    port = session.local_port()
    session.cut()
    session.wait_for_login(after=port)
    session.moves()


@case
def timeouts_and_the_queue_depth_change_without_a_login(stack):
    session, config, file = saved_session(stack, stack.enter_context(Tgt()))
    values = {"recovery_timeout": -1, "queue_depth": 7, "ping_interval": 9, "abort_timeout": 11}
    (now,) = ctl(config, "set", "data", *exits.flags(**values))
    assert {key: now["settings"][key] for key in values} == values
    assert now["statistics"]["logins"] == 1 and now["settings"]["ping_timeout"] == 5
    assert [session[name] for name in ("recovery_tmo", "recv_tmo", "abort_tmo")] == [
        "off",
        "9",
        "11",
    ]
    assert read(session.block / "device/queue_depth") == "7"
    assert ctl(config, "saved")[0]["settings"] == values and read(file).startswith("# my comment")


@case
def a_secret_is_rotated_and_a_wrong_one_changes_nothing(stack):
    target = stack.enter_context(Lio())
    target.require_chap(userid="host", password=OLD)
    words, secret = chap(OLD)
    session, config, file = saved_session(stack, target, *words, stdin=secret)
    fio, before, log = under_load(stack, session), read(file), KernelLog()
    command = [config, "set", "data", "--queue-depth=3", *words]
    refused(exits.AUTHENTICATION, "the old settings stay", *command, stdin=NEW)
    session.moves()
    now = session.describe()
    assert now["settings"]["queue_depth"] != 3 and now["withheld"] == [] and read(file) == before
    survives_a_cut(session)

    target.require_chap(password=NEW)
    ctl(*command, stdin=NEW)
    assert NEW in read(file) and OLD not in read(file)
    survives_a_cut(session)

    # An edited file is taken up too, also by a session that its old secret has locked out.
    target.require_chap(password=OLD)
    file.write_text(file.read_text().replace(NEW, OLD))
    session.cut()
    wait_for("the refusal", lambda: (session.describe()["error"] or {}).get("login_status"))
    assert "iscsictl set" in attempt(config, "login", "data", "--timeout=1").stderr
    ctl(config, "set", "data")
    session.moves()
    fio.stop()
    assert not log.lines("sesame")


@case
def a_binary_secret_works_in_flags_files_and_changes(stack):
    target = stack.enter_context(Lio())
    target.require_chap(userid="host")
    for secret in (bytes(range(0xF0, 0x100)), bytes(range(0x80, 0x90))):
        (target.acl / "auth/password").write_bytes(secret)
        words, text = chap(f"0x{secret.hex()}")
        if secret[0] == 0xF0:
            refused(
                exits.AUTHENTICATION, "--chap-secret-hex", "login", url(target), *words, stdin=text
            )
            session, config, file = saved_session(
                stack, target, *words, "--chap-secret-hex", stdin=text
            )
        else:
            ctl(config, "set", "data", *words, "--chap-secret-hex", stdin=text)
        assert secret.hex() in read(file)
    ctl("logout", session.sid)
    stack.callback(ctl, "logout", "--all")
    assert ctl(config, "login", "data")[0]["negotiated"]["chap_algorithm"]


@cases({"lio": Lio, "tgt": Tgt})
def a_made_secret_is_accepted(make, stack):
    target, (ours, theirs) = stack.enter_context(make()), (ctl("secret")["secret"] for _ in "12")
    if make is Lio:
        target.require_chap(
            userid="host", password=ours, userid_mutual="array", password_mutual=theirs
        )
    else:
        target.require_chap(("host", ours), ("array", theirs))
    words, secrets = chap(ours, theirs)
    assert stack.enter_context(Own(target, *words, stdin=secrets)).first["negotiated"][
        "mutual_chap"
    ]


@case
def digests_come_on_under_pages_that_keep_changing(stack):
    session = stack.enter_context(Own(stack.enter_context(Tgt(**DIGESTS)), data_digest="never"))
    assert read(session.block / "queue/stable_writes") == "0"
    fio = under_load(stack, session)
    (now,) = ctl("set", session.sid, "--header-digest=require", "--data-digest=require")
    assert now["negotiated"]["data_digest"] and now["negotiated"]["header_digest"]
    session.moves()
    fio.stop()
    # The disk has not asked for stable writes, so a filesystem may do this.
    memory = mmap.mmap(-1, 1 << 20)
    with (
        open(os.open(session.disk, os.O_WRONLY | os.O_DIRECT), "wb", 0) as disk,
        scribbling_on(memory),
    ):
        for _ in range(10):
            os.pwrite(disk.fileno(), memory, 0)
    assert session.describe()["statistics"]["logins"] == 2


@case
def a_digest_that_the_target_refuses_is_given_up(stack):
    session = stack.enter_context(Own(stack.enter_context(Tgt())))
    fio = under_load(stack, session)
    refused(exits.LOGIN, "the old settings stay", "set", session.sid, "--data-digest=require")
    session.moves()
    fio.stop()
    assert session.describe()["settings"]["data_digest"] == "allow"
    assert "refused" in attempt("status", "--interval=0.1").stdout


@case
def a_session_moves_to_another_portal_unless_that_is_dead(stack):
    target = stack.enter_context(Lio(MaxConnections=4))
    second, third = (target.add_portal(f"127.0.0.{host}") for host in (2, 3))
    session, config, _ = saved_session(stack, target)
    disk, fio = session.disk, under_load(stack, session)
    dead = portal_of(portal_at("127.0.0.9", target))
    refused(exits.UNREACHABLE, "ECONNREFUSED", config, "set", "data", f"--move-to={dead}")
    session.moves()
    assert (
        session.describe()["url"] == url(target) and session["persistent_address"] == target.address
    )
    (now,) = ctl(
        config, "set", "data", f"--move-to={portal_of(second)}", f"--portal={portal_of(third)}"
    )
    assert now["url"] == ctl(config, "saved")[0]["url"] == url(second)
    peers = [each["peer"]["address"] for each in wait_for_connections(session, UP, UP).values()]
    assert peers == [second.address, third.address] and now["disks"][0]["device"] == str(disk)
    fio.stop()

    # The listing also follows a move by connections.
    ctl("connection", "remove", session.sid, 0)
    assert session.describe()["url"] == url(third)
    round_trip(disk)


def give_name(stack, address):
    """Gives the name "array.test" to an address, for the rest of the case."""
    hosts = Path("/etc/hosts")
    others = re.sub(r".* array.test\n", "", hosts.read_text())
    stack.callback(hosts.write_text, others)
    hosts.write_text(f"{others}{address} array.test\n")


@case
def a_host_name_is_resolved_again_when_the_array_has_moved(stack):
    install_udev_rules(stack)
    target = stack.enter_context(Tgt(address="127.0.0.2"))
    give_name(stack, target.address)
    session = stack.enter_context(Own(portal_at("array.test", target)))
    fio = under_load(stack, session)
    target.add_portal("127.0.0.3")
    target.admin("portal", "delete", "--param", f"portal={portal_of(target)}")
    give_name(stack, "127.0.0.3")
    survives_a_cut(session)
    fio.stop()
    assert (session["address"], session["persistent_address"]) == ("127.0.0.3", "array.test")


@case
def a_redirect_to_a_host_name_is_followed(stack):
    target = stack.enter_context(Lio(address="127.0.0.2"))
    target.add_portal("127.0.0.3")
    give_name(stack, target.address)
    relay = stack.enter_context(Relay(stack.enter_context(Model())))
    relay.name = target.name
    relay.rules(redirect(portal_at("array.test", target), times=None))
    session = stack.enter_context(Own(relay))
    assert session["address"] == "127.0.0.2"

    install_udev_rules(stack)
    fio = under_load(stack, session)
    give_name(stack, "127.0.0.3")
    route = ["unreachable", "127.0.0.2", "table", "local"]
    run("ip", "route", "add", *route)
    stack.callback(run, "ip", "route", "delete", *route)
    survives_a_cut(session)
    fio.stop()
    assert session["address"] == "127.0.0.3"


@case
def what_cannot_be_changed_is_refused(stack):
    target = stack.enter_context(Tgt())
    session = stack.enter_context(Session(target))
    refused(exits.INVALID, "adopt the session", "set", session.sid, "--ping-interval=1")
    refused(exits.INVALID, "a new session", "set", session.sid, "--commands=1")
    refused(exits.INVALID, "nothing is to be set", "set", session.sid)


def metrics(config):
    """promtool is too slow for a guest, and checks the same code on the host."""
    families = ctl(config, "metrics")
    text = attempt(config, "metrics").stdout
    assert {line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")} == set(
        families
    )
    return {name.removeprefix("iscsi_"): each["samples"] for name, each in families.items()}


def check(config, code, text):
    result = attempt(config, "check")
    assert result.returncode == code and text in result.stdout, result
    assert len(result.stdout.splitlines()) == 1


@case
def a_monitor_is_told_of_each_kind_of_outage(stack):
    target = stack.enter_context(Tgt())
    session, config, _ = saved_session(stack, target)
    check(config, 0, "ISCSI OK: 1 session")
    log = KernelLog()
    target.kill()
    wait_for("a named error", lambda: log.lines("connection refused (ECONNREFUSED)"))
    check(config, 2, "is down")
    assert metrics(config)["session_up"][0]["value"] == 0
    target.start()
    session.wait_for_login()
    found = metrics(config)
    assert [found[f"session_{name}"][0]["value"] for name in ("up", "reconnects_total")] == [1, 1]
    assert found["session_up"][0]["labels"]["target"] == target.name
    assert found["connection_failures_total"][0]["value"] > 1
    ctl("logout", session.sid)
    check(config, 2, "the saved session data is not there")
    assert metrics(config)["saved_session_present"][0]["value"] == 0
    command = ["setpriv", "--reuid=65534", "iscsictl", config, "--json", "check"]
    result = subprocess.run(command, capture_output=True)
    assert result.returncode == 3 and json.loads(result.stdout)["status"] == "unknown", result


@case
def connections_have_their_own_metrics_and_a_lost_one_is_a_warning(stack):
    target = stack.enter_context(Model(latency_ms=0))
    session, config, _ = saved_session(stack, target, connections=2, placement="round-robin")
    Fio(session.disk, size="1m").finish()
    run("udevadm", "settle")
    found = metrics(config)
    (whole,), parts = (
        [sample["histogram"] for sample in found[f"{kind}_latency_seconds"]]
        for kind in ("session", "connection")
    )
    assert len(parts) == 2 and all(part["count"] and part["sum"] for part in parts)
    assert whole["count"] == sum(part["count"] for part in parts)
    dead = portal_of(portal_at("127.0.0.9", target))
    attempt("connection", "add", session.sid, f"--portal={dead}", "--keep-trying", "--timeout=1")
    check(config, 1, "WARNING: connection 2 of session")


main()
