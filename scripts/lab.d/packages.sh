# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034 # The scripts that read this file use the lists.
#
# The Debian packages that the lab's root and the arm64 guests' root both have.

# These prepare a kernel's tree and build the modules.
readonly BUILD_TOOLS=(
	build-essential bc bison flex libelf-dev libssl-dev libdw-dev pahole kmod cpio xz-utils zstd
	rustc rust-src rustfmt bindgen libclang-dev
)

# These run in a guest.
readonly GUEST_TOOLS=(
	busybox-static udev systemd iproute2 nftables procps mawk mount python3 python3-yaml python3-jsonschema
	open-iscsi tgt istgt fio sg3-utils multipath-tools e2fsprogs xfsprogs mt-st tshark
	rdma-core ibverbs-providers
)
