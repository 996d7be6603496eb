#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""From open-iscsi to iscsictl, by adoption and by import, with reservations and paths kept."""

import tempfile
from pathlib import Path

from rig import ctl as exits
from rig import driver, front
from rig.ctl import Monitor, ctl, describe, refused
from rig.disk import Fio, round_trip
from rig.iser import link_of, the_module_unloads
from rig.ktap import case, cases, main
from rig.rdma import IserLio
from rig.session import SESSIONS, Session, Sysfs, portal_of
from rig.storage_network import ARRAY, CARDS, ENTER, plug_in
from rig.system import KernelLog, run, wait_for, write
from rig.targets import Lio

SECRET = "initiator-sesame"


def prepare(stack):
    """Gives open-iscsi's iscsiadm, and the flag for a folder of saved sessions."""
    iscsiadm = stack.enter_context(front.open_iscsi())
    stack.callback(ctl, "logout", "--all", "--force")
    return iscsiadm, f"--config={stack.enter_context(tempfile.TemporaryDirectory())}"


def log_in(target, **settings):
    session = Session(target, **settings)
    session.create()
    run("iscsiadm", *session.node, "-o", "update", "-n", "node.startup", "-v", "automatic")
    session.login()
    return session


def reserve(disk):
    """Afterwards only this I_T nexus can use the disk."""
    # LIO writes to this folder even for a reservation that need not survive a power loss.
    Path("/var/target/pr").mkdir(parents=True, exist_ok=True)
    run("sg_persist", "--out", "--register", "--param-sark=0x1234", disk)
    run("sg_persist", "--out", "--reserve", "--param-rk=0x1234", "--prout-type=1", disk)


def use_saved(target, config):
    (listed,) = ctl("login", "--saved", config)
    session = Sysfs()
    session.portal = target
    session.adopt(SESSIONS / f"session{listed['id']}")
    round_trip(session.disk, 4096)
    return session


@case
def adoption_keeps_the_disk_the_connection_and_the_reservation(stack):
    target = stack.enter_context(Lio())
    target.require_chap(userid="host", password=SECRET)
    iscsiadm, config = prepare(stack)
    session = log_in(target, auth="CHAP", username="host", password=SECRET)
    reserve(session.disk)
    port, isid = session.local_port(), describe(session.sid)["isid"]
    with Monitor() as monitor, Fio.endless(session.disk) as fio:
        session.moves()
        (adopted,) = ctl("adopt", config)
        monitor.wait_for("adopted")
        assert (adopted["id"], adopted["owner"], adopted["isid"]) == (session.sid, "kernel", isid)
        assert (session["creator"], session["password"]) == ("-1", "(null)")
        # A new iscsid would log a session of its own in again.
        driver.kill_daemon()
        driver.start_daemon()
        assert "node.startup = manual" in iscsiadm(" ".join(session.node))
        session.moves()
        assert session.local_port() == port and ctl("adopt", config) == []
        driver.kill_daemon()
        session.cut()
        session.wait_for_login(after=port)
        session.moves()
        fio.stop()

    # As at the next boot.
    assert use_saved(target, config).sid == session.sid
    ctl("logout", adopted["saved"], config)
    assert describe(use_saved(target, config).sid)["isid"] == isid


@case
def a_path_that_is_down_is_adopted_once_iscsid_has_stopped(stack):
    target = stack.enter_context(Lio())
    _, config = prepare(stack)
    session = log_in(target)
    enabled = target.group / "enable"
    enabled.write_text("0")
    try:
        wait_for("the loss", lambda: session["state"] != "LOGGED_IN")
        refused(exits.BUSY, "stop iscsid first", "adopt", config)
        driver.kill_daemon()
        assert ctl("adopt", "--no-save", "--timeout=60", config)[0]["saved"] is None
    finally:
        enabled.write_text("1")
    session.wait_for_login()
    round_trip(session.disk)


@case
def an_iser_session_is_adopted(stack):
    target = stack.enter_context(IserLio(link_of(stack, "rxe")))
    _, config = prepare(stack)
    session = log_in(target, iface="iser")
    ctl("adopt", config)
    driver.kill_daemon()
    round_trip(session.disk)
    ctl("reconnect", session.sid)
    round_trip(session.disk)
    assert describe(session.sid)["carrier"] == "iser"


@cases({"from_our_driver": False, "from_the_stock_driver": True})
def an_import_keeps_the_reservation(is_stock, stack):
    target = stack.enter_context(Lio())
    _, config = prepare(stack)

    def import_while_reserved():
        session = log_in(target)
        reserve(session.disk)
        (imported,) = ctl("import", config)
        assert imported["keeps_isid"]
        if not is_stock:
            refused(exits.INVALID, "adopt it, or log it out", "login", "--saved", config)
        session.logout()

    if is_stock:
        with driver.stock():
            import_while_reserved()
    else:
        import_while_reserved()
    use_saved(target, config)


@case
def iscsid_cannot_take_an_inherited_isid(stack):
    target = stack.enter_context(Lio())
    iscsiadm, _ = prepare(stack)
    probe = log_in(target)
    probe.logout()
    # The kernel's session takes the next number, and iscsid's would take the one after that.
    own = stack.enter_context(exits.Own(target, isid=f"00023d{probe.sid + 2:06x}"))
    port, log = own.local_port(), KernelLog()
    probe.update(login_retries=0)
    assert iscsiadm.exit_code(f"{' '.join(probe.node)} -l") != 0
    assert log.lines(f"session {own.sid} has its ISID") and own.local_port() == port
    round_trip(own.disk)


@case
def paths_that_are_bound_by_hardware_address_stay_two(stack):
    plug_in(stack)
    target = stack.enter_context(Lio(address=ARRAY, prefix=ENTER))
    iscsiadm, config = prepare(stack)
    for host, (card, address) in enumerate(CARDS.items(), 2):
        run("ip", "address", "add", f"198.51.100.{host}/24", "dev", card)
        run("ip", "link", "set", card, "up")
        # Otherwise either card would answer for the other's address.
        write(f"/proc/sys/net/ipv4/conf/{card}/arp_ignore", 1)
        write(f"/proc/sys/net/ipv4/conf/{card}/rp_filter", 0)
        iscsiadm(f"-m iface -I {card} -o new")
        iscsiadm(f"-m iface -I {card} -o update -n iface.hwaddress -v {address.upper()}")
        iscsiadm(f"-m node -T {target.name} -p {portal_of(target)},1 -I {card} -o new")
    names = [imported["session"]["name"] for imported in ctl("import", config)]
    sessions = ctl("login", *names, config)
    assert [(one["interface"], one["local"]["address"]) for one in sessions] == [
        ("card0", "198.51.100.2"),
        ("card1", "198.51.100.3"),
    ]


main(tear_down=the_module_unloads)
