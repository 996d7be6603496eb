// SPDX-License-Identifier: GPL-2.0

//! This crate is the module `ib_iser_rs`, which carries the sessions of `iscsi_tcp_rs` over RDMA.
//!
//! This crate joins [`driver::rdma`] to [`verbs`]. It holds no rule of the protocol and no `unsafe`
//! code.

#![forbid(unsafe_code)]
// A panic is a BUG(), and much of this runs in softirq context.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod channel;
mod parameters;

use channel::VerbsProvider;
use driver::rdma::{offer, IserOffer};
use kernel::{prelude::*, sync::Arc};

module! {
    type: IserModule,
    name: "ib_iser_rs",
    authors: ["The iscsi-rs contributors"],
    description: "iSCSI initiator over RDMA (iSER)",
    license: "GPL",
}

struct IserModule {
    _transport: IserOffer,
}

impl kernel::Module for IserModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        if sys::module::is_present(module, c"ib_iser") {
            pr_err!("the stock ib_iser driver is loaded: log its sessions out, run `modprobe -r ib_iser`, and try again\n");
            return Err(EBUSY);
        }
        let transport = offer(module, Arc::new(VerbsProvider::new()?, GFP_KERNEL)?)
            .inspect_err(|_| pr_err!("could not register the iSCSI transport \"iser\"\n"))?;
        Ok(Self {
            _transport: transport,
        })
    }
}
