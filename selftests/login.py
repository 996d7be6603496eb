#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The module, and everything that iscsid does with it."""

import errno
import socket
import subprocess
from pathlib import Path

from rig import driver, netlink
from rig.disk import Fio, read_direct, round_trip
from rig.ktap import case, cases, main
from rig.model import LOGIN_RESPONSE, Model, Relay, rule
from rig.session import SESSIONS, Session
from rig.system import KernelLog, add_link_local, read, run, wait_for, write
from rig.targets import Lio, Tgt

CHAP = {"auth": "CHAP", "username": "initiator", "password": "initiator-secret"}
MUTUAL = {"username_in": "target", "password_in": "the-target-secret"}


def login_status(session):
    return subprocess.run(["iscsiadm", *session.node, "--login"], capture_output=True).returncode


@case
def refuses_beside_the_stock_driver(stack):
    log = KernelLog()
    stack.enter_context(driver.stock())
    assert "busy" in run("insmod", driver.MODULE, check=False)
    assert log.lines("the stock iscsi_tcp driver is loaded") and not driver.OURS.exists()


@case
def module_parameters(stack):
    log = KernelLog()
    driver.unload()
    for bad, message in (("max_lun=0", "at least 1"), ("can_queue=10241", "at most 10240")):
        assert "Invalid" in run("insmod", driver.MODULE, bad, check=False)
        assert log.lines(message)
    driver.load("max_lun=2", "recv_from_iscsi_q=1", "debug_iscsi_tcp=1")
    stack.callback(driver.unload)
    session = stack.enter_context(Session(stack.enter_context(Model(luns=4))))
    assert session.luns() == [0, 1, 2]
    assert read(driver.OURS / "parameters/recv_from_iscsi_q") == "Y"
    assert log.lines(f"session{session.sid}: logged in")
    round_trip(session.disk)
    assert "in use" in run("rmmod", driver.OURS.name, check=False)


@case
def chap_with_lio(stack):
    target = stack.enter_context(Lio())
    target.require_chap(userid=CHAP["username"], password=CHAP["password"])
    log = KernelLog()
    session = stack.enter_context(Session(target, **CHAP))
    round_trip(session.disk)
    session.logout()
    target.require_chap(userid_mutual=MUTUAL["username_in"], password_mutual=MUTUAL["password_in"])
    session.update(**MUTUAL)
    session.login()
    assert session["password_in"] == MUTUAL["password_in"]
    session.logout()
    session.update(password="not-the-right-one")
    assert login_status(session) == 24
    assert not log.lines("secret")


@case
def mutual_chap_with_tgt(stack):
    target = stack.enter_context(Tgt())
    target.require_chap((CHAP["username"], CHAP["password"]), tuple(MUTUAL.values()))
    round_trip(stack.enter_context(Session(target, **CHAP, **MUTUAL)).disk)


@case
def long_chap_challenge(stack):
    target = stack.enter_context(Model(chap=[CHAP["password"], 1024]))
    round_trip(stack.enter_context(Session(target, **CHAP)).disk)


@case
def redirect(stack):
    # tgt does not redirect to its own address, whatever the port.
    first, second = stack.enter_context(Tgt()), stack.enter_context(Model("127.0.0.2"))
    first.set(RedirectAddress=second.address, RedirectPort=second.port, RedirectReason="Temporary")
    first.first_lun = second.first_lun
    session = stack.enter_context(Session(first))
    assert (session["port"], session["persistent_port"]) == (str(second.port), str(first.port))
    data, port = round_trip(session.disk), session.local_port()
    second.cut()
    session.wait_for_login(after=port)
    assert read_direct(session.disk, 0, len(data)) == data


@cases({"loopback": ("::1", 0), "link_local": ("fe80::1%scoped", 0xFE80)})
def ipv6(row, stack):
    address, prefix = row
    if prefix:
        add_link_local(stack)
    target = stack.enter_context(Lio(address=address))

    def describe(session):
        names = ("address", "persistent_address", "port")
        links = [link.name for link in Path("/dev/disk/by-path").glob(f"*{target.name}*")]
        return [session[name] for name in names] + links

    with driver.stock(), Session(target) as session:
        expected = describe(session)
    session = stack.enter_context(Session(target))
    assert describe(session) == expected
    assert session["address"] == f"{prefix:04x}:" + "0000:" * 6 + "0001"
    port = session.local_port()
    session.cut()
    session.wait_for_login(after=port)
    assert describe(session) == expected
    round_trip(session.disk)


@case
def iface_binding(stack):
    iface = ["iscsiadm", "-m", "iface", "-I", "bound"]
    run(*iface, "-o", "new")
    stack.callback(run, *iface, "-o", "delete")
    run(*iface, "-o", "update", "-n", "iface.net_ifacename", "-v", "lo")
    session = stack.enter_context(Session(stack.enter_context(Lio()), iface="bound"))
    assert session["ifacename"] == "bound"
    assert read(f"/sys/class/iscsi_host/{session.host.name}/netdev") == "lo"
    assert f"%lo:{session['local_port']}" in run("ss", "-tn")
    round_trip(session.disk)


@case
def iscsid_restart(stack):
    target = stack.enter_context(Model(chap=[CHAP["password"], 16]))
    session = stack.enter_context(Session(target, **CHAP))
    fio, port = stack.enter_context(Fio.endless(session.disk)), session.local_port()
    stack.callback(driver.start_daemon)
    driver.kill_daemon()
    target.announce(0)
    wait_for("I/O without iscsid", lambda: target.report()["executed"].get("42", 0) > 200)
    assert session.local_port() == port
    driver.start_daemon()
    session.wait_for_login(after=port)
    fio.stop()
    assert target.report()["logins"] == 2


