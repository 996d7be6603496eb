// SPDX-License-Identifier: GPL-2.0

//! Joins the flags of `iscsictl login` with what is saved, and saves the result.

use crate::{
    cli::LoginArgs,
    definition::{ChapSettings, Definition},
    error::{Error, Result},
    globals::Globals,
    names::OwnIsid,
    output,
    portal::Url,
    route,
    session::SessionReport,
    store::{self, Saved},
};

/// A session to log in.
pub struct Plan {
    pub definition: Definition,
    /// The saved session that it comes from.
    pub saved: Option<Saved>,
}

impl Plan {
    pub fn isid(&self) -> Option<OwnIsid> {
        self.definition
            .isid
            .or(self.saved.as_ref().map(Saved::isid))
    }
}

/// Flags win over what is saved for the same name or route.
pub fn plan(
    globals: &Globals,
    arguments: &LoginArgs,
    chap: Option<&ChapSettings>,
    all_saved: &[Saved],
    word: &str,
) -> Result<Plan> {
    let portals = route::parse_flags(&arguments.portals)?;
    let with_flags = |mut definition: Definition| {
        let origin = &arguments.origin;
        definition.initiator = origin.initiator.clone().or(definition.initiator);
        definition.interface = origin.interface.clone().or(definition.interface);
        definition.source = origin.source.or(definition.source);
        definition.isid = arguments.isid.or(definition.isid);
        definition.chap = match (chap.cloned(), definition.chap) {
            (Some(flags), Some(saved)) => Some(flags.over(saved)),
            (flags, saved) => flags.or(saved),
        };
        if !portals.is_empty() {
            definition.portals.clone_from(&portals);
        }
        definition.settings = arguments.settings.clone().over(definition.settings);
        definition
    };
    let Some(url) = Url::parse(word)? else {
        let saved = globals.store.require(word)?;
        return Ok(Plan {
            definition: with_flags(saved.definition.clone()),
            saved: Some(saved),
        });
    };
    let fresh = with_flags(Definition::new(url));
    let is_same = |saved: &&Saved| {
        saved.definition.has_route_of(&fresh) && fresh.isid.is_none_or(|isid| isid == saved.isid())
    };
    let saved = all_saved.iter().find(is_same).cloned();
    Ok(Plan {
        definition: saved
            .as_ref()
            .map_or(fresh, |saved| with_flags(saved.definition.clone())),
        saved,
    })
}

/// Where to save a session. Another session's file is never overwritten.
pub fn name_to_save(globals: &Globals, arguments: &LoginArgs, plan: &Plan) -> Result<String> {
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
                globals.store.path(&known).display()
            )),
        ),
        None if globals.store.get(&name)?.is_some() => Err(Error::invalid(format!(
            "another session is saved as {name}"
        ))
        .advise("choose another --name, or `iscsictl forget` that one")),
        None => Ok(name),
    }
}

pub fn save(globals: &Globals, name: &str, plan: Plan, session: &SessionReport) -> Result {
    let mut definition = plan.definition;
    let isid = session.isid.as_ref().and_then(|isid| isid.parse().ok());
    // A file that is right already keeps its comments.
    if plan
        .saved
        .is_some_and(|saved| saved.definition == definition && Some(saved.isid()) == isid)
    {
        return Ok(());
    }
    definition.isid = isid;
    globals.store.put(name, &definition)?;
    output::note(format!("saved as {name}"));
    Ok(())
}
