// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl list`, which prints each session with its disks.

use crate::{
    disks::{self, Disk},
    error::Result,
    globals::Globals,
    netlink::Driver,
    output,
    session::SessionReport,
};
use serde::Serialize;

/// A session as `list`, `login` and `status` print it.
#[derive(Serialize)]
pub struct SessionListing {
    #[serde(flatten)]
    pub session: SessionReport,
    pub url: String,
    pub disks: Vec<Disk>,
}

impl SessionListing {
    pub fn new(session: SessionReport) -> Self {
        Self {
            url: session.url(),
            disks: disks::of_session(session.id),
            session,
        }
    }

    pub fn disk_names(&self) -> String {
        output::list_or("-", ",", self.disks.iter().filter_map(Disk::name))
    }
}

pub fn run(globals: &Globals) -> Result {
    let sessions = Driver::open()?.sessions()?;
    let has_several = sessions.iter().any(SessionReport::has_several_connections);
    let listings: Vec<_> = sessions.into_iter().map(SessionListing::new).collect();
    if globals.json {
        return output::json(&listings);
    }
    let row = |listed: &SessionListing| {
        [
            listed.session.id.to_string(),
            listed.session.owner.clone(),
            listed.session.state.clone(),
            listed.url.clone(),
            listed.disk_names(),
            listed.session.connection_count(),
        ]
    };
    let heading = ["ID", "OWNER", "STATE", "URL", "DISKS", "CONNS"];
    output::table_without_last(
        (!has_several).into(),
        Some(heading),
        listings.iter().map(row),
    )
}
