// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl login`, which has the driver make sessions, waits for their disks, and
//! prints them.

use super::{
    array,
    list::SessionListing,
    logins::Logins,
    plan::{name_to_save, Plan, Planner},
};
use crate::{
    boot::{self, arguments::Arguments, firmware},
    cli::LoginArgs,
    error::{Error, Result},
    globals::Globals,
    input,
    netlink::Driver,
    output::{self, Failures},
    route,
    session::SessionReport,
    wait,
};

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
        .for_each(|session| wait::for_disks(session.id));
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
    let (store, planner) = (
        &globals.store,
        Planner::new(&globals.store, &arguments, &mut failures)?,
    );
    let plans = planner.named(store)?;
    // A mistake in any plan is found before a session is made.
    for plan @ Plan { definition, .. } in &plans {
        route::check_flags(
            &definition.portals,
            definition.settings.connections,
            definition.settings.poll_queues,
        )
        .map_err(|error| error.about(definition.url()))?;
        if arguments.save {
            name_to_save(store, &arguments, plan)?;
        }
    }
    let driver = Driver::open()?;
    let mut logins = Logins::new(
        &driver,
        store,
        &arguments,
        &planner.all_saved,
        &mut failures,
    )?;
    plans
        .into_iter()
        .for_each(|plan| logins.start_and_queue(plan));
    if let Some(portal) = &arguments.discover {
        array::log_in(portal, &arguments, &planner, &mut logins)?;
    }
    print(globals, logins.finish(), None)?;
    failures.finish()
}
