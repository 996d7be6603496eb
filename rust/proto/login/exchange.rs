// SPDX-License-Identifier: GPL-2.0

//! Sends and receives the PDUs of our own login, from the first request to the final response
//! (RFC 7143, sections 6.3, 11.12 and 11.13).

use super::{
    chap::Security, keys::Negotiation, Agreement, Algorithm, Chap, Isid, LoginConfig, LoginError,
    Offer,
};
use crate::{
    address::TargetAddress,
    cid::Cid,
    connection::MAX_CONTROL_DATA,
    departure::Departure,
    feature::{Feature, FeatureSet},
    pdu::{Bhs, LoginRequest, LoginResponse, LoginStatus},
    text::{self, Writer},
};
use core::net::SocketAddr;

/// The longest text in either direction. Section 6.1 asks for half of this.
const MAX_TEXT: usize = 16 << 10;

/// The length of the buffer that a [`Login`] works in.
pub const SCRATCH_LENGTH: usize = 2 * MAX_TEXT;

const MAX_RESPONSES: u8 = 64;

const SECURITY: u8 = 0;
const OPERATIONAL: u8 = 1;
const FULL_FEATURE: u8 = LoginResponse::FULL_FEATURE;

/// Where a response has left the login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Send [`Login::request`].
    Continue,
    /// Close the connection, and log in elsewhere.
    Redirect {
        /// Where.
        to: SocketAddr,
        /// Whether later logins should go there too.
        is_permanent: bool,
    },
    /// The full feature phase has begun.
    Done(Agreement),
    /// The target has answered [`Login::probing`]. Close the connection.
    Probed {
        /// Whether it no longer has the session.
        is_gone: bool,
    },
}

/// The session that a further connection is for, and its place in it.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    /// The connection's ID. If the target still has a connection with it, that is reinstated.
    pub cid: Cid,
    /// The result of the leading login.
    pub session: Agreement,
}

/// The state of one login. Each call must get the same [`LoginConfig`], and the same scratch buffer
/// of [`SCRATCH_LENGTH`] bytes.
#[derive(Debug)]
pub struct Login {
    isid: Isid,
    membership: Option<Membership>,
    is_probe: bool,
    /// Whether the login began in the security stage.
    has_security_stage: bool,
    stage: u8,
    security: Security,
    keys: Negotiation,
    /// Whether our text, once it is all sent, leaves nothing more to say in this stage.
    is_ready: bool,
    /// The length of the target's text so far.
    received: usize,
    /// The length of our text, and how much of it earlier requests have carried.
    written: usize,
    sent: usize,
    responses: u8,
}

/// Splits the scratch buffer into the room for the target's text and the room for ours.
fn halves(scratch: &mut [u8]) -> (&mut [u8], &mut [u8]) {
    scratch.split_at_mut_checked(MAX_TEXT).unwrap_or_default()
}

impl Login {
    /// Begins a login that reinstates any session with the same names and ISID.
    pub fn new(
        isid: Isid,
        offer: Offer,
        config: &LoginConfig<'_>,
        scratch: &mut [u8],
    ) -> Result<Self, LoginError> {
        Self::begin(isid, offer, None, config, scratch)
    }

    /// Begins a login that adds a connection to a session, or reinstates one. It gets the leading
    /// connection's digests, because the disks' queues were set up for those.
    pub fn joining(
        isid: Isid,
        membership: Membership,
        config: &LoginConfig<'_>,
        scratch: &mut [u8],
    ) -> Result<Self, LoginError> {
        let offer = Offer::repeating(membership.session.params, membership.session.time_to_wait);
        Self::begin(isid, offer, Some(membership), config, scratch)
    }

    /// Begins to reinstate a connection, and stops at the first answer of the operational stage. By
    /// then LIO has ended the old connection. To finish the login would join a session that LIO is
    /// freeing.
    pub fn probing(
        isid: Isid,
        membership: Membership,
        config: &LoginConfig<'_>,
        scratch: &mut [u8],
    ) -> Result<Self, LoginError> {
        let mut login = Self::joining(isid, membership, config, scratch)?;
        login.is_probe = true;
        Ok(login)
    }

