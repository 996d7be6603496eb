#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""With IPsec required, nothing leaves in the clear, whatever happens to strongSwan."""

import re
from pathlib import Path

from rig import ctl as exits
from rig import front
from rig.ctl import Own, attempt, ctl, describe, refused, url
from rig.disk import in_background, read_direct, round_trip
from rig.ipsec import ClearText, StrongSwan
from rig.ktap import case, cases, main
from rig.model import Model
from rig.session import Session, portal_of
from rig.storage_network import ARRAY, ENTER, plug_in
from rig.system import KernelLog, load_modules, run, wait_for, write
from rig.targets import Lio

HOST, UNPROTECTED = "198.51.100.2", "198.51.100.9"
GCM, REFUSAL = "rfc4106(gcm(aes))", "IPsec is required"


def network(stack):
    load_modules("xfrm_user", "esp4")
    plug_in(stack)
    run("ip", "address", "add", f"{HOST}/24", "dev", "card0")
    run("ip", "link", "set", "card0", "up")
    run(*ENTER, "ip", "address", "add", f"{UNPROTECTED}/24", "dev", "switch")
    return ClearText(stack, "card0")


def key_managers(stack, mode="transport", cipher="aes128gcm16"):
    theirs = StrongSwan(
        stack, ENTER, local=ARRAY, remote=HOST, start="trap", mode=mode, cipher=cipher
    )
    ours = StrongSwan(stack, local=HOST, remote=ARRAY, start="trap|start", mode=mode, cipher=cipher)
    wait_for("the association", lambda: "INSTALLED" in ours.control("--list-sas"))
    return ours, theirs


def lio(stack):
    return stack.enter_context(Lio(address=ARRAY, prefix=ENTER))


def cipher(session):
    return describe(session.sid)["connections"][0]["ipsec_cipher"]


@case
def without_ipsec_nothing_is_sent(stack):
    capture, target = network(stack), lio(stack)
    for words in (
        ["login", url(target)],
        ["discover", portal_of(target)],
        ["login", "--discover", portal_of(target)],
    ):
        refused(exits.UNREACHABLE, REFUSAL, *words, "--require-ipsec", "--timeout=1")
    assert capture.update().clear == 0

    session = stack.enter_context(Own(target))
    assert cipher(session) is None and capture.update().clear > 0
    assert "not protected" in attempt("status", "--interval=0.1").stdout
    refused(exits.BUSY, "does not require IPsec", "login", url(target), "--require-ipsec")
    refused(exits.UNREACHABLE, REFUSAL, "set", session.sid, "--require-ipsec")


@cases({"transport": "transport", "tunnel": "tunnel"})
def a_session_outlives_its_associations(mode, stack):
    capture, target = network(stack), lio(stack)
    ours, theirs = key_managers(stack, mode)
    assert ctl("discover", portal_of(target), "--require-ipsec")[0]["url"] == url(target)
    session = stack.enter_context(Own(target, "--require-ipsec", ping_interval=1, ping_timeout=2))
    assert (
        cipher(session) == GCM and f"{GCM} (required)" in attempt("status", "--interval=0.1").stdout
    )
    for words in (["--rekey", "--child=iscsi"], ["--terminate", "--ike=array"]):
        ours.control(*words)
        round_trip(session.disk, 65536)

    # The machine's policies go too, so that a plain socket would now send in the clear.
    log = KernelLog()
    ours.stop()
    theirs.stop()
    write = in_background(round_trip, session.disk, 65536)
    wait_for("a refused reconnect", lambda: log.lines(REFUSAL))
    assert not write.done()
    theirs.start()
    ours.start()
    write.result(90)
    assert cipher(session) == GCM and capture.update().clear == 0 and capture.encrypted > 0


def answer_by_another_association():
    """Both ends get its keys. Returns a function that counts the packets that the host decrypts."""
    path = f"src {ARRAY} dst {HOST}"
    name, group = f"{path} proto esp spi 0x1000", "reqid 1000 mode transport"
    for prefix in (ENTER, ()):
        run(*prefix, "ip", *f"xfrm state add {name} {group} aead {GCM} 0x{'5a' * 20} 128".split())
    run(*ENTER, "ip", *f"xfrm policy add {path} dir out tmpl proto esp {group}".split())

    def decrypted():
        state = run("ip", *f"-s xfrm state get {name}".split())
        return int(re.search(r"current:\s+\d+\(bytes\), (\d+)", state)[1])

    return decrypted


