// SPDX-License-Identifier: GPL-2.0

//! `iscsi_tcp_rs`: an iSCSI initiator, with the data mover for TCP.
//!
//! This crate joins [`proto`], which decides, to [`sys`], which acts. It holds no rule of the
//! protocol and no `unsafe` code. `Documentation/design.rst` describes its contexts and locks.

#![forbid(unsafe_code)]
// A panic is a BUG(), and much of this runs in softirq context.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

#[path = "../abi/abi.rs"]
mod abi;
mod completion;
mod daemon;
mod delivery;
mod dispatch;
mod gate;
mod history;
mod host;
mod kinds;
mod lane;
mod link;
mod log;
mod login;
mod netlink;
mod notices;
mod parameters;
mod policy;
pub mod rdma;
mod registry;
mod session;
mod settings;
mod strays;
mod supervisor;
mod tcp;
mod totals;
mod transmit;
mod watcher;

use kernel::prelude::*;
use netlink::Door;
use registry::Registry;
use sys::{iscsi::Registration, netlink::Family, work::Enabled};

module! {
    type: Driver,
    name: "iscsi_tcp_rs",
    authors: ["The iscsi-rs contributors"],
    description: "iSCSI initiator over TCP",
    license: "GPL",
}

struct Driver {
    /// It holds the registration of the transport too.
    _family: Family<Door>,
    _works: [Enabled; 2],
}

impl kernel::Module for Driver {
    fn init(module: &'static ThisModule) -> Result<Self> {
        parameters::check()?;
        if sys::module::is_present(module, c"iscsi_tcp") {
            pr_err!("the stock iscsi_tcp driver is loaded: log its sessions out, run `modprobe -r iscsi_tcp`, and try again\n");
            return Err(EBUSY);
        }
        let registry = Registry::new()?;
        let works = [
            registry.reaper.enable({
                let this = registry.clone();
                move || this.reap()
            })?,
            registry.watcher.enable({
                let this = registry.clone();
                move || this.watch()
            })?,
        ];
        let transport = Registration::new(module, registry.clone())
            .inspect_err(|_| pr_err!("could not register the iSCSI transport \"tcp\"\n"))?;
        Ok(Self {
            _family: Door::open(module, transport, registry)?,
            _works: works,
        })
    }
}
