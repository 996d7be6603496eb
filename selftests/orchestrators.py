#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What kubelet, os-brick, Proxmox and Longhorn run, and what they read of the answers."""

import json
import re
from pathlib import Path

from rig import driver, front
from rig.disk import round_trip
from rig.installed import installed
from rig.ktap import case, cases, main
from rig.session import SESSIONS, portal_of
from rig.system import read, run, wait_for, write
from rig.targets import Lio, Tgt

SECRET = "a-secret-of-16-b"
EXISTS, NO_OBJECTS = 15, 21
OS_BRICK_PYTHON = "/lab/os-brick/bin/python"

PROGRAMS = {"open_iscsi": front.open_iscsi, "ours": front.ours, "container": front.in_container}


def start(program, stack, make_target, **options):
    """Gives the iscsiadm, a target that it can reach, and the options for that target's node."""
    iscsiadm = stack.enter_context(program())
    target = stack.enter_context(make_target(address=iscsiadm.address, **options))
    stack.callback(iscsiadm.attempt, "-m session -u")
    return iscsiadm, target, f"-m node -T {target.name} -p {portal_of(target)}"


def use_disk(target, lun):
    link = Path(f"/dev/disk/by-path/ip-{portal_of(target)}-iscsi-{target.name}-lun-{lun}")
    wait_for("the link", link.exists)
    data = round_trip(link, 65536)
    assert target.files[lun - target.first_lun].read_bytes().startswith(data)
    return Path("/sys/block", link.resolve().name, "device")


@cases(PROGRAMS)
def kubelet(program, stack):
    iscsiadm, target, node = start(program, stack, Lio, luns=3)
    target.require_chap(userid="host", password=SECRET)
    node += " -I default"
    assert "iface.transport_name = tcp" in iscsiadm("-m iface -I default -o show")
    database = f"-m discoverydb -t sendtargets -p {portal_of(target)} -I default"
    iscsiadm(f"{database} -o new")
    iscsiadm(f"{database} -o update -n discovery.sendtargets.auth.authmethod -v None")
    assert target.name in iscsiadm(f"{database} --discover")
    for key, value in (("authmethod", "CHAP"), ("username", "host"), ("password", SECRET)):
        iscsiadm(f"{node} -o update -n node.session.auth.{key} -v {value}")
    iscsiadm(f"{node} -o update -n node.session.scan -v manual")
    iscsiadm(f"{node} --login")
    iscsiadm(f"{node} -o update -n node.startup -v manual")

    (host,) = Path("/sys/class/iscsi_host").iterdir()
    (session,) = host.glob("device/session*")
    assert read(session / "iscsi_session" / session.name / "targetname") == target.name
    (connection,) = session.glob("connection*/iscsi_connection/connection*")
    for prefix in ("", "persistent_"):
        address, port = (read(connection / f"{prefix}{name}") for name in ("address", "port"))
        assert f"{address}:{port}" == portal_of(target)
    write(f"/sys/class/scsi_host/{host.name}/scan", "0 0 1")
    device = use_disk(target, 1)
    assert len(list(session.glob("target*/*:*:*:*"))) == 1

    write(device / "delete", 1)
    iscsiadm(f"{node} --logout")
    iscsiadm(f"{node} -o delete")
    iscsiadm(f"{database} -o delete")
    wait_for("the host to go", lambda: not host.exists())


@cases(PROGRAMS)
def os_brick(program, stack):
    iscsiadm, target, node = start(program, stack, Lio, luns=3)
    assert iscsiadm.exit_code(node) == NO_OBJECTS
    assert "default tcp," in iscsiadm("-m iface")
    iscsiadm(f"{node} --interface default --op new")
    iscsiadm(f"{node} --op update -n node.session.scan -v manual")
    assert iscsiadm.exit_code("-m session") == NO_OBJECTS
    iscsiadm(f"{node} --login")
    assert iscsiadm.exit_code(f"{node} --login") in (0, EXISTS)
    iscsiadm(f"{node} --op update -n node.startup -v automatic")
    assert iscsiadm.exit_code("-m discoverydb -o show -P 1") == 0

    transport, sid, portal, name, *_ = iscsiadm("-m session").split()
    assert (transport, portal, name) == ("tcp:", f"{portal_of(target)},1", target.name)
    (session,) = Path("/sys/class/iscsi_host").glob(f"host*/device/session{sid.strip('[]')}")
    write(f"/sys/class/scsi_host/{session.parents[1].name}/scan", "- - 2")
    device = use_disk(target, 2)
    assert read(device / "wwid").startswith("naa.6001405")

    write(device / "delete", 1)
    iscsiadm(f"{node} --op update -n node.startup -v manual")
    iscsiadm(f"{node} --logout")
    assert iscsiadm.exit_code(f"{node} --logout") == NO_OBJECTS
    iscsiadm(f"{node} --op delete")


