// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl check`, which is a plugin for Nagios, Icinga and their like: its one line and
//! its exit code follow their convention, and not that of the other commands.

use crate::{globals::Globals, health::Health, output, session::SessionReport};
use serde::Serialize;
use serde_json::json;

/// How many problems the line names.
const SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Ok = 0,
    Warning = 1,
    Critical = 2,
    Unknown = 3,
}

#[derive(Serialize)]
struct Problem {
    severity: Severity,
    message: String,
}

fn problems_of(session: &SessionReport, add: &mut impl FnMut(Severity, String)) {
    let name = format!("session {} ({})", session.id, session.url());
    if session.state == "removing" {
        return add(Severity::Warning, format!("{name} is being removed"));
    }
    if !session.is_up() {
        let why = session
            .error
            .as_ref()
            .map_or(&session.state, |it| &it.message);
        return add(Severity::Critical, format!("{name} is down: {why}"));
    }
    for lun in &session.replaced_luns {
        add(
            Severity::Critical,
            format!("{name} has another volume at LUN {lun}"),
        );
    }
    for lun in &session.missing_luns {
        add(
            Severity::Warning,
            format!("{name} has no volume at LUN {lun}"),
        );
    }
    for connection in session.connections.iter().filter(|it| it.is_faulty()) {
        let (id, state) = (connection.id, &connection.state);
        add(
            Severity::Warning,
            format!("connection {id} of {name} is {state}"),
        );
    }
}

/// The worst come first.
fn problems(health: &Health) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut add = |severity, message| problems.push(Problem { severity, message });
    if let Some(error) = &health.missing_driver {
        add(Severity::Critical, error.message.clone());
    }
    for session in &health.sessions {
        problems_of(session, &mut add);
    }
    for (saved, _) in health.at_boot.iter().filter(|(_, live)| live.is_none()) {
        add(
            Severity::Critical,
            format!("the saved session {} is not there", saved.name),
        );
    }
    for error in &health.unreadable {
        add(Severity::Critical, error.message.clone());
    }
    problems.sort_by_key(|problem| std::cmp::Reverse(problem.severity));
    problems
}

fn summary(problems: &[Problem], sessions: usize) -> String {
    let shown = problems.iter().take(SHOWN).map(|it| it.message.clone());
    let more = (problems.len() > SHOWN).then(|| format!("and {} more", problems.len() - SHOWN));
    output::list_or(
        &format!("{sessions} session(s) up"),
        "; ",
        shown.chain(more),
    )
}

/// Returns the exit code.
pub fn run(globals: &Globals) -> u8 {
    let (problems, sessions) = match Health::gather(&globals.store) {
        Ok(health) => (problems(&health), health.sessions.len()),
        Err(error) => {
            let (severity, message) = (Severity::Unknown, error.message);
            (vec![Problem { severity, message }], 0)
        }
    };
    let status = problems
        .first()
        .map_or(Severity::Ok, |worst| worst.severity);
    let summary = summary(&problems, sessions);
    let printed = match globals.json {
        true => {
            output::json(&json!({ "status": status, "summary": summary, "problems": problems }))
        }
        // A monitor takes what follows a bar for performance data.
        false => output::line(format_args!(
            "ISCSI {}: {}",
            format!("{status:?}").to_uppercase(),
            summary.replace('|', "\\u{7c}")
        )),
    };
    let _ = printed.inspect_err(output::report);
    status as u8
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Saved;
    use serde_json::Value;

    fn worst(sessions: &[Value], files: &[&str]) -> Severity {
        let saved = files.iter().map(|keys| Saved {
            name: "data".into(),
            definition: toml::from_str(&format!("version = 1\ntarget = 'iqn.a'\n{keys}")).unwrap(),
        });
        let sessions = sessions.iter().map(SessionReport::example).collect();
        let problems = problems(&Health::new(sessions, saved.collect()));
        problems.first().map_or(Severity::Ok, |it| it.severity)
    }

    fn with_connections(states: &[&str]) -> Value {
        let connections = states
            .iter()
            .map(|state| json!({ "id": 0, "state": state }));
        json!({ "connections": Vec::from_iter(connections) })
    }

    #[test]
    fn what_fails_io_is_critical_and_lost_redundancy_is_a_warning() {
        let mut blocked = with_connections(&["waiting"]);
        (blocked["state"], blocked["io"]) = (json!("waiting"), json!("blocked"));
        for (session, severity) in [
            (
                with_connections(&["logged-in", "not-granted"]),
                Severity::Ok,
            ),
            (
                with_connections(&["logged-in", "waiting"]),
                Severity::Warning,
            ),
            (
                with_connections(&["logged-in", "stalled"]),
                Severity::Warning,
            ),
            (with_connections(&["recovering"]), Severity::Critical),
            (blocked, Severity::Critical),
        ] {
            assert_eq!(worst(&[session], &[]), severity);
        }
    }

    #[test]
    fn each_saved_boot_session_needs_a_live_one_of_its_own() {
        let mut live = with_connections(&["logged-in"]);
        (live["target"], live["host"]) = (json!("iqn.a"), json!("san"));
        live["isid"] = json!("800000000001");
        live["portals"] = json!([{ "address": "192.0.2.1", "port": 3260 }]);
        let (by_route, by_isid) = ("portal = 'san'", "portal = 'old'\nisid = '800000000001'");
        for (files, severity) in [
            (&[by_route][..], Severity::Ok),
            (&[by_isid], Severity::Ok),
            (&[by_route, by_isid], Severity::Critical),
            (&["portal = 'other'"], Severity::Critical),
            (&["portal = 'other'\nat_boot = false"], Severity::Ok),
        ] {
            assert_eq!(worst(&[live.clone()], files), severity, "{files:?}");
        }
    }
}
