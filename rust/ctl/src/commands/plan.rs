// SPDX-License-Identifier: GPL-2.0

//! Joins the flags of `iscsictl login` with what is saved, and saves the result.

use crate::{
    cli::LoginArgs,
    definition::{ChapSettings, Definition, RouteKey},
    error::{Error, Exit, Result},
    names::SessionIsid,
    output::{self, Failures},
    portal::Url,
    route::{self, FurtherPortal},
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

/// Makes the plans of one command. Flags win over what is saved for the same name or route.
pub struct Planner<'a> {
    arguments: &'a LoginArgs,
    pub chap: Option<ChapSettings>,
    portals: Vec<FurtherPortal>,
    pub all_saved: Vec<Saved>,
    /// Places in `all_saved`.
    by_route: HashMap<RouteKey, Vec<usize>>,
}

fn saved_sessions(
    store: &Store,
    arguments: &LoginArgs,
    failures: &mut Failures,
) -> Result<Vec<Saved>> {
    if arguments.saved {
        return store.readable(failures);
    }
    let mut files = match store.all() {
        Err(error) if error.exit == Exit::Permission => Vec::new(),
        other => other?,
    };
    // A file that cannot be read may be the one that demands authentication for a URL.
    let has_url =
        arguments.discover.is_some() || arguments.sessions.iter().any(|word| word.contains('/'));
    files.retain(|saved| has_url || saved.is_ok());
    let all = files.into_iter().collect::<Result<_>>();
    all.map_err(|error| error.advise("correct that file, or `iscsictl forget` it"))
}

impl<'a> Planner<'a> {
    pub fn new(store: &Store, arguments: &'a LoginArgs, failures: &mut Failures) -> Result<Self> {
        let chap = arguments.authentication.read()?;
        let all_saved = saved_sessions(store, arguments, failures)?;
        let mut by_route = HashMap::<_, Vec<_>>::new();
        for (place, saved) in all_saved.iter().enumerate() {
            by_route
                .entry(saved.definition.route_key())
                .or_default()
                .push(place);
        }
        let portals = route::parse_flags(&arguments.portals)?;
        Ok(Self {
            arguments,
            chap,
            portals,
            all_saved,
            by_route,
        })
    }

    fn with_flags(&self, mut definition: Definition) -> Definition {
        let (arguments, origin) = (self.arguments, &self.arguments.origin);
        definition.initiator = origin.initiator.clone().or(definition.initiator);
        definition.interface = origin.interface.clone().or(definition.interface);
        definition.source = origin.source.or(definition.source);
        definition.isid = arguments.isid.or(definition.isid);
        definition.chap = ChapSettings::merge(self.chap.clone(), definition.chap);
        if !self.portals.is_empty() {
            definition.portals.clone_from(&self.portals);
        }
        definition.settings = arguments.settings.clone().over(definition.settings);
        definition
    }

    fn for_saved(&self, saved: Saved) -> Plan {
        Plan {
            definition: self.with_flags(saved.definition.clone()),
            saved: Some(saved),
        }
    }

    pub fn for_url(&self, url: Url) -> Plan {
        let definition = self.with_flags(Definition::new(url));
        let places = self
            .by_route
            .get(&definition.route_key())
            .into_iter()
            .flatten();
        let mut on_route = places.map(|&place| &self.all_saved[place]);
        match on_route.find(|saved| definition.isid.is_none_or(|isid| isid == saved.isid())) {
            Some(saved) => self.for_saved(saved.clone()),
            None => Plan {
                definition,
                saved: None,
            },
        }
    }

    /// The sessions that the command line names, or with `--saved` those for boot.
    pub fn named(&self, store: &Store) -> Result<Vec<Plan>> {
        let at_boot = self
            .all_saved
            .iter()
            .filter(|saved| self.arguments.saved && saved.definition.at_boot);
        let for_word = |word: &String| match Url::parse(word)? {
            Some(url) => Ok(self.for_url(url)),
            None => store.require(word).map(|saved| self.for_saved(saved)),
        };
        let at_boot = at_boot.map(|saved| Ok(self.for_saved(saved.clone())));
        at_boot
            .chain(self.arguments.sessions.iter().map(for_word))
            .collect()
    }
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