    fn begin(
        isid: Isid,
        offer: Offer,
        membership: Option<Membership>,
        config: &LoginConfig<'_>,
        scratch: &mut [u8],
    ) -> Result<Self, LoginError> {
        let mut out = Writer::new(halves(scratch).1);
        out.pair(b"InitiatorName", config.initiator)?;
        if let Some(name) = config.target {
            out.pair(b"TargetName", name)?;
        }
        match (membership, config.target) {
            (Some(_), _) => {}
            (None, Some(_)) => out.pair(b"SessionType", b"Normal")?,
            (None, None) => out.pair(b"SessionType", b"Discovery")?,
        }
        let mut keys = Negotiation::new(offer, membership.is_none());
        let has_security_stage =
            config.chap.is_some() || !config.withheld.contains(Feature::SecurityStage);
        let (stage, security, is_ready) = if has_security_stage {
            Security::offer(config, &mut out)?;
            let is_ready = Security::Method.may_transit(config.chap.as_ref());
            (SECURITY, Security::Method, is_ready)
        } else {
            let is_ready = keys.offer(config.target.is_none(), &mut out)?;
            (OPERATIONAL, Security::Nothing(None), is_ready)
        };
        Ok(Self {
            isid,
            membership,
            is_probe: false,
            has_security_stage,
            stage,
            is_ready,
            security,
            keys,
            received: 0,
            written: out.length(),
            sent: 0,
            responses: 0,
        })
    }

    fn has_more_text(&self) -> bool {
        self.written.saturating_sub(self.sent) > MAX_CONTROL_DATA
    }

    fn next_stage(&self) -> u8 {
        match self.stage {
            SECURITY => OPERATIONAL,
            _ => FULL_FEATURE,
        }
    }

    fn asks_for_transit(&self) -> bool {
        let stops_short = self.is_probe && self.stage == OPERATIONAL;
        self.is_ready && !self.has_more_text() && self.received == 0 && !stops_short
    }

    /// The features that a failure at this point could be due to.
    pub fn features_in_play(&self, chap: Option<&Chap<'_>>) -> FeatureSet {
        match (self.stage, chap) {
            _ if self.membership.is_some() => FeatureSet::default(),
            (SECURITY, None) => FeatureSet::default().with(Feature::SecurityStage),
            (SECURITY, Some(chap)) => FeatureSet::default()
                .with_if(Feature::ChapOrder, self.security.may_want_md5_first(chap)),
            // A target that has not answered at all has not been seen to read any key.
            _ if self.responses == 0 => FeatureSet::default(),
            _ => self.keys.offered(),
        }
    }

