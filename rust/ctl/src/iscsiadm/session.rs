// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsiadm -m session`, which lists sessions, and acts on one or on all.

use super::{
    actions,
    failure::{AdmError, AdmResult, Code},
    live::{self, Live, Pattern},
    login::{self, LoginManner},
    node,
    options::{CommandLine, Op},
    printout::Printout,
    session_tree,
};

fn list(sessions: &[Live], level: u8) -> AdmResult {
    let mut out = Printout::default();
    if level == 3 {
        session_tree::versions(&mut out);
    }
    if level > 0 {
        session_tree::write(&mut out, sessions, level, false);
    }
    for session in sessions.iter().filter(|_| level == 0) {
        let (transport, id, tag) = (session.transport(), session.report.id, session.tag());
        out.line(
            0,
            format_args!(
                "{transport}: [{id}] {},{tag} {} (non-flash)",
                session.portal, session.target
            ),
        );
    }
    out.print()
}

/// Works on the record of the session that `--sid` names.
fn on_record(options: &CommandLine, session: &Live) -> AdmResult {
    let pattern = Pattern::of_session(session);
    if options.only_op()? != Some(Op::New) {
        return node::on_records(options, &pattern);
    }
    let nodes = node::existing(&pattern)?;
    login::log_in(
        &nodes,
        LoginManner {
            one_more: true,
            ..LoginManner::default()
        },
    )
}

pub fn run(options: &CommandLine) -> AdmResult {
    let (mut sessions, op, level) = (live::sessions()?, options.only_op()?, options.level(3)?);
    let has_action = options.logout || options.rescan || options.stats;
    match options.sid {
        Some(id) => {
            sessions.retain(|session| session.report.id == id);
            let gone = || {
                AdmError::new(
                    Code::SysfsLookup,
                    format!("Could not get session info for sid {id}"),
                )
            };
            let session = sessions.first().ok_or_else(gone)?;
            if !has_action && (op.is_some() || level == 0) {
                return on_record(options, session);
            }
        }
        None if op.is_some_and(|op| op != Op::Show) => {
            return Err(AdmError::invalid(
                "this operation needs a session's number, by --sid",
            ))
        }
        None if options.logout => {
            sessions.retain(|session| session.has_record() && !session.report.root)
        }
        // A program that finds a session here goes on to use its disks.
        None => sessions.retain(|session| session.report.has_logged_in()),
    }
    match has_action {
        true => actions::on_sessions(options, &sessions),
        false if sessions.is_empty() => Err(AdmError::new(Code::NoObjects, "No active sessions.")),
        false => list(&sessions, level),
    }
}
