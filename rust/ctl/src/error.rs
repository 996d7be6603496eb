// SPDX-License-Identifier: GPL-2.0

//! Defines the error that a command fails with: a message, an exit code, and what to do next.

use proto::login::LoginError;
use rustix::io::Errno;
use std::{fmt::Display, io};

/// Scripts rely on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Standard output is a pipe whose reader has gone. That is not a failure.
    Quiet = 0,
    Other = 1,
    Invalid = 2,
    NoDriver = 3,
    Permission = 4,
    NoSession = 5,
    Unreachable = 6,
    Authentication = 7,
    NoTarget = 8,
    Login = 9,
    Busy = 10,
}

pub const EXIT_STATUS: &str = "Exit status:
   0  success, or nothing to do
   1  any other failure
   2  an argument or a file is not valid
   3  iscsi_tcp_rs is not loaded, or ib_iser_rs for iSER
   4  permission denied
   5  no such session, no such saved session, or no target in the firmware
   6  the portal cannot be reached
   7  authentication failed, or the initiator is not allowed
   8  no such target
   9  the login failed for another reason
  10  the session or connection is in use, or disks cannot be flushed";

#[derive(Clone, Debug)]
pub struct Error {
    pub exit: Exit,
    pub message: String,
    pub advice: Option<String>,
    /// What the driver has refused a request with.
    pub errno: Option<Errno>,
}

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self {
            exit,
            message: message.to_string(),
            advice: None,
            errno: None,
        }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(Exit::Invalid, message)
    }

    pub fn io(subject: impl Display, error: io::Error) -> Self {
        let message = format!("{subject}: {error}");
        match error.kind() {
            io::ErrorKind::PermissionDenied => {
                Self::new(Exit::Permission, message).advise("run iscsictl as root")
            }
            io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => Self::invalid(message),
            _ => Self::new(Exit::Other, message),
        }
    }

    /// Adds a second line that tells the user what to do.
    pub fn advise(mut self, advice: impl Display) -> Self {
        self.advice = Some(advice.to_string());
        self
    }

    /// Puts the name of what has failed in front of the message.
    pub fn about(mut self, subject: impl Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }
}

/// The error for a connect that has failed.
pub fn unreachable_error(errno: Option<i32>, message: String) -> Error {
    let advice = match errno.map(Errno::from_raw_os_error) {
        Some(Errno::ADDRNOTAVAIL) => {
            "the source must be one of this machine's addresses: see `ip address`"
        }
        Some(Errno::NOKEY | Errno::AGAIN) => {
            "set IPsec up for this portal, and check it with `swanctl --list-sas`"
        }
        Some(Errno::NODEV) => "the interface must be one of this machine's: see `ip link`",
        Some(Errno::NETUNREACH | Errno::INVAL) => {
            "check the address, and that there is a route to it from the source and the interface"
        }
        Some(Errno::CONNREFUSED) => "check the address and the port, and that the target runs",
        _ => "check the address, the port and the route, and that the target runs",
    };
    Error::new(Exit::Unreachable, message).advise(advice)
}

/// The error for a login that has failed for `reason`, as the netlink family names it.
pub fn login_error(reason: &str, status: Option<u16>, message: String) -> Error {
    let (exit, advice) = match (reason, status) {
        ("rdma", _) => (
            Exit::Unreachable,
            "check `rdma link` and the target's iSER portal, or use --transport auto",
        ),
        ("authentication", _) if message == LoginError::AuthenticationSkipped.to_string() => (
            Exit::Authentication,
            "turn CHAP on at the target, or leave the CHAP settings out",
        ),
        ("authentication", _) | (_, Some(0x0201)) => (
            Exit::Authentication,
            "check the CHAP names, secrets and algorithms on both sides, and that CHAP is on at the target",
        ),
        (_, Some(0x0202)) => (
            Exit::Authentication,
            "have the target allow this initiator's name",
        ),
        (_, Some(0x0203 | 0x0204)) => (
            Exit::NoTarget,
            "`iscsictl discover PORTAL` lists the targets that this initiator may use",
        ),
        // LIO answers so for a name that it does not have.
        (_, Some(0x0301)) => (
            Exit::Login,
            "check the target's name with `iscsictl discover PORTAL`; if that is right, try again later",
        ),
        (_, Some(0x0300..)) => (
            Exit::Login,
            "try again later, or wait longer with --timeout",
        ),
        ("negotiation", _) => (Exit::Login, "compare the settings with the target's"),
        _ => (
            Exit::Login,
            "check that this is an iSCSI portal, and see the target's log",
        ),
    };
    Error::new(exit, message).advise(advice)
}
