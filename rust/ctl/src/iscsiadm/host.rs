// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsiadm -m host`, which lists SCSI hosts. Each session has one of its own.

use super::{
    failure::{AdmError, AdmResult, Code},
    live::{self, Live},
    options::CommandLine,
    printout::{or_empty, Printout},
    session_tree,
};

fn write(out: &mut Printout, session: &Live, level: u8) {
    let (class, transport) = (session.class(), session.transport());
    let number = or_empty(class.host_number());
    let [initiator, address, hardware, netdev] =
        ["initiatorname", "ipaddress", "hwaddress", "netdev"]
            .map(|name| or_empty(class.host("iscsi_host").text(name)));
    let address = if address.contains(':') {
        format!("[{address}]")
    } else {
        address
    };
    if level == 0 {
        return out.line(
            0,
            format_args!("{transport}: [{number}] {address},[{hardware}],{netdev} {initiator}"),
        );
    }
    out.line(0, format_args!("Host Number: {number}"));
    out.fields(
        1,
        &[
            ("State", or_empty(class.host("scsi_host").text("state"))),
            ("Transport", transport.into()),
            ("Initiatorname", initiator),
            ("IPaddress", address),
            ("HWaddress", hardware),
            ("Netdev", netdev),
        ],
    );
    if level > 1 {
        out.heading(1, 9, "Sessions:");
        out.margin = 1;
        session_tree::write(out, std::slice::from_ref(session), level - 1, true);
        out.margin = 0;
    }
}

pub fn run(options: &CommandLine) -> AdmResult {
    let (level, mut sessions, mut out) =
        (options.level(4)?, live::sessions()?, Printout::default());
    if let Some(wanted) = options.host {
        sessions.retain(|session| session.class().host_number() == Some(wanted));
        if sessions.is_empty() {
            return Err(AdmError::new(
                Code::HostNotFound,
                format!("Host {wanted} not found"),
            ));
        }
    }
    if sessions.is_empty() {
        return Err(AdmError::new(Code::NoObjects, "No iSCSI hosts."));
    }
    if level == 4 {
        session_tree::versions(&mut out);
    }
    sessions
        .iter()
        .for_each(|session| write(&mut out, session, level));
    out.print()
}
