# SPDX-License-Identifier: GPL-2.0

# The kernel source, for lib.mk.
KSRC ?= /lib/modules/$(shell uname -r)/source

# The longest come first, so that the lab's guests finish together.
TEST_PROGS := reassignment.py memory.py recovery.py connections.py iser_faults.py iser.py
TEST_PROGS += late_writes.py lio_level_2.py habits.py wrong_disk.py
TEST_PROGS += error_handler.py iscsictl.py outage.py data.py login.py takeover.py reconnect.py
TEST_PROGS += iscsiadm.py moving_in.py other_targets.py hostile.py deadlocks.py san_boot.py
TEST_PROGS += polling.py iser_connections.py changing.py following.py many_portals.py ipsec.py
TEST_PROGS += status.py family.py portal_bench.py aliases.py boot.py compat.py
# The first powers the machine off, and the others are slow.
TEST_PROGS_EXTENDED := power_off.py libiscsi.py storage_tools.py orchestrators.py soak.py
TEST_FILES := rig settings

# The runner finds the settings file only inside the kernel's tree.
export kselftest_override_timeout ?= $(patsubst timeout=%,%,$(file <settings))

include $(KSRC)/tools/testing/selftests/lib.mk
