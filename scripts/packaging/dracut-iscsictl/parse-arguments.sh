#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# dracut reads this in as it parses the kernel's arguments. It queues the login if they ask for one.

# shellcheck disable=SC2034 # dracut reads these variables.

case $(getcmdline) in
*root=iscsi:* | *rd.iscsi.target.ip=* | *iscsi_target_ip=*)
	echo rd.neednet=1 >/etc/cmdline.d/iscsictl.conf
	;;
*iscsi_auto* | *iscsi_firmware* | *rd.iscsi.* | *ip=ibft*) ;;
*) return 0 ;;
esac

case ${root:-} in
iscsi:*)
	root=block:/dev/root rootok=1
	wait_for_dev -n /dev/root
	# systemd makes no mount unit for such a root.
	# shellcheck disable=SC2016 # The hook expands these.
	[ -z "${DRACUT_SYSTEMD:-}" ] ||
		echo 'mount -t "$fstype" -o "ro${rflags:+,$rflags}" /dev/root "$NEWROOT"' >"${hookdir:?}/mount/90-iscsictl.sh"
	;;
esac
/sbin/initqueue --settled --unique /sbin/iscsiroot
