// SPDX-License-Identifier: GPL-2.0

/*
 * Installers look for a module called iscsi_tcp, and hosts have options for it. This module has that
 * name and those parameters, and nothing else. Their values are those of iscsi_tcp_rs.
 */

#include <linux/module.h>

#include "parameters.h"

module_param_cb(max_lun, &positive_ops, &iscsi_tcp_rs_max_lun, 0444);
module_param_named(recv_from_iscsi_q, iscsi_tcp_rs_recv_from_iscsi_q, bool, 0644);
module_param_named(debug_iscsi_tcp, iscsi_tcp_rs_debug, int, 0644);

MODULE_AUTHOR("The iscsi-rs contributors");
MODULE_DESCRIPTION("The name and the parameters of iscsi_tcp, for iscsi_tcp_rs");
MODULE_LICENSE("GPL");
MODULE_VERSION(ISCSI_RS_VERSION);
