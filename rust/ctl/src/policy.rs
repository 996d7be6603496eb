// SPDX-License-Identifier: GPL-2.0

//! Saves and reads policies, one file for each target. A policy gives the sessions that iscsid
//! makes the settings that iscsid has no words for, such as further connections.

use crate::{
    connection::ConnectionRoute,
    definition::Definition,
    document::{self, VERSION},
    error::{Error, Result},
    folder::{self, Folder},
    names::IscsiName,
    output::Failures,
    route::{self, FurtherPortal},
    session::SessionReport,
    settings::{self, PolicySettings},
    word::Word,
};
use proto::placement::Placement;
use serde::{Deserialize, Serialize};
use serde_json::{json, Map, Value};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// The driver's DefaultTime2Retain.
const TIME_TO_RETAIN: u32 = 20;

/// A policy as it is saved.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedPolicy {
    version: i64,
    pub target: IscsiName,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub portals: Vec<FurtherPortal>,
    #[serde(default)]
    pub settings: PolicySettings,
}

/// A policy as the driver has it.
#[derive(Serialize, Deserialize)]
pub struct LoadedPolicy {
    pub target: String,
    pub settings: Value,
    pub routes: Vec<ConnectionRoute>,
}

impl LoadedPolicy {
    /// The settings that are given, as a file has them. The driver reports a switch as 0 or 1.
    pub fn given_settings(&self) -> Map<String, Value> {
        let mut given = settings::given(&self.settings);
        for name in ["mended_target", "require_ipsec"] {
            if let Some(switch @ Value::Number(_)) = given.get_mut(name) {
                *switch = json!(*switch != 0);
            }
        }
        given
    }

    fn settings_with_defaults(&self) -> Map<String, Value> {
        let mut all = settings::given(&json!({
            "connections": 1 + self.routes.len(),
            "poll_queues": 0,
            "placement": Word(Placement::default()),
            "time_to_retain": TIME_TO_RETAIN,
        }));
        all.extend(self.given_settings());
        all
    }

    /// Whether both have the same effect.
    pub fn is_like(&self, other: &Self) -> bool {
        self.routes == other.routes
            && self.settings_with_defaults() == other.settings_with_defaults()
    }
}

fn check_scopes(portals: &[FurtherPortal]) -> Result<(), &'static str> {
    match portals.iter().any(|each| each.portal.host.contains('%')) {
        true => Err("a policy's portal has no scope: its connections use the session's interface"),
        false => Ok(()),
    }
}

/// Refuses a URL. It would be valid as an iSCSI name, but no session's target would match it.
pub fn check_target(target: &IscsiName) -> Result<(), &'static str> {
    match target.0.contains("://") {
        true => Err("a policy is for a target's name, and not for a URL"),
        false => Ok(()),
    }
}

impl SavedPolicy {
    pub fn new(
        target: IscsiName,
        portals: Vec<FurtherPortal>,
        settings: PolicySettings,
    ) -> Result<Self> {
        check_target(&target).map_err(Error::invalid)?;
        route::check_flags(&portals, settings.connections, settings.poll_queues)?;
        check_scopes(&portals).map_err(Error::invalid)?;
        Ok(Self {
            version: VERSION,
            target,
            portals,
            settings,
        })
    }

    pub fn from_toml(path: &Path, text: &str) -> Result<Self> {
        let this: Self = document::parse(path, text)?;
        route::check_file(
            path,
            text,
            &this.portals,
            this.settings.connections,
            this.settings.poll_queues,
        )?;
        let at = |key, cause| document::at_key(path, text, key, cause);
        check_target(&this.target).map_err(|cause| at("target", cause))?;
        check_scopes(&this.portals).map_err(|cause| at("portals", cause))?;
        Ok(this)
    }

    pub fn requires_ipsec(&self) -> bool {
        self.settings.require_ipsec == Some(true)
    }

    /// Whether it requires IPsec of a session of iscsid's that has logged in without.
    pub fn is_unmet_by(&self, session: &SessionReport) -> bool {
        self.requires_ipsec()
            && session.target.as_ref() == Some(&self.target.0)
            && !(session.is_kernels() || session.requires_ipsec())
    }

