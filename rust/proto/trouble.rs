// SPDX-License-Identifier: GPL-2.0

//! Names the reasons for which a connection, or an attempt to make one, can end.

use crate::{errno::ErrnoText, failure::Failure, iser::Fault, login::LoginError};
use core::fmt;

/// What ended a connection, or an attempt to make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// No TCP connection came about. This is the errno, positive.
    Connect(i32),
    /// No RDMA connection came about.
    Rdma(Fault),
    /// The portal did not answer in time.
    ConnectTimeout,
    /// The login failed.
    Login(LoginError),
    /// The login took too long.
    LoginTimeout,
    /// iscsid stopped in the middle of its login.
    DaemonSilent,
    /// The connection failed.
    Lost(Failure),
    /// The target announced that it drops the connection.
    Dropped,
    /// The target asked for a logout.
    LogoutRequested,
}

impl Trouble {
    /// Whether the same login might succeed later with nobody changing a setting.
    pub fn is_passing(self) -> bool {
        match self {
            Self::Login(error) => error.is_passing(),
            Self::Rdma(Fault::Unsuitable(_)) => false,
            _ => true,
        }
    }

    /// Whether TCP might do better, if this has happened over RDMA.
    pub(crate) fn blames_rdma(self) -> bool {
        match self {
            Self::Login(error) => error == LoginError::RdmaDeclined,
            Self::Lost(Failure::SessionReset) | Self::Dropped | Self::LogoutRequested => false,
            _ => true,
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect(errno) => return write!(f, "cannot connect: {}", ErrnoText(*errno)),
            Self::Rdma(fault) => return fault.fmt(f),
            Self::Login(error) => return error.fmt(f),
            Self::Lost(failure) => return failure.fmt(f),
            Self::ConnectTimeout => "cannot connect: no answer",
            Self::LoginTimeout => "the login timed out",
            Self::DaemonSilent => "iscsid did not finish its login",
            Self::Dropped => "the target announced that it drops the connection",
            Self::LogoutRequested => "the target asked for a logout",
        })
    }
}
