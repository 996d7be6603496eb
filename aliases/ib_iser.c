// SPDX-License-Identifier: GPL-2.0

/* This module is to ib_iser_rs what iscsi_tcp.c is to iscsi_tcp_rs. */

#include <linux/module.h>

#include "parameters.h"

module_param_cb(max_lun, &positive_ops, &ib_iser_rs_max_lun, 0444);
module_param_cb(max_sectors, &positive_ops, &ib_iser_rs_max_sectors, 0644);
module_param_named(debug_level, iscsi_tcp_rs_debug, int, 0644);

static bool always_register = true;
module_param(always_register, bool, 0444);

static bool pi_enable;
module_param(pi_enable, bool, 0444);

static int __init ib_iser_init(void)
{
	if (!always_register)
		pr_warn("ib_iser_rs: always_register=N has no effect: every buffer gets a key of its own\n");
	if (pi_enable)
		pr_warn("ib_iser_rs: pi_enable=Y has no effect: T10 protection information is not supported\n");
	return 0;
}
module_init(ib_iser_init);

/* A module that has an init function can be removed only if it has this one too. */
static void __exit ib_iser_exit(void)
{
}
module_exit(ib_iser_exit);

MODULE_AUTHOR("The iscsi-rs contributors");
MODULE_DESCRIPTION("The name and the parameters of ib_iser, for ib_iser_rs");
MODULE_LICENSE("GPL");
MODULE_VERSION(ISCSI_RS_VERSION);
