# SPDX-License-Identifier: GPL-2.0

# The kernel source, for lib.mk.
KSRC ?= /lib/modules/$(shell uname -r)/source

TEST_PROGS := boot.py memory.py recovery.py hostile.py error_handler.py outage.py data.py compat.py
TEST_PROGS += login.py iscsictl.py reconnect.py takeover.py status.py family.py
# It powers the machine off, so it is not run with the others.
TEST_PROGS_EXTENDED := power_off.py
TEST_FILES := rig settings

# The runner finds the settings file only inside the kernel's tree.
export kselftest_override_timeout ?= $(patsubst timeout=%,%,$(file <settings))

include $(KSRC)/tools/testing/selftests/lib.mk
