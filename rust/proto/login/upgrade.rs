// SPDX-License-Identifier: GPL-2.0

//! Raises the recovery level and the connections of a login that iscsid drives.
//!
//! iscsid offers level 0 and one connection, and fails on any other answer or an unknown key. CHAP
//! does not cover the operational keys, so its offer can be raised on the way out and the answer
//! lowered on the way in.

use super::{conversion::Conversion, keys::Key, LoginError, Preferences};
use crate::{
    cid::MAX_CONNECTIONS,
    feature::{Feature, FeatureSet, Features},
    params::{Params, Reporting},
    pdu::{Bhs, LoginResponse, LoginStatus},
    text::{self, Pair, TextError, Writer},
    trouble::Trouble,
    u32_from,
};

/// MaxOutstandingR2T, when iscsid offers more than one.
///
/// Section 13.19 allows only one at level 1 with sequences in order, and neither is known before
/// the target has answered. So the key waits for a second round.
#[derive(Clone, Copy, Debug, Default)]
enum MaxR2t {
    #[default]
    Untouched,
    Withheld(u32),
    Sent(u32),
}

/// Watches and edits the PDUs of one login.
#[derive(Clone, Debug, Default)]
pub struct Upgrade {
    preferences: Preferences,
    /// The level that was offered, once the offer has been raised.
    offered_level: Option<u8>,
    /// What the target has granted of the keys that we raise. The other fields are not used.
    granted: Params,
    max_r2t: MaxR2t,
    has_offered_reporting: bool,
    /// With CHAP, SessionType comes in an earlier request than the operational keys.
    is_discovery: bool,
    rdma: Option<Conversion>,
}

/// What iscsid is shown of an answer.
enum Shown {
    AsItIs,
    /// The key, with this digit for a value.
    With(u8),
    Nothing,
}

impl Upgrade {
    /// Begins to follow a login over TCP. With the default preferences, no text is changed.
    pub fn new(preferences: Preferences) -> Self {
        Self {
            preferences,
            ..Self::default()
        }
    }

    /// Begins to follow a login over RDMA, which stays at level 0.
    pub fn over_rdma(preferences: Preferences) -> Self {
        Self {
            preferences: preferences.over_rdma(),
            rdma: Some(Conversion::default()),
            ..Self::default()
        }
    }

    /// Writes the text to send in place of `text` into `out`, and adjusts `bhs` to it.
    pub fn handle_request(
        &mut self,
        bhs: &mut Bhs,
        text: &[u8],
        out: &mut [u8],
    ) -> Result<(), TextError> {
        let mut writer = Writer::new(out);
        self.is_discovery |= Key::SessionType.value_in(text) == Some(b"Discovery");
        if let Some(level) = self.level_to_raise_to(text) {
            self.raise(level, bhs, text, &mut writer)?;
        } else {
            match &mut self.rdma {
                Some(rdma) => {
                    text::pairs(text).try_for_each(|pair| rdma.copy(pair?, &mut writer))?
                }
                None => writer.raw(text)?,
            }
            let granted = &self.granted;
            if let MaxR2t::Withheld(offer) = self.max_r2t {
                let (level, is_in_order) = (granted.recovery_level, granted.sequences_in_order);
                let offer = Params::allowed_r2ts(level.into(), is_in_order, offer);
                Key::MaxR2t.write(offer, &mut writer)?;
                self.max_r2t = MaxR2t::Sent(offer);
            }
            let is_due = granted.max_connections > 1 && self.preferences.offers_reporting();
            if is_due && !core::mem::replace(&mut self.has_offered_reporting, true) {
                Key::TaskReporting.write_text(Reporting::OFFER, &mut writer)?;
            }
        }
        bhs.set_data_length(u32_from(writer.length()));
        Ok(())
    }

    /// The level to offer, if this is the request with the operational keys and our preferences go
    /// beyond them.
    fn level_to_raise_to(&self, text: &[u8]) -> Option<u8> {
        let offers = |key, choice| text::find(text, key).is_some_and(|pair| pair.lists(choice));
        let level = self.preferences.level(offers(b"DataDigest", b"CRC32C"));
        let is_wanted = (level > 0 || self.preferences.offers_several_connections())
            && self.offered_level.is_none()
            && offers(b"ErrorRecoveryLevel", b"0")
            && !self.is_discovery;
        is_wanted.then_some(level)
    }

