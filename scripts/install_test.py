#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in the lab's root: installs into a clean Debian, and boots it. Arguments pick checks."""

import json
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from installation.machine import GATEWAY, OUTSIDE, Machine, booted, own_network
from installation.root import APT, PATIENCE, RELEASE, Root, clean_root

from rig.driver import INITIATOR
from rig.system import read, run, wait_for
from rig.targets import MIB, Tgt

IMAGE_SIZE = 4096 * MIB
MODULES = ["iscsi_tcp_rs", "ib_iser_rs"]
UNITS = "iscsictl.service iscsictl-policy.service"
SAVED = "/etc/iscsictl/sessions/data.toml"
FALLBACK_LINE = "iscsi-rs: cannot load iscsi_tcp_rs, so loading the stock iscsi_tcp"

# The check of the packages leaves this for those that boot.
installed = Root("installed")


def initramfs_listing(root: Root) -> str:
    return root.run(f"lsinitramfs /boot/initrd.img-{RELEASE}")


def assert_installed(root: Root) -> None:
    listing = initramfs_listing(root)
    for name in MODULES:
        assert "/updates/dkms/" in root.run(f"modinfo -k {RELEASE} --filename {name}")
        assert f"/{name}.ko" in listing and f"/{name.removesuffix('_rs')}.ko" in listing
    assert root.run(f"systemctl is-enabled {UNITS}").split() == ["enabled"] * 2
    assert list((root / "/usr/share/man/man8").glob("iscsictl.8*"))
    assert "doctor" in read(root / "/usr/share/bash-completion/completions/iscsictl")
    assert "doctor" in root.run("iscsictl --help")


def assert_removed(root: Root) -> None:
    left = root.run("find /etc /usr /var/lib/dkms -name '*iscsi[-_]*rs*' -o -name 'iscsictl*'")
    assert left.split() == ["/etc/iscsictl"] and (root / SAVED).exists(), left
    assert not re.search(r"iscsi-rs|_rs\.ko", initramfs_listing(root))


def save_session(root: Root, portal: str, name: str) -> None:
    root.write(SAVED, f'version = 1\nportal = "{portal}"\ntarget = "{name}"\n')
    (root / SAVED).chmod(0o600)


def packages(_stack: ExitStack) -> None:
    """With their dependencies alone. A kernel that they cannot be built for then installs too."""
    run("scripts/lab.d/deb", timeout=PATIENCE)
    root = clean_root().copy(installed.path.name)
    root.run(f"cp /mnt/build/*.deb /opt && {APT} install /opt/*.deb")
    assert_installed(root)
    root.run(f"""
        {APT} install linux-image-amd64 linux-headers-amd64 dracut-core dracut-network iproute2
        apt-get clean
    """)


def clone(stack: ExitStack) -> None:
    """Follows the manual, with what has been committed."""
    root = clean_root().copy("clone")
    stack.callback(root.remove)
    manual = read("Documentation/install.rst").replace("\\\n", "")
    (needed,) = re.findall(r"apt install (git .*)", manual)
    if (settings := Path("/lab/cargo/config.toml")).exists():
        root.write("/root/.cargo/config.toml", read(settings))
    root.run(f"""
        {APT} install {needed}
        git config --global safe.directory '*'
        git clone file:///mnt /root/iscsi-rs
        CARGO_HTTP_CAINFO=/etc/machine-ca.crt make -C /root/iscsi-rs install
    """)
    assert_installed(root)
    save_session(root, OUTSIDE, "iqn.2026-01.org.example:disks")
    root.run("make -C /root/iscsi-rs uninstall")
    assert_removed(root)


def doctor(machine: Machine, exit_code: int = 0) -> tuple[list[str | None], list[str]]:
    """The live drivers, and the kinds of obstacle."""
    report = json.loads(machine.run("iscsictl doctor --json 2>/dev/null", exit_code))
    drivers = [transport["driver"] for transport in report["transports"]]
    return drivers, [obstacle["kind"] for obstacle in report["obstacles"]]


def outside_target(stack: ExitStack, size: int) -> Tgt:
    stack.enter_context(own_network())
    target = stack.enter_context(Tgt(size))
    target.add_portal(OUTSIDE)
    return target


def logins(target: Tgt) -> list[str]:
    return re.findall(r"Session: (\d+)", target.admin("conn", "show", "--tid=1"))


def assert_clean(image: Path, file: str, text: str) -> None:
    assert "needs_recovery" not in run("dumpe2fs", "-h", image)
    run("e2fsck", "-fn", image)
    assert text in run("debugfs", "-R", f"cat {file}", image)