    pub fn without_routes(&self) -> LoadedPolicy {
        LoadedPolicy {
            target: self.target.0.clone(),
            settings: json!(self.settings),
            routes: Vec::new(),
        }
    }

    pub fn resolve(&self) -> Result<LoadedPolicy> {
        Ok(LoadedPolicy {
            routes: route::resolve_all(&self.portals, None, None)?,
            ..self.without_routes()
        })
    }
}

/// The saved policies. A file that was written by hand can have any name.
pub struct Policies(Folder);

impl Policies {
    pub fn new(configuration: &Path) -> Self {
        Self(Folder::new(configuration.join("policies")))
    }

    fn get(&self, name: &str) -> Result<Option<SavedPolicy>> {
        let text = self.0.read(name)?;
        text.map(|text| SavedPolicy::from_toml(&self.0.path(name), &text))
            .transpose()
    }

    /// In the order of their targets. A file that is not valid, or repeats a target, is a failure.
    pub fn readable(&self, failures: &mut Failures) -> Result<Vec<SavedPolicy>> {
        let mut found = BTreeMap::<String, (PathBuf, SavedPolicy)>::new();
        for name in self.0.names()? {
            let Some(policy) = failures.check(self.get(&name)).flatten() else {
                continue;
            };
            let path = self.0.path(&name);
            if let Some((first, _)) = found.get(&policy.target.0) {
                let (path, first) = (path.display(), first.display());
                let message = format!("{path} is for the same target as {first}");
                failures.add(Error::invalid(message).advise("delete one of them"));
            } else {
                found.insert(policy.target.0.clone(), (path, policy));
            }
        }
        Ok(found.into_values().map(|(_, policy)| policy).collect())
    }

    /// The targets whose policies require IPsec.
    pub fn protected_targets(&self, failures: &mut Failures) -> Result<Vec<String>> {
        let policies = self.readable(failures)?.into_iter();
        Ok(policies
            .filter(SavedPolicy::requires_ipsec)
            .map(|policy| policy.target.0)
            .collect())
    }

    /// The files of this target. One that is not valid counts if it has the target's name.
    fn names_of(&self, target: &IscsiName) -> Result<Vec<String>> {
        let (mut names, usual) = (self.0.names()?, folder::name_for(&target.0));
        names.retain(|name| match self.get(name) {
            Ok(Some(policy)) => policy.target == *target,
            _ => *name == usual,
        });
        Ok(names)
    }

    /// Gives a session that comes from a node record what its target's policy gives those of iscsid.
    pub fn apply(&self, definition: &mut Definition) -> Result {
        let names = self.names_of(&definition.target)?;
        let Some(policy) = names.first().map_or(Ok(None), |name| self.get(name))? else {
            return Ok(());
        };
        let (from, to) = (policy.settings, &mut definition.settings);
        (to.connections, to.placement) = (from.connections, from.placement);
        (to.erl, to.time_to_retain) = (from.erl, from.time_to_retain);
        (to.require_ipsec, to.poll_queues) = (from.require_ipsec, from.poll_queues);
        (to.mended_target, definition.portals) = (from.mended_target, policy.portals);
        Ok(())
    }

    /// Replaces what is saved for the target. Another target's file is never overwritten.
    pub fn put(&self, policy: &SavedPolicy) -> Result {
        if let Some((first, repeats)) = self.names_of(&policy.target)?.split_first() {
            self.0.put(first, policy)?;
            return self.remove_files(repeats);
        }
        let name = folder::name_for(&policy.target.0);
        match self.get(&name)? {
            None => self.0.put(&name, policy),
            Some(other) => Err(Error::invalid(format!(
                "{} holds the policy for {}",
                self.0.path(&name).display(),
                other.target
            ))
            .advise("rename that file")),
        }
    }

    fn remove_files(&self, names: &[String]) -> Result {
        names
            .iter()
            .try_for_each(|name| self.0.remove(name).map(drop))
    }

    /// Deletes the target's policy, and says whether there was one.
    pub fn remove(&self, target: &IscsiName) -> Result<bool> {
        let names = self.names_of(target)?;
        self.remove_files(&names).map(|()| !names.is_empty())
    }
}
