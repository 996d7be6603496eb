// SPDX-License-Identifier: GPL-2.0

//! A discovery session, on a socket of our own. It needs neither the driver nor root.

mod link;

use crate::{
    definition::{self, Chap},
    error::{Error, Exit, Result},
    names::{ChapName, IscsiName, Isid, Secret},
    output,
    portal::Portal,
    session::login_error,
};
use link::Link;
pub use link::Route;
use proto::{
    address::TargetAddress,
    keeper::{logout_request, MAX_REDIRECTS},
    login::{
        self, Algorithm, Credentials, Crypto, Login, LoginError, Offer, Progress, Terms, MAX_HASH,
        SCRATCH_LENGTH,
    },
    text,
};
use serde::Serialize;
use std::net::SocketAddr;

/// Enough for some 30,000 targets.
const MAX_ANSWER: usize = 8 << 20;

/// One portal of one target.
#[derive(Debug, PartialEq, Serialize)]
pub struct Found {
    pub target: String,
    pub portal: Portal,
    pub portal_group: Option<u16>,
    pub url: String,
}

struct Hashes;

fn hash_with<H: sha2::Digest>(parts: [&[u8]; 3]) -> [u8; MAX_HASH] {
    let (digest, mut hash) = (H::digest(parts.concat()), [0; MAX_HASH]);
    hash[..digest.len()].copy_from_slice(&digest);
    hash
}

impl Crypto for Hashes {
    fn hash(&self, algorithm: Algorithm, parts: [&[u8]; 3]) -> Option<[u8; MAX_HASH]> {
        Some(match algorithm {
            Algorithm::Md5 => hash_with::<md5::Md5>(parts),
            Algorithm::Sha1 => hash_with::<sha1::Sha1>(parts),
            Algorithm::Sha256 => hash_with::<sha2::Sha256>(parts),
            Algorithm::Sha3_256 => hash_with::<sha3::Sha3_256>(parts),
        })
    }

    fn random(&self) -> [u8; MAX_HASH] {
        let mut bytes = [0; MAX_HASH];
        let result = rustix::io::retry_on_intr(|| {
            rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        });
        assert_eq!(result, Ok(MAX_HASH), "the kernel gives no random bytes");
        bytes
    }
}

fn chap_terms(chap: &Chap) -> login::Chap<'_> {
    fn credentials<'a>((name, secret): (&'a ChapName, &'a Secret)) -> Credentials<'a> {
        Credentials {
            name: name.0.as_bytes(),
            secret: secret.0.as_bytes(),
        }
    }
    let named = chap.algorithms.iter().map(|algorithm| match algorithm {
        definition::Algorithm::Md5 => Algorithm::Md5,
        definition::Algorithm::Sha1 => Algorithm::Sha1,
        definition::Algorithm::Sha256 => Algorithm::Sha256,
        definition::Algorithm::Sha3_256 => Algorithm::Sha3_256,
    });
    login::Chap {
        initiator: credentials((&chap.name, &chap.secret)),
        target: chap
            .target_name
            .as_ref()
            .zip(chap.target_secret.as_ref())
            .map(credentials),
        algorithms: if chap.algorithms.is_empty() {
            Algorithm::PREFERRED.into_iter().collect()
        } else {
            named.collect()
        },
    }
}

fn failed_login(error: LoginError) -> Error {
    let status = if let LoginError::Refused(status) = error {
        Some(status.0)
    } else {
        None
    };
    login_error(
        if error.is_about_authentication() {
            "authentication"
        } else {
            "refused"
        },
        status,
        error.to_string(),
    )
}

/// Returns where the target has sent us, if it has.
fn log_in(link: &mut Link, terms: &Terms<'_>) -> Result<Option<SocketAddr>> {
    let mut offer = Offer::default();
    offer.params.max_recv_segment = proto::params::DEFAULT_SEGMENT_LENGTH;
    let (isid, mut scratch) = (
        Isid::derived_from(&hex::encode(Hashes.random())),
        vec![0; SCRATCH_LENGTH],
    );
    let mut login = Login::new(isid.0, offer, terms, &mut scratch).map_err(failed_login)?;
    loop {
        let (request, text) = login.request(&mut scratch);
        let (response, text) = link.exchange(&request, text)?;
        match login
            .handle_response(terms, &mut scratch, &response, &text)
            .map_err(failed_login)?
        {
            Progress::Continue => {}
            Progress::Probed { .. } => unreachable!("only a probe ends this way"),
            Progress::Redirect { to, .. } => return Ok(Some(to)),
            Progress::Done(agreement) => {
                link.start(agreement.params);
                return Ok(None);
            }
        }
    }
}

