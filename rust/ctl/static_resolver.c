// SPDX-License-Identifier: GPL-2.0

/*
 * Linked into the static iscsictl only.
 *
 * A static glibc still loads the plug-ins that /etc/nsswitch.conf names, such as systemd's. Those
 * belong to the host's glibc, and can crash a program that was linked with another. The two sources
 * that are named here are part of the program.
 */

#include <nss.h>

__attribute__((constructor)) static void use_only_built_in_sources(void)
{
	__nss_configure_lookup("hosts", "files dns");
}
