// SPDX-License-Identifier: GPL-2.0

/* What Rust cannot declare: the module's version, and the symbols that the aliases use. */

#include <linux/module.h>

#include "../../aliases/parameters.h"

MODULE_VERSION(ISCSI_RS_VERSION);

EXPORT_SYMBOL_GPL(iscsi_tcp_rs_max_lun);
EXPORT_SYMBOL_GPL(iscsi_tcp_rs_recv_from_iscsi_q);
EXPORT_SYMBOL_GPL(iscsi_tcp_rs_debug);
