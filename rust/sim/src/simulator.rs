// SPDX-License-Identifier: GPL-2.0

//! Runs the real protocol core against the model target, in virtual time. A seed decides
//! everything: the settings, the commands and the faults. A broken invariant is a panic.

mod array;
mod audit;
mod error_handler;
mod faults;
mod network;
mod oversight;
mod scenario;
mod traffic;
mod user;
mod workload;

pub use scenario::{Finale, Scenario, Weather};

use crate::{
    initiator::{Health, Initiator, Output},
    target::{Habit, Kind, Target},
};
use network::Socket;
use proto::{
    cid::{Cid, CidSet},
    command::Outcome,
    connection::Function,
    failure::Failure,
    feature::Feature,
    params::Params,
    session::{Activity, Admission, ConnectionActivity, Notice, Owner},
    stats::{Stats, Step},
    time::{Instant, Millis},
    trouble::Trouble,
};
use rand::{rngs::StdRng, Rng, SeedableRng};
use std::collections::BTreeSet;
use workload::Workload;

/// What a run did.
pub struct Summary {
    pub stats: Stats,
    /// The rare things that happened in it, in words.
    pub milestones: BTreeSet<String>,
    pub duration_ms: u64,
}

struct World {
    scenario: Scenario,
    rng: StdRng,
    trace: bool,
    now: u64,
    initiator: Initiator,
    workload: Workload,
    target: Target,
    sockets: Vec<Socket>,
    faults: faults::Faults,
    array: array::Array,
    audit: audit::Audit,
    oversight: oversight::Oversight,
    user: user::User,
    supervise_at: u64,
    function: Option<Function>,
    /// How many there have been.
    functions: u32,
    /// Whether a function, which may be the gate's, had begun before the supervisor's latest run.
    was_managing: bool,
    /// When that was last so.
    managed_at: u64,
    answered_at: u64,
    /// Whether a leading login was given up while the network held its request. That can arrive later,
    /// and reinstate the session that has been made since.
    has_stray_login: bool,
    logged_in: CidSet,
    /// The outcome of the latest leading login.
    params: Params,
    time_to_wait_ms: u64,
    /// The number of leading logins when a command was last disrupted.
    disrupted_session: Option<u32>,
    /// Whether the session is being logged out, at the target's or the user's request.
    is_leaving: bool,
    /// Whether its finale has begun.
    is_ending: bool,
    is_destroyed: bool,
    milestones: BTreeSet<String>,
}

/// Runs one seed.
pub fn run(seed: u64, trace: bool) -> Summary {
    run_changed(seed, trace, |_| {})
}

/// Runs one seed, after `change` has had its say on what that has drawn.
pub fn run_changed(seed: u64, trace: bool, change: impl FnOnce(&mut Scenario)) -> Summary {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut scenario = Scenario::draw(&mut rng);
    change(&mut scenario);
    let mut world = World {
        initiator: Initiator::new(scenario.initiator.clone()),
        workload: Workload::new(&scenario),
        target: Target::new(scenario.target.clone(), rng.gen()),
        sockets: Vec::new(),
        faults: Default::default(),
        array: Default::default(),
        audit: Default::default(),
        oversight: Default::default(),
        user: Default::default(),
        now: 0,
        supervise_at: 0,
        function: None,
        functions: 0,
        was_managing: false,
        managed_at: 0,
        answered_at: 0,
        has_stray_login: false,
        logged_in: CidSet::default(),
        params: Params::default(),
        time_to_wait_ms: 0,
        disrupted_session: None,
        is_leaving: false,
        is_ending: false,
        is_destroyed: false,
        milestones: BTreeSet::new(),
        scenario,
        rng,
        trace,
    };
    world.log(|| format!("{:?}", world.scenario));
    world.initiator.iscsid.delay = Millis(world.scenario.iscsid_delay_ms);
    world.run_to_the_end();
    world.finish()
}

