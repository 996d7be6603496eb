// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl set`, which changes a live session and then its saved file.

use super::{list::SessionListing, select};
use crate::{
    cli::SetArgs,
    connection::{ConnectionRoute, Endpoint},
    definition::{ChapSettings, Definition},
    error::{Error, Exit, Result},
    globals::Globals,
    names::Interface,
    netlink::Driver,
    output,
    portal::Portal,
    resolution,
    route::{self, FurtherPortal},
    session::SessionReport,
    settings::{self, Connections, PollQueues, Settings},
    store::{self, Saved, Store},
    wait::Waiter,
};
use serde_json::{json, Map, Value};
use std::time::{Duration, Instant};

/// The settings that the driver takes without a login, and so without the target's consent.
fn is_immediate(key: &str) -> bool {
    key.ends_with("_timeout") || matches!(key, "ping_interval" | "queue_depth" | "scan")
}

/// What is to change. Whatever is absent stays.
#[derive(Default, PartialEq)]
struct Amendment {
    portal: Option<Portal>,
    further: Option<Vec<FurtherPortal>>,
    chap: Option<ChapSettings>,
    settings: Settings,
}

impl Amendment {
    fn from_flags(arguments: &SetArgs) -> Result<Self> {
        let settings = arguments.settings.clone();
        if settings.commands.is_some()
            || settings.transport.is_some()
            || settings.poll_queues.is_some()
        {
            return Err(Error::invalid(
                "--commands, --poll-queues and --transport take a new session",
            )
            .advise("log it out, and give them to `login --save`"));
        }
        let portal = arguments.move_to.as_deref().map(str::parse).transpose();
        let further = route::parse_flags(&arguments.portals)?;
        Ok(Self {
            portal: portal.map_err(|cause| Error::invalid(cause).about("--move-to"))?,
            further: (arguments.no_portals || !further.is_empty()).then_some(further),
            chap: arguments.authentication.read()?,
            settings,
        })
    }

    fn from_file(definition: &Definition) -> Self {
        Self {
            portal: Some(definition.portal.clone()),
            further: Some(definition.portals.clone()),
            chap: definition.chap.clone(),
            settings: Settings {
                commands: None,
                poll_queues: None,
                transport: None,
                ..definition.settings.clone()
            },
        }
    }

    fn applied_to(&self, mut definition: Definition) -> Result<Definition> {
        definition.portal = self.portal.clone().unwrap_or(definition.portal);
        definition.portals = self.further.clone().unwrap_or(definition.portals);
        definition.chap = ChapSettings::merge(self.chap.clone(), definition.chap);
        definition.settings = self.settings.clone().over(definition.settings);
        route::check_flags(
            &definition.portals,
            definition.settings.connections,
            definition.settings.poll_queues,
        )?;
        let check = definition.chap.as_ref().map_or(Ok(()), ChapSettings::check);
        check.map(|()| definition).map_err(Error::invalid)
    }

    /// The further routes and the count of connections, which the driver replaces together.
    fn arrangement(
        &self,
        session: &SessionReport,
        saved: Option<&Definition>,
    ) -> Result<(Vec<ConnectionRoute>, i64)> {
        let count = self
            .settings
            .connections
            .or(saved.and_then(|it| it.settings.connections));
        let count = count.map(Connections::get);
        if let Some(further) = self.further.as_ref().or(saved.map(|it| &it.portals)) {
            let interface = session.interface.clone().map(Interface);
            let routes = route::resolve_all(further, interface.as_ref(), session.source)?;
            return Ok((routes, count.unwrap_or(further.len() as i64 + 1)));
        }
        let mut routes = Vec::new();
        for route in session.connections.iter().filter_map(|it| it.route) {
            if (route.portal.is_some() || route.source.is_some()) && !routes.contains(&route) {
                routes.push(route);
            }
        }
        let live = session
            .connections
            .len()
            .saturating_sub(session.poll_queues());
        let live = live.max(routes.len() + 1);
        Ok((routes, count.unwrap_or(live as i64)))
    }

    /// The request for what takes a login, if anything does.
    fn login_request(
        &self,
        session: &SessionReport,
        saved: Option<&Definition>,
        mut settings: Map<String, Value>,
    ) -> Result<Option<Value>> {
        let mut request = json!({ "id": session.id, "chap": self.chap });
        if let Some(portal) = &self.portal {
            let addresses = portal
                .resolve(session.source)?
                .into_iter()
                .map(Endpoint::from);
            request["portals"] = json!(Vec::from_iter(addresses));
            request["host"] = json!(portal.host);
        }
        if self.portal.is_some() || self.further.is_some() || self.settings.connections.is_some() {
            let (routes, count) = self.arrangement(session, saved)?;
            request["routes"] = json!(routes);
            settings.insert("connections".into(), count.into());
        }
        let is_needed = self.chap.is_some() || !settings.is_empty();
        request["settings"] = settings.into();
        Ok(is_needed.then_some(request))
    }
}

fn try_at_target(driver: &Driver, id: u32, request: &Value, deadline: Instant) -> Result {
    let mut waiter = Waiter::new(driver)?;
    driver.set(request)?;
    let is_decided = |now: &SessionReport| now.change.as_deref() != Some("pending");
    let session = waiter.until(id, deadline, is_decided).map_err(|error| {
        error.advise("the kernel may yet take the new settings: `iscsictl status` says")
    })?;
    match session.change_error.map(|why| why.to_error()) {
        Some(mut error) => {
            error.message += "; the old settings stay";
            Err(error)
        }
        None => Ok(()),
    }
}

