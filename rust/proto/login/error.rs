// SPDX-License-Identifier: GPL-2.0

//! Why a login fails. No text of the target's is kept, so none can reach a log.

use crate::text::TextError;
use core::fmt;

/// Status-Class and Status-Detail of a Login Response (RFC 7143, section 11.13.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    pub(super) const MOVED_FOR_GOOD: Self = Self(0x0102);
    pub(super) const TOO_MANY_CONNECTIONS: Self = Self(0x0206);
    pub(super) const UNAVAILABLE: Self = Self(0x0301);

    pub(crate) fn of(bhs: &crate::pdu::Bhs) -> Self {
        Self(u16::from_be_bytes(bhs.get::<36, 2>()))
    }

    pub(crate) fn class(self) -> u16 {
        self.0 >> 8
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            0x0201 => "authentication failure",
            0x0202 => "this initiator is not allowed",
            0x0203 => "no such target",
            0x0204 => "the target has been removed",
            0x0205 => "unsupported version",
            0x0206 => "too many connections",
            0x0207 => "missing parameter",
            0x0208 => "cannot include the connection in the session",
            0x0209 => "session type not supported",
            0x020a => "no such session",
            0x020b => "invalid request during login",
            0x0200..=0x02ff => "initiator error",
            0x0301 => "service unavailable",
            0x0302 => "out of resources",
            0x0300..=0x03ff => "target error",
            _ => "unknown status",
        };
        write!(f, "{meaning} (status {:#06x})", self.0)
    }
}

/// The reason for giving up a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginError {
    /// The target said no.
    Refused(Status),
    /// The target wants authentication, and there are no credentials.
    AuthenticationRequired,
    /// CHAP was asked for, and the target would go without.
    AuthenticationSkipped,
    /// The target chose a CHAP algorithm that was not offered, or there is none to offer.
    NoAlgorithm,
    /// The target's name or response is wrong or missing.
    TargetNotAuthentic,
    /// The target answered with our own secret (section 9.2.1).
    SecretReflected,
    /// This digest key was required, and not granted.
    DigestRefused(&'static str),
    /// The target did not agree to RDMAExtensions.
    RdmaDeclined,
    /// This key is missing, or has a value that we cannot go on with.
    BadValue(&'static str),
    /// This field of the header is wrong.
    BadHeader(&'static str),
    /// The text cannot be read, or it or our answer is too long.
    Text(TextError),
    /// A further connection was sent elsewhere, or did not end up in our session.
    OtherSession,
    /// The exchange does not come to an end.
    Endless,
    /// A redirect names no IP address.
    BadRedirect,
    /// One redirect leads to the next.
    RedirectLoop,
}

impl LoginError {
    /// Whether we gave the login up because its authentication fell short.
    pub fn is_about_authentication(self) -> bool {
        matches!(
            self,
            Self::AuthenticationRequired
                | Self::AuthenticationSkipped
                | Self::NoAlgorithm
                | Self::TargetNotAuthentic
                | Self::SecretReflected
        )
    }

    /// Whether the same login might succeed later with nobody changing a setting.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Refused(status) if status.class() == 3)
    }
}

impl From<TextError> for LoginError {
    fn from(error: TextError) -> Self {
        Self::Text(error)
    }
}

impl fmt::Display for LoginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Refused(status) => return write!(f, "the target refused the login: {status}"),
            Self::DigestRefused(key) => return write!(f, "the target refused the required {key}"),
            Self::BadValue(key) => return write!(f, "the target's {key} is missing or not valid"),
            Self::BadHeader(field) => return write!(f, "malformed Login Response: bad {field}"),
            Self::Text(error) => return write!(f, "malformed login text: {error}"),
            Self::AuthenticationRequired => "the target requires authentication",
            Self::AuthenticationSkipped => "CHAP was asked for, and the target does not use it",
            Self::RdmaDeclined => "the target did not agree to RDMAExtensions",
            Self::NoAlgorithm => "no CHAP algorithm in common with the target",
            Self::TargetNotAuthentic => "the target failed mutual authentication",
            Self::SecretReflected => "the target answered with the initiator's own secret",
            Self::OtherSession => "the portal does not lead to the session's portal group",
            Self::Endless => "the target does not finish the login",
            Self::BadRedirect => "the target redirected to something that is not an IP address",
            Self::RedirectLoop => "too many redirects",
        })
    }
}
