// SPDX-License-Identifier: GPL-2.0

//! Runs the logins of one command side by side, and saves their sessions.

use super::plan::{name_to_save, save, Plan};
use crate::{
    cli::LoginArgs,
    connection::Negotiated,
    error::{Error, Exit, Result},
    input,
    names::IscsiName,
    netlink::Driver,
    output::{self, Failures},
    request::SessionRequest,
    session::SessionReport,
    store::{Saved, Store},
    wait::{self, Waiter, MARGIN},
};
use serde_json::json;
use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

/// How long to wait for further connections, once their sessions are logged in.
const CONNECTION_LIMIT: Duration = Duration::from_secs(5);

/// What the logins of one command need to know, gathered once for all of them.
#[derive(Default)]
struct Known {
    /// The sessions that no saved file accounts for, by target. All of iscsid's are among them.
    unsaved: HashMap<String, Vec<SessionReport>>,
    /// The numbers of the sessions that are logged in without CHAP and without digests.
    plain: HashSet<u32>,
    /// Read when the first login needs it.
    default_initiator: OnceCell<Result<IscsiName>>,
}

impl Known {
    fn new(sessions: Vec<SessionReport>, all_saved: &[Saved]) -> Self {
        let isids: HashSet<_> = all_saved
            .iter()
            .map(|saved| saved.isid().to_string())
            .collect();
        let mut this = Self::default();
        for session in sessions {
            if session
                .negotiated
                .as_ref()
                .is_some_and(Negotiated::is_plain)
            {
                this.plain.insert(session.id);
            }
            let has_saved_isid = session.isid.as_ref().is_some_and(|id| isids.contains(id));
            if !(session.is_kernels() && has_saved_isid) {
                let target = session.target.clone().unwrap_or_default();
                this.unsaved.entry(target).or_default().push(session);
            }
        }
        this
    }
}

/// Asks the driver for a session, and returns its number.
fn request(driver: &Driver, arguments: &LoginArgs, plan: &Plan, known: &Known) -> Result<u32> {
    let definition = &plan.definition;
    let default_initiator = || {
        (known
            .default_initiator
            .get_or_init(input::default_initiator))
        .clone()
    };
    let (mut request, url) = (
        SessionRequest::new(definition, default_initiator)?,
        definition.url(),
    );
    request.isid = plan.isid();
    if !arguments.keep_trying {
        request.first_login_timeout = arguments.patience.timeout;
    }
    for session in known.unsaved.get(&url.target.0).into_iter().flatten() {
        if !session.is_kernels() && request.has_destination_of(session) {
            output::note(format!(
                "{url}: iscsid has session {} to it too, so its disks appear twice",
                session.id
            ));
        } else if request.has_route_of(session) && arguments.isid.is_none() {
            // A session on this route was made before the file was saved, with another ISID.
            // Asking for no ISID makes the driver return that session instead of a second one.
            request.isid = None;
        }
    }
    let created = request.send(driver)?;
    let id = created.id;
    if created.existed {
        let is_protected =
            || Ok::<_, Error>(driver.session(id)?.is_some_and(|it| it.requires_ipsec()));
        if definition.settings.require_ipsec == Some(true) && !is_protected()? {
            let error = Error::new(
                Exit::Busy,
                format!("session {id} exists, and does not require IPsec"),
            );
            return Err(error.advise("run `iscsictl set --require-ipsec` on it"));
        }
        // Only settings that have logged in are saved, and a session's secrets cannot be compared
        // with ours. So an existing session vouches for them only if neither has CHAP.
        let is_tried = definition.chap.is_none() && known.plain.contains(&id);
        if arguments.save && !plan.is_as_saved() && !is_tried {
            let message = format!("session {id} exists, so these settings cannot be tried");
            return Err(Error::new(Exit::Busy, message).advise(match plan.saved {
                Some(_) => "`iscsictl set` changes a live session and its file",
                None => "log it out first",
            }));
        }
        output::note(format!(
            "{url}: session {id} exists, and keeps its settings and secrets until `iscsictl set` changes them"
        ));
    }
    Ok(id)
}

/// Fails if the session has less authentication than was asked for, as one that existed before can.
fn check_authentication(plan: &Plan, session: &SessionReport) -> Result {
    let (Some(chap), Some(got)) = (&plan.definition.chap, &session.negotiated) else {
        return Ok(());
    };
    let is_allowed = |used: &String| {
        chap.algorithms.is_empty() || chap.algorithms.iter().any(|word| json!(word) == **used)
    };
    let is_mutual_enough = got.mutual_chap || chap.target_name.is_none();
    if got
        .chap_algorithm
        .as_ref()
        .map_or(chap.optional, is_allowed)
        && is_mutual_enough
    {
        return Ok(());
    }
    let id = session.id;
    let message = format!("session {id} has weaker authentication than was asked for");
    Err(Error::new(Exit::Authentication, message).advise("log it out first"))
}

