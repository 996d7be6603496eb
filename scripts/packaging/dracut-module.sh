#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For dracut: puts our modules beside the stock ones, which stay as the fallback.

installkernel() {
	dracut_module_included iscsi || return 0
	# The driver looks its CHAP hashes up once, as it loads.
	hostonly='' instmods iscsi_tcp ib_iser iscsi_tcp_rs ib_iser_rs iscsi_tcp_alias ib_iser_alias \
		md5 sha1 sha256 sha3-256
}

install() {
	dracut_module_included iscsi || return 0
	inst_simple /usr/lib/modprobe.d/iscsi-rs.conf
	# iscsiadm 2.1.11 takes this file of dracut's for a damaged record, and then cannot log in.
	rm -f "${initdir:?}/var/lib/iscsi/nodes/.dracut"
}
