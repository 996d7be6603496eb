// SPDX-License-Identifier: GPL-2.0

//! A session's connections as a whole: which there are, and what the loss of one leads to.
//!
//! The [keeper](crate::keeper) brings the leading connection about. From its login until the session
//! is lost, the bundle adds and removes connections, recovers those that are lost, and runs task
//! management across them. None of this is on the path of a command, which only needs
//! [`Bundle::usable`].

mod actions;
mod blame;
mod manage;
mod member;
mod messages;
mod recovery;
mod routes;
mod writer;

pub use actions::Action;
pub use member::Standing;
pub use routes::{Layout, Needed, Route};

use crate::{
    cid::{Cid, CidSet, MAX_CONNECTIONS},
    connection::{Connection, Orders, RequestError},
    failure::Failure,
    feature::{Feature, Features},
    keeper::{Facts, OldSession, Trouble},
    login::{Agreement, LoginError, Membership},
    pacing::{back_off, MIN_PAUSE},
    params::Params,
    pdu::{opcode, outbound::Logout, Bhs},
    placement::Placement,
    product::Product,
    time::{Instant, Millis},
};
use core::net::SocketAddr;
use member::{Member, Stage};

/// Reaches a session's connections, one at a time.
pub trait Connections {
    /// Runs `action` on a connection, if there has ever been one with this ID. Afterwards the caller
    /// looks at its outputs, as after any input.
    fn with<R>(&mut self, cid: Cid, action: impl FnOnce(&mut Connection<'_>) -> R) -> Option<R>;

    /// Runs `action` on each.
    fn each(&mut self, mut action: impl FnMut(Cid, &mut Connection<'_>)) {
        for cid in Cid::all() {
            self.with(cid, |connection| action(cid, connection));
        }
    }
}

/// What lasts from a leading login until the session is lost.
#[derive(Clone, Copy, Debug)]
struct Epoch {
    agreement: Agreement,
    is_draining: bool,
    /// The connection with a request that is not the bundle's own, and whether that is the logout.
    lent: Option<(Cid, bool)>,
    /// Why the session has to be logged in anew.
    doom: Option<Failure>,
    /// How many connections in a row have died right after logging another out.
    spent_carriers: u8,
    /// When a second connection first began its login.
    shared_since: Option<Instant>,
    /// The connection that takes all writes, while they may not be spread.
    writer: Cid,
    /// One that had not failed when the session did, so that its route probably works.
    survivor: Option<Cid>,
}

/// The state machine. After any input, call [`Self::poll`] until it returns nothing.
#[derive(Debug)]
pub struct Bundle {
    members: [Member; MAX_CONNECTIONS],
    placement: Placement,
    /// Where a route without a portal of its own leads.
    home: Option<SocketAddr>,
    /// Whether the leading connection's route has been tried since the last login.
    has_tried_lead: bool,
    epoch: Option<Epoch>,
    is_closing: bool,
    management: manage::Management,
    features: Features,
    /// Why the session was lost, until the next login.
    loss: Option<Failure>,
}

// An array's own `default` builds it on the stack.
impl Default for Bundle {
    #[inline]
    fn default() -> Self {
        Self {
            members: [Member::default(); MAX_CONNECTIONS],
            placement: Placement::default(),
            home: None,
            has_tried_lead: false,
            epoch: None,
            is_closing: false,
            management: manage::Management::default(),
            features: Features::default(),
            loss: None,
        }
    }
}

impl Bundle {
    fn member(&self, cid: Cid) -> Option<&Member> {
        self.members.get(cid.index())
    }

    fn edit(&mut self, cid: Cid, change: impl FnOnce(&mut Member)) {
        self.members.get_mut(cid.index()).map(change);
    }

    fn those(&self, is_wanted: impl Fn(&Member) -> bool) -> CidSet {
        Cid::all()
            .filter(|&cid| self.member(cid).is_some_and(&is_wanted))
            .collect()
    }

    fn online(&self) -> CidSet {
        self.those(|member| member.stage == Stage::Online)
    }

    /// The best of the connections that are logged in.
    fn working(&self) -> CidSet {
        let is_staying = |member: &Member| member.stage == Stage::Online && !member.is_retiring();
        self.those(|member| is_staying(member) && !member.is_stalled)
            .or(self.those(is_staying))
            // One that the user has removed stands in while the others log out and in again.
            .or(self.those(|member| member.stage == Stage::Online && !member.is_asked_out))
            .or(self.online())
    }

    /// The connections that new commands may go to. During a recovery, one without a socket keeps
    /// them until another can take them.
    pub fn usable(&self) -> CidSet {
        self.working().or(CidSet(Cid::LEADING.bit()))
    }

    /// How to choose among [`Self::usable`].
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// Whether the session is logged in. Any other login is then that of a further connection.
    pub fn is_online(&self) -> bool {
        self.epoch.is_some()
    }

    /// Whether the session is logged in, and yet has no connection.
    pub fn is_cut_off(&self) -> bool {
        self.is_online() && self.online().is_empty()
    }

    /// The result of the leading login, while the session is logged in.
    pub fn agreement(&self) -> Option<Agreement> {
        Some(self.epoch?.agreement)
    }

    /// What the session has learnt of its target.
    pub fn features(&self) -> &Features {
        &self.features
    }

    /// The same, for a failed login or a change of policy.
    pub fn features_mut(&mut self) -> &mut Features {
        &mut self.features
    }

    /// Why the session was lost, if it is not logged in and has ended for a failure.
    pub fn loss(&self) -> Option<Failure> {
        self.loss
    }

    /// The target has given itself away. Says whether that is news.
    pub(crate) fn recognise(&mut self, product: Option<Product>) -> bool {
        let is_news = self.features.recognise(product);
        self.take_precautions();
        is_news
    }

    fn take_precautions(&mut self) {
        if let Some(agreement) = self.agreement() {
            self.features
                .take_precautions(&agreement, self.wants_several());
        }
    }

    /// Whether the session has been agreed with a level that it must go without.
    fn is_overreaching(&self) -> bool {
        self.features.withheld().contains(Feature::Level1)
            && self
                .agreement()
                .is_some_and(|agreement| agreement.params.retransmits())
    }

    /// What the keeper needs to know of the connections.
    pub fn facts(&self, connections: &mut impl Connections) -> Facts {
        let mut has_commands = false;
        connections.each(|_, connection| has_commands |= connection.has_unsent());
        Facts {
            is_quiet: self.is_quiet(connections),
            has_commands,
            is_overreaching: self.is_overreaching(),
            answers_logout_early: self.features.habits().answers_logout_early,
            ..Facts::default()
        }
    }

    /// What the login of a further connection needs.
    pub fn membership(&self, cid: Cid) -> Option<Membership> {
        let session = self.agreement()?;
        Some(Membership { cid, session })
    }

    /// The leading connection has entered the full feature phase.
    pub fn handle_login(&mut self, agreement: Agreement) {
        self.epoch = Some(Epoch {
            agreement,
            is_draining: false,
            lent: None,
            doom: None,
            spent_carriers: 0,
            shared_since: None,
            writer: Cid::LEADING,
            survivor: None,
        });
        (self.has_tried_lead, self.loss) = (false, None);
        self.features.handle_login(&agreement);
        self.take_precautions();
        self.edit(Cid::LEADING, |member| member.go_online());
    }

    /// The session is lost, and all of its sockets are dead: every task ends. Returns what the target
    /// may still have of it.
    pub fn handle_loss(&mut self, connections: &mut impl Connections) -> Option<OldSession> {
        let old = self.old_session(connections);
        connections.each(|_, connection| connection.handle_quiesced());
        self.members.iter_mut().for_each(Member::reset);
        self.management.handle_loss();
        self.epoch = None;
        old
    }

    fn old_session(&self, connections: &mut impl Connections) -> Option<OldSession> {
        let (epoch, home, habits) = (self.epoch?, self.home?, self.features.habits());
        let has_writes = |&cid: &Cid| {
            connections.with(cid, |one| one.unanswered_writes().next().is_some()) == Some(true)
        };
        let writer = Cid::all().find(has_writes);
        let is_logged_out = self
            .leaver()
            .is_some_and(|leaver| connections.with(leaver, |one| one.is_over()) == Some(true));
        let cid = writer.or(self.online().first()).unwrap_or(Cid::LEADING);
        let route = self.member(epoch.survivor.unwrap_or(cid))?.route;
        // At level 2 the session would outlive the connection that is reinstated.
        let is_shared = epoch.shared_since.is_some() && !self.has_level_2();
        Some(OldSession {
            home,
            peer: route.portal.unwrap_or(home),
            source: route.source,
            portal_group: epoch.agreement.portal_group,
            has_writes: writer.is_some(),
            is_over_tcp: epoch.agreement.params.rdma.is_none(),
            needs_security_stage: habits.reinstates_in_security_stage,
            connection_to_end: self
                .membership(cid)
                .filter(|_| habits.mishandles_shared_sessions && is_shared && !is_logged_out),
        })
    }

    /// TCP has connected after an [`Action::Connect`], and the caller begins the login.
    pub fn handle_connected(&mut self, now: Instant, cid: Cid) {
        self.edit(cid, |member| member.stage = Stage::LoggingIn);
        let is_further = !self.online().is_empty();
        if let Some(epoch) = self.epoch.as_mut().filter(|_| is_further) {
            epoch.shared_since.get_or_insert(now);
        }
    }

    /// That login has succeeded. Says whether the connection is still there to be used.
    pub fn handle_joined(
        &mut self,
        now: Instant,
        cid: Cid,
        params: Params,
        connections: &mut impl Connections,
    ) -> bool {
        let reset = self.management.reset_in_force();
        let start = |connection: &mut Connection<'_>| {
            reset
                .into_iter()
                .for_each(|reset| connection.expect_reset(reset));
            connection
                .handle_start(now, params)
                .then(|| connection.exp_cmd_sn_at_login())
        };
        let Some(exp_cmd_sn) = connections.with(cid, start).flatten() else {
            return false;
        };
        if !self.online().is_empty() && !self.features.has_worked(Feature::SeveralConnections) {
            self.features.note_success(Feature::SeveralConnections);
        }
        self.take_precautions();
        self.edit(cid, |member| {
            member.go_online();
            member.note_reinstated(now, exp_cmd_sn);
        });
        self.give_orders(connections);
        true
    }

    /// A connection or an attempt has ended, as [`Action::Disconnect`] asked or because of its
    /// connect or login, and nothing touches its tasks' buffers any more. `patience` is how long
    /// the user lets I/O wait for a recovery.
    pub fn handle_disconnected(
        &mut self,
        now: Instant,
        cid: Cid,
        trouble: Option<Trouble>,
        patience: Option<Millis>,
        connections: &mut impl Connections,
    ) {
        connections.with(cid, |connection| connection.handle_suspended());
        let Some(member) = self.members.get_mut(cid.index()) else {
            return;
        };
        let earliest = member.attempted.after(MIN_PAUSE);
        let stage = core::mem::replace(&mut member.stage, Stage::Waiting(earliest));
        (member.is_stalled, member.is_asked_out) = (false, false);
        member.was_lost |= stage == Stage::Online;
        match (stage, trouble) {
            (Stage::Online, _) => self.begin_recovery(now, cid, patience),
            (Stage::LoggingOut, _) => {
                self.begin_recovery(now, cid, patience);
                // Its own Logout Request may have succeeded.
                self.edit(cid, Member::note_attempt);
            }
            (Stage::Spent, _) | (_, None) => {}
            (_, Some(trouble)) => {
                member.pause = back_off(member.pause, trouble.is_passing());
                member.stage = Stage::Waiting(now.after(member.pause));
                if let Trouble::Login(LoginError::Refused(status)) = trouble {
                    self.handle_refusal(cid, status);
                }
                self.blame_join(cid, trouble);
            }
        }
    }

    /// Starts no more commands, so that a logout cuts none short.
    pub fn handle_drain(&mut self, connections: &mut impl Connections) {
        self.epoch
            .iter_mut()
            .for_each(|epoch| epoch.is_draining = true);
        self.give_orders(connections);
    }

    /// Whether no command is at the target, and no recovery keeps a connection from a logout.
    fn is_quiet(&self, connections: &mut impl Connections) -> bool {
        let mut is_quiet = !self.awaits_recovery_response();
        connections.each(|_, connection| is_quiet &= connection.is_quiet());
        is_quiet
    }

    /// The session is being logged out or shut down, which must end in bounded time.
    pub fn handle_closing(&mut self, now: Instant, connections: &mut impl Connections) {
        connections.each(|_, connection| connection.handle_closing(now));
        if !core::mem::replace(&mut self.is_closing, true) {
            self.hurry_recovery(now);
        }
    }

    /// The connection for a Login, Text or Logout Request of the session's.
    pub fn carrier(&self) -> Cid {
        let lent = self.epoch.and_then(|epoch| epoch.lent).map(|(cid, _)| cid);
        lent.or(self.working().first()).unwrap_or(Cid::LEADING)
    }

    /// Hands such a request to [`Self::carrier`].
    pub fn handle_request(
        &mut self,
        now: Instant,
        bhs: &Bhs,
        connections: &mut impl Connections,
    ) -> Result<(), RequestError> {
        let cid = self.carrier();
        // The login of a further connection is ours alone.
        if self.is_online() && bhs.opcode() == opcode::LOGIN_REQUEST {
            return Err(RequestError::WrongPhase);
        }
        connections
            .with(cid, |connection| connection.handle_request(now, bhs))
            .unwrap_or(Err(RequestError::WrongPhase))?;
        if let Some(epoch) = &mut self.epoch {
            epoch.lent = Some((cid, Logout::is_farewell(bhs)));
        }
        self.give_orders(connections);
        Ok(())
    }

    /// Has the session logged in anew.
    pub fn handle_failure(&mut self, failure: Failure) {
        if let Some(epoch) = &mut self.epoch {
            epoch.doom.get_or_insert(failure);
        }
    }

    /// The connection that carries the session's Logout Request.
    fn leaver(&self) -> Option<Cid> {
        let (cid, is_logout) = self.epoch?.lent?;
        is_logout.then_some(cid)
    }

    fn give_orders(&self, connections: &mut impl Connections) {
        let (is_shared, leaver) = (self.online().size() > 1, self.leaver());
        let is_draining = self.epoch.is_some_and(|epoch| epoch.is_draining);
        connections.each(|cid, connection| {
            connection.handle_orders(Orders {
                is_shared,
                is_draining: is_draining || self.is_handing_writes_over(cid),
                is_hushed: leaver.is_some_and(|leaver| leaver != cid),
                copies_writes: self.features.habits().crashes_on_bad_digest,
            })
        });
    }
}
