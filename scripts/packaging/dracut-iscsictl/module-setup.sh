#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For dracut: has iscsictl log in to the root's target, on a host without open-iscsi.

# shellcheck disable=SC2154 # dracut sets these variables.

is_under_root() {
	[[ $(realpath "/sys/dev/block/$1") == */session[0-9]*/* ]]
}

# 255 leaves the module out unless it is asked for.
check() {
	[[ -x ${dracutsysrootdir:-}/usr/sbin/iscsictl ]] || return 1
	if find_binary iscsistart >/dev/null || ! compgen -G "$dracutbasedir/modules.d/??network" >/dev/null; then
		return 255
	fi
	[[ ! $hostonly ]] || for_each_host_dev_and_slaves is_under_root || return 255
}

depends() {
	echo network rootfs-block
}

installkernel() {
	# The driver looks its CHAP hashes up once, as it loads.
	hostonly='' instmods iscsi_tcp_rs iscsi_tcp_alias iscsi_ibft 8021q sd_mod md5 sha1 sha256 sha3-256
}

install() {
	inst_binary /usr/sbin/iscsictl
	inst_simple /usr/lib/modprobe.d/iscsi-rs.conf
	[[ ! -e ${dracutsysrootdir:-}/etc/iscsi/initiatorname.iscsi ]] || inst_simple /etc/iscsi/initiatorname.iscsi
	inst_hook cmdline 90 "$moddir/parse-arguments.sh"
	# dracut's network module gives up on "netroot=iscsi:" unless there is a program of this name.
	inst_script "$moddir/log-in.sh" /sbin/iscsiroot
	# dracut does not know Debian's names for these. Without them, the root is mounted from a single
	# path whenever that is quicker than multipathd.
	! dracut_module_included multipath || inst_rules 56-dm-mpath.rules 56-dm-parts.rules \
		60-kpartx.rules 60-multipath.rules 99-z-dm-mpath-late.rules
	dracut_need_initqueue
}
