// SPDX-License-Identifier: GPL-2.0

//! Takes notes of a login that iscsid drives, so that the kernel can repeat it without iscsid.

use super::{Agreement, Algorithm, Algorithms, Isid, Offer};
use crate::{
    departure::{Departure, Departures},
    params::Params,
    pdu::{Bhs, LoginResponse, LoginStatus},
    product::Product,
    text,
};

/// How a session is to be logged in, but for its names and secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoginTemplate {
    /// The ISID.
    pub isid: Isid,
    /// The operational keys.
    pub offer: Offer,
    /// What CHAP may use, if it is required.
    pub chap: Option<Algorithms>,
    /// Whether the target must prove itself too.
    pub is_mutual: bool,
}

/// What the PDUs of one login have shown so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transcript {
    isid: Isid,
    tsih: u16,
    portal_group: Option<u16>,
    is_discovery: bool,
    has_responded: bool,
    has_challenged: bool,
    algorithm: Option<Algorithm>,
    time_to_wait: Option<u32>,
    refusal: Option<LoginStatus>,
    product: Option<Product>,
    has_declared_segment: bool,
    departures: Departures,
}

fn time_to_wait(text: &[u8]) -> Option<u32> {
    text::number(text::find(text, b"DefaultTime2Wait")?.value).map(|seconds| seconds.min(3600))
}

impl Transcript {
    /// Takes a Login Request.
    pub fn handle_request(&mut self, bhs: &Bhs, text: &[u8]) {
        self.isid = Isid(bhs.isid());
        self.is_discovery |=
            text::find(text, b"SessionType").is_some_and(|pair| pair.value == b"Discovery");
        self.has_responded |= text::find(text, b"CHAP_R").is_some();
        self.has_challenged |= text::find(text, b"CHAP_C").is_some();
        self.note_time_to_wait(text);
    }

    /// Takes a Login Response.
    pub fn handle_response(&mut self, response: &LoginResponse, text: &[u8]) {
        self.refusal = Some(response.status).filter(|status| status.is_refusal());
        self.tsih = response.tsih;
        self.note_departures(response, text);
        let tag =
            text::find(text, b"TargetPortalGroupTag").and_then(|pair| text::number(pair.value));
        self.portal_group = tag
            .and_then(|tag| tag.try_into().ok())
            .or(self.portal_group);
        let alias = text::find(text, b"TargetAlias");
        self.product = alias
            .and_then(|pair| Product::from_alias(pair.value))
            .or(self.product);
        // What the target says after iscsid has answered the challenge has no bearing on that.
        if let Some(pair) = text::find(text, b"CHAP_A").filter(|_| !self.has_responded) {
            self.algorithm = text::number(pair.value).and_then(Algorithm::new);
        }
        self.note_time_to_wait(text);
    }

    /// iscsid bears these without a word.
    fn note_departures(&mut self, response: &LoginResponse, text: &[u8]) {
        if response.isid != self.isid.0 {
            self.departures.insert(Departure::LoginHeader);
        }
        if time_to_wait(text).is_some_and(|answer| Some(answer) < self.time_to_wait) {
            self.departures.insert(Departure::LoginValue);
        }
        if text::find(text, b"MaxRecvDataSegmentLength").is_some()
            && core::mem::replace(&mut self.has_declared_segment, true)
        {
            self.departures.insert(Departure::LoginText);
        }
    }

    fn note_time_to_wait(&mut self, text: &[u8]) {
        self.time_to_wait = self.time_to_wait.max(time_to_wait(text));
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
            time_to_wait: self.time_to_wait.unwrap_or(2),
            tsih: self.tsih,
            portal_group: self.portal_group,
            algorithm: self.algorithm.filter(|_| self.has_responded),
            product: self.product,
            departures: self.departures,
            ..Agreement::default()
        }
        .heeding_tsih()
    }

    /// A login that asks for what this one, which ended with `params`, got.
    pub fn template(&self, params: Params) -> LoginTemplate {
        LoginTemplate {
            isid: self.isid,
            offer: Offer::repeating(params, self.agreement(params).time_to_wait),
            chap: self
                .has_responded
                .then(|| self.algorithm.into_iter().collect()),
            is_mutual: self.has_challenged,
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
