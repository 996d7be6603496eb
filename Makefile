# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
# Where the objects and the module go.
O ?= build
out := $(abspath $(O))

.PHONY: modules iscsictl install uninstall clean deb demo test test-debug test-full soak bench

modules:
	@mkdir -p $(out)
	+@release=$$(scripts/check-kernel $(KDIR)) && \
		$(MAKE) --no-print-directory -C $(KDIR) M=$(CURDIR) MO=$(out) KERNELRELEASE=$$release modules
	@grep -q ^CONFIG_RUST_DEBUG_ASSERTIONS=y $(KDIR)/.config || \
		scripts/check-panics $$(ls $(out)/rust/*/*.o | grep -E '/(proto|driver|iser)\.o$$')

# Kbuild must not take the variable for its own.
MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))
unexport O

iscsictl:
	cargo build --release --locked --manifest-path rust/Cargo.toml -p iscsictl

install: iscsictl
	@scripts/packaging/install add

uninstall:
	@scripts/packaging/install remove

clean:
	rm -rf build

deb demo test test-debug test-full bench:
	@scripts/lab $@

MINUTES ?= 30
soak:
	@scripts/lab soak $(MINUTES)
