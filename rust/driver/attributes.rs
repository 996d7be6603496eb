// SPDX-License-Identifier: GPL-2.0

//! Keeps the attributes of a session that its machine does not, and reads and writes all of them as
//! the text that iscsid and sysfs use.

use core::{
    fmt::{Display, Write},
    net::SocketAddr,
};
use kernel::prelude::*;
use proto::{
    login::Credentials,
    params::Params,
    session::{Event, Names, Owner, Session},
    text::{self, Writer},
    time::Millis,
};
use sys::{
    compat::{ENOSYS, ENOTCONN},
    heap::{boxed, copy_of},
    iscsi::Attribute,
    net::Origin,
};

/// The longest names, secrets and host names that open-iscsi has room for.
pub(crate) const MAX_NAME: usize = 256;
const MAX_HOST_NAME: usize = 1024;

/// No node record has this iface, so iscsiadm does not take a session with it for its own.
pub(crate) const NO_IFACE: &[u8] = b"iscsictl";

/// The attributes that are kept as they come.
const TEXTS: [Attribute; 11] = [
    Attribute::TargetName,
    Attribute::InitiatorName,
    Attribute::IfaceName,
    Attribute::PersistentAddress,
    Attribute::Username,
    Attribute::UsernameIn,
    Attribute::Password,
    Attribute::PasswordIn,
    Attribute::HostNetdev,
    Attribute::HostHardwareAddress,
    Attribute::HostInitiatorName,
];

/// A string that may be a secret.
pub(crate) struct Text(KVec<u8>);

impl Text {
    pub(crate) fn new(value: &[u8]) -> Result<Self> {
        copy_of(value).map(Self)
    }

    /// The most bytes that an attribute can have, if it is a text.
    pub(crate) fn limit(attribute: Attribute) -> Option<usize> {
        let is_host = attribute == Attribute::PersistentAddress;
        TEXTS
            .contains(&attribute)
            .then_some(if is_host { MAX_HOST_NAME } else { MAX_NAME })
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        sys::memory::wipe(&mut self.0);
    }
}

pub(crate) struct Attributes {
    texts: [Option<Text>; TEXTS.len()],
    /// Where the kernel's own connections start.
    pub(crate) origin: Origin,
    pub(crate) portal_group: i64,
    pub(crate) persistent_port: u32,
    /// Only shown. RFC 7143 does not let us stop answering R2Ts during an abort.
    fast_abort: bool,
    /// The time limits of task management, in seconds.
    pub(crate) abort_timeout: u32,
    pub(crate) unit_reset_timeout: u32,
    pub(crate) target_reset_timeout: u32,
}

/// The attributes that a change of settings replaces, each with its other value.
#[derive(Default)]
pub(crate) struct Replacements {
    texts: [Option<Option<Text>>; TEXTS.len()],
    pub(crate) port: Option<u32>,
}

impl Replacements {
    pub(crate) fn add(&mut self, attribute: Attribute, text: Text) {
        if let Some(place) = text_index(attribute).and_then(|index| self.texts.get_mut(index)) {
            *place = Some(Some(text));
        }
    }
}

fn text_index(attribute: Attribute) -> Option<usize> {
    TEXTS.iter().position(|&text| text == attribute)
}

/// iscsid prints its numbers as signed.
pub(crate) fn signed(value: &[u8]) -> Option<i64> {
    match value {
        [b'-', digits @ ..] => text::number(digits).map(|number| i64::from(number).wrapping_neg()),
        digits => text::number(digits).map(i64::from),
    }
}

impl Attributes {
    pub(crate) fn new(origin: Origin) -> Result<KBox<Self>> {
        boxed(|| Self {
            texts: Default::default(),
            origin,
            portal_group: 0,
            persistent_port: 0,
            fast_abort: true,
            abort_timeout: 15,
            unit_reset_timeout: 30,
            target_reset_timeout: 30,
        })
    }

    pub(crate) fn text(&self, attribute: Attribute) -> Option<&[u8]> {
        Some(&self.texts.get(text_index(attribute)?)?.as_ref()?.0)
    }

    /// Returns the text that it had before.
    pub(crate) fn set_text(&mut self, attribute: Attribute, text: Text) -> Option<Text> {
        self.texts.get_mut(text_index(attribute)?)?.replace(text)
    }

    /// A second exchange undoes the first.
    pub(crate) fn exchange(&mut self, other: &mut Replacements) {
        for (ours, theirs) in self.texts.iter_mut().zip(&mut other.texts) {
            if let Some(theirs) = theirs {
                core::mem::swap(ours, theirs);
            }
        }
        if let Some(port) = &mut other.port {
            core::mem::swap(&mut self.persistent_port, port);
        }
    }

