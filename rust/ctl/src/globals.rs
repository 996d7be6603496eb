// SPDX-License-Identifier: GPL-2.0

//! Holds what the global options, `--json` and `--config`, give every subcommand.

use crate::{policy::Policies, store::Store};

/// Where sessions and policies are saved, unless `--config` says otherwise.
pub const CONFIGURATION: &str = "/etc/iscsictl";

pub struct Globals {
    pub json: bool,
    pub store: Store,
    pub policies: Policies,
}
