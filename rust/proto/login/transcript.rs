// SPDX-License-Identifier: GPL-2.0

//! Takes notes of a login that iscsid drives, so that the kernel can repeat it without iscsid.

use super::{keys::Key, Agreement, Algorithm, Algorithms, Isid, Offer};
use crate::{
    departure::Departure,
    params::Params,
    pdu::{Bhs, LoginResponse, LoginStatus},
    product::Product,
};

/// Everything that a session's next login needs, except for its names and secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoginTemplate {
    /// The ISID.
    pub isid: Isid,
    /// The operational keys.
    pub offer: Offer,
    /// What CHAP may use, if it is offered.
    pub chap: Option<Algorithms>,
    /// Whether the target must prove itself too.
    pub is_mutual: bool,
    /// Whether the target may go without CHAP.
    pub is_chap_optional: bool,
}

/// What the PDUs of one login have shown so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transcript {
    isid: Isid,
    /// The part of the result that the responses have given so far.
    seen: Agreement,
    is_discovery: bool,
    /// Whether iscsid has answered the target's CHAP challenge.
    has_responded: bool,
    /// Whether iscsid has sent a CHAP challenge of its own.
    has_challenged: bool,
    /// The greatest DefaultTime2Wait that either side has named.
    time_to_wait: Option<u32>,
    refusal: Option<LoginStatus>,
    has_declared_segment: bool,
}

fn time_to_wait(text: &[u8]) -> Option<u32> {
    Some(Key::TimeToWait.number_in::<u32>(text)?.min(3600))
}

impl Transcript {
    /// Takes a Login Request.
    pub fn handle_request(&mut self, bhs: &Bhs, text: &[u8]) {
        self.isid = Isid(bhs.isid());
        self.is_discovery |= Key::SessionType.value_in(text) == Some(b"Discovery");
        self.has_responded |= Key::ChapR.value_in(text).is_some();
        self.has_challenged |= Key::ChapC.value_in(text).is_some();
        self.time_to_wait = self.time_to_wait.max(time_to_wait(text));
    }

    /// Takes a Login Response.
    pub fn handle_response(&mut self, response: &LoginResponse, text: &[u8]) {
        self.refusal = Some(response.status).filter(|status| status.is_refusal());
        self.note_departures(response, text);
        let seen = &mut self.seen;
        seen.tsih = response.tsih;
        seen.portal_group = Key::PortalGroup.number_in(text).or(seen.portal_group);
        let alias = Key::TargetAlias.value_in(text);
        seen.product = alias.and_then(Product::from_alias).or(seen.product);
        // Once iscsid has answered the challenge, the target cannot change which algorithm it used.
        if !self.has_responded && Key::ChapA.value_in(text).is_some() {
            seen.algorithm = Key::ChapA.number_in(text).and_then(Algorithm::new);
        }
        self.time_to_wait = self.time_to_wait.max(time_to_wait(text));
    }

    /// Records the departures from the RFC that iscsid accepts without reporting them.
    fn note_departures(&mut self, response: &LoginResponse, text: &[u8]) {
        if response.isid != self.isid.0 {
            self.seen.departures.insert(Departure::LoginHeader);
        }
        if time_to_wait(text).is_some_and(|answer| Some(answer) < self.time_to_wait) {
            self.seen.departures.insert(Departure::LoginValue);
        }
        let declares_segment = Key::Segment.value_in(text).is_some();
        if declares_segment && core::mem::replace(&mut self.has_declared_segment, true) {
            self.seen.departures.insert(Departure::LoginText);
        }
    }

    /// Whether the login is that of a discovery session.
    pub fn is_discovery(&self) -> bool {
        self.is_discovery
    }

    /// The status with which the target refused the login.
    pub fn refusal(&self) -> Option<LoginStatus> {
        self.refusal
    }

    /// The result of this login, which has ended with `params`.
    pub fn agreement(&self, params: Params) -> Agreement {
        Agreement {
            params,
            time_to_wait: self.time_to_wait.unwrap_or(Key::TimeToWait.default()),
            algorithm: self.seen.algorithm.filter(|_| self.has_responded),
            ..self.seen
        }
        .heeding_tsih()
    }

    /// Describes a login that asks for what this one got, given that it has ended with `params`.
    pub fn template(&self, params: Params) -> LoginTemplate {
        let algorithms = self.seen.algorithm.into_iter().collect();
        LoginTemplate {
            isid: self.isid,
            offer: Offer::repeating(params, self.agreement(params).time_to_wait),
            chap: self.has_responded.then_some(algorithms),
            is_mutual: self.has_challenged,
            is_chap_optional: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pdu::LoginRequest;

    fn request(isid: [u8; 6]) -> Bhs {
        LoginRequest {
            isid,
            ..LoginRequest::default()
        }
        .header(&[])
    }

    #[test]
    fn the_departures_that_iscsid_bears_are_counted() {
        let departures = |isid: u8, tsih: u8, answer: &[u8]| {
            let (mut transcript, mut response) = (Transcript::default(), LoginResponse::default());
            transcript.handle_request(&request([1; 6]), b"DefaultTime2Wait=2\0");
            (response.isid, response.tsih) = ([isid; 6], tsih.into());
            transcript.handle_response(&response, b"MaxRecvDataSegmentLength=512\0");
            transcript.handle_response(&response, answer);
            let agreement = transcript.agreement(Params::default());
            agreement.departures.iter().collect::<Vec<_>>()
        };
        assert_eq!(departures(1, 1, b"DefaultTime2Wait=2\0"), []);
        assert_eq!(departures(0, 1, b""), [Departure::LoginHeader]);
        assert_eq!(departures(1, 0, b""), [Departure::LoginHeader]);
        assert_eq!(
            departures(1, 1, b"DefaultTime2Wait=0\0MaxRecvDataSegmentLength=512\0"),
            [Departure::LoginValue, Departure::LoginText]
        );
    }

    #[test]
    fn the_template_is_no_weaker_than_the_login() {
        let (mut transcript, response) = (Transcript::default(), LoginResponse::default());
        let request = request([0, 2, 0x3d, 0, 0, 9]);
        transcript.handle_request(&request, b"CHAP_A=7,5\0");
        transcript.handle_response(&response, b"CHAP_A=7\0CHAP_C=0x01\0");
        assert_eq!(transcript.template(Params::default()).chap, None);
        transcript.handle_request(&request, b"CHAP_R=0x02\0CHAP_C=0x03\0DefaultTime2Wait=0\0");
        transcript.handle_response(&response, b"CHAP_A=5\0DefaultTime2Wait=3\0");
        let template = transcript.template(Params::default());
        assert_eq!(
            template.chap,
            Some([Algorithm::Sha256].into_iter().collect())
        );
        assert!(template.is_mutual && !template.isid.is_own());
        assert_eq!((template.isid.0[5], template.offer.time_to_wait), (9, 3));
    }
}
