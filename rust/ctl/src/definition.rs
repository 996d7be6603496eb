// SPDX-License-Identifier: GPL-2.0

//! Describes everything that is needed to make a session. A saved session is this in TOML.

use crate::{
    card::Card,
    document::{self, VERSION},
    error::Result,
    names::{ChapName, IscsiName, SessionIsid},
    portal::{Portal, Url},
    route::{self, FurtherPortal},
    secret::Secret,
    session::SessionReport,
    settings::Settings,
    word::Word,
};
use proto::login::{check_secrets, Algorithm, SameSecrets};
use serde::{Deserialize, Serialize};
use std::{net::IpAddr, path::Path};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Chap")]
pub struct ChapSettings {
    pub name: ChapName,
    pub secret: Secret,
    pub target_name: Option<ChapName>,
    pub target_secret: Option<Secret>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub algorithms: Vec<Word<Algorithm>>,
    /// Whether a target that does not ask for CHAP is accepted, as iscsid accepts it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

impl ChapSettings {
    /// The `given` credentials, and whatever more the `saved` ones demand.
    pub fn merge(given: Option<Self>, saved: Option<Self>) -> Option<Self> {
        match (given, saved) {
            (Some(given), Some(saved)) => Some(given.over(saved)),
            (given, saved) => given.or(saved),
        }
    }

    fn over(self, base: Self) -> Self {
        Self {
            target_name: self.target_name.or(base.target_name),
            target_secret: self.target_secret.or(base.target_secret),
            algorithms: if self.algorithms.is_empty() {
                base.algorithms
            } else {
                self.algorithms
            },
            ..self
        }
    }

    pub fn check(&self) -> Result<(), &'static str> {
        if self.target_name.is_some() != self.target_secret.is_some() {
            return Err("mutual CHAP needs both the target's name and its secret");
        }
        if self.optional && self.target_name.is_some() {
            return Err("mutual CHAP cannot be optional");
        }
        let check = |target: &Secret| check_secrets(&self.secret.0, &target.0);
        let result = self.target_secret.as_ref().map_or(Ok(()), check);
        result.map_err(|SameSecrets| "the initiator's and the target's secret must differ")
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    version: i64,
    pub portal: Portal,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub portals: Vec<FurtherPortal>,
    pub target: IscsiName,
    pub initiator: Option<IscsiName>,
    pub isid: Option<SessionIsid>,
    pub interface: Option<Card>,
    pub source: Option<IpAddr>,
    #[serde(default = "yes")]
    pub at_boot: bool,
    pub chap: Option<ChapSettings>,
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
}

/// Equal for two definitions that spell out the same way to the same target. No name is resolved.
pub type RouteKey = (Url, Option<Card>, Option<IpAddr>, Option<IscsiName>);

fn yes() -> bool {
    true
}

impl Definition {
    pub fn new(Url { portal, target }: Url) -> Self {
        Self {
            version: VERSION,
            portal,
            portals: Vec::new(),
            target,
            initiator: None,
            isid: None,
            interface: None,
            source: None,
            at_boot: true,
            chap: None,
            settings: Settings::default(),
        }
    }

    pub fn url(&self) -> Url {
        Url {
            portal: self.portal.clone(),
            target: self.target.clone(),
        }
    }

    pub fn route_key(&self) -> RouteKey {
        (
            self.url(),
            self.interface.clone(),
            self.source,
            self.initiator.clone(),
        )
    }

    /// Whether a session goes the way that this spells out. No name is resolved.
    pub fn has_route_of(&self, session: &SessionReport) -> bool {
        session.target.as_ref() == Some(&self.target.0)
            && session.portal().as_ref() == Some(&self.portal)
            && self.has_origin_of(session)
    }

    /// Whether a session has this initiator, interface and source.
    pub fn has_origin_of(&self, session: &SessionReport) -> bool {
        let interface = self.portal.interface(self.interface.as_ref());
        session.source == self.source
            && self
                .initiator
                .as_ref()
                .is_none_or(|name| session.initiator.as_ref() == Some(&name.0))
            && interface.is_ok_and(|name| name.map(|name| name.0) == session.interface)
    }

    pub fn from_toml(path: &Path, text: &str) -> Result<Self> {
        let this: Self = document::parse(path, text)?;
        if let Some(Err(cause)) = this.chap.as_ref().map(ChapSettings::check) {
            return Err(document::at_key(path, text, "chap", cause));
        }
        route::check_file(
            path,
            text,
            &this.portals,
            this.settings.connections,
            this.settings.poll_queues,
        )?;
        Ok(this)
    }
}
