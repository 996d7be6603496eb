// SPDX-License-Identifier: GPL-2.0

//! What a session is told, and the text that sysfs shows for it.

use crate::{history::History, policy::Arrangement};
use core::{
    fmt::{self, Display, Formatter, Write},
    net::SocketAddr,
};
use kernel::prelude::*;
use proto::{
    keeper::Owner,
    login::{Agreement, Aims, Precedent},
    params::{Keepalive, Params},
    text::{self, Writer},
    time::Millis,
};
use sys::{
    heap::{boxed, copy_of},
    iscsi::Attribute,
    net::Origin,
};

/// The longest names, secrets and host names that open-iscsi has room for.
const MAX_NAME: usize = 256;
const MAX_HOST_NAME: usize = 1024;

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
struct Text(KVec<u8>);

impl Drop for Text {
    fn drop(&mut self) {
        sys::memory::wipe(&mut self.0);
    }
}

/// Why a value was not taken.
pub(crate) enum Refusal {
    Unknown,
    TooLong { limit: usize },
    NotANumber,
    Negotiated,
    NoMemory,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooLong { limit } => return write!(f, "longer than {limit} bytes"),
            Self::Unknown => "it cannot be set",
            Self::NotANumber => "not a number",
            Self::Negotiated => "it cannot change while the session is logged in",
            Self::NoMemory => "out of memory",
        })
    }
}

/// What a leading login has settled, and whose it was.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) agreement: Agreement,
    pub(crate) by: Owner,
}

pub(crate) struct Settings {
    texts: [Option<Text>; TEXTS.len()],
    pub(crate) params: Params,
    /// Set while `params` are in force.
    pub(crate) terms: Option<Terms>,
    /// How a login of our own is to go, and where its connection starts.
    pub(crate) precedent: Precedent,
    pub(crate) origin: Origin,
    pub(crate) history: History,
    pub(crate) aims: Aims,
    /// Unless this is set, the module's parameter decides.
    pub(crate) is_target_mended: Option<bool>,
    /// What the connections of a session of iscsid's were last arranged by.
    pub(crate) arranged_by: Option<Arrangement>,
    pub(crate) portal_group: i64,
    pub(crate) persistent_port: u32,
    /// Only shown. RFC 7143 does not let us stop answering R2Ts during an abort.
    fast_abort: bool,
    pub(crate) abort_timeout: u32,
    pub(crate) unit_reset_timeout: u32,
    pub(crate) target_reset_timeout: u32,
    pub(crate) ping_interval: u32,
    pub(crate) ping_timeout: u32,
}

fn text_index(attribute: Attribute) -> Option<usize> {
    TEXTS.iter().position(|&text| text == attribute)
}

/// iscsid prints its numbers as signed.
fn signed(value: &[u8]) -> Option<i64> {
    match value {
        [b'-', digits @ ..] => text::number(digits).map(|number| i64::from(number).wrapping_neg()),
        digits => text::number(digits).map(i64::from),
    }
}

impl Settings {
    pub(crate) fn new(origin: Origin) -> Result<KBox<Self>> {
        boxed(|| Self {
            texts: Default::default(),
            params: Params::default(),
            terms: None,
            precedent: Precedent::default(),
            origin,
            history: History::default(),
            aims: Aims::default(),
            is_target_mended: None,
            arranged_by: None,
            portal_group: 0,
            persistent_port: 0,
            fast_abort: true,
            abort_timeout: 15,
            unit_reset_timeout: 30,
            target_reset_timeout: 30,
            ping_interval: 0,
            ping_timeout: 0,
        })
    }

    pub(crate) fn keepalive(&self) -> Keepalive {
        Keepalive {
            interval: Millis::from_secs(self.ping_interval),
            timeout: Millis::from_secs(self.ping_timeout),
        }
    }

    pub(crate) fn text(&self, attribute: Attribute) -> Option<&[u8]> {
        Some(&self.texts.get(text_index(attribute)?)?.as_ref()?.0)
    }

    pub(crate) fn set_text(&mut self, attribute: Attribute, value: &[u8]) -> Result {
        let place = text_index(attribute)
            .and_then(|index| self.texts.get_mut(index))
            .ok_or(EINVAL)?;
        *place = Some(Text(copy_of(value)?));
        Ok(())
    }

    pub(crate) fn set(&mut self, attribute: Attribute, value: &[u8]) -> Result<(), Refusal> {
        if text_index(attribute).is_some() {
            let limit = if attribute == Attribute::PersistentAddress {
                MAX_HOST_NAME
            } else {
                MAX_NAME
            };
            if value.len() > limit {
                return Err(Refusal::TooLong { limit });
            }
            return self
                .set_text(attribute, value)
                .map_err(|_| Refusal::NoMemory);
        }
        let signed = signed(value).ok_or(Refusal::NotANumber)?;
        let number = u32::try_from(signed).unwrap_or(0);
        match attribute {
            Attribute::PortalGroup => self.portal_group = signed,
            Attribute::PersistentPort => self.persistent_port = number,
            Attribute::FastAbort => self.fast_abort = number != 0,
            Attribute::AbortTimeout => self.abort_timeout = number,
            Attribute::UnitResetTimeout => self.unit_reset_timeout = number,
            Attribute::TargetResetTimeout => self.target_reset_timeout = number,
            Attribute::PingInterval => self.ping_interval = number,
            Attribute::PingTimeout => self.ping_timeout = number,
            // The login PDUs have told us, and iscsid only ever knows of level 0.
            Attribute::RecoveryLevel | Attribute::ExpStatSn => {}
            _ => return self.set_negotiated(attribute, number),
        }
        Ok(())
    }

    fn set_negotiated(&mut self, attribute: Attribute, number: u32) -> Result<(), Refusal> {
        let mut params = self.params;
        match attribute {
            Attribute::MaxRecvSegment => params.max_recv_segment = number,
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
            _ => return Err(Refusal::Unknown),
        }
        // A Text Request can declare our segment length anew. The others hold until a login.
        if self.terms.is_some()
            && (attribute != Attribute::MaxRecvSegment || params.check().is_err())
        {
            return Err(Refusal::Negotiated);
        }
        self.params = params;
        Ok(())
    }

    /// Writes an attribute's value the way that `iscsi_tcp` does. `addresses` are the local and
    /// the remote end of a connection.
    pub(crate) fn show(
        &self,
        owner: Owner,
        addresses: Option<(SocketAddr, SocketAddr)>,
        attribute: Attribute,
        out: &mut Writer<'_>,
    ) -> Result {
        if text_index(attribute).is_some() {
            // iscsid reads its secrets back when it restarts. Nobody needs those of our sessions.
            let is_hidden = owner == Owner::Kernel
                && matches!(attribute, Attribute::Password | Attribute::PasswordIn);
            let text = self.text(attribute).filter(|_| !is_hidden);
            return out.raw(text.unwrap_or(b"(null)")).map_err(|_| EINVAL);
        }
        let (params, addresses) = (&self.params, addresses.ok_or(ENOTCONN));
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
            Attribute::PingInterval => self.ping_interval,
            Attribute::PingTimeout => self.ping_timeout,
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
