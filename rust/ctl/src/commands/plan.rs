// SPDX-License-Identifier: GPL-2.0

//! Joins the flags of `iscsictl login` with what is saved, and saves the result.

use crate::{
    cli::LoginArgs,
    definition::Definition,
    error::{Error, Exit, Result},
    names::SessionIsid,
    output::{self, Failures},
    portal::Url,
    route,
    session::SessionReport,
    store::{self, Saved, Store},
};
use std::collections::HashMap;

/// A session to log in.
pub struct Plan {
    pub definition: Definition,
    /// The saved session that it comes from.
    pub saved: Option<Saved>,
}

impl Plan {
    /// Whether it comes from a saved session, and no flag has changed it.
    pub fn is_as_saved(&self) -> bool {
        self.saved
            .as_ref()
            .is_some_and(|saved| saved.definition == self.definition)
    }

    pub fn isid(&self) -> Option<SessionIsid> {
        self.definition
            .isid
            .or(self.saved.as_ref().map(Saved::isid))
    }
}

/// The plans of `login --saved`, and all saved sessions.
fn plans_for_boot(store: &Store, failures: &mut Failures) -> Result<(Vec<Plan>, Vec<Saved>)> {
    let all_saved = store.readable(failures)?;
    let wanted = all_saved.iter().filter(|saved| saved.definition.at_boot);
    let plans = wanted.map(|saved| Plan {
        definition: saved.definition.clone(),
        saved: Some(saved.clone()),
    });
    Ok((plans.collect(), all_saved))
}

/// The sessions that the command line asks for, and all saved sessions. Flags win over what is saved
/// for the same name or route.
pub fn plans(
    store: &Store,
    arguments: &LoginArgs,
    failures: &mut Failures,
) -> Result<(Vec<Plan>, Vec<Saved>)> {
    if arguments.saved {
        return plans_for_boot(store, failures);
    }
    let chap = arguments.authentication.read()?;
    let mut files = match store.all() {
        Err(error) if error.exit == Exit::Permission => Vec::new(),
        other => other?,
    };
    // A file that cannot be read may be the one that demands authentication for a URL.
    let has_url = arguments.sessions.iter().any(|word| word.contains('/'));
    files.retain(|saved| has_url || saved.is_ok());
    let all_saved: Vec<_> = files
        .into_iter()
        .collect::<Result<_>>()
        .map_err(|error| error.advise("correct that file, or `iscsictl forget` it"))?;
    let mut by_route = HashMap::<_, Vec<_>>::new();
    for saved in &all_saved {
        by_route
            .entry(saved.definition.route_key())
            .or_default()
            .push(saved);
    }
    let portals = route::parse_flags(&arguments.portals)?;
    let with_flags = |mut definition: Definition| {
        let origin = &arguments.origin;
        definition.initiator = origin.initiator.clone().or(definition.initiator);
        definition.interface = origin.interface.clone().or(definition.interface);
        definition.source = origin.source.or(definition.source);
        definition.isid = arguments.isid.or(definition.isid);
        definition.chap = match (chap.clone(), definition.chap) {
            (Some(flags), Some(saved)) => Some(flags.over(saved)),
            (flags, saved) => flags.or(saved),
        };
        if !portals.is_empty() {
            definition.portals.clone_from(&portals);
        }
        definition.settings = arguments.settings.clone().over(definition.settings);
        definition
    };
    let plan = |word: &String| {
        let saved = match Url::parse(word)? {
            None => store.require(word)?,
            Some(url) => {
                let definition = with_flags(Definition::new(url));
                let mut on_route = by_route.get(&definition.route_key()).into_iter().flatten();
                match on_route.find(|saved| definition.isid.is_none_or(|isid| isid == saved.isid()))
                {
                    Some(&saved) => saved.clone(),
                    None => {
                        return Ok(Plan {
                            definition,
                            saved: None,
                        })
                    }
                }
            }
        };
        Ok(Plan {
            definition: with_flags(saved.definition.clone()),
            saved: Some(saved),
        })
    };
    let plans = arguments.sessions.iter().map(plan).collect::<Result<_>>()?;
    Ok((plans, all_saved))
}

/// Where to save a session. Another session's file is never overwritten.
pub fn name_to_save(store: &Store, arguments: &LoginArgs, plan: &Plan) -> Result<String> {
    let known = plan.saved.as_ref().map(|saved| saved.name.clone());
    let name = arguments
        .name
        .clone()
        .or(known.clone())
        .unwrap_or_else(|| store::default_name(&plan.definition));
    match known {
        Some(known) if known == name => Ok(name),
        Some(known) => Err(
            Error::invalid(format!("this session is saved as {known}")).advise(format!(
                "to rename it, move {}",
                store.path(&known).display()
            )),
        ),
        None if store.get(&name)?.is_some() => Err(Error::invalid(format!(
            "another session is saved as {name}"
        ))
        .advise("choose another --name, or `iscsictl forget` that one")),
        None => Ok(name),
    }
}

pub fn save(store: &Store, name: &str, plan: Plan, session: &SessionReport) -> Result {
    let isid = session.isid.as_ref().and_then(|isid| isid.parse().ok());
    // A file that is right already keeps its comments.
    if plan.is_as_saved() && plan.isid() == isid {
        return Ok(());
    }
    let mut definition = plan.definition;
    definition.isid = isid;
    store.put(name, &definition)?;
    output::note(format!("saved as {name}"));
    Ok(())
}
