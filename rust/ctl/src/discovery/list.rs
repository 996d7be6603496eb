// SPDX-License-Identifier: GPL-2.0

//! Reads the answer to SendTargets. A malformed entry is skipped, and the others are still read.

use crate::{
    error::{Error, Exit, Result},
    output,
    portal::{url_text, Portal},
};
use proto::text::Pair;
use serde::Serialize;
use std::net::SocketAddr;

/// open-iscsi's limit. RFC 7143 allows 223 bytes.
const MAX_NAME: usize = 255;

/// How many malformed entries are quoted, and how many bytes of each.
const MAX_QUOTES: usize = 10;
const QUOTE_LENGTH: usize = 80;

/// One portal of one target.
#[derive(Debug, PartialEq, Serialize)]
pub struct Found {
    pub target: String,
    pub portal: Portal,
    pub portal_group: Option<u16>,
    pub url: String,
}

impl Found {
    pub fn new(target: &str, portal: Portal, portal_group: Option<u16>) -> Self {
        Self {
            url: url_text(&portal, target),
            target: target.into(),
            portal,
            portal_group,
        }
    }
}

/// Reads a TargetAddress. The portal that was `asked` stands in for a wildcard, and lends its scope
/// to a link-local address.
pub fn portal(value: &[u8], asked: &Portal) -> Option<(Portal, Option<u16>)> {
    let address = proto::address::TargetAddress::parse(value)?;
    let host = match (address.socket_address(), asked.host.split_once('%')) {
        (Some(SocketAddr::V6(at)), Some((_, scope))) if at.ip().is_unicast_link_local() => {
            format!("{}%{scope}", at.ip())
        }
        (Some(at), _) if at.ip().is_unspecified() => asked.host.clone(),
        (Some(at), _) => at.ip().to_string(),
        _ => String::from_utf8_lossy(address.host).into_owned(),
    };
    Some((Portal::new(&host, address.port).ok()?, address.portal_group))
}

pub fn name(value: &[u8]) -> Option<&str> {
    let name = std::str::from_utf8(value).ok()?;
    (1..=MAX_NAME).contains(&name.len()).then_some(name)
}

/// A target that names no portal is at the one that was `asked`.
pub fn read(answer: &[u8], asked: &Portal) -> Result<Vec<Found>> {
    // A malformed name keeps its place, so that its addresses do not go to the target before it.
    let mut targets: Vec<(Option<&str>, Vec<_>)> = Vec::new();
    let mut malformed = 0;
    for entry in answer
        .split(|&byte| byte == 0)
        .filter(|entry| !entry.is_empty())
    {
        let is_read = match Pair::parse(entry).map(|pair| (pair.key, pair.value)) {
            Ok((b"TargetName", value)) => {
                targets.push((name(value), Vec::new()));
                name(value).is_some()
            }
            Ok((b"TargetAddress", value)) => targets
                .last_mut()
                .zip(portal(value, asked))
                .map(|((_, portals), portal)| portals.push(portal))
                .is_some(),
            Ok((b"SendTargets", b"Reject" | b"NotUnderstood" | b"Irrelevant")) => {
                return Err(Error::new(
                    Exit::Login,
                    "the target refuses to list its targets",
                ))
            }
            Ok(_) => true,
            Err(_) => {
                if entry.trim_ascii_start().starts_with(b"TargetName") {
                    targets.push((None, Vec::new()));
                }
                false
            }
        };
        malformed += usize::from(!is_read);
        if !is_read && malformed <= MAX_QUOTES {
            let quote = String::from_utf8_lossy(&entry[..entry.len().min(QUOTE_LENGTH)]);
            output::note(format!("passing over a malformed entry: {quote}"));
        }
    }
    if malformed > MAX_QUOTES {
        output::note(format!("passing over {malformed} malformed entries in all"));
    }
    let mut found = Vec::new();
    for (target, mut portals) in targets {
        let Some(target) = target else { continue };
        if portals.is_empty() {
            portals.push((asked.clone(), None));
        }
        found.extend(
            portals
                .into_iter()
                .map(|(portal, group)| Found::new(target, portal, group)),
        );
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_portal_of_each_target_has_a_url_that_works_from_here() {
        let answer = b"TargetName=iqn.a\0TargetName=iqn.b\0TargetAddress=[fe80::2]:1,7\0TargetAddress=0.0.0.0:2,1\0TargetAddress=san,2\0";
        let found = read(answer, &"fe80::1%eth0".parse().unwrap()).unwrap();
        let urls: Vec<_> = found
            .iter()
            .map(|found| (found.url.as_str(), found.portal_group))
            .collect();
        assert_eq!(
            urls,
            [
                ("iscsi://[fe80::1%eth0]:3260/iqn.a", None),
                ("iscsi://[fe80::2%eth0]:1/iqn.b", Some(7)),
                ("iscsi://[fe80::1%eth0]:2/iqn.b", Some(1)),
                ("iscsi://san:3260/iqn.b", Some(2)),
            ]
        );
    }
}
