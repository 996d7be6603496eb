# SPDX-License-Identifier: GPL-2.0

obj-m := iscsi_tcp_rs.o
iscsi_tcp_rs-y := rust/proto/proto.o rust/sys/sys.o rust/sys/helpers.o rust/driver/driver.o

out := $(abspath $(obj))/rust
bindings := rust/sys/bindings_generated.rs
layout := rust/sys/layout_generated.h

targets += $(bindings) $(layout)
clean-files += rust/proto/libproto.rmeta rust/sys/libsys.rmeta

rustflags-y := -Copt-level=3
RUSTFLAGS_rust/proto/proto.o := --cfg kbuild --emit=metadata=$(out)/proto/libproto.rmeta
RUSTFLAGS_rust/sys/sys.o := --emit=metadata=$(out)/sys/libsys.rmeta
RUSTFLAGS_rust/driver/driver.o := -L $(out)/proto -L $(out)/sys --extern proto --extern sys
CFLAGS_rust/sys/helpers.o := -I$(src)/rust/sys -I$(out)/sys

export ISCSI_RS_BINDINGS := $(abspath $(obj))/$(bindings)

$(obj)/rust/driver/driver.o: $(obj)/rust/proto/proto.o $(obj)/rust/sys/sys.o
$(obj)/rust/sys/sys.o: $(obj)/$(bindings)
$(obj)/rust/sys/helpers.o: $(obj)/$(layout)

# bindgen parses with clang whatever built the kernel, so it gets only the flags that shape types.
bindgen_flags = -Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h $(KBUILD_CPPFLAGS) \
	$(filter -D% -std=% -m64 -fms-% -fshort-wchar -funsigned-char,$(KBUILD_CFLAGS)) \
	-DMODULE -DKBUILD_MODNAME='"iscsi_tcp_rs"' -D__BINDGEN__ -fno-builtin -w

quiet_cmd_iscsi_bindgen = BINDGEN $@
      cmd_iscsi_bindgen = set -f; $(BINDGEN) $< -o $@ \
	$$(grep -v '^$(pound)' $(src)/rust/sys/bindgen_parameters) -- $(bindgen_flags)

$(obj)/$(bindings): $(src)/rust/sys/helpers.h $(src)/rust/sys/bindgen_parameters FORCE
	$(call if_changed_dep,iscsi_bindgen)

quiet_cmd_iscsi_layout = GEN     $@
      cmd_iscsi_layout = $(src)/scripts/layout-assertions $< >$@

$(obj)/$(layout): $(obj)/$(bindings) $(src)/scripts/layout-assertions FORCE
	$(call if_changed,iscsi_layout)
