// SPDX-License-Identifier: GPL-2.0

//! Gathers what a monitor is told: the live sessions, and the saved ones that should be among them.

use crate::{
    error::{Error, Exit, Result},
    netlink::Driver,
    session::SessionReport,
    store::{self, Saved, Store},
};

pub struct Health {
    /// Why the driver cannot be asked, if it is not loaded.
    pub missing_driver: Option<Error>,
    pub sessions: Vec<SessionReport>,
    /// Each saved session that is meant for boot, and the place of its live session.
    pub at_boot: Vec<(Saved, Option<usize>)>,
    /// The saved sessions that cannot be read, and so would not come up.
    pub unreadable: Vec<Error>,
}

impl Health {
    pub fn new(sessions: Vec<SessionReport>, saved: Vec<Saved>) -> Self {
        let mut at_boot = store::pair(saved, &sessions);
        at_boot.retain(|(saved, _)| saved.definition.at_boot);
        Self {
            missing_driver: None,
            at_boot,
            sessions,
            unreadable: Vec::new(),
        }
    }

    pub fn gather(store: &Store) -> Result<Self> {
        let (mut sessions, missing_driver) = match Driver::open() {
            Err(error) if error.exit == Exit::NoDriver => (Vec::new(), Some(error)),
            driver => (driver?.sessions()?, None),
        };
        // iscsid has not named its target yet, or uses it for a discovery.
        sessions.retain(|session| session.target.is_some());
        let (mut saved, mut unreadable) = (Vec::new(), Vec::new());
        for file in store.all()? {
            match file {
                Ok(one) => saved.push(one),
                Err(error) if error.exit == Exit::Permission => return Err(error),
                Err(error) => unreadable.push(error),
            }
        }
        Ok(Self {
            missing_driver,
            unreadable,
            ..Self::new(sessions, saved)
        })
    }
}
