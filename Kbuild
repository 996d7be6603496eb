# SPDX-License-Identifier: GPL-2.0

tcp_objects := rust/proto/proto.o rust/sys/sys.o rust/sys/helpers.o rust/sys/ipsec.o rust/driver/driver.o
iser_crates := rust/verbs/verbs.o rust/iser/iser.o

obj-m := iscsi_tcp_rs.o aliases/iscsi_tcp.o
iscsi_tcp_rs-y := $(tcp_objects) rust/driver/module.o

ifdef CONFIG_INFINIBAND_ADDR_TRANS
obj-m += ib_iser_rs.o aliases/ib_iser.o
ib_iser_rs-y := $(iser_crates) rust/verbs/helpers.o rust/iser/same_build.o rust/iser/module.o
iscsi_tcp_rs-y += rust/driver/iser_exports.o
endif

out := $(abspath $(obj))/rust
wrappers := sys verbs
exports := rust/driver/exports_generated.h

targets += $(wrappers:%=rust/%/bindings_generated.rs) $(wrappers:%=rust/%/layout_generated.h) $(exports)
clean-files += $(foreach crate,proto sys driver verbs,rust/$(crate)/lib$(crate).rmeta)

library = --emit=metadata=$(out)/$(1)/lib$(1).rmeta
uses = $(foreach crate,$(1),-L $(out)/$(crate) --extern $(crate))

# What this kernel has, for sys. The kernel crate's static branches include the first file, which a
# package of headers may lack.
has := $(if $(wildcard $(objtree)/rust/kernel/generated_arch_static_branch_asm.rs),static_branch)
has += $(shell grep -o -m 1 -w system_dfl_long_wq $(srctree)/include/linux/workqueue.h)

ccflags-y := -DISCSI_RS_VERSION='"$(shell $(src)/scripts/packaging/version)"'
rustflags-y := -Copt-level=3 $(addprefix -L,$(shell $(src)/scripts/find-metadata $(objtree)))
RUSTFLAGS_rust/proto/proto.o := --cfg kbuild $(call library,proto)
RUSTFLAGS_rust/sys/sys.o := $(call library,sys) $(has:%=--cfg has_%)
RUSTFLAGS_rust/driver/driver.o := $(call library,driver) $(call uses,proto sys)
RUSTFLAGS_rust/verbs/verbs.o := $(call library,verbs) $(call uses,sys)
RUSTFLAGS_rust/iser/iser.o := $(call uses,proto sys driver verbs)
CFLAGS_rust/sys/helpers.o := -I$(src)/rust/sys -I$(out)/sys
CFLAGS_rust/verbs/helpers.o := -I$(out)/verbs
CFLAGS_rust/driver/iser_exports.o := -I$(out)/driver
CFLAGS_rust/iser/same_build.o := -I$(out)/driver

export ISCSI_RS_BINDINGS := $(out)/sys/bindings_generated.rs
export ISCSI_RS_VERBS_BINDINGS := $(out)/verbs/bindings_generated.rs

# The kernel's own bindings use cfi_encoding, but modules are not given it. See sys/bindgen_parameters.
# The kernel sets its list of features after it has read this file, so the list is read from there.
kernel_features := $(shell sed -n 's/^rust_allowed_features := //p' $(srctree)/scripts/Makefile.build)
$(obj)/rust/sys/sys.o: private rust_allowed_features := cfi_encoding,$(kernel_features)

$(obj)/rust/sys/sys.o: $(obj)/rust/sys/bindings_generated.rs
$(obj)/rust/sys/helpers.o: $(obj)/rust/sys/layout_generated.h
$(obj)/rust/driver/driver.o: $(obj)/rust/proto/proto.o $(obj)/rust/sys/sys.o
$(obj)/rust/driver/iser_exports.o $(obj)/rust/iser/same_build.o: $(obj)/$(exports)
$(obj)/rust/verbs/verbs.o: $(obj)/rust/verbs/bindings_generated.rs $(obj)/rust/sys/sys.o
$(obj)/rust/verbs/helpers.o: $(obj)/rust/verbs/layout_generated.h
$(obj)/rust/iser/iser.o: $(obj)/rust/driver/driver.o $(obj)/rust/verbs/verbs.o

# bindgen parses with clang whatever built the kernel, so it gets only the flags that shape types. The
# kernel's own compiler checks the result, through layout_generated.h.
bindgen_target_x86 := x86_64-linux-gnu
bindgen_target_arm64 := aarch64-linux-gnu
bindgen_flags = --target=$(bindgen_target_$(SRCARCH)) -Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) \
	$(LINUXINCLUDE) -include $(srctree)/include/linux/compiler_types.h $(KBUILD_CPPFLAGS) \
	$(filter -D% -std=% -fms-% -fshort-wchar -funsigned-char,$(KBUILD_CFLAGS)) \
	-DMODULE -DKBUILD_MODNAME='"iscsi_tcp_rs"' -D__BINDGEN__ -fno-builtin -w

bindgen_options := --rust-target 1.85 --use-core --ctypes-prefix ffi --with-derive-default \
	--no-doc-comments --no-derive-debug --no-prepend-enum-name --formatter none \
	--blocklist-type __kernel_s?size_t

quiet_cmd_iscsi_bindgen = BINDGEN $@
      cmd_iscsi_bindgen = set -f; $(BINDGEN) $< -o $@ $(bindgen_options) \
	$$(grep -v '^$(pound)' $(<D)/bindgen_parameters) -- $(bindgen_flags)

$(wrappers:%=$(obj)/rust/%/bindings_generated.rs): $(obj)/rust/%/bindings_generated.rs: \
		$(src)/rust/%/helpers.h $(src)/rust/%/bindgen_parameters FORCE
	$(call if_changed_dep,iscsi_bindgen)

quiet_cmd_iscsi_layout = GEN     $@
      cmd_iscsi_layout = $(src)/scripts/layout-assertions $< >$@

$(wrappers:%=$(obj)/rust/%/layout_generated.h): $(obj)/rust/%/layout_generated.h: \
		$(obj)/rust/%/bindings_generated.rs $(src)/scripts/layout-assertions FORCE
	$(call if_changed,iscsi_layout)

quiet_cmd_iscsi_exports = EXPORTS $@
      cmd_iscsi_exports = NM=$(NM) $(src)/scripts/needed-exports \
	$(addprefix $(obj)/,$(tcp_objects)) -- $(addprefix $(obj)/,$(iser_crates)) >$@

$(obj)/$(exports): $(addprefix $(obj)/,$(tcp_objects) $(iser_crates)) \
		$(src)/scripts/needed-exports FORCE
	$(call if_changed,iscsi_exports)
