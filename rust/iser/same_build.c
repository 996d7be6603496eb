// SPDX-License-Identifier: GPL-2.0

/*
 * A Rust symbol keeps its name when its types change. After an upgrade, this module could therefore
 * link to the old iscsi_tcp_rs that is still loaded. It needs a symbol of its own build to stop that.
 */

#include <linux/compiler.h>

#define EXPORT_RUST(symbol)

#include "exports_generated.h"

extern const char THIS_BUILD;
static const char *const needed __used = &THIS_BUILD;