    pub(crate) fn names(&self) -> Names<'_> {
        let credentials = |name, secret| {
            Some(Credentials {
                name: self.text(name)?,
                secret: self.text(secret)?,
            })
        };
        Names {
            initiator: self.text(Attribute::InitiatorName).unwrap_or_default(),
            target: self.text(Attribute::TargetName).unwrap_or_default(),
            own_chap: credentials(Attribute::Username, Attribute::Password),
            target_chap: credentials(Attribute::UsernameIn, Attribute::PasswordIn),
        }
    }

    /// Sets a number, or returns the event that sets it in the machine.
    pub(crate) fn set_number(
        &mut self,
        session: &Session,
        attribute: Attribute,
        signed: i64,
    ) -> Result<Option<Event<'static>>> {
        let (number, mut keepalive) = (u32::try_from(signed).unwrap_or(0), session.keepalive());
        match attribute {
            Attribute::PortalGroup => self.portal_group = signed,
            Attribute::PersistentPort => self.persistent_port = number,
            Attribute::FastAbort => self.fast_abort = number != 0,
            Attribute::AbortTimeout => self.abort_timeout = number,
            Attribute::UnitResetTimeout => self.unit_reset_timeout = number,
            Attribute::TargetResetTimeout => self.target_reset_timeout = number,
            // The login PDUs have told us, and iscsid only ever knows of level 0.
            Attribute::RecoveryLevel | Attribute::ExpStatSn => {}
            Attribute::PingInterval => keepalive.interval = Millis::from_secs(number),
            Attribute::PingTimeout => keepalive.timeout = Millis::from_secs(number),
            Attribute::MaxRecvSegment => return Ok(Some(Event::SetSegmentLength(number))),
            _ => return set_param(*session.params(), attribute, number).map(Some),
        }
        Ok((keepalive != session.keepalive()).then_some(Event::SetKeepalive(keepalive)))
    }

    /// Writes an attribute's value the way that `iscsi_tcp` does. `addresses` are the local and
    /// the remote end of a connection.
    pub(crate) fn show(
        &self,
        session: &Session,
        addresses: Option<(SocketAddr, SocketAddr)>,
        attribute: Attribute,
        out: &mut Writer<'_>,
    ) -> Result {
        if text_index(attribute).is_some() {
            // iscsid reads its secrets back when it restarts. Nobody needs those of our sessions.
            let is_hidden = session.owner() == Owner::Kernel
                && matches!(attribute, Attribute::Password | Attribute::PasswordIn);
            let text = self.text(attribute).filter(|_| !is_hidden);
            return out.raw(text.unwrap_or(b"(null)")).map_err(|_| EINVAL);
        }
        let (params, addresses) = (session.params(), addresses.ok_or(ENOTCONN));
        let number = match attribute {
            Attribute::HostAddress => return show_address(addresses?.0, out),
            Attribute::PeerAddress => return show_address(addresses?.1, out),
            Attribute::PortalGroup => return show(self.portal_group, out),
            Attribute::LocalPort => addresses?.0.port().into(),
            Attribute::PeerPort => addresses?.1.port().into(),
            Attribute::PersistentPort => self.persistent_port,
            Attribute::FastAbort => self.fast_abort.into(),
            Attribute::AbortTimeout => self.abort_timeout,
            Attribute::UnitResetTimeout => self.unit_reset_timeout,
            Attribute::TargetResetTimeout => self.target_reset_timeout,
            Attribute::PingInterval => return show(session.keepalive().interval.0 / 1000, out),
            Attribute::PingTimeout => return show(session.keepalive().timeout.0 / 1000, out),
            Attribute::MaxRecvSegment => params.max_recv_segment,
            Attribute::MaxSendSegment => params.max_send_segment,
            Attribute::HeaderDigest => params.digests.header.into(),
            Attribute::DataDigest => params.digests.data.into(),
            Attribute::InitialR2t => params.initial_r2t.into(),
            Attribute::MaxR2t => params.max_outstanding_r2t,
            Attribute::ImmediateData => params.immediate_data.into(),
            Attribute::FirstBurst => params.first_burst,
            Attribute::MaxBurst => params.max_burst,
            Attribute::PdusInOrder => params.pdus_in_order.into(),
            Attribute::SequencesInOrder => params.sequences_in_order.into(),
            Attribute::RecoveryLevel => params.recovery_level.into(),
            _ => return Err(ENOSYS),
        };
        show(number, out)
    }
}

fn set_param(mut params: Params, attribute: Attribute, number: u32) -> Result<Event<'static>> {
    match attribute {
        Attribute::MaxSendSegment => params.max_send_segment = number,
        Attribute::HeaderDigest => params.digests.header = number != 0,
        Attribute::DataDigest => params.digests.data = number != 0,
        Attribute::InitialR2t => params.initial_r2t = number != 0,
        Attribute::MaxR2t => params.max_outstanding_r2t = number,
        Attribute::ImmediateData => params.immediate_data = number != 0,
        Attribute::FirstBurst => params.first_burst = number,
        Attribute::MaxBurst => params.max_burst = number,
        Attribute::PdusInOrder => params.pdus_in_order = number != 0,
        Attribute::SequencesInOrder => params.sequences_in_order = number != 0,
        _ => return Err(ENOSYS),
    }
    Ok(Event::SetParams(params))
}

pub(crate) fn show(value: impl Display, out: &mut Writer<'_>) -> Result {
    Ok(write!(out, "{value}")?)
}

/// IPv6 is not compressed, because tools compare the text.
fn show_address(address: SocketAddr, out: &mut Writer<'_>) -> Result {
    match address {
        SocketAddr::V4(address) => {
            let [a, b, c, d] = address.ip().octets();
            show(format_args!("{a}.{b}.{c}.{d}"), out)
        }
        SocketAddr::V6(address) => {
            let [a, b, c, d, e, f, g, h] = address.ip().segments();
            show(
                format_args!("{a:04x}:{b:04x}:{c:04x}:{d:04x}:{e:04x}:{f:04x}:{g:04x}:{h:04x}"),
                out,
            )
        }
    }
}
