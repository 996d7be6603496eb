// SPDX-License-Identifier: GPL-2.0

//! Names the reasons for which a login fails. No text of the target's is kept, so none can reach a
//! log.

use crate::{pdu::LoginStatus, text::TextError};
use core::fmt;

/// The reason for giving up a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginError {
    /// The target said no.
    Refused(LoginStatus),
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
    /// It has a host name, whose address is not known yet.
    UnresolvedRedirect,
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
        matches!(self, Self::Refused(status) if status.class() == LoginStatus::TARGET_ERROR)
            || self == Self::UnresolvedRedirect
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
            Self::BadRedirect => "the target redirected to something that is no host",
            Self::UnresolvedRedirect => {
                "the target redirected to a host name that is not resolved yet"
            }
            Self::RedirectLoop => "too many redirects",
        })
    }
}