@case
def the_real_os_brick(stack):
    iscsiadm, target, _ = start(front.ours, stack, Lio, luns=3)
    target.require_chap(userid="host", password=SECRET)
    volume = {"target_iqn": target.name, "target_portal": portal_of(target), "target_lun": 2}
    volume |= {"auth_method": "CHAP", "auth_username": "host", "auth_password": SECRET}
    client = Path(__file__).with_name("rig") / "os_brick_client.py"
    run(OS_BRICK_PYTHON, "-P", client, json.dumps(volume), "written by Nova", timeout=500)
    assert target.files[2].read_bytes().startswith(b"written by Nova")
    assert [iscsiadm.exit_code(f"-m {mode}") for mode in ("session", "node")] == [NO_OBJECTS] * 2


@cases(PROGRAMS)
def proxmox(program, stack):
    iscsiadm, target, _ = start(program, stack, Tgt)
    node = f"--mode node --targetname {target.name}"
    found = iscsiadm(f"--mode discovery --type sendtargets --portal {portal_of(target)}")
    assert f"{portal_of(target)},1 {target.name}" in found and found in iscsiadm("--mode node")
    iscsiadm(f"{node} --op update --name node.session.initial_login_retry_max --value 0")
    iscsiadm(f"{node} --login")

    listed = re.match(r"tcp:\s+\[(\d+)\]\s+(\S+),\S+\s+(\S+)", iscsiadm("--mode session"))
    sid, portal, name = listed.groups()
    session = SESSIONS / f"session{sid}"
    assert (portal, name, read(session / "targetname")) == (portal_of(target), *[target.name] * 2)
    assert read(session / "state") == "LOGGED_IN"
    use_disk(target, 1)
    target.admin("logicalunit", "new", "--tid=1", "--lun=2", "--bstype=null", "-b", "null")
    iscsiadm(f"--mode session --sid {sid} --rescan")
    wait_for("the new disk", lambda: list(session.glob("device/target*/*:0:0:2/block/sd*")))

    iscsiadm(f"{node} --logout")
    wait_for("the session to go", lambda: not session.exists())


@cases(PROGRAMS)
def longhorn(program, stack):
    """Its `modprobe iscsi_tcp` needs the rules that the package installs."""
    stack.enter_context(installed())("iscsi_tcp")
    run("grep", "-w", "^iscsi_tcp", "/proc/modules")
    iscsiadm, target, node = start(program, stack, Tgt)
    assert driver.OURS.exists() and "iscsiadm version" in iscsiadm("--version")

    assert target.name in iscsiadm(f"-m discovery -t sendtargets -p {portal_of(target)}")
    assert f"node.name = {target.name}" in iscsiadm(f"{node} -o show")
    iscsiadm(f"{node} -o update -n node.session.err_timeo.abort_timeout -v 20")
    iscsiadm(f"{node} --login")
    assert target.name in iscsiadm("-m session")
    device = use_disk(target, 1)
    pattern = rf"Target: {re.escape(target.name)}\b.*Lun: 1\s+Attached scsi disk (\w+)"
    assert re.search(pattern, iscsiadm("-m session -P 3"), re.DOTALL)[1] == device.parent.name
    write(device / "timeout", 120)
    (session,) = SESSIONS.iterdir()
    assert (read(device / "timeout"), read(session / "abort_tmo")) == ("120", "20")

    iscsiadm(f"{node} --rescan")
    iscsiadm(f"{node} --logout")
    iscsiadm(f"{node} -o delete")
    wait_for("the session to go", lambda: not session.exists())


main()