fn send_targets(link: &mut Link) -> Result<Vec<u8>> {
    let (request, text) = proto::discovery::first_request();
    let (mut response, mut answer) = link.exchange(&request, text)?;
    while let Some(request) = proto::discovery::next_request(&response) {
        let more;
        (response, more) = link.exchange(&request, &[])?;
        answer.extend(more);
        if answer.len() > MAX_ANSWER {
            return Err(Error::new(
                Exit::Login,
                format!("the list of targets is longer than {MAX_ANSWER} bytes"),
            ));
        }
    }
    Ok(answer)
}

/// `asked` is the portal of targets that name none, and lends its scope to link-local ones.
fn records(answer: &[u8], asked: &Portal) -> Result<Vec<Found>> {
    let malformed = |what: &dyn std::fmt::Display| {
        Error::new(Exit::Login, format!("malformed list of targets: {what}"))
    };
    let mut targets: Vec<(String, Vec<_>)> = Vec::new();
    for pair in text::pairs(answer) {
        let pair = pair.map_err(|error| malformed(&error))?;
        match (pair.key, targets.last_mut()) {
            (b"TargetName", _) => {
                targets.push((String::from_utf8_lossy(pair.value).into_owned(), Vec::new()))
            }
            (b"TargetAddress", Some((_, portals))) => {
                let Some(address) = TargetAddress::parse(pair.value) else {
                    output::note(format!(
                        "passing over a malformed TargetAddress: {}",
                        String::from_utf8_lossy(pair.value)
                    ));
                    continue;
                };
                let host = match (address.socket_address(), asked.host.split_once('%')) {
                    (Some(SocketAddr::V6(at)), Some((_, scope)))
                        if at.ip().is_unicast_link_local() =>
                    {
                        format!("{}%{scope}", at.ip())
                    }
                    (Some(at), _) if at.ip().is_unspecified() => asked.host.clone(),
                    (Some(at), _) => at.ip().to_string(),
                    _ => String::from_utf8_lossy(address.host).into_owned(),
                };
                portals.push((
                    Portal {
                        host,
                        port: address.port,
                    },
                    address.portal_group,
                ));
            }
            (b"SendTargets", _) => {
                return Err(Error::new(
                    Exit::Login,
                    "the target refuses to list its targets",
                ))
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    for (target, mut portals) in targets {
        if portals.is_empty() {
            portals.push((asked.clone(), None));
        }
        found.extend(portals.into_iter().map(|(portal, portal_group)| Found {
            url: format!("iscsi://{portal}/{target}"),
            target: target.clone(),
            portal,
            portal_group,
        }));
    }
    Ok(found)
}

pub fn discover(
    portal: &Portal,
    route: &Route,
    initiator: &IscsiName,
    chap: Option<&Chap>,
) -> Result<Vec<Found>> {
    let mut terms = Terms {
        initiator: initiator.0.as_bytes(),
        target: None,
        chap: chap.map(chap_terms),
        suspects_chap: false,
        withheld: Default::default(),
        crypto: &Hashes,
    };
    let mut addresses = portal.resolve(route.source)?;
    for _ in 0..=MAX_REDIRECTS {
        let mut link = Link::connect(&addresses, route)?;
        match log_in(&mut link, &terms) {
            Err(_) if link.is_closed && chap.is_none() && !terms.suspects_chap => {
                terms.suspects_chap = true
            }
            Err(error) => return Err(error),
            Ok(Some(address)) => addresses = vec![address],
            Ok(None) => {
                let answer = send_targets(&mut link)?;
                link.say_goodbye(&logout_request());
                return records(&answer, portal);
            }
        }
    }
    Err(failed_login(LoginError::RedirectLoop))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_portal_of_each_target_has_a_url_that_works_from_here() {
        let answer = b"TargetName=iqn.a\0TargetName=iqn.b\0TargetAddress=[fe80::2]:1,7\0TargetAddress=0.0.0.0:2,1\0TargetAddress=san,2\0";
        let found = records(answer, &"fe80::1%eth0".parse().unwrap()).unwrap();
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
