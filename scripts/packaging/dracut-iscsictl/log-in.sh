#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# dracut runs this again and again until the root device is there. The network comes up in the same
# loop, so each try is short. The kernel keeps trying in between.

[ ! -e /tmp/iscsictl-root.done ] || exit 0
# shellcheck disable=SC1091 # It exists in the initramfs.
. /lib/dracut-lib.sh

modprobe -qa md5 sha1 sha256 sha3-256
disks=$(getcmdline | iscsictl login --kernel-arguments=- --timeout 10) || exit 0
case $(getarg root=) in
iscsi:*) [ -n "$disks" ] && ln -sf "${disks%% *}" /dev/root || exit 0 ;;
esac
: >/tmp/iscsictl-root.done