impl World {
    fn log(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>8} {}", self.now, line());
        }
    }

    fn reach(&mut self, milestone: impl Into<String>) {
        self.milestones.insert(milestone.into());
    }

    fn run_until(&mut self, what: &str, limit: u64, is_done: impl Fn(&mut Self) -> bool) {
        let deadline = self.now + limit;
        while !is_done(self) {
            assert!(self.now < deadline, "{what} does not end");
            self.step();
        }
    }

    /// Whether the session has all the connections that are wanted and granted, and no others.
    fn is_whole(&mut self) -> bool {
        let (session, iscsid) = (&self.initiator.session, &self.initiator.iscsid);
        let count = match session
            .features()
            .withheld()
            .contains(Feature::SeveralConnections)
        {
            true => 1,
            false => session.wanted().size().min(self.params.max_connections) as usize,
        };
        self.function.is_none()
            && session.activity() == Activity::LoggedIn
            && (iscsid.is_at_rest()
                || iscsid.health() != Health::Running
                || session.owner() == Owner::Kernel)
            && (
                self.logged_in.size() as usize,
                self.target.report.connections,
            ) == (count, count)
            && !self.sockets.iter().any(Socket::is_cut_unnoticed)
            && !self.initiator.is_recovering()
    }

    fn step(&mut self) {
        self.initiator.shared.now.set(Instant(self.now));
        let mut sockets = std::mem::take(&mut self.sockets);
        sockets.retain(|socket| socket.cid.is_some() || socket.id.is_some());
        // Whoever comes first gets what room the window has.
        let first = self.rng.gen_range(0..sockets.len().max(1));
        sockets.rotate_left(first);

        sockets
            .iter_mut()
            .for_each(|socket| self.deliver_to_target(socket));
        self.excuse_lateness(&sockets);
        self.target.handle_timeout(self.now);
        assert_eq!(self.target.report.violations, [""; 0]);
        self.meddle(&mut sockets);
        self.run_user();
        self.run_array(&sockets);
        for socket in &mut sockets {
            self.send_from_target(socket);
            self.deliver_to_initiator(socket);
        }
        self.run_supervisor(&mut sockets);
        self.run_scsi_layer(&sockets);
        sockets
            .iter_mut()
            .for_each(|socket| self.send_from_initiator(socket));

        self.wake_supervisor();
        let target_tick = if self.target.report.outstanding > 0 {
            20
        } else {
            500
        };
        let events = sockets
            .iter()
            .filter_map(|socket| socket.next_event(self.now));
        self.now = events
            .fold(self.supervise_at.min(self.now + target_tick), u64::min)
            .max(self.now + 1);
        self.sockets = sockets;
    }

    /// A work item does not run at once.
    fn wake_supervisor(&mut self) {
        if self.initiator.poll_attention() {
            self.supervise_at = self.supervise_at.min(self.now + self.rng.gen_range(0..3));
        }
    }

    fn run_supervisor(&mut self, sockets: &mut Vec<Socket>) {
        self.wake_supervisor();
        if self.now < self.supervise_at {
            return;
        }
        self.note_leaving();
        self.was_managing = self.initiator.session.is_managing();
        if self.was_managing {
            self.managed_at = self.now;
        }
        self.supervise_at = self.initiator.supervise().0;
        for output in std::mem::take(&mut self.initiator.outputs) {
            self.log(|| format!("{output:?}"));
            self.oversight.check(
                self.now,
                output,
                &self.scenario,
                &self.initiator,
                self.time_to_wait_ms,
            );
            match output {
                Output::Connect(cid, peer, _) => sockets.push(Socket {
                    group: peer.port(),
                    cid: Some(cid),
                    connects_at: Some(self.arrival()),
                    ..Socket::default()
                }),
                Output::Close(cid) => {
                    let socket = sockets
                        .iter_mut()
                        .find(|socket| socket.cid == Some(cid))
                        .unwrap();
                    (socket.cid, socket.connects_at) = (None, None);
                    self.has_stray_login |=
                        self.logged_in.is_empty() && socket.to_target.frozen_until > self.now;
                    socket.to_target.sever(Some(self.arrival()));
                }
                Output::Notice(notice) => self.take_notice(notice),
                Output::Exchanged | Output::AwaitDisconnects => {}
                Output::AwaitResult => panic!("only a discovery waits for that"),
                Output::Destroyed => self.is_destroyed = true,
            }
        }
        self.check_disks();
        self.check_who_logs_out();
        self.note_leaving();
        // The reading that has paused since a Login Response goes on.
        sockets
            .iter_mut()
            .for_each(|socket| self.deliver_to_initiator(socket));
        for cid in Cid::all() {
            match self.initiator.session.describe(cid) {
                Some((ConnectionActivity::Stalled, ..)) => self.reach("a stalled connection"),
                Some((ConnectionActivity::NotGranted, ..)) => {
                    self.reach("a connection not granted")
                }
                _ => {}
            }
        }
    }

    /// iscsid logs out at once, and LIO answers that while it still has writes. Few seeds hold a write
    /// at just that moment, so a check of the data alone would seldom notice.
    fn check_who_logs_out(&self) {
        assert!(
            self.scenario.target.like != Some(Kind::Lio)
                || !self.initiator.iscsid.is_asked_to_log_out(),
            "LIO's request for a logout was left to iscsid"
        );
    }

    fn note_leaving(&mut self) {
        self.is_leaving |= self.initiator.session.activity() == Activity::LoggingOut
            || (self.initiator.iscsid.is_logging_out() && !self.logged_in.is_empty());
    }

    fn run_scsi_layer(&mut self, sockets: &[Socket]) {
        for finished in self.initiator.take_finished() {
            self.log(|| format!("{:?} ends: {:?}", finished.command.id, finished.outcome));
            match finished.outcome {
                // A write that was answered while a repeat of its data was queued is over.
                Outcome::Disrupted
                    if self.initiator.session.is_logged_in()
                        && self.scenario.weather >= Weather::Noisy => {}
                Outcome::Disrupted => {
                    self.disrupted_session = Some(self.target.report.logins);
                    self.oversight.note_disrupted(&finished.command);
                }
                Outcome::Status { .. } => self.answered_at = self.now,
                _ => {}
            }
            self.workload.finish(finished, &self.initiator);
        }
        self.run_error_handler(sockets.iter().any(Socket::is_cut_unnoticed));
        self.workload
            .issue(&mut self.initiator, &mut self.rng, self.function);
    }

    fn take_notice(&mut self, notice: Notice) {
        match notice {
            Notice::LoggedIn { by } => {
                if by == Owner::Kernel && self.scenario.initiator.is_by_iscsid {
                    self.reach("a login in iscsid's place");
                }
                self.note_login(Cid::LEADING)
            }
            Notice::ConnectionUp(cid) => self.note_login(cid),
            Notice::ConnectionDown { cid, trouble, .. } => self.judge_connection_loss(cid, trouble),
            Notice::SessionDown(trouble) => self.judge_session_loss(trouble),
            Notice::LoginFailed {
                trouble: Trouble::DaemonSilent,
                ..
            } => self.reach("a login that iscsid has left"),
            Notice::Redirected(_) if !self.logged_in.is_empty() => {
                self.reach("a further connection's redirect")
            }
            Notice::DiskReplaced(_) => self.reach("a disk that is replaced"),
            Notice::DiskReturned(_) => self.reach("a disk that returns"),
            _ => {}
        }
    }

    /// The disks are blocked exactly while the machine tells their commands to wait.
    fn check_disks(&self) {
        let (initiator, admission) = (&self.initiator, self.initiator.session.admission());
        assert_eq!(
            initiator.are_disks_blocked(),
            admission == Admission::Wait,
            "{admission:?}"
        );
        assert!(
            initiator.is_shown_up() || admission != Admission::Accept || self.is_ending,
            "sysfs shows a working session as down"
        );
    }

    fn note_login(&mut self, cid: Cid) {
        self.logged_in.0 |= cid.bit();
        if let Some(agreement) = self.initiator.session.agreement() {
            (self.params, self.time_to_wait_ms) =
                (agreement.params, u64::from(agreement.time_to_wait) * 1000);
        }
        if self.logged_in.size() == 16 {
            self.reach("sixteen connections");
        }
    }

    fn judge_connection_loss(&mut self, cid: Cid, trouble: Option<Trouble>) {
        let was_logged_in = self.logged_in.contains(cid);
        self.logged_in = self.logged_in.without(cid);
        // With no other way back, the initiator reuses a CID whose logout may still be on its way.
        self.target.expects_stray_logouts |= !was_logged_in && self.logged_in.is_empty();
        match trouble.filter(|_| was_logged_in) {
            None => return,
            Some(Trouble::LogoutRequested) => {
                return self.reach("a logout at the target's request")
            }
            Some(Trouble::Dropped) => self.reach("an announced drop"),
            Some(Trouble::Lost(Failure::PingTimeout)) => self.reach("a silent loss"),
            Some(_) => {}
        }
        assert!(
            self.scenario.may_lose_connection(&self.params) || self.has_stray_login,
            "{cid:?} was lost: {trouble:?}"
        );
        assert_eq!(
            self.params.recovery_level, 2,
            "the session outlived a connection"
        );
        let target = &self.scenario.target;
        let time_to_wait = match target.has(Habit::NoTimeToWait) {
            true => 0,
            false => u64::from(target.time_to_wait) * 1000,
        };
        self.audit.note_loss(cid, self.now + time_to_wait);
        if self.logged_in.is_empty() {
            self.reach("the loss of the last connection");
        }
    }

    fn judge_session_loss(&mut self, trouble: Option<Trouble>) {
        self.logged_in = CidSet::default();
        assert!(
            self.is_ending || self.initiator.are_disks_blocked(),
            "I/O fails at once in an outage"
        );
        let was_leaving = std::mem::take(&mut self.is_leaving) || self.is_ending;
        let is_whim = matches!(trouble, None | Some(Trouble::LogoutRequested));
        let is_excused = self.scenario.may_lose_connection(&self.params)
            && (!self.scenario.is_recoverable(&self.params)
                || self.function.is_some()
                || self.was_managing
                || was_leaving);
        // The target has no task to abort while the initiator still repairs its response.
        let is_escalation = trouble == Some(Trouble::Lost(Failure::SessionReset))
            && (self.scenario.weather >= Weather::Noisy
                || self.scenario.target.like == Some(Kind::Tgt));
        // A closing session has no time for task management, and iscsid may not live to stop its logout.
        let is_abandoned = match trouble {
            Some(Trouble::Lost(Failure::Withheld)) => {
                let is_managing = self.scenario.has_management || self.function.is_some();
                self.is_ending && (is_managing || self.scenario.has_holds)
            }
            Some(Trouble::Lost(Failure::Closed)) => {
                self.scenario.has_ailing_iscsid && self.scenario.has_churn
            }
            _ => false,
        };
        assert!(
            is_whim || is_escalation || is_excused || is_abandoned || self.has_stray_login,
            "the session was lost: {trouble:?}"
        );
        let Some(Trouble::Lost(failure)) = trouble else {
            return;
        };
        assert!(
            !matches!(failure, Failure::Malformed { .. } | Failure::BufferRevoked),
            "the session was lost: {failure:?}"
        );
        match failure {
            Failure::RecoveryRefused { opcode, .. } => {
                self.reach(format!("a refused {}", proto::pdu::opcode::name(opcode)))
            }
            Failure::RecoveryTimeout => self.reach("a recovery out of time"),
            _ => self.reach(format!(
                "a session lost at level {}",
                self.params.recovery_level
            )),
        }
    }

    /// A feature is given up only for a reason, and a link alone uses up no command's retries.
    fn judge_costs(&mut self) {
        let scenario = &self.scenario;
        let is_sound = scenario.weather <= Weather::Noisy && !scenario.has_failing();
        let may_lose_features = !is_sound
            || scenario.may_lose_connection(&self.params)
            || self.has_stray_login
            || scenario.has_management
            || scenario.target.like == Some(Kind::Lio);
        let recovery_timeout = scenario.initiator.recovery_timeout;
        let failure = self.workload.youngest_failure;
        assert!(
            !is_sound
                || scenario.has_management
                || scenario.has_holds
                || failure
                    .is_none_or(|age| recovery_timeout
                        .is_some_and(|recovery_timeout| age >= recovery_timeout)),
            "lost connections have failed a command after {failure:?}"
        );
        for feature in self.initiator.session.features().withheld().iter() {
            assert!(may_lose_features, "{feature:?} was given up");
            self.reach(format!("going without {}", feature.name()));
        }
    }

    fn finish(mut self) -> Summary {
        let (report, stats) = (self.target.report.clone(), self.initiator.stats());
        let is_orderly = matches!(
            self.scenario.finale,
            Finale::Logout | Finale::LogoutByIscsid
        );
        let is_undisturbed = report.logins == 1
            && self.functions == 0
            && self.scenario.weather <= Weather::Noisy
            && !self.scenario.has_remaps
            && is_orderly;
        self.audit_volumes();
        self.judge_costs();
        if is_undisturbed {
            self.workload
                .check_no_retries(&report, stats.steps(Step::ReadAbandoned));
        }
        // A fault can end the session before its logout, and so can an unanswered Text Request.
        assert!(
            self.scenario.weather > Weather::Clear
                || self.scenario.resegments
                || !is_orderly
                || !self.scenario.can_end_old_session()
                || report.connections == 0,
            "the logout has left connections behind"
        );
        let counts = [
            (
                "an unnoticed reassignment",
                is_undisturbed && report.reassigned > 0,
            ),
            (
                "a tape that outlives a loss",
                is_undisturbed && report.reassigned > 0 && report.tape_records > 0,
            ),
            ("a write that lands after its task", report.late_writes > 0),
            ("a login that waits for a write", report.delayed_logins > 0),
            ("a barrier", report.ordered > 0),
            ("a redirect", report.redirects > 0),
            ("a logout for recovery", report.recovery_logouts > 0),
            ("a reinstated connection", report.reinstated_connections > 0),
            (
                "an acknowledged Task Termination",
                report.task_terminations_acknowledged > 0,
            ),
            (
                "a write repeated by session recovery",
                report.most_executions > 1,
            ),
        ];
        for (milestone, _) in counts.into_iter().filter(|&(_, is_reached)| is_reached) {
            self.reach(milestone);
        }
        for kind in stats.kinds_of_departure().iter() {
            self.reach(format!("a departure in {}", kind.name()));
        }
        if report.commands_by_cid.len() > 1 {
            self.reach(format!(
                "placement by {:?}",
                self.scenario.initiator.policy.placement.unwrap_or_default()
            ));
        }
        Summary {
            stats,
            milestones: self.milestones,
            duration_ms: self.now,
        }
    }
}