    /// The request to send now, for [`crate::connection::Connection::handle_request`].
    pub fn request<'a>(&self, scratch: &'a mut [u8]) -> (Bhs, &'a [u8]) {
        let (_, outbox) = halves(scratch);
        let rest = outbox.get(self.sent..self.written).unwrap_or_default();
        let text = rest.get(..MAX_CONTROL_DATA).unwrap_or(rest);
        let request = LoginRequest {
            isid: self.isid.0,
            tsih: self.membership.map_or(0, |member| member.session.tsih),
            cid: self.membership.map_or(Cid::LEADING, |member| member.cid),
            stage: self.stage,
            next_stage: self.asks_for_transit().then(|| self.next_stage()),
            continues: self.has_more_text(),
        };
        (request.header(text), text)
    }

    /// Whether the target may end the login with its response to the current request.
    pub(crate) fn is_last_request(&self) -> bool {
        self.asks_for_transit() && self.stage == OPERATIONAL
    }

    /// Takes the response to [`Self::request`]. After an error the connection must be closed.
    pub fn handle_response(
        &mut self,
        config: &LoginConfig<'_>,
        scratch: &mut [u8],
        response: &LoginResponse,
        data: &[u8],
    ) -> Result<Progress, LoginError> {
        let status = response.status;
        self.responses = self.responses.saturating_add(1);
        let next_stage = match status.class() {
            LoginStatus::SUCCESS if self.is_probe && self.stage == OPERATIONAL => {
                return Ok(Progress::Probed { is_gone: false })
            }
            LoginStatus::SUCCESS => self.check_header(config, response)?,
            LoginStatus::REDIRECT => return redirect(status, data),
            // LIO checks MaxConnections after it has ended the old connection, and still counts that
            // one. So only this status shows that it has the session.
            LoginStatus::INITIATOR_ERROR if self.is_probe => {
                let is_gone = status != LoginStatus::TOO_MANY_CONNECTIONS;
                return Ok(Progress::Probed { is_gone });
            }
            _ => return Err(LoginError::Refused(status)),
        };
        if self.responses > MAX_RESPONSES {
            return Err(LoginError::Endless);
        }
        if self.has_more_text() {
            self.sent = self.sent.saturating_add(MAX_CONTROL_DATA);
            return match (data, next_stage) {
                ([], None) => Ok(Progress::Continue),
                ([], _) => Err(LoginError::BadHeader("T bit")),
                _ => Err(LoginError::BadHeader("DataSegmentLength")),
            };
        }
        (self.written, self.sent) = (0, 0);

        let (inbox, outbox) = halves(scratch);
        Writer::new(inbox.get_mut(self.received..).unwrap_or_default()).raw(data)?;
        self.received = self.received.saturating_add(data.len());
        if response.continues && next_stage.is_none() {
            return Ok(Progress::Continue);
        }
        let length = core::mem::take(&mut self.received);
        let text = inbox.get(..length).unwrap_or_default();
        self.handle_text(config, text, response, next_stage, outbox)
    }

    /// Returns the stage that the target moves on to, if it does. It may do so unasked, unless that
    /// cuts the authentication short.
    fn check_header(
        &mut self,
        config: &LoginConfig<'_>,
        response: &LoginResponse,
    ) -> Result<Option<u8>, LoginError> {
        if response.next_stage.is_some() && !self.security.may_transit(config.chap.as_ref()) {
            return Err(LoginError::AuthenticationSkipped);
        }
        // The PDUs of another version could mean anything.
        if response.version != 0 {
            return Err(LoginError::BadHeader("Version-active"));
        }
        // The empty requests that fetch the rest of a text have no T bit, but the one before had.
        let may_transit = self.is_ready && !response.continues;
        let is_expected = |next| may_transit && next == self.next_stage();
        let is_ours = response.isid == self.isid.0 && response.stage == self.stage;
        if !is_ours || !response.next_stage.is_none_or(is_expected) {
            self.keys.departures.insert(Departure::LoginHeader);
        }
        Ok(match response.next_stage {
            None | Some(FULL_FEATURE) => response.next_stage,
            Some(_) => (self.stage == SECURITY).then_some(OPERATIONAL),
        })
    }

    fn handle_text(
        &mut self,
        config: &LoginConfig<'_>,
        text: &[u8],
        response: &LoginResponse,
        next_stage: Option<u8>,
        outbox: &mut [u8],
    ) -> Result<Progress, LoginError> {
        let mut out = Writer::new(outbox);
        let is_operational = self.stage == OPERATIONAL || next_stage == Some(FULL_FEATURE);
        self.keys.handle_text(is_operational, text, &mut out)?;
        if self.stage == SECURITY {
            self.security
                .handle_text(config, next_stage.is_some(), text, &mut out)?;
            self.is_ready = self.security.may_transit(config.chap.as_ref());
        } else if next_stage.is_none() && !core::mem::replace(&mut self.is_ready, true) {
            self.keys.offer_rest(&mut out)?;
        }
        if let Some(stage) = next_stage {
            let algorithm = self.security.finish()?;
            if stage == FULL_FEATURE {
                return self.conclude(response.tsih, algorithm);
            }
            // Answers belong to the stage that has just ended, and nobody waits for them.
            out = Writer::new(outbox);
            self.stage = OPERATIONAL;
            self.is_ready = self.keys.offer(config.target.is_none(), &mut out)?;
        }
        self.written = out.length();
        Ok(Progress::Continue)
    }

    /// Ends the login. A further connection must have landed in our session, because in another it
    /// would have sequence numbers of its own.
    fn conclude(&self, tsih: u16, algorithm: Option<Algorithm>) -> Result<Progress, LoginError> {
        let mut got = self.keys.finish(tsih)?;
        got.algorithm = algorithm;
        got.offered = got
            .offered
            .with_if(Feature::SecurityStage, self.has_security_stage)
            .with_if(Feature::ChapOrder, algorithm.is_some());
        let is_stranger = |Membership { session, .. }| {
            let groups = session.portal_group.zip(got.portal_group);
            session.tsih != got.tsih || groups.is_some_and(|(ours, theirs)| ours != theirs)
        };
        match self.membership.is_some_and(is_stranger) {
            true => Err(LoginError::OtherSession),
            false => Ok(Progress::Done(got)),
        }
    }
}

fn redirect(status: LoginStatus, text: &[u8]) -> Result<Progress, LoginError> {
    let to = text::pairs(text)
        .flatten()
        .filter(|pair| pair.key == b"TargetAddress")
        .find_map(|pair| TargetAddress::parse(pair.value)?.socket_address());
    Ok(Progress::Redirect {
        to: to.ok_or(LoginError::BadRedirect)?,
        is_permanent: status == LoginStatus::MOVED_FOR_GOOD,
    })
}
