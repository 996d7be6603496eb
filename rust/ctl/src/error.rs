// SPDX-License-Identifier: GPL-2.0

//! Errors, with their exit codes and what to do next.

use crate::output;
use rustix::io::Errno;
use std::{fmt::Display, io};

/// Scripts rely on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Not a failure: whoever reads our output has seen enough.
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
   5  no such session, or no such saved session
   6  the portal cannot be reached
   7  authentication failed, or the initiator is not allowed
   8  no such target
   9  the login failed for another reason
  10  the session or connection is in use, or disks cannot be flushed";

#[derive(Clone, Debug)]
pub struct Error {
    pub exit: Exit,
    pub message: String,
    advice: Option<String>,
    /// What the driver has refused a request with.
    pub errno: Option<Errno>,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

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
        let this = Self::new(Exit::Other, format!("{subject}: {error}"));
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self {
                exit: Exit::Permission,
                ..this
            }
            .advise("run iscsictl as root"),
            io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => Self {
                exit: Exit::Invalid,
                ..this
            },
            _ => this,
        }
    }

    pub fn advise(self, advice: impl Display) -> Self {
        Self {
            advice: Some(advice.to_string()),
            ..self
        }
    }

    pub fn about(self, subject: impl Display) -> Self {
        Self {
            message: format!("{subject}: {}", self.message),
            ..self
        }
    }

    pub fn report(&self) {
        if self.exit != Exit::Quiet {
            output::note(&self.message);
            self.advice.iter().for_each(output::note);
        }
    }
}

/// Lets a command go on after one of its items has failed.
#[derive(Default)]
pub struct Failures(Option<Error>);

impl Failures {
    pub fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        // The latest waits, because `main` reports it.
        result
            .map_err(|error| self.0.replace(error).inspect(Error::report))
            .ok()
    }

    pub fn finish(self) -> Result {
        self.0.map_or(Ok(()), Err)
    }
}
