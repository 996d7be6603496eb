// SPDX-License-Identifier: GPL-2.0

/* The symbols that ib_iser_rs uses. Kbuild lists them. */

#include <linux/export.h>

#define EXPORT_RUST(symbol) extern int symbol; EXPORT_SYMBOL_GPL(symbol)

#include "exports_generated.h"

const char THIS_BUILD;
EXPORT_SYMBOL_GPL(THIS_BUILD);