def switch_over(stack: ExitStack) -> None:
    """Removal, an installation beside a live session, and a boot with a saved session."""
    root = installed.copy("switch")
    stack.callback(root.remove)
    target = outside_target(stack, 64 * MIB)
    run("mkfs.ext4", "-qF", "-L", "data", target.files[0])
    portal = f"{OUTSIDE}:{target.port}"
    save_session(root, portal, target.name)
    # Building is too slow under emulation, so the guest's DKMS takes the modules built before.
    root.run(f"""
        for name in {" ".join(MODULES)}; do
            xzcat $(modinfo -k {RELEASE} --filename $name) >/opt/$name.ko
        done
        {APT} purge iscsi-rs-dkms iscsictl
    """)
    assert_removed(root)
    root.write("/etc/dkms/iscsi-rs.conf", 'MAKE[0]="mkdir build && cp /opt/*.ko build && true"\n')
    root.write("/etc/initramfs-tools/update-initramfs.conf", "update_initramfs=no\n")
    (root / "/usr/sbin/policy-rc.d").unlink()
    disk = Path(stack.enter_context(tempfile.NamedTemporaryFile()).name)
    run("truncate", "-s", IMAGE_SIZE, disk)
    root.format(disk)
    boot = partial(booted, root / f"/boot/vmlinuz-{RELEASE}", root / f"/boot/initrd.img-{RELEASE}")

    with boot(disk=disk) as machine:
        node = f"iscsiadm -m node -T {target.name} -p {portal}"
        machine.run(f"{node} -o new && {node} --login")
        machine.run("udevadm wait /dev/disk/by-label/data && mount LABEL=data /srv")
        before = logins(target)
        machine.run("echo before >/srv/file && dpkg -i /opt/*.deb && echo after >>/srv/file")
        assert doctor(machine, exit_code=3) == (["iscsi_tcp", None], ["stock-loaded"])
        machine.run("umount /srv")
        assert len(before) == 1 and logins(target) == before

        # A new iscsid asks for iscsi_tcp itself.
        machine.run(f"{node} --logout && modprobe -r iscsi_tcp && systemctl restart iscsid")
        machine.run(f"{node} --login")
        assert doctor(machine) == (["iscsi_tcp_rs", None], [])
        machine.run("echo LABEL=data /srv ext4 _netdev 0 0 >>/etc/fstab")

    with boot(disk=disk) as machine:
        assert machine.run("cat /srv/file").split() == ["before", "after"]
        (session,) = json.loads(machine.run("iscsictl list --json"))
        assert session["owner"] == "kernel"
        machine.run("modprobe ib_iser")
        assert doctor(machine) == (MODULES, [])
        machine.run("echo the last words >/srv/file")
    order = r"Unmounted srv.mount.*Synchronizing SCSI cache.*Stopped iscsictl.service"
    assert re.search(order, machine.console(), re.DOTALL)
    assert_clean(target.files[0], "file", "the last words")


def by_initramfs_tools(release: str, target: Tgt) -> tuple[str, list[str]]:
    """The initramfs is the one that the packages' scripts have left."""
    return f"/boot/initrd.img-{release}", [
        f"iscsi_initiator={INITIATOR} iscsi_target_name={target.name}",
        f"iscsi_target_ip={OUTSIDE} iscsi_target_port={target.port}",
    ]


def by_dracut(release: str, target: Tgt) -> tuple[str, list[str]]:
    installed.run(f"dracut --force --no-hostonly --add iscsi /boot/dracut.img {release}")
    return "/boot/dracut.img", [
        f"rd.iscsi.initiator={INITIATOR} rd.neednet=1",
        f"netroot=iscsi:{OUTSIDE}::{target.port}:1:{target.name}",
    ]


def root_on_iscsi(
    generate: Callable[[str, Tgt], tuple[str, list[str]]], is_built: bool, stack: ExitStack
) -> None:
    releases = {path.name for path in (installed / "/usr/lib/modules").iterdir()}
    (release,) = {RELEASE} if is_built else releases - {RELEASE}
    target = outside_target(stack, IMAGE_SIZE)
    initramfs, options = generate(release, target)
    options.append(f"ip=10.0.2.15::{GATEWAY}:255.255.255.0::eth0:off")
    installed.format(target.files[0])

    with booted(installed / f"/boot/vmlinuz-{release}", installed / initramfs, options) as machine:
        if is_built:
            assert doctor(machine) == (["iscsi_tcp_rs", None], [])
        else:
            obstacles = ["stock-loaded", "cannot-build"]
            assert doctor(machine, exit_code=3) == (["iscsi_tcp", None], obstacles)
        assert (FALLBACK_LINE in machine.console()) != is_built

        def iscsid_has_it() -> bool:
            return "Session State: NO CHANGE" in machine.run("iscsiadm -m session -P 1")

        wait_for("iscsid to take over", iscsid_has_it)
        (login,) = logins(target)
        machine.run("head -c 8M /dev/urandom >/run/file")
        target.admin("conn", "delete", "--tid=1", f"--sid={login}", "--cid=0")
        machine.run("cp /run/file /file && sync && echo 3 >/proc/sys/vm/drop_caches")
        machine.run("cmp /run/file /file && echo the last words >/file")
        assert logins(target) != [login] and iscsid_has_it()
    assert_clean(target.files[0], "file", "the last words")


CHECKS: dict[str, Callable[[ExitStack], None]] = {
    "packages": packages,
    "clone": clone,
    "switch-over": switch_over,
    "root-by-initramfs-tools": partial(root_on_iscsi, by_initramfs_tools, True),
    "root-by-dracut": partial(root_on_iscsi, by_dracut, True),
    "fallback-by-initramfs-tools": partial(root_on_iscsi, by_initramfs_tools, False),
    "fallback-by-dracut": partial(root_on_iscsi, by_dracut, False),
}


def passes(name: str) -> bool:
    started = time.monotonic()
    try:
        with ExitStack() as stack:
            CHECKS[name](stack)
    except Exception:
        print(traceback.format_exc(), f"check install-{name} ... FAILED", sep="\n", flush=True)
        return False
    print(f"# {time.monotonic() - started:.0f} s\ncheck install-{name} ... ok", flush=True)
    return True


def main() -> None:
    chosen = [name for name in CHECKS if name.startswith(tuple(sys.argv[1:] or [""]))]
    if not chosen:
        sys.exit(f"no such check; there are: {', '.join(CHECKS)}")
    if not installed.path.exists() and chosen[0] != "packages" and chosen != ["clone"]:
        chosen.insert(0, "packages")
    sys.exit(0 if all([passes(name) for name in chosen]) else 1)


if __name__ == "__main__":
    main()
