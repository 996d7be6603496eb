// SPDX-License-Identifier: GPL-2.0

//! Reads and writes the files of open-iscsi: its records of nodes, ifaces and discovery portals, and
//! the defaults in `iscsid.conf`.

pub mod conversion;
mod database;
mod defaults;
pub mod keys;
mod lock;
mod node;
mod record;
mod session;

pub use database::{is_built_in, Database, BUILT_IN_IFACES, ROOTS};
pub use defaults::IscsidConf;
pub use node::Node;
pub use record::{DbRecord, EMPTY, MASK, VERSION};
pub use session::{node_of, RecordSession};
