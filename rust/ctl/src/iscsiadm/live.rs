// SPDX-License-Identifier: GPL-2.0

//! Finds the driver's sessions, and tells which of them an iscsiadm command or a record means.

use super::{
    failure::{AdmError, AdmResult, Code},
    options::CommandLine,
};
use crate::{
    error::Exit, netlink::Driver, portal::Portal, records::Node, session::SessionReport,
    sysfs::ClassSession,
};

/// A session that has its names. One that iscsid is still making has none.
pub struct Live {
    pub report: SessionReport,
    pub target: String,
    pub portal: Portal,
    pub iface: String,
}

impl Live {
    fn new(report: SessionReport) -> Option<Self> {
        let port = report.portals.first()?.port;
        // A redirect can have changed the address that the driver reports, and so its port.
        let first_port = ClassSession(report.id)
            .connection()
            .number("persistent_port");
        Some(Self {
            target: report.target.clone()?,
            portal: Portal {
                host: report.host.clone()?,
                port: first_port.unwrap_or(port),
            },
            iface: report.iface.clone()?,
            report,
        })
    }

    pub fn class(&self) -> ClassSession {
        ClassSession(self.report.id)
    }

    /// The name of its transport in the class.
    pub fn transport(&self) -> &'static str {
        if self.report.is_on_rdma() {
            "iser"
        } else {
            "tcp"
        }
    }

    /// Its TargetPortalGroupTag, which sysfs keeps while the session is down.
    pub fn tag(&self) -> i64 {
        let negotiated = self
            .report
            .negotiated
            .as_ref()
            .and_then(|got| got.portal_group);
        (negotiated.map(i64::from))
            .or_else(|| self.class().session().number("tpgt"))
            .unwrap_or(-1)
    }

    /// How iscsiadm names it in messages.
    pub fn label(&self) -> String {
        let (id, Portal { host, port }) = (self.report.id, &self.portal);
        format!(
            "[sid: {id}, target: {}, portal: {host},{port}]",
            self.target
        )
    }

    /// Whether it comes from a node record, and not from `iscsictl login`.
    pub fn has_record(&self) -> bool {
        self.report.has_iface()
    }

    pub fn is_of(&self, node: &Node) -> bool {
        self.target == node.target && self.iface == node.iface && self.portal.is_same(&node.portal)
    }
}

/// The records or sessions that a command is about. What it leaves out can be anything.
#[derive(Default)]
pub struct Pattern<'a> {
    pub target: Option<&'a str>,
    pub portal: Option<&'a Portal>,
    pub iface: Option<&'a str>,
}

impl<'a> Pattern<'a> {
    pub fn of_options(options: &'a CommandLine) -> AdmResult<Self> {
        Ok(Self {
            target: options.targetname.as_deref(),
            portal: options.portal.as_ref().map(|tagged| &tagged.portal),
            iface: options.only_iface()?.map(|name| &*name.0),
        })
    }

    pub fn of_session(session: &'a Live) -> Self {
        Self {
            target: Some(&session.target),
            portal: Some(&session.portal),
            iface: Some(&session.iface),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.target.is_none() && self.portal.is_none() && self.iface.is_none()
    }

    pub fn fits(&self, target: &str, portal: &Portal, iface: &str) -> bool {
        self.target.is_none_or(|wanted| wanted == target)
            && self.iface.is_none_or(|wanted| wanted == iface)
            && self.portal.is_none_or(|wanted| wanted.is_same(portal))
    }

    pub fn sessions(&self) -> AdmResult<Vec<Live>> {
        let mut sessions = sessions()?;
        sessions.retain(|one| self.fits(&one.target, &one.portal, &one.iface));
        Ok(sessions)
    }
}

pub fn sessions_of(driver: &Driver) -> AdmResult<Vec<Live>> {
    Ok(driver
        .sessions()?
        .into_iter()
        .filter_map(Live::new)
        .collect())
}

/// Those of this network namespace. Without our driver there are none, unless another driver has some,
/// and then it would be wrong to say so.
pub fn sessions() -> AdmResult<Vec<Live>> {
    match Driver::open() {
        Err(error) if error.exit == Exit::NoDriver && ClassSession::all().is_empty() => {
            Ok(Vec::new())
        }
        driver => sessions_of(&driver?),
    }
}

/// Fails if a session uses one of these records.
pub fn check_unused(nodes: &[Node], change: &str) -> AdmResult {
    let sessions = sessions()?;
    match nodes.iter().find(|node| sessions.iter().any(|session| session.is_of(node))) {
        Some(Node { iface, target, portal: Portal { host, port }, .. }) => Err(AdmError::new(
            Code::SessionExists,
            format!(
                "This command will {change} the record [iface: {iface}, target: {target}, portal: {host},{port}], \
                 but a session is using it. Logout session then rerun command to {change} record."
            ),
        )),
        None => Ok(()),
    }
}
