# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034 # No script that reads this file needs all of it.
#
# The lab's kernels. Each has a name, a tree to build modules against in /lab/NAME, and its modules of
# ours in /lab/out/NAME.

# Debian's kernels, by series and flavour. "stock" is the one that every test runs on.
declare -rA DEBIAN_KERNELS=(
	[stock]="7.3 amd64"
	[7.2]="7.2 amd64"
	[cloud]="7.3 cloud-amd64"
	[rt]="7.3 rt-amd64"
	[arm64]="7.3 arm64"
)

# The kernels that the lab builds from the stock kernel's source, by their files in configs/.
declare -rA OWN_KERNELS=(
	[debug]="x86 checks kasan"
	[rt-debug]="x86 checks rt cfi"
	[arm64-64k]="arm64-64k cfi"
)

# "arm64-native" is the kernel "arm64", with modules that were not cross-compiled.
readonly KERNELS=("${!DEBIAN_KERNELS[@]}" "${!OWN_KERNELS[@]}" arm64-native)

# This one is built with the newest Rust that Debian has, and the others with the oldest that will do.
readonly NEW_RUST_KERNEL=rt-debug

# What an arm64 guest sees as its root.
readonly ARM64_ROOT=/lab/arm64-root

is_arm64() {
	[[ $1 == arm64* ]]
}

# The root that holds a kernel's image and modules, without its last slash.
root_of() {
	! is_arm64 "$1" || echo "$ARM64_ROOT"
}

source_of() {
	local series=${DEBIAN_KERNELS[$1]:-${DEBIAN_KERNELS[stock]}}
	series=${series% *}
	[[ ${DEBIAN_KERNELS[stock]} == "$series "* ]] && echo /lab/linux || echo "/lab/linux-$series"
}

release_of() {
	/src/scripts/kernel-release "/lab/$1"
}
