// SPDX-License-Identifier: GPL-2.0

//! Supplies the hashes, the random bytes and the credentials for CHAP in a discovery session.

use crate::{definition::ChapSettings, names::ChapName, secret::Secret};
use proto::login::{self, Algorithm, Credentials, Crypto, MAX_HASH};

pub struct Hashes;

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

/// The credentials in the form that a login takes.
pub fn borrow(chap: &ChapSettings) -> login::Chap<'_> {
    fn credentials<'a>((name, secret): (&'a ChapName, &'a Secret)) -> Credentials<'a> {
        Credentials {
            name: name.0.as_bytes(),
            secret: &secret.0,
        }
    }
    let target = chap.target_name.as_ref().zip(chap.target_secret.as_ref());
    login::Chap {
        initiator: credentials((&chap.name, &chap.secret)),
        target: target.map(credentials),
        algorithms: match &chap.algorithms[..] {
            [] => Algorithm::PREFERRED.into_iter().collect(),
            words => words.iter().map(|word| word.0).collect(),
        },
        is_optional: chap.optional,
    }
}
