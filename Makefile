# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
# Where the objects and the module go.
O ?= build

.PHONY: modules iscsictl static install uninstall clean deb rpm demo test test-debug test-full test-kernels soak bench

modules:
	+@scripts/build-modules $(KDIR) $(abspath $(O))

# Kbuild must not take the variable for its own.
MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))
unexport O

iscsictl:
	cargo build --release --locked --manifest-path rust/Cargo.toml -p iscsictl

static:
	@scripts/build-static

install: iscsictl
	@scripts/packaging/install add

uninstall:
	@scripts/packaging/install remove

clean:
	rm -rf build

# With KERNEL=RELEASE, the packages have modules for that kernel, in place of their source.
deb rpm:
	@scripts/lab $@ $(KERNEL)

demo test test-debug test-full test-kernels bench:
	@scripts/lab $@

MINUTES ?= 30
soak:
	@scripts/lab soak $(MINUTES)
