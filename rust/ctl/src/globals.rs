// SPDX-License-Identifier: GPL-2.0

//! Holds what the global options, `--json` and `--config`, give every subcommand.

use crate::{policy::Policies, store::Store};

pub struct Globals {
    pub json: bool,
    pub store: Store,
    pub policies: Policies,
}