@cases({"in_the_clear": False, "by_another_association": True})
def a_foreign_answer_is_not_taken(is_encrypted, stack):
    """The associations stay and the machines' policies go, so only the socket's policy is left."""
    network(stack)
    target = lio(stack)
    managers = key_managers(stack)
    session = stack.enter_context(Own(target, "--require-ipsec", ping_interval=1, ping_timeout=2))
    data = round_trip(session.disk, 4096)
    run("udevadm", "settle")
    log = KernelLog()
    for prefix in (ENTER, ()):
        run(*prefix, "ip", "xfrm", "policy", "flush")
    decrypted = answer_by_another_association() if is_encrypted else None
    answer = in_background(read_direct, session.disk, 0, 4096)
    wait_for("the loss of the connection", lambda: log.lines("connection lost"))
    assert not answer.done()
    if is_encrypted:
        assert decrypted() > 0
        for prefix in (ENTER, ()):
            run(*prefix, "ip", "xfrm", "policy", "flush")
            run(*prefix, "ip", "xfrm", "state", "deleteall", "reqid", 1000)
    for manager in managers:
        manager.stop()
    for manager in reversed(managers):
        manager.start()
    assert answer.result(90) == data


@case
def a_redirect_cannot_lead_out_of_the_association(stack):
    capture = network(stack)
    key_managers(stack)
    target, outside = (
        stack.enter_context(Model(address, ENTER)) for address in (ARRAY, UNPROTECTED)
    )
    target.set(redirects={1: portal_of(outside)})
    refused(exits.UNREACHABLE, REFUSAL, "login", url(target), "--require-ipsec", "--timeout=5")
    assert capture.update().clear == 0 and capture.encrypted > 0


@case
def an_association_that_only_authenticates_is_refused(stack):
    network(stack)
    target = lio(stack)
    key_managers(stack, cipher="aes128gmac")
    refused(exits.UNREACHABLE, REFUSAL, "login", url(target), "--require-ipsec", "--timeout=1")


@case
def a_policy_holds_for_iscsids_sessions(stack):
    capture, target = network(stack), lio(stack)
    ctl("policy", "set", target.name, "--require-ipsec")
    stack.callback(ctl, "policy", "remove", target.name)
    log, session = KernelLog(), Session(target, login_retries=1, login_timeout=2)
    session.create()
    run("iscsiadm", *session.node, "--login", check=False)
    run("iscsiadm", *session.node, "-o", "delete")
    connects = capture.update().handshakes
    assert log.lines(REFUSAL) and capture.update().clear == connects, (
        "more than iscsid's SYNs has left"
    )

    key_managers(stack)
    stack.enter_context(session)
    assert cipher(session) == GCM
    round_trip(session.disk, 65536)
    assert capture.update().clear == connects


@case
def a_policy_holds_for_our_iscsiadm_and_its_discovery(stack):
    capture, target = network(stack), lio(stack)
    iscsiadm, other = stack.enter_context(front.ours()), stack.enter_context(Lio())
    write("/etc/iscsi/iscsid.conf", "discovery.sendtargets.reopen_max = 0\n")
    node = f"-m node -T {target.name} -p {portal_of(target)}"
    discovery = f"-m discovery -t st -p {portal_of(target)}"
    iscsiadm(f"{node} -o new")
    iscsiadm(f"{node} -o update -n node.session.initial_login_retry_max -v 1")
    iscsiadm(f"{node} -o update -n node.conn[0].timeo.login_timeout -v 1")
    ctl("policy", "set", target.name, "--require-ipsec")
    stack.callback(ctl, "policy", "remove", target.name)
    for line in (discovery, f"{node} --login"):
        result = iscsiadm.attempt(line)
        assert result.returncode != 0 and REFUSAL in result.stderr, result
    assert other.name in iscsiadm(f"-m discovery -t st -p {portal_of(other)}")

    damaged = Path("/etc/iscsictl/policies/damaged.toml")
    write(damaged, "version = 1\ntarget =")
    result = iscsiadm.attempt(discovery)
    damaged.unlink()
    assert result.returncode != 0 and str(damaged) in result.stderr, result
    assert capture.update().clear == 0

    key_managers(stack)
    stack.callback(iscsiadm.attempt, f"{node} --logout")
    assert target.name in iscsiadm(discovery)
    iscsiadm(f"{node} --login")
    assert capture.update().clear == 0 and capture.encrypted > 0


main()
