// SPDX-License-Identifier: GPL-2.0

//! The security stage: CHAP (RFC 7143, sections 9.2.1 and 12.1.3), or no authentication.

use super::{Algorithm, Algorithms, Chap, Crypto, LoginConfig, LoginError, MAX_HASH};
use crate::{
    feature::Feature,
    text::{self, Writer},
};
use core::fmt::Write;

/// The longest challenge that section 12.1.3 allows.
const MAX_CHALLENGE: usize = 1024;

/// What the security stage waits for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Security {
    #[default]
    Method,
    Challenge,
    Proof {
        algorithm: Algorithm,
        id: u8,
        challenge: [u8; MAX_HASH],
    },
    Nothing(Option<Algorithm>),
}

fn hash(
    crypto: &dyn Crypto,
    algorithm: Algorithm,
    id: u8,
    secret: &[u8],
    challenge: &[u8],
) -> Result<[u8; MAX_HASH], LoginError> {
    crypto
        .hash(algorithm, [&[id], secret, challenge])
        .ok_or(LoginError::NoAlgorithm)
}

/// Takes as long wherever the first difference is.
fn is_same(left: &[u8], right: &[u8]) -> bool {
    let difference = left
        .iter()
        .zip(right)
        .fold(0, |bits, (a, b)| bits | (a ^ b));
    left.len() == right.len() && core::hint::black_box(difference) == 0
}

impl Security {
    pub(super) fn offer(config: &LoginConfig<'_>, out: &mut Writer<'_>) -> Result<(), LoginError> {
        let methods: &[u8] = match (config.chap, config.suspects_chap) {
            // Alone, so that the target cannot choose to go without.
            (Some(_), _) => b"CHAP",
            (None, false) => b"None",
            (None, true) => b"None,CHAP",
        };
        Ok(out.pair(b"AuthMethod", methods)?)
    }

    /// Whether all of our keys have been written.
    pub(super) fn may_transit(&self, chap: Option<&Chap<'_>>) -> bool {
        chap.is_none() || matches!(self, Self::Proof { .. } | Self::Nothing(_))
    }

    /// Whether a failure now could be because MD5, which is allowed, was not offered first.
    pub(super) fn may_want_md5_first(&self, chap: &Chap<'_>) -> bool {
        let is_undecided = match *self {
            Self::Method | Self::Nothing(None) => false,
            Self::Challenge => true,
            Self::Proof { algorithm, .. } | Self::Nothing(Some(algorithm)) => {
                algorithm != Algorithm::Md5
            }
        };
        is_undecided && chap.algorithms.with_md5_first() != chap.algorithms
    }

    /// The stage is ending. Returns the algorithm that was used, if all is proven.
    pub(super) fn finish(&self) -> Result<Option<Algorithm>, LoginError> {
        match *self {
            Self::Nothing(algorithm) => Ok(algorithm),
            Self::Proof { .. } => Err(LoginError::TargetNotAuthentic),
            Self::Method | Self::Challenge => Err(LoginError::AuthenticationSkipped),
        }
    }

    /// Takes the whole text of a response, which `transits` or not, and writes our next keys.
    pub(super) fn handle_text(
        &mut self,
        config: &LoginConfig<'_>,
        transits: bool,
        text: &[u8],
        out: &mut Writer<'_>,
    ) -> Result<(), LoginError> {
        let (chap, crypto) = (config.chap.as_ref(), config.crypto);
        let value = |key: &[u8]| text::find(text, key).map(|pair| pair.value);
        *self = match (*self, chap) {
            (_, None) => match value(b"AuthMethod") {
                None | Some(b"None" | b"Irrelevant" | b"NotUnderstood") => Self::Nothing(None),
                // Whatever it says of the method, the target lets us in.
                Some(_) if transits => Self::Nothing(None),
                Some(_) => return Err(LoginError::AuthenticationRequired),
            },
            (Self::Method, Some(chap)) => match value(b"AuthMethod") {
                None => Self::Method,
                Some(b"CHAP") if config.withheld.contains(Feature::ChapOrder) => {
                    Self::offer_algorithms(chap.algorithms.with_md5_first(), out)?
                }
                Some(b"CHAP") => Self::offer_algorithms(chap.algorithms, out)?,
                Some(_) => return Err(LoginError::AuthenticationSkipped),
            },
            (Self::Challenge, Some(chap)) => Self::respond(chap, crypto, text, out)?,
            (
                Self::Proof {
                    algorithm,
                    id,
                    challenge,
                },
                Some(chap),
            ) => {
                let (Some(response), Some(target)) = (value(b"CHAP_R"), chap.target) else {
                    return Ok(());
                };
                let mut buffer = [0; MAX_HASH];
                let response = text::binary(response, &mut buffer).unwrap_or_default();
                let is_from = |secret| {
                    hash(crypto, algorithm, id, secret, algorithm.cut(&challenge))
                        .map(|hash| is_same(algorithm.cut(&hash), response))
                };
                if is_from(chap.initiator.secret)? {
                    return Err(LoginError::SecretReflected);
                }
                if !is_from(target.secret)? || value(b"CHAP_N") != Some(target.name) {
                    return Err(LoginError::TargetNotAuthentic);
                }
                Self::Nothing(Some(algorithm))
            }
            (done @ Self::Nothing(_), Some(_)) => done,
        };
        Ok(())
    }

    fn offer_algorithms(algorithms: Algorithms, out: &mut Writer<'_>) -> Result<Self, LoginError> {
        algorithms.iter().next().ok_or(LoginError::NoAlgorithm)?;
        let mut before = "CHAP_A=";
        for algorithm in algorithms.iter() {
            write!(out, "{before}{}", algorithm as u32).map_err(|_| text::TextError::TooLong)?;
            before = ",";
        }
        out.raw(b"\0")?;
        Ok(Self::Challenge)
    }

    fn respond(
        chap: &Chap<'_>,
        crypto: &dyn Crypto,
        text: &[u8],
        out: &mut Writer<'_>,
    ) -> Result<Self, LoginError> {
        let value = |key: &'static str| {
            text::find(text, key.as_bytes())
                .map(|pair| pair.value)
                .ok_or(LoginError::BadValue(key))
        };
        let algorithm = text::number(value("CHAP_A")?)
            .and_then(Algorithm::new)
            .filter(|&chosen| chap.algorithms.iter().any(|offered| offered == chosen))
            .ok_or(LoginError::NoAlgorithm)?;
        let id = text::number(value("CHAP_I")?)
            .and_then(|id| u8::try_from(id).ok())
            .ok_or(LoginError::BadValue("CHAP_I"))?;
        let mut buffer = [0; MAX_CHALLENGE];
        let challenge =
            text::binary(value("CHAP_C")?, &mut buffer).ok_or(LoginError::BadValue("CHAP_C"))?;
        let response = hash(crypto, algorithm, id, chap.initiator.secret, challenge)?;
        out.pair(b"CHAP_N", chap.initiator.name)?;
        out.binary(b"CHAP_R", algorithm.cut(&response))?;
        if chap.target.is_none() {
            return Ok(Self::Nothing(Some(algorithm)));
        }
        let ([id, ..], challenge) = (crypto.random(), crypto.random());
        out.number(b"CHAP_I", id.into())?;
        out.binary(b"CHAP_C", algorithm.cut(&challenge))?;
        Ok(Self::Proof {
            algorithm,
            id,
            challenge,
        })
    }
}
