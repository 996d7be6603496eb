# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The lab's kernels. Each has a name, a tree to build modules against in /lab/NAME, and its modules of
# ours in /lab/out/NAME.

# Debian's kernels, by series and flavour. "stock" is the one that every test runs on.
# shellcheck disable=SC2034 # Not every script that reads this file installs a kernel.
declare -rA DEBIAN_KERNELS=(
	[stock]="7.3 amd64"
	[7.2]="7.2 amd64"
)

release_of() {
	sed -n 's/^#define UTS_RELEASE "\(.*\)"$/\1/p' "/lab/$1/include/generated/utsrelease.h"
}