@case
def manual_scan(stack):
    session = stack.enter_context(Session(stack.enter_context(Lio(luns=3)), scan="manual"))
    assert session.luns() == []
    write(f"/sys/class/scsi_host/{session.host.name}/scan", "0 0 2")
    assert session.luns() == [2]
    wait_for("the link", session.link(2).exists)
    round_trip(session.link(2))


@case
def many_luns(stack):
    session = stack.enter_context(Session(stack.enter_context(Model(luns=300)), scan="manual"))
    # From 256 on, LUNs are in flat space addressing.
    luns = [*range(12), 255, 0x4000 + 256, 0x4000 + 299]
    for lun in luns:
        write(f"/sys/class/scsi_host/{session.host.name}/scan", f"0 0 {lun}")
    assert session.luns() == luns

    def disks():
        found = list((session.path / "device").glob("target*/*/block/*"))
        return len(found) == len(luns) and [Path("/dev", disk.name) for disk in found]

    written = {disk: round_trip(disk, 4096) for disk in wait_for("the disks", disks)}
    assert all(read_direct(disk, 0, 4096) == data for disk, data in written.items())


@case
def pings_both_ways(stack):
    target = stack.enter_context(Lio())
    write(target.acl / "attrib/nopin_timeout", 3)
    write(target.acl / "attrib/nopin_response_timeout", 3)
    for interval in (0, 1):
        with Session(target, ping_interval=interval) as session:
            port = session.local_port()
            wait_for("pings", lambda: session.stats()["noprx_pdus"] >= 2)
            assert session.stats()["noptx_pdus"] >= 2 and session.local_port() == port


@case
def asynchronous_messages(stack):
    target = stack.enter_context(Model())
    session = stack.enter_context(Session(target))
    target.set(blocks=20000)
    target.announce(0)
    wait_for("iscsid's rescan", lambda: read(session.block / "size") == "20000")
    fio, port = stack.enter_context(Fio.endless(session.disk)), session.local_port()
    wait_for("I/O", lambda: "42" in target.report()["executed"])
    target.announce(1)
    session.wait_for_login(after=port)
    fio.stop()
    assert session.stats()["logoutrsp_pdus"] == 1


@case
def broken_login_responses(stack):
    relay = stack.enter_context(Relay(stack.enter_context(Model())))
    session = stack.enter_context(Session(relay, login_timeout=2))
    faults = [[{"cut": 0}], [{"cut": 24}], [{"cut": 100}], [{"delay": 300}, {"cut": 47}]]
    faults += [[{"stall": 0}], [{"stall": 60}]]
    relay.rules(*(rule(LOGIN_RESPONSE, *actions) for actions in faults))
    data, port = round_trip(session.disk), session.local_port()
    relay.cut()
    session.wait_for_login(after=port)
    assert relay.report()["hits"] == [1] * len(faults)
    assert read_direct(session.disk, 0, len(data)) == data
    session.logout()

    relay.rules(rule(LOGIN_RESPONSE, {"cut": 24}, times=None))
    session.update(login_retries=1)
    assert login_status(session) != 0
    driver.wait_until_unused()
    assert not list(SESSIONS.iterdir())
    relay.rules()
    session.login()


@case
def a_target_number_out_of_range(stack):
    log = KernelLog()
    with Model(max_recv_segment=100) as target, Session(target) as session:
        round_trip(session.disk, 4096)
    # A segment this short cannot hold a word.
    session = Session(stack.enter_context(Model(max_recv_segment=3)), login_retries=0)
    session.create()
    stack.callback(session.__exit__)
    assert login_status(session) != 0
    assert log.lines("MaxRecvDataSegmentLength=3 is out of range")


@case
def raw_netlink(stack):
    log, target = KernelLog(), stack.enter_context(Model())
    door = stack.enter_context(netlink.Netlink())
    sid = door.create_session()
    stack.callback(door.destroy_session, sid)
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        assert door.bind(sid, datagrams) == -errno.EINVAL

    login = netlink.login_header()
    for count in (1, 2):
        # The second bind has no stop before it.
        connected = stack.enter_context(socket.create_connection((target.address, target.port)))
        assert door.bind(sid, connected) == 0
        assert door.send_pdu(sid, login[:47]) == -errno.EINVAL
        assert door.send_pdu(sid, login[:7] + b"\x08" + login[8:], b"A=1\0") == -errno.EINVAL
        assert door.send_pdu(sid, b"\x01" + login[1:]) == -errno.EINVAL
        assert door.send_pdu(sid, login) == 0
        wait_for("the login", lambda count=count: target.report()["logins"] == count)

    assert door.set(sid, netlink.PARAM_TARGET_NAME, b"n" * 256) == 0
    assert door.set(sid, netlink.PARAM_TARGET_NAME, b"m" * 257) == -errno.EINVAL
    assert door.set(sid, netlink.PARAM_PASSWORD, b"s" * 4000) == -errno.EINVAL
    assert door.set(sid, netlink.PARAM_MAX_XMIT, b"99999999999") == -errno.EINVAL
    assert read(SESSIONS / f"session{sid}/targetname") == "n" * 256
    assert log.lines("ISCSI_PARAM_PASSWORD: longer than 256 bytes") and not log.lines("ssss")


main()
