// SPDX-License-Identifier: GPL-2.0

//! Defines the type of the module. It stands apart from its `init`, because the parameters name it too.

use kernel::prelude::*;

pub(crate) struct Driver {
    /// Whatever has to be undone when the module is unloaded.
    pub(crate) _parts: KBox<dyn Send + Sync>,
}
