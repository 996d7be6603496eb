// SPDX-License-Identifier: GPL-2.0

//! Holds the rules of a discovery session (RFC 7143, appendix C), which `iscsictl` runs.

use crate::{
    feature::{Feature, FeatureSet},
    login::{Chap, Crypto, LoginConfig, LoginError},
    pdu::LoginStatus,
    window::{Number, Window},
};

/// The text that asks a portal for all of its targets. The answer can span many Text Responses.
pub const SEND_TARGETS: &[u8] = b"SendTargets=All\0";

/// Makes room for one request if the command window is closed.
///
/// Some targets never open the window of a discovery session, and iscsiadm does not look at it.
pub fn open_window(window: Window<'_>) {
    if !window.is_open() {
        let [max, next] = [Number::Max, Number::Next].map(|word| window.0.load(word));
        window.0.replace(Number::Max, max, next);
    }
}

/// The login to try first.
///
/// Without CHAP it skips the security stage. open-iscsi does so too, and gotgt ignores a
/// SessionType that comes in that stage.
pub fn first_login_config<'a>(
    initiator: &'a [u8],
    chap: Option<Chap<'a>>,
    crypto: &'a dyn Crypto,
) -> LoginConfig<'a> {
    LoginConfig {
        initiator,
        target: None,
        chap,
        suspects_chap: false,
        withheld: FeatureSet::default().with(Feature::SecurityStage),
        crypto,
    }
}

/// The login to try after one with `config` has failed, if another might do better.
///
/// `in_play` is that login's [`features_in_play`](crate::login::Login::features_in_play). `error`
/// is `None` if its connection broke. No step is taken twice, so there are at most three logins.
pub fn next_login_config(
    mut config: LoginConfig<'_>,
    in_play: FeatureSet,
    error: Option<LoginError>,
) -> Option<LoginConfig<'_>> {
    match error {
        None | Some(LoginError::NoAlgorithm) => {}
        // The target is unavailable or out of resources, which no other login would change.
        Some(LoginError::Refused(LoginStatus(0x0301..))) => return None,
        Some(error) if error.is_about_authentication() => return None,
        Some(_) => {}
    }
    let withheld = config.withheld;
    match config.chap {
        Some(_)
            if in_play.contains(Feature::ChapOrder) && !withheld.contains(Feature::ChapOrder) =>
        {
            config.withheld = withheld.with(Feature::ChapOrder);
        }
        None if withheld.contains(Feature::SecurityStage) => {
            config.withheld = FeatureSet::default()
        }
        None if error.is_none() && !config.suspects_chap => config.suspects_chap = true,
        _ => return None,
    }
    Some(config)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        login::{Algorithm, Credentials, MAX_HASH},
        serial::CmdSn,
        window::LocalNumbers,
    };

    struct NoCrypto;

    impl Crypto for NoCrypto {
        fn hash(&self, _: Algorithm, _: [&[u8]; 3]) -> Option<[u8; MAX_HASH]> {
            None
        }

        fn random(&self) -> [u8; MAX_HASH] {
            [0; MAX_HASH]
        }
    }

    /// The logins that are tried if each fails in the same way.
    fn ladder(chap: Option<Chap<'_>>, error: Option<LoginError>) -> Vec<LoginConfig<'_>> {
        let in_play = FeatureSet::default().with(Feature::ChapOrder);
        let first = first_login_config(b"iqn.i", chap, &NoCrypto);
        std::iter::successors(Some(first), |&last| next_login_config(last, in_play, error))
            .collect()
    }

    #[test]
    fn a_closed_window_admits_one_request_and_an_open_one_is_left_alone() {
        let numbers = LocalNumbers::default();
        let window = Window(&numbers);
        window.close_at(CmdSn(1));
        open_window(window);
        assert_eq!([window.take(), window.take()], [Some(CmdSn(1)), None]);
        window.update(CmdSn(2), CmdSn(4)).unwrap();
        open_window(window);
        assert_eq!(std::iter::from_fn(|| window.take()).count(), 3);
    }

    #[test]
    fn without_chap_the_security_stage_is_tried_and_then_chap_is_named() {
        let step = |config: &LoginConfig<'_>| {
            (
                config.withheld.contains(Feature::SecurityStage),
                config.suspects_chap,
            )
        };
        let steps: Vec<_> = ladder(None, None).iter().map(step).collect();
        assert_eq!(steps, [(true, false), (false, false), (false, true)]);
        let refused = |status| Some(LoginError::Refused(LoginStatus(status)));
        assert_eq!(ladder(None, refused(0x0200)).len(), 2);
        assert_eq!(ladder(None, refused(0x0302)).len(), 1);
    }

    #[test]
    fn with_chap_only_the_order_of_algorithms_changes() {
        let chap = Some(Chap {
            initiator: Credentials {
                name: b"name",
                secret: b"secret",
            },
            target: None,
            algorithms: Algorithm::PREFERRED.into_iter().collect(),
            is_optional: false,
        });
        let tried = ladder(chap, Some(LoginError::NoAlgorithm));
        assert_eq!(tried.len(), 2);
        assert!(tried[1].chap.is_some() && tried[1].withheld.contains(Feature::ChapOrder));
        assert_eq!(ladder(chap, Some(LoginError::TargetNotAuthentic)).len(), 1);
    }
}
