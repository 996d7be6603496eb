// SPDX-License-Identifier: GPL-2.0

//! Runs the security stage of a login, with CHAP (RFC 7143, sections 9.2.1 and 12.1.3) or with no
//! authentication.

use super::{keys::Key, Algorithm, Algorithms, Chap, Crypto, LoginConfig, LoginError, MAX_HASH};
use crate::{
    feature::Feature,
    text::{self, Writer},
};

/// The longest challenge that section 12.1.3 allows.
const MAX_CHALLENGE: usize = 1024;

/// What the security stage waits for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Security {
    /// The target's answer to AuthMethod.
    Method,
    /// The target's choice of an algorithm, with its challenge.
    Challenge,
    /// The target's response, by this algorithm, to our identifier and challenge.
    Proof(Algorithm, u8, [u8; MAX_HASH]),
    /// Nothing more. If CHAP has run, it has used this algorithm.
    Nothing(Option<Algorithm>),
}

/// Compares in a time that does not depend on where the first difference is.
fn is_same(left: &[u8], right: &[u8]) -> bool {
    let pairs = left.iter().zip(right);
    let difference = pairs.fold(0, |bits, (a, b)| bits | (a ^ b));
    left.len() == right.len() && core::hint::black_box(difference) == 0
}

impl Security {
    pub(super) fn offer(config: &LoginConfig<'_>, out: &mut Writer<'_>) -> Result<(), LoginError> {
        let methods: &[u8] = match (config.chap, config.suspects_chap) {
            (Some(chap), _) if chap.may_be_skipped() => b"CHAP,None",
            // CHAP is offered alone, so that the target cannot choose to go without it.
            (Some(_), _) => b"CHAP",
            (None, false) => b"None",
            (None, true) => b"None,CHAP",
        };
        Ok(Key::AuthMethod.write_text(methods, out)?)
    }

    /// Whether the stage may end now. An offer of optional CHAP says so at once: otherwise an answer of
    /// `None` would take an empty request to leave the stage, which LIO refuses.
    pub(super) fn may_transit(&self, chap: Option<&Chap<'_>>) -> bool {
        match self {
            Self::Method => chap.is_none_or(Chap::may_be_skipped),
            Self::Challenge => false,
            Self::Proof(..) | Self::Nothing(_) => true,
        }
    }

    /// Whether a failure now could be because MD5, which is allowed, was not offered first.
    pub(super) fn may_want_md5_first(&self, chap: &Chap<'_>) -> bool {
        let is_undecided = match *self {
            Self::Method | Self::Nothing(None) => false,
            Self::Challenge => true,
            Self::Proof(used, ..) | Self::Nothing(Some(used)) => used != Algorithm::Md5,
        };
        is_undecided && chap.algorithms.with_md5_first() != chap.algorithms
    }

    /// The stage is ending. Returns the algorithm that was used, if all is proven.
    pub(super) fn finish(&self) -> Result<Option<Algorithm>, LoginError> {
        match *self {
            Self::Nothing(algorithm) => Ok(algorithm),
            Self::Proof(..) => Err(LoginError::TargetNotAuthentic),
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
        *self = match (*self, chap) {
            (_, None) => match Key::AuthMethod.value_in(text) {
                None | Some(b"None" | b"Irrelevant" | b"NotUnderstood") => Self::Nothing(None),
                // Whatever it says of the method, the target lets us in.
                Some(_) if transits => Self::Nothing(None),
                Some(_) => return Err(LoginError::AuthenticationRequired),
            },
            (Self::Method, Some(chap)) => match Key::AuthMethod.value_in(text) {
                // LIO answers CHAP and then lets us in, unless it enforces authentication.
                _ if transits && chap.may_be_skipped() => Self::Nothing(None),
                Some(b"None") if chap.may_be_skipped() => Self::Nothing(None),
                None => Self::Method,
                Some(b"CHAP") if config.withheld.contains(Feature::ChapOrder) => {
                    Self::offer_algorithms(chap.algorithms.with_md5_first(), out)?
                }
                Some(b"CHAP") => Self::offer_algorithms(chap.algorithms, out)?,
                Some(_) => return Err(LoginError::AuthenticationSkipped),
            },
            (Self::Challenge, Some(chap)) => Self::respond(chap, crypto, text, out)?,
            (Self::Proof(algorithm, id, challenge), Some(chap)) => {
                let (Some(response), Some(target)) = (Key::ChapR.value_in(text), chap.target)
                else {
                    return Ok(());
                };
                let mut buffer = [0; MAX_HASH];
                let response = text::binary(response, &mut buffer).unwrap_or_default();
                let is_from = |secret| {
                    let hash = crypto.hash(algorithm, [&[id], secret, algorithm.cut(&challenge)]);
                    hash.map(|hash| is_same(algorithm.cut(&hash), response))
                        .ok_or(LoginError::NoAlgorithm)
                };
                if is_from(chap.initiator.secret)? {
                    return Err(LoginError::SecretReflected);
                }
                if !is_from(target.secret)? || Key::ChapN.value_in(text) != Some(target.name) {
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
            out.format(format_args!("{before}{}", algorithm as u32))?;
            before = ",";
        }
        out.raw(b"\0")?;
        Ok(Self::Challenge)
    }

    /// Answers the target's challenge, and for mutual CHAP sends one of our own.
    fn respond(
        chap: &Chap<'_>,
        crypto: &dyn Crypto,
        text: &[u8],
        out: &mut Writer<'_>,
    ) -> Result<Self, LoginError> {
        let bad = |key: Key| LoginError::BadValue(key.name());
        let value = |key: Key| key.value_in(text).ok_or(bad(key));
        let algorithm = text::number(value(Key::ChapA)?)
            .and_then(Algorithm::new)
            .filter(|&chosen| chap.algorithms.iter().any(|offered| offered == chosen))
            .ok_or(LoginError::NoAlgorithm)?;
        let id: u8 = Key::ChapI.number_in(text).ok_or(bad(Key::ChapI))?;
        let mut buffer = [0; MAX_CHALLENGE];
        let challenge = text::binary(value(Key::ChapC)?, &mut buffer).ok_or(bad(Key::ChapC))?;
        let response = crypto.hash(algorithm, [&[id], chap.initiator.secret, challenge]);
        let response = response.ok_or(LoginError::NoAlgorithm)?;
        out.pair(b"CHAP_N", chap.initiator.name)?;
        out.binary(b"CHAP_R", algorithm.cut(&response))?;
        if chap.target.is_none() {
            return Ok(Self::Nothing(Some(algorithm)));
        }
        let ([id, ..], challenge) = (crypto.random(), crypto.random());
        out.number(b"CHAP_I", id.into())?;
        out.binary(b"CHAP_C", algorithm.cut(&challenge))?;
        Ok(Self::Proof(algorithm, id, challenge))
    }
}
