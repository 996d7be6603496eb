// SPDX-License-Identifier: GPL-2.0

//! What it takes to make a session, which is also the format of a saved one.

use crate::{
    error::{Error, Result},
    input,
    names::{ChapName, Interface, IscsiName, Isid, Secret},
    portal::{Portal, Url},
    settings::Settings,
};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::{net::IpAddr, path::Path};

const VERSION: i64 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    #[serde(rename = "sha3-256")]
    #[value(name = "sha3-256")]
    Sha3_256,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chap {
    pub name: ChapName,
    pub secret: Secret,
    pub target_name: Option<ChapName>,
    pub target_secret: Option<Secret>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub algorithms: Vec<Algorithm>,
}

impl Chap {
    /// These credentials, and whatever more `base` demands.
    pub fn over(self, base: Self) -> Self {
        Self {
            target_name: self.target_name.or(base.target_name),
            target_secret: self.target_secret.or(base.target_secret),
            algorithms: if self.algorithms.is_empty() {
                base.algorithms
            } else {
                self.algorithms
            },
            ..self
        }
    }

    pub fn check(&self) -> std::result::Result<(), &'static str> {
        if self.target_name.is_some() != self.target_secret.is_some() {
            return Err("mutual CHAP needs both the target's name and its secret");
        }
        match self.target_secret.as_ref() == Some(&self.secret) {
            true => Err("the initiator's and the target's secret must differ"),
            false => Ok(()),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    version: i64,
    pub portal: Portal,
    pub target: IscsiName,
    pub initiator: Option<IscsiName>,
    pub isid: Option<Isid>,
    pub interface: Option<Interface>,
    pub source: Option<IpAddr>,
    #[serde(default = "yes")]
    pub at_boot: bool,
    pub chap: Option<Chap>,
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
}

fn yes() -> bool {
    true
}

/// What is read first, because a later version may have keys that this one does not know.
#[derive(Deserialize)]
struct Outline {
    version: Option<toml::Spanned<i64>>,
}

fn explain(path: &Path, text: &str, error: &toml::de::Error) -> Error {
    // serde quotes a value of the wrong type, which may be a secret.
    let cause = match error.message().rsplit_once(", expected ") {
        Some((found, expected)) if found.starts_with("invalid type") => {
            format!("expected {expected}")
        }
        _ => error.message().trim().replace('\n', ": "),
    };
    let cause = cause.replace(
        "expected i64",
        "expected a whole number, without quotes or a unit",
    );
    let cause = if cause.is_empty() {
        "this is not TOML"
    } else {
        &cause
    };
    input::at_line(
        path,
        input::line_of(text, error.span().map_or(0, |span| span.start)),
        cause,
    )
}

impl Definition {
    pub fn new(Url { portal, target }: Url) -> Self {
        Self {
            version: VERSION,
            portal,
            target,
            initiator: None,
            isid: None,
            interface: None,
            source: None,
            at_boot: true,
            chap: None,
            settings: Settings::default(),
        }
    }

    pub fn url(&self) -> Url {
        Url {
            portal: self.portal.clone(),
            target: self.target.clone(),
        }
    }

    /// Whether both go to the same target the same way.
    pub fn has_route_of(&self, other: &Self) -> bool {
        (self.url(), &self.interface, self.source, &self.initiator)
            == (
                other.url(),
                &other.interface,
                other.source,
                &other.initiator,
            )
    }

    pub fn from_toml(path: &Path, text: &str) -> Result<Self> {
        let outline: Outline = toml::from_str(text).map_err(|error| explain(path, text, &error))?;
        match outline.version {
            None => {
                return Err(input::at_line(
                    path,
                    1,
                    format!("`version = {VERSION}` is missing"),
                ))
            }
            Some(version) if *version.get_ref() != VERSION => {
                let cause = format!(
                    "this iscsictl reads version {VERSION}, and not {}",
                    version.get_ref()
                );
                return Err(input::at_line(
                    path,
                    input::line_of(text, version.span().start),
                    cause,
                ));
            }
            Some(_) => {}
        }
        let this: Self = toml::from_str(text).map_err(|error| explain(path, text, &error))?;
        let chap_line = 1 + text
            .lines()
            .position(|line| {
                line.trim_start_matches([' ', '\t', '['])
                    .starts_with("chap")
            })
            .unwrap_or(0);
        this.chap
            .as_ref()
            .map_or(Ok(()), Chap::check)
            .map_err(|cause| input::at_line(path, chap_line, cause))?;
        Ok(this)
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(Error::invalid)
    }
}
