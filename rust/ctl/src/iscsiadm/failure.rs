// SPDX-License-Identifier: GPL-2.0

//! Defines iscsiadm's exit codes, and gives one to each of our errors.

use crate::{
    error::{Error, Exit},
    output,
};
use std::fmt::Display;

/// The numbers are those of iscsiadm's manual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// Standard output is a pipe whose reader has gone.
    Quiet = 0,
    Other = 1,
    SessionNotFound = 2,
    Login = 5,
    Database = 6,
    Invalid = 7,
    ConnectionTimeout = 8,
    Logout = 10,
    PduTimeout = 11,
    NoDriver = 12,
    Access = 13,
    SessionExists = 15,
    FatalLogin = 19,
    NoObjects = 21,
    SysfsLookup = 22,
    HostNotFound = 23,
    Authentication = 24,
    NotSupported = 27,
    Busy = 28,
}

impl Code {
    /// iscsiadm's words for it, which some programs look for.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Quiet | Self::Other => "unknown error",
            Self::SessionNotFound => "session not found",
            Self::Login => "encountered iSCSI login failure",
            Self::Database => "encountered iSCSI database failure",
            Self::Invalid => "invalid parameter",
            Self::ConnectionTimeout => "connection timed out",
            Self::Logout => "encountered iSCSI logout failure",
            Self::PduTimeout => "iSCSI PDU timed out",
            Self::NoDriver => "iSCSI driver not found",
            Self::Access => "access denied",
            Self::SessionExists => "session exists",
            Self::FatalLogin => "encountered non-retryable iSCSI login failure",
            Self::NoObjects => "no objects found",
            Self::SysfsLookup => "sysfs lookup failure",
            Self::HostNotFound => "host not found",
            Self::Authentication => "iSCSI login failed due to authorization failure",
            Self::NotSupported => "operation not supported",
            Self::Busy => "device or resource in use",
        }
    }
}

#[derive(Debug)]
pub struct AdmError {
    pub code: Code,
    lines: Vec<String>,
}

pub type AdmResult<T = ()> = Result<T, AdmError>;

impl AdmError {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self::silent(code).then(message)
    }

    pub fn silent(code: Code) -> Self {
        Self {
            code,
            lines: Vec::new(),
        }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(Code::Invalid, message)
    }

    pub fn no_records() -> Self {
        Self::new(Code::NoObjects, "No records found")
    }

    pub fn not_supported(what: impl Display) -> Self {
        Self::new(
            Code::NotSupported,
            format!("operation not supported: this iscsiadm is iscsictl, which has no {what}"),
        )
    }

    /// For any error of the records' files.
    pub fn database(error: Error) -> Self {
        Self::from(error).with_code(Code::Database)
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// Adds a line at the end.
    pub fn then(mut self, message: impl Display) -> Self {
        self.lines.push(message.to_string());
        self
    }

    /// Adds a line that says what has failed, with the meaning of the code.
    pub fn while_trying(self, what: &str) -> Self {
        let meaning = self.code.meaning();
        self.then(format!("Could not {what}: {meaning}"))
    }

    pub fn report(&self) {
        if self.code != Code::Quiet {
            self.lines.iter().for_each(output::note);
        }
    }
}

impl From<Error> for AdmError {
    fn from(error: Error) -> Self {
        let code = match error.exit {
            Exit::Quiet => Code::Quiet,
            Exit::Other => Code::Other,
            Exit::Invalid => Code::Invalid,
            Exit::NoDriver => Code::NoDriver,
            Exit::Permission => Code::Access,
            Exit::NoSession => Code::SessionNotFound,
            Exit::Unreachable => Code::ConnectionTimeout,
            Exit::Authentication => Code::Authentication,
            Exit::NoTarget => Code::FatalLogin,
            Exit::Login => Code::Login,
            Exit::Busy => Code::Busy,
        };
        // Advice that names one of iscsictl's flags would mislead here.
        let advice = error.advice.filter(|advice| !advice.contains("--"));
        Self {
            code,
            lines: [error.message].into_iter().chain(advice).collect(),
        }
    }
}

/// Lets a command go on after one of its items has failed. As in iscsiadm, the first failure decides
/// the exit code.
#[derive(Default)]
pub struct FirstError(Option<Code>);

impl FirstError {
    pub fn check<T>(&mut self, outcome: AdmResult<T>) -> Option<T> {
        let note = |failure: AdmError| {
            failure.report();
            self.0.get_or_insert(failure.code);
        };
        outcome.map_err(note).ok()
    }

    pub fn finish(self) -> AdmResult {
        self.0.map_or(Ok(()), |code| Err(AdmError::silent(code)))
    }
}
