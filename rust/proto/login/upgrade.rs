// SPDX-License-Identifier: GPL-2.0

//! Raises the recovery level of a login that iscsid drives.
//!
//! iscsid offers level 0 and fails on any other answer. CHAP does not cover the operational keys,
//! so its offer can be raised on the way out and the answer lowered on the way in.

use crate::{
    params::Params,
    pdu::{Bhs, FINAL},
    text::{self, Pair, TextError, Writer},
    u32_from,
};

const LEVEL: &[u8] = b"ErrorRecoveryLevel";
const IN_ORDER: &[u8] = b"DataSequenceInOrder";
const MAX_R2T: &[u8] = b"MaxOutstandingR2T";

/// The next stage in byte 1 of a Login Request, which is reserved while the T bit is clear.
const NEXT_STAGE: u8 = 0x03;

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
    max_level: u8,
    is_raised: bool,
    level: u8,
    sequences_in_any_order: bool,
    max_r2t: MaxR2t,
}

impl Upgrade {
    /// At a `max_level` of 0 the text is never changed.
    pub fn new(max_level: u8) -> Self {
        Self {
            max_level: max_level.min(1),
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
        if self.should_raise(text) {
            self.raise(bhs, text, &mut writer)?;
        } else {
            writer.raw(text)?;
            if let MaxR2t::Withheld(offer) = self.max_r2t {
                let offer = if self.level > 0 && !self.sequences_in_any_order {
                    1
                } else {
                    offer
                };
                writer.number(MAX_R2T, offer)?;
                self.max_r2t = MaxR2t::Sent(offer);
            }
        }
        bhs.set_data_length(u32_from(writer.length()));
        Ok(())
    }

    fn should_raise(&self, text: &[u8]) -> bool {
        let offers = |key, choice| text::find(text, key).is_some_and(|pair| pair.lists(choice));
        self.max_level > 0
            && !self.is_raised
            && offers(b"DataDigest", b"CRC32C")
            && offers(LEVEL, b"0")
            && !offers(b"SessionType", b"Discovery")
    }

    fn raise(
        &mut self,
        bhs: &mut Bhs,
        text: &[u8],
        writer: &mut Writer<'_>,
    ) -> Result<(), TextError> {
        self.is_raised = true;
        for pair in text::pairs(text) {
            let Pair { key, value } = pair?;
            match (key, text::number(value)) {
                (LEVEL, _) => writer.number(key, self.max_level.into())?,
                // Only then can any lost PDU be asked for again. The target may still insist.
                (IN_ORDER, _) => writer.pair(key, b"No")?,
                (MAX_R2T, Some(offer @ 2..)) => {
                    self.max_r2t = MaxR2t::Withheld(offer);
                    bhs.set::<1, 1>([bhs.flags() & !(FINAL | NEXT_STAGE)]);
                }
                _ => writer.pair(key, value)?,
            }
        }
        Ok(())
    }

    /// Notes the target's answers, and lowers the level in `text` to what iscsid offered.
    pub fn handle_response(&mut self, text: &mut [u8]) {
        for item in text.split_mut(|&byte| byte == 0) {
            let Ok(Pair { key, value }) = Pair::parse(item) else {
                continue;
            };
            match (key, text::number(value), self.max_r2t) {
                // An answer above our offer is left for iscsid to refuse.
                (LEVEL, Some(1), _) if self.is_raised => {
                    self.level = 1;
                    if let Some(digit) = item.last_mut() {
                        *digit = b'0';
                    }
                }
                (IN_ORDER, ..) if self.is_raised => self.sequences_in_any_order = value == b"No",
                // The target proposed the key itself, so what we send will be the answer.
                (MAX_R2T, Some(proposal @ 1..), MaxR2t::Withheld(offer)) => {
                    self.max_r2t = MaxR2t::Withheld(offer.min(proposal));
                }
                _ => {}
            }
        }
    }

    /// Corrects what iscsid believes was negotiated.
    pub fn correct(&self, params: &mut Params) {
        params.recovery_level = self.level;
        // iscsid reports No for a key that the target left out, although the default is Yes.
        params.sequences_in_order = !self.sequences_in_any_order;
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

    const OFFER: &str = "DataDigest=None,CRC32C ErrorRecoveryLevel=0 DataSequenceInOrder=Yes ";

    fn request(upgrade: &mut Upgrade, text: &str) -> (u8, String) {
        let (mut bhs, mut out) = (Bhs::new(0x43, 0x87), [0; 256]);
        upgrade
            .handle_request(&mut bhs, text.replace(' ', "\0").as_bytes(), &mut out)
            .unwrap();
        let sent = String::from_utf8_lossy(&out[..bhs.data_length() as usize]);
        (bhs.flags(), sent.replace('\0', " "))
    }

    fn response(upgrade: &mut Upgrade, text: &str) -> String {
        let mut text = text.replace(' ', "\0").into_bytes();
        upgrade.handle_response(&mut text);
        String::from_utf8_lossy(&text).replace('\0', " ")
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
        let mut upgrade = Upgrade::new(1);
        let raised = "DataDigest=None,CRC32C ErrorRecoveryLevel=1 DataSequenceInOrder=No ";
        assert_eq!(request(&mut upgrade, OFFER), (0x87, raised.into()));
        let shown = response(&mut upgrade, "ErrorRecoveryLevel=1 DataSequenceInOrder=No ");
        assert_eq!(shown, "ErrorRecoveryLevel=0 DataSequenceInOrder=No ");
        assert_eq!(result(&upgrade), (1, false, 8));
    }

    #[test]
    fn other_logins_pass_unchanged() {
        let discovery = format!("SessionType=Discovery {OFFER}");
        let plain = OFFER.replace(",CRC32C", "");
        for (max_level, text) in [(0, OFFER), (1, &discovery), (1, &plain)] {
            let mut upgrade = Upgrade::new(max_level);
            assert_eq!(request(&mut upgrade, text), (0x87, text.into()));
            assert_eq!(
                response(&mut upgrade, "ErrorRecoveryLevel=1 "),
                "ErrorRecoveryLevel=1 "
            );
            assert_eq!(result(&upgrade).0, 0);
        }
    }

    #[test]
    fn an_answer_above_the_offer_is_not_hidden() {
        let mut upgrade = Upgrade::new(1);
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
            let mut upgrade = Upgrade::new(1);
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
