// SPDX-License-Identifier: GPL-2.0

//! Finds the live sessions that node records have led to, on our driver or on the stock one.

use super::{conversion::ConvertedNode, database::Database, node::Node};
use crate::{
    error::Result,
    names::SessionIsid,
    netlink::Driver,
    portal::Portal,
    session::{SessionReport, NO_IFACE},
    sysfs::ClassSession,
};
use proto::login::Isid;

/// The record that a session belongs to.
pub fn node_of(session: &SessionReport) -> Result<Option<Node>> {
    let connection = ClassSession(session.id).connection();
    let is_its = |node: &Node| {
        session.iface.as_ref() == Some(&node.iface)
            && session.host.as_ref() == Some(&node.portal.host)
            && connection.number("persistent_port") == Some(node.portal.port)
    };
    Ok(Database::open()?
        .nodes(session.target.as_deref())?
        .into_iter()
        .find(is_its))
}

pub struct RecordSession {
    pub target: String,
    portal: Portal,
    iface: String,
    pub isid: SessionIsid,
}

impl RecordSession {
    /// The stock driver does not show an ISID, but iscsid makes each from its session's number.
    pub fn all() -> Vec<Self> {
        let driver = Driver::open().ok();
        let describe = |class: ClassSession| {
            let (session, connection) = (class.session(), class.connection());
            let ours = driver
                .as_ref()
                .and_then(|driver| driver.session(class.0).ok()?);
            let isid = match ours {
                Some(report) => report.isid?.parse().ok()?,
                None if session.number::<i32>("creator")? > 0 => {
                    SessionIsid(Isid::of_iscsid(class.0))
                }
                None => return None,
            };
            Some(Self {
                target: session.text("targetname")?,
                portal: Portal {
                    host: connection.text("persistent_address")?,
                    port: connection.number("persistent_port")?,
                },
                iface: session.text("ifacename").filter(|name| name != NO_IFACE)?,
                isid,
            })
        };
        ClassSession::all()
            .into_iter()
            .filter_map(describe)
            .collect()
    }

    pub fn is_of(&self, record: &ConvertedNode) -> bool {
        let definition = &record.definition;
        self.target == definition.target.0
            && self.iface == record.iface.0
            && self.portal == definition.portal
    }
}
