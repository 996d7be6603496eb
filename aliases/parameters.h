/* SPDX-License-Identifier: GPL-2.0 */

/* The values of the parameters that the aliases share with our modules. Rust defines them. */

#ifndef ISCSI_RS_PARAMETERS_H
#define ISCSI_RS_PARAMETERS_H

#include <linux/moduleparam.h>

extern unsigned int iscsi_tcp_rs_max_lun;
extern bool iscsi_tcp_rs_recv_from_iscsi_q;
extern int iscsi_tcp_rs_debug;
extern unsigned int ib_iser_rs_max_lun;
extern unsigned int ib_iser_rs_max_sectors;

static inline int set_positive(const char *text, const struct kernel_param *parameter)
{
	return param_set_uint_minmax(text, parameter, 1, UINT_MAX);
}

/* The stock drivers refuse a limit of zero. */
static const struct kernel_param_ops positive_ops __maybe_unused = {
	.set = set_positive,
	.get = param_get_uint,
};

#endif