fn change_live(
    driver: &Driver,
    session: &SessionReport,
    amendment: &Amendment,
    saved: Option<&Definition>,
    deadline: Instant,
) -> Result {
    if !session.is_kernels() && amendment.settings.scan == Some(false) {
        return Err(Error::invalid("its node record decides that")
            .advise("set node.session.scan to manual, and log in again"));
    }
    let given = settings::given(&amendment.settings).into_iter();
    let (immediate, by_login): (Map<_, _>, Map<_, _>) =
        given.partition(|(key, _)| is_immediate(key));
    if let Some(request) = amendment.login_request(session, saved, by_login)? {
        try_at_target(driver, session.id, &request, deadline)?;
    }
    driver.set(&json!({ "id": session.id, "settings": immediate }))
}

/// The live session and the saved one that `word` means. At least one of them exists.
fn find(
    driver: &Driver,
    store: &Store,
    word: &str,
) -> Result<(Option<SessionReport>, Option<Saved>)> {
    let (chosen, live) = (select::one(driver, store, word), driver.sessions()?);
    // A file that cannot be read may be this session's, and would keep its old secret.
    let all = store.all()?.into_iter().collect::<Result<_>>()?;
    let mut pairs = store::pair(all, &live).into_iter();
    match chosen {
        Ok(session) => {
            let saved =
                pairs.find(|(_, place)| place.is_some_and(|place| live[place].id == session.id));
            Ok((Some(session), saved.map(|(saved, _)| saved)))
        }
        Err(error) if error.exit == Exit::NoSession => {
            let (saved, place) = pairs.find(|(saved, _)| saved.name == word).ok_or(error)?;
            Ok((
                place.and_then(|place| live.into_iter().nth(place)),
                Some(saved),
            ))
        }
        Err(error) => Err(error),
    }
}

/// Fails if the file differs from the live session in what only a new session can have.
fn check_fixed(file: &Definition, live: &SessionReport) -> Result {
    let transport = file
        .settings
        .transport
        .map_or(json!("tcp"), |word| json!(word));
    let poll_queues = file.settings.poll_queues.map_or(0, PollQueues::get);
    if poll_queues != live.poll_queues() as i64 {
        output::note("another number of polled queues takes a new session");
    }
    match file.has_origin_of(live) && transport == live.transport {
        true => Ok(()),
        false => Err(Error::invalid(
            "another initiator, interface, source or transport takes a new session",
        )
        .advise("log it out and in again")),
    }
}

fn resolve(driver: &Driver, session: &SessionReport, deadline: Instant) -> Result {
    let answered = resolution::answer_redirect(driver, session);
    if let Some(portal) = resolution::moved_portal(session)? {
        // A name server can take so long that the session has come back, or has been changed.
        let is_as_before = |now: SessionReport| !now.is_up() && now.portals == session.portals;
        if !driver.session(session.id)?.is_some_and(is_as_before) {
            return answered;
        }
        output::note(format!("session {}: {portal} has moved", session.id));
        let amendment = Amendment {
            portal: Some(portal),
            ..Amendment::default()
        };
        change_live(driver, session, &amendment, None, deadline)?;
    }
    answered
}

pub fn run(globals: &Globals, arguments: &SetArgs) -> Result {
    let mut amendment = Amendment::from_flags(arguments)?;
    let driver = Driver::open()?;
    let deadline = Instant::now() + Duration::from_secs(arguments.timeout.into());
    if arguments.resolve {
        return resolve(
            &driver,
            &select::one(&driver, &globals.store, &arguments.session)?,
            deadline,
        );
    }
    let (session, saved) = find(&driver, &globals.store, &arguments.session)?;
    let old = saved.as_ref().map(|saved| &saved.definition);
    if amendment == Amendment::default() {
        let file = old.filter(|_| session.is_some()).ok_or_else(|| {
            Error::invalid("nothing is to be set, and there is no live session with a saved file")
        })?;
        session
            .iter()
            .try_for_each(|live| check_fixed(file, live))?;
        amendment = Amendment::from_file(file);
    }
    let new = old
        .cloned()
        .map(|old| amendment.applied_to(old))
        .transpose()?;
    match &session {
        Some(live) => change_live(&driver, live, &amendment, new.as_ref(), deadline)
            .map_err(|error| error.about(format!("session {}", live.id)))?,
        None => output::note("the session is not there, so the new settings have not been tried"),
    }
    if saved.is_none() && !arguments.no_save {
        output::note("the session has no saved file, so the change lasts until its logout");
    }
    if let Some((saved, new)) = saved
        .zip(new)
        .filter(|(saved, new)| saved.definition != *new)
    {
        if !arguments.no_save {
            globals.store.amend(&saved, &new)?;
            output::note(format!("saved as {}", saved.name));
        }
    }
    let now = session
        .map(|live| driver.session(live.id))
        .transpose()?
        .flatten();
    match globals.json {
        true => output::json(&Vec::from_iter(now.map(SessionListing::new))),
        false => Ok(()),
    }
}