    /// Copies iscsid's operational keys to `writer`, with our values in place of its own.
    fn raise(
        &mut self,
        level: u8,
        bhs: &mut Bhs,
        text: &[u8],
        writer: &mut Writer<'_>,
    ) -> Result<(), TextError> {
        self.offered_level = Some(level);
        let preferences = self.preferences;
        let mut has_second_round = false;
        for pair in text::pairs(text) {
            let pair @ Pair { key, value } = pair?;
            match (Key::of(pair), text::number(value)) {
                (Some(Key::Level), _) => writer.number(key, level.into())?,
                // Only with sequences in any order can every lost PDU be asked for again. The target
                // may still insist on order.
                (Some(Key::SequencesInOrder), _) if level > 0 => writer.pair(key, b"No")?,
                (Some(Key::MaxR2t), Some(offer @ 2..)) if level > 0 => {
                    self.max_r2t = MaxR2t::Withheld(offer);
                    has_second_round = true;
                }
                (Some(Key::TimeToRetain), _) if level == 2 => {
                    writer.number(key, preferences.time_to_retain())?
                }
                (Some(Key::Connections), _) if preferences.offers_several_connections() => {
                    writer.number(key, u32_from(MAX_CONNECTIONS))?;
                    // TaskReporting waits until the target has granted those.
                    has_second_round |= preferences.offers_reporting();
                }
                _ => match &mut self.rdma {
                    Some(rdma) => rdma.copy(pair, writer)?,
                    None => writer.pair(key, value)?,
                },
            }
        }
        if has_second_round {
            bhs.clear_transit();
        }
        Ok(())
    }

    /// Notes the target's answers, and lowers them to what iscsid offered. `bhs` then has the new
    /// length of `text`.
    pub fn handle_response(&mut self, response: &LoginResponse, bhs: &mut Bhs, text: &mut [u8]) {
        let (mut read, mut written) = (0, 0usize);
        while let Some(rest) = text.get_mut(read..).filter(|rest| !rest.is_empty()) {
            let (item, _) = text::split(rest, 0);
            let length = item.len().saturating_add(1).min(rest.len());
            // iscsid reads a last pair that has no terminator.
            let is_whole = length > item.len() || !response.continues;
            let pair = Pair::parse(item).ok().filter(|_| is_whole);
            let value_at = pair.map_or(0, |pair| pair.key.len().saturating_add(1));
            let kept = match pair.map_or(Shown::AsItIs, |pair| self.note(pair)) {
                Shown::AsItIs => length,
                Shown::With(digit) => {
                    let value = rest.get_mut(value_at..).unwrap_or_default().iter_mut();
                    value.zip([digit, 0]).for_each(|(to, from)| *to = from);
                    value_at.saturating_add(2).min(length)
                }
                Shown::Nothing => 0,
            };
            for at in 0..kept {
                let byte = text.get(read.saturating_add(at)).copied();
                if let Some((place, byte)) = text.get_mut(written).zip(byte) {
                    *place = byte;
                }
                written = written.saturating_add(1);
            }
            read = read.saturating_add(length);
        }
        bhs.set_data_length(u32_from(written));
    }

    /// Records one answer of the target's. An answer above our offer is left for iscsid to refuse.
    fn note(&mut self, pair: Pair<'_>) -> Shown {
        let (Some(key), value) = (Key::of(pair), pair.value) else {
            return Shown::AsItIs;
        };
        let rdma = self.rdma.as_mut();
        if rdma.is_some_and(|rdma| rdma.intercepts(key, value)) {
            return Shown::Nothing;
        }
        let Some(offered_level) = self.offered_level else {
            return Shown::AsItIs;
        };
        let is_shared = self.preferences.offers_several_connections();
        let most = u32_from(MAX_CONNECTIONS);
        match (key, text::number(value), self.max_r2t) {
            (Key::Level, Some(level), _) if level <= offered_level.into() => {
                self.granted.recovery_level = u8::try_from(level).unwrap_or(0);
                return Shown::With(b'0');
            }
            (Key::Connections, Some(count @ 1..), _) if is_shared && count <= most => {
                self.granted.max_connections = count;
                return Shown::With(b'1');
            }
            (Key::TaskReporting, ..) if is_shared => {
                if self.has_offered_reporting {
                    self.granted.reporting = Reporting::from_answer(value);
                }
                return Shown::Nothing;
            }
            (Key::TimeToRetain, Some(seconds), _) if offered_level == 2 => {
                self.granted.time_to_retain = seconds.min(self.preferences.time_to_retain());
                return Shown::With(b'0');
            }
            // The target has rejected our value. It would have taken iscsid's, so hide that.
            (Key::Level | Key::Connections | Key::TimeToRetain, None, _) => return Shown::Nothing,
            (Key::SequencesInOrder, ..) => self.granted.sequences_in_order = value != b"No",
            // The target proposed the key itself, so what we send will be the answer.
            (Key::MaxR2t, Some(proposal @ 1..), MaxR2t::Withheld(offer)) => {
                self.max_r2t = MaxR2t::Withheld(offer.min(proposal));
            }
            _ => {}
        }
        Shown::AsItIs
    }