fn note_missing_connections(session: &SessionReport) {
    for connection in &session.connections {
        let lacks = match connection.is_granted() {
            _ if connection.is_logged_in() => continue,
            true => "logged in",
            false => "granted",
        };
        let why = connection.hindrance(session.negotiated.as_ref());
        let name = format!("session {}: connection {}", session.id, connection.id);
        output::note(format!("{name} is not {lacks}: {why}"));
    }
}

/// A login that the driver has been asked for.
pub struct Started {
    pub id: u32,
    pub plan: Plan,
    pub deadline: Instant,
    /// What to save it as, if it is to be saved.
    name: Option<String>,
}

pub struct Logins<'a> {
    pub driver: &'a Driver,
    pub waiter: Waiter<'a>,
    store: &'a Store,
    arguments: &'a LoginArgs,
    known: Known,
    failures: &'a mut Failures,
    queued: Vec<Started>,
}

impl<'a> Logins<'a> {
    pub fn new(
        driver: &'a Driver,
        store: &'a Store,
        arguments: &'a LoginArgs,
        all_saved: &[Saved],
        failures: &'a mut Failures,
    ) -> Result<Self> {
        Ok(Self {
            waiter: Waiter::new(driver)?,
            known: Known::new(driver.sessions()?, all_saved),
            queued: Vec::new(),
            driver,
            store,
            arguments,
            failures,
        })
    }

    /// Begins a login, or counts its failure.
    pub fn start(&mut self, plan: Plan) -> Option<Started> {
        let (url, arguments) = (plan.definition.url(), self.arguments);
        let begin = || {
            let name = arguments
                .save
                .then(|| name_to_save(self.store, arguments, &plan));
            let (name, id) = (
                name.transpose()?,
                request(self.driver, arguments, &plan, &self.known)?,
            );
            self.waiter.watch(id)?;
            let deadline = arguments.patience.deadline() + MARGIN;
            Ok(Started {
                id,
                plan,
                deadline,
                name,
            })
        };
        let result = begin().map_err(|error: Error| error.about(url));
        self.failures.check(result)
    }

    /// Leaves a login to [`Self::finish`].
    pub fn queue(&mut self, started: Started) {
        self.queued.push(started);
    }

    pub fn start_and_queue(&mut self, plan: Plan) {
        let started = self.start(plan);
        self.queued.extend(started);
    }

    fn finish_one(&mut self, started: Started) -> Result<SessionReport> {
        let Started {
            id,
            plan,
            deadline,
            name,
        } = started;
        let result = self.waiter.until_logged_in(id, 0, deadline);
        if let Ok(session) = &result {
            check_authentication(&plan, session)?;
        }
        // The kernel keeps trying, and so is to try after a reboot too.
        let trying =
            (result.is_err() && self.arguments.keep_trying).then(|| self.driver.session(id));
        let trying = trying.transpose()?.flatten();
        if let Some((name, session)) = name.zip(result.as_ref().ok().or(trying.as_ref())) {
            self.failures.check(save(self.store, &name, plan, session));
        }
        let session = result?;
        if let Some(why) = &session.fallback {
            output::note(format!(
                "session {id} runs over TCP, as RDMA failed: {}",
                why.message
            ));
        }
        for withheld in &session.withheld {
            output::note(format!("session {id} is {withheld}"));
        }
        wait::for_disks(id);
        Ok(session)
    }

    /// Waits for the logins that are queued, and returns the sessions of those that succeed.
    pub fn finish(mut self) -> Vec<SessionReport> {
        let mut sessions = Vec::new();
        for started in std::mem::take(&mut self.queued) {
            let url = started.plan.definition.url();
            let session = self.finish_one(started).map_err(|error| error.about(url));
            sessions.extend(self.failures.check(session));
        }
        let deadline = Instant::now() + CONNECTION_LIMIT;
        for session in sessions
            .iter_mut()
            .filter(|session| session.has_several_connections())
        {
            let settled = self.waiter.until_settled(session.id, deadline);
            if let Some(Some(now)) = self.failures.check(settled) {
                *session = now;
            }
            note_missing_connections(session);
        }
        sessions
    }
}
