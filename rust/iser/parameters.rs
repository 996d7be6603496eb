// SPDX-License-Identifier: GPL-2.0

//! This module declares the parameters. They are those of `ib_iser`, and its alias sets them too.

use sys::parameter;

parameter!(pub(crate) MAX_LUN as "ib_iser_rs_max_lun": u32 = 0, "max_lun", "uint", 0o444,
    "The highest LUN to scan; 0 follows iscsi_tcp_rs");
parameter!(pub(crate) MAX_SECTORS as "ib_iser_rs_max_sectors": u32 = 1024, "max_sectors", "uint", 0o644,
    "The longest command of a new session in sectors, from one page up to 1024");
