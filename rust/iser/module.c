// SPDX-License-Identifier: GPL-2.0

/* What Rust cannot declare: the module's version, and the symbols that its alias uses. */

#include <linux/module.h>

#include "../../aliases/parameters.h"

MODULE_VERSION(ISCSI_RS_VERSION);

EXPORT_SYMBOL_GPL(ib_iser_rs_max_lun);
EXPORT_SYMBOL_GPL(ib_iser_rs_max_sectors);
