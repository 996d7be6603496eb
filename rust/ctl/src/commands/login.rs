// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl login`, which has the driver make sessions, waits for their disks, and
//! prints them.

use super::{
    list::SessionListing,
    plan::{name_to_save, plans, save, Plan},
};
use crate::{
    boot::{self, arguments::Arguments, firmware},
    cli::LoginArgs,
    connection::{ErrorReport, Negotiated},
    disks,
    error::{Error, Exit, Result},
    globals::Globals,
    input,
    names::IscsiName,
    netlink::Driver,
    output::{self, Failures},
    request::SessionRequest,
    route,
    session::SessionReport,
    store::Saved,
    wait::{Waiter, MARGIN},
};
use serde_json::json;
use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    thread,
    time::{Duration, Instant},
};

/// How long to wait for disks while no further one becomes ready.
const DISK_LIMIT: Duration = Duration::from_secs(30);
/// The same while udev has events in its queue, as on a loaded machine.
const BUSY_UDEV_LIMIT: Duration = Duration::from_secs(120);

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
fn start(driver: &Driver, arguments: &LoginArgs, plan: &Plan, known: &Known) -> Result<u32> {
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
        // Only settings that have logged in are saved, and a session's secrets cannot be compared
        // with ours. So an existing session vouches for them only if neither has CHAP.
        let is_tried = definition.chap.is_none() && known.plain.contains(&id);
        if arguments.save && !plan.is_as_saved() && !is_tried {
            let message = format!("session {id} exists, so these settings cannot be tried");
            return Err(
                Error::new(Exit::Busy, message).advise("log it out first, or edit the saved file")
            );
        }
        output::note(format!(
            "{url}: session {id} exists, and keeps its settings"
        ));
    }
    Ok(id)
}

fn wait_for_disks(session: u32) {
    let (mut unready, mut since) = (Vec::new(), Instant::now());
    loop {
        let luns = disks::unready_luns(session);
        if luns.is_empty() {
            return;
        }
        let limit = match disks::udev_is_busy() {
            true => BUSY_UDEV_LIMIT,
            false => DISK_LIMIT,
        };
        if luns != unready {
            (unready, since) = (luns, Instant::now());
        } else if since.elapsed() >= limit {
            return output::note(format!(
                "session {session}: no device or no link for LUNs {luns:?}; is sd_mod loaded?"
            ));
        }
        thread::sleep(Duration::from_millis(20));
    }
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

/// Prints the disks of one LUN, or all.
fn print(globals: &Globals, sessions: Vec<SessionReport>, lun: Option<u64>) -> Result {
    let mut listed: Vec<_> = sessions.into_iter().map(SessionListing::new).collect();
    for one in &mut listed {
        one.disks
            .retain(|disk| lun.is_none_or(|lun| disk.lun == lun));
    }
    if globals.json {
        return output::json(&listed);
    }
    for empty in listed.iter().filter(|listed| listed.disks.is_empty()) {
        let (url, id) = (&empty.url, empty.session.id);
        output::note(format!(
            "{url}: session {id} is logged in, and has no disks"
        ));
    }
    let rows = listed.iter().flat_map(|listed| &listed.disks).map(|disk| {
        [
            disk.device.display().to_string(),
            format!("LUN {}", disk.lun),
            disk.size.map_or("tape".into(), output::bytes),
            output::or_dash(disk.by_path.as_ref().map(|link| link.display())),
        ]
    });
    output::table(None, rows)
}

/// Logs in to what the machine boots from.
fn run_at_boot(globals: &Globals, arguments: &LoginArgs) -> Result {
    let file = arguments.boot.kernel_arguments.as_deref();
    let text = file
        .map(input::read_or_input)
        .transpose()?
        .map(|(_, text)| text);
    let kernel_arguments = Arguments::new(&text.unwrap_or_default());
    let (mut paths, mut failures) = (kernel_arguments.paths()?, Failures::default());
    if arguments.boot.firmware || kernel_arguments.wants_firmware() {
        for mut path in failures.check(firmware::read()).into_iter().flatten() {
            kernel_arguments.complete(&mut path.record)?;
            paths.push(path);
        }
    }
    let paths = failures.finish_with(paths)?;
    if paths.is_empty() {
        return print(globals, Vec::new(), None);
    }
    let sessions = boot::log_in(&paths, true, arguments.patience.deadline())?;
    sessions
        .iter()
        .for_each(|session| wait_for_disks(session.id));
    print(globals, sessions, kernel_arguments.root_lun())
}

pub fn run(globals: &Globals, arguments: LoginArgs) -> Result {
    if arguments.boot.firmware || arguments.boot.kernel_arguments.is_some() {
        return run_at_boot(globals, &arguments);
    }
    if arguments.sessions.len() > 1 && arguments.name.is_some() {
        return Err(Error::invalid("--name is for one session"));
    }
    let mut failures = Failures::default();
    let (plans, all_saved) = plans(&globals.store, &arguments, &mut failures)?;
    for Plan { definition, .. } in &plans {
        route::check_flags(&definition.portals, definition.settings.connections)
            .map_err(|error| error.about(definition.url()))?;
    }
    let name = |plan| name_to_save(&globals.store, &arguments, plan);
    let names = plans
        .iter()
        .map(|plan| arguments.save.then(|| name(plan)).transpose());
    let names: Vec<_> = names.collect::<Result<_>>()?;

    // All logins are started before any is waited for, so that they run side by side.
    let driver = Driver::open()?;
    let (mut waiter, mut started) = (Waiter::new(&driver)?, Vec::new());
    let known = Known::new(driver.sessions()?, &all_saved);
    for (plan, name) in plans.into_iter().zip(names) {
        match start(&driver, &arguments, &plan, &known) {
            Ok(id) => {
                waiter.watch(id)?;
                let deadline = arguments.patience.deadline() + MARGIN;
                started.push((id, plan, name, deadline));
            }
            Err(error) => failures.add(error.about(plan.definition.url())),
        }
    }
    let mut sessions = Vec::new();
    for (id, plan, name, deadline) in started {
        let session = waiter
            .until_logged_in(id, 0, deadline)
            .and_then(|session| check_authentication(&plan, &session).map(|()| session))
            .map_err(|error| error.about(plan.definition.url()));
        let Some(session) = failures.check(session) else {
            continue;
        };
        if let Some(name) = name {
            failures.check(save(&globals.store, &name, plan, &session));
        }
        if let Some(why) = session.fallback.as_ref().map(ErrorReport::describe) {
            output::note(format!("session {id} runs over TCP, as RDMA failed: {why}"));
        }
        for withheld in &session.withheld {
            output::note(format!("session {id} is {withheld}"));
        }
        wait_for_disks(id);
        sessions.push(session);
    }
    let deadline = Instant::now() + CONNECTION_LIMIT;
    for session in &mut sessions {
        if session.has_several_connections() {
            if let Some(Some(now)) = failures.check(waiter.until_settled(session.id, deadline)) {
                *session = now;
            }
            note_missing_connections(session);
        }
    }
    print(globals, sessions, None)?;
    failures.finish()
}