    /// What has been added to iscsid's offer so far.
    pub fn offered(&self) -> FeatureSet {
        let Some(level) = self.offered_level else {
            return FeatureSet::default();
        };
        let is_shared = self.preferences.offers_several_connections();
        FeatureSet::offered(level, is_shared)
            .with_if(Feature::TaskReporting, self.has_offered_reporting)
    }

    /// iscsid gives a session up at a refusal. If the next login will go without something that we
    /// have added, this turns the refusal into one that iscsid tries again after.
    pub fn soften_refusal(&self, status: LoginStatus, bhs: &mut Bhs, features: &mut Features) {
        let trouble = Trouble::Login(LoginError::Refused(status));
        if status.is_refusal() && features.handle_login_failure(self.offered(), trouble) {
            bhs.set_login_status(LoginStatus::UNAVAILABLE);
        }
    }

    /// Whether RDMAExtensions was offered and got no Yes. iscsid takes no answer for a Yes.
    pub fn is_rdma_declined(&self) -> bool {
        self.rdma.is_some_and(|rdma| rdma.is_declined())
    }

    /// Corrects what iscsid believes was negotiated.
    pub fn correct(&self, params: &mut Params) {
        self.rdma.inspect(|rdma| rdma.correct(params));
        params.recovery_level = self.granted.recovery_level;
        params.max_connections = self.granted.max_connections;
        params.heed_allowance();
        params.time_to_retain = self.granted.time_to_retain;
        params.reporting = self.granted.reporting;
        // iscsid reports No for a key that the target left out, although the default is Yes.
        params.sequences_in_order = self.granted.sequences_in_order;
        params.max_outstanding_r2t = match self.max_r2t {
            MaxR2t::Untouched => params.max_outstanding_r2t,
            MaxR2t::Withheld(_) => 1,
            MaxR2t::Sent(offer) => params.max_outstanding_r2t.min(offer),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::login::tests::header;

    const OFFER: &str = "DataDigest=None,CRC32C ErrorRecoveryLevel=0 DataSequenceInOrder=Yes ";

    fn up_to(max_level: u8) -> Upgrade {
        Upgrade::new(Preferences {
            max_level,
            ..Preferences::default()
        })
    }

    fn request(upgrade: &mut Upgrade, text: &str) -> (u8, String) {
        let (mut bhs, mut out) = (header(0x43, 0x87), [0; 256]);
        upgrade
            .handle_request(&mut bhs, text.replace(' ', "\0").as_bytes(), &mut out)
            .unwrap();
        let sent = String::from_utf8_lossy(&out[..bhs.data_length() as usize]);
        (bhs.0[1], sent.replace('\0', " "))
    }

    fn response(upgrade: &mut Upgrade, text: &str) -> String {
        let mut text = text.replace(' ', "\0").into_bytes();
        let mut bhs = Bhs::default();
        upgrade.handle_response(&LoginResponse::default(), &mut bhs, &mut text);
        String::from_utf8_lossy(&text[..bhs.data_length() as usize]).replace('\0', " ")
    }

    fn result(upgrade: &Upgrade) -> (u8, bool, u32) {
        let mut params = Params {
            max_outstanding_r2t: 8,
            ..Params::default()
        };
        upgrade.correct(&mut params);
        (
            params.recovery_level,
            params.sequences_in_order,
            params.max_outstanding_r2t,
        )
    }

    #[test]
    fn an_offer_of_data_digests_is_raised_and_the_answer_hidden() {
        let mut upgrade = up_to(1);
        let raised = "DataDigest=None,CRC32C ErrorRecoveryLevel=1 DataSequenceInOrder=No ";
        assert_eq!(request(&mut upgrade, OFFER), (0x87, raised.into()));
        let shown = response(&mut upgrade, "ErrorRecoveryLevel=1 DataSequenceInOrder=No ");
        assert_eq!(shown, "ErrorRecoveryLevel=0 DataSequenceInOrder=No ");
        assert_eq!(result(&upgrade), (1, false, 8));
    }

    #[test]
    fn level_2_and_several_connections_need_no_digests_and_are_hidden_too() {
        let mut upgrade = Upgrade::new(Preferences {
            max_level: 2,
            has_several_connections: true,
            ..Preferences::default()
        });
        let offer = "ErrorRecoveryLevel=0 MaxConnections=1 DefaultTime2Retain=0 ";
        let raised = "ErrorRecoveryLevel=2 MaxConnections=16 DefaultTime2Retain=20 ";
        assert_eq!(request(&mut upgrade, offer), (0x04, raised.into()));
        let answer = "ErrorRecoveryLevel=0x2 MaxConnections=12 DefaultTime2Retain=15 X=1";
        assert_eq!(response(&mut upgrade, answer), format!("{offer}X=1"));
        let reporting = "TaskReporting=FastAbort,ResponseFence,RFC3720 ";
        assert_eq!(request(&mut upgrade, ""), (0x87, reporting.into()));
        assert_eq!(response(&mut upgrade, "TaskReporting=FastAbort "), "");
        let mut params = Params::default();
        upgrade.correct(&mut params);
        assert_eq!(
            (
                params.recovery_level,
                params.max_connections,
                params.time_to_retain,
                params.reporting
            ),
            (2, 12, 15, Reporting::FastAbort)
        );
    }

    #[test]
    fn other_logins_pass_unchanged() {
        let discovery = format!("SessionType=Discovery {OFFER}");
        let plain = OFFER.replace(",CRC32C", "");
        for (max_level, text) in [(0, OFFER), (1, &discovery), (1, &plain)] {
            let mut upgrade = up_to(max_level);
            assert_eq!(request(&mut upgrade, text), (0x87, text.into()));
            assert_eq!(
                response(&mut upgrade, "ErrorRecoveryLevel=1 "),
                "ErrorRecoveryLevel=1 "
            );
            assert_eq!(result(&upgrade).0, 0);
        }
    }

    #[test]
    fn a_discovery_with_chap_is_not_raised() {
        let mut upgrade = up_to(1);
        request(&mut upgrade, "SessionType=Discovery AuthMethod=CHAP ");
        assert_eq!(request(&mut upgrade, OFFER), (0x87, OFFER.into()));
    }

    #[test]
    fn a_last_answer_without_its_terminator_is_hidden_too() {
        for answer in ["ErrorRecoveryLevel=1", "ErrorRecoveryLevel=0x1"] {
            let mut upgrade = up_to(1);
            request(&mut upgrade, OFFER);
            let shown = response(&mut upgrade, answer);
            assert_eq!(shown.trim_end(), "ErrorRecoveryLevel=0");
            assert_eq!(result(&upgrade).0, 1);
        }
    }

    #[test]
    fn a_target_that_ends_the_login_early_gets_no_more_than_it_has_agreed_to() {
        let mut upgrade = Upgrade::new(Preferences {
            max_level: 1,
            has_several_connections: true,
            ..Preferences::default()
        });
        let offer = format!("MaxOutstandingR2T=4 MaxConnections=1 {OFFER}");
        assert_eq!(request(&mut upgrade, &offer).0, 0x04);
        response(
            &mut upgrade,
            "ErrorRecoveryLevel=0 TaskReporting=FastAbort ",
        );
        let mut params = Params::default();
        upgrade.correct(&mut params);
        assert_eq!(params, Params::default());
        assert_eq!(result(&upgrade), (0, true, 1));
    }

    #[test]
    fn a_refusal_of_what_was_added_is_softened_until_nothing_is() {
        let mut features = Features::default();
        let statuses = [(); 2].map(|()| {
            let mut upgrade = Upgrade::new(Preferences {
                max_level: 1,
                withheld: features.withheld(),
                ..Preferences::default()
            });
            request(&mut upgrade, OFFER);
            let mut bhs = Bhs::default();
            bhs.set_login_status(LoginStatus(0x0200));
            upgrade.soften_refusal(LoginStatus(0x0200), &mut bhs, &mut features);
            LoginResponse::parse(&bhs).status
        });
        assert_eq!(statuses, [LoginStatus::UNAVAILABLE, LoginStatus(0x0200)]);
    }

    #[test]
    fn an_answer_above_the_offer_is_not_hidden() {
        let mut upgrade = up_to(1);
        request(&mut upgrade, OFFER);
        assert_eq!(
            response(&mut upgrade, "ErrorRecoveryLevel=2 "),
            "ErrorRecoveryLevel=2 "
        );
    }

    #[test]
    fn several_r2ts_are_offered_only_where_section_13_19_allows() {
        for (answer, allowed) in [
            ("ErrorRecoveryLevel=1 DataSequenceInOrder=Yes ", 1),
            ("ErrorRecoveryLevel=1 DataSequenceInOrder=No ", 4),
            ("ErrorRecoveryLevel=0 DataSequenceInOrder=Yes ", 4),
            ("ErrorRecoveryLevel=0 MaxOutstandingR2T=2 ", 2),
        ] {
            let mut upgrade = up_to(1);
            let (flags, first) = request(&mut upgrade, &format!("MaxOutstandingR2T=4 {OFFER}"));
            assert_eq!(flags, 0x04);
            assert!(!first.contains("MaxOutstandingR2T"));
            response(&mut upgrade, answer);
            assert_eq!(
                request(&mut upgrade, ""),
                (0x87, format!("MaxOutstandingR2T={allowed} "))
            );
            assert_eq!(result(&upgrade).2, allowed);
        }
    }
}
