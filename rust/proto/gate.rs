// SPDX-License-Identifier: GPL-2.0

//! The gate holds a disk's commands until two things are known: that its LUN still leads to the same
//! volume, and that no write of a lost session can land on that volume any more.
//!
//! A command with a valid [`Pass`] never comes here. Any other is taken by its connection and held
//! there, while the gate sends commands of its own, the probes, from slots that are set aside for it.
//! A disk is checked on its first use, so the disks that are in use are checked together.

pub(crate) mod identity;
mod losses;
mod pass;
mod probes;
mod trial;
mod unit;

pub use losses::Losses;
pub use pass::{Generation, Pass};
pub use unit::Unit;

use crate::{
    bundle::{Bundle, Connections},
    command::{Command, Completion, Lun, Outcome, TaskId},
    connection::{Busy, Connection, Function, Verdict},
    product::Fence,
    time::{Instant, Millis},
};
use core::cmp::Ordering;
use probes::Probe;
use trial::Trial;
use unit::Finding;

/// How many probes a session can have at once. Each connection needs this many more slots.
pub const PROBE_SLOTS: u16 = 32;

/// How much of a page of vital product data is read. Old devices take a length of one byte only.
pub const PAGE_LENGTH: u8 = 252;

/// What the gate needs of its caller. All sessions share the counts, because dm-multipath retries a
/// write on another session. Volumes may share a count too, which only costs a needless probe.
pub trait Host {
    /// The current generation.
    fn generation(&self) -> Generation;

    /// Makes every [`Pass`] invalid, as a full barrier.
    fn advance_generation(&self);

    /// The counts of the volume with this key.
    fn losses(&self, key: u64) -> Losses;

    /// Adds one to [`Losses::counted`].
    fn count_loss(&self, key: u64);

    /// Takes this many from [`Losses::counted`].
    fn retract_losses(&self, key: u64, count: u32);

    /// Raises [`Losses::awaited_until`].
    fn await_login(&self, key: u64, until: Instant);

    /// Sets [`Losses::settled`].
    fn settle_losses(&self, key: u64, settled: u32);

    /// Begins a new use of the probe slot with this index, with a buffer of [`PAGE_LENGTH`] bytes
    /// if it `reads`. The caller completes a probe like any other command.
    fn open_probe(&self, index: u16, reads: bool) -> Option<TaskId>;

    /// Copies the buffer of a probe that has ended, unless an RDMA device still has it.
    fn close_probe(&self, id: TaskId, page: &mut [u8]) -> bool;
}

/// What each call of the gate works on.
pub struct Context<'a, H> {
    /// The time.
    pub now: Instant,
    /// The session's disks, in the order of their LUNs.
    pub units: &'a mut [Unit],
    /// The session's connections as a whole.
    pub bundle: &'a mut Bundle,
    /// The caller.
    pub host: &'a H,
}

/// Where the unit with this LUN is, or else where it belongs. The standard library's binary search
/// has an overflow check, which would be a panic in the module.
pub fn place_of(units: &[Unit], lun: Lun) -> Result<usize, usize> {
    let (mut low, mut high) = (0, units.len());
    while low < high {
        let middle = low.wrapping_add(high) / 2;
        match units.get(middle).map(|unit| unit.lun.cmp(&lun)) {
            Some(Ordering::Equal) => return Ok(middle),
            Some(Ordering::Less) => low = middle.wrapping_add(1),
            _ => high = middle,
        }
    }
    Err(low)
}

fn find(units: &mut [Unit], lun: Lun) -> Option<&mut Unit> {
    let index = place_of(units, lun).ok()?;
    units.get_mut(index)
}

/// The state machine. After any call, look at the connections' outputs and at
/// [`Self::poll_attention`].
#[derive(Debug, Default)]
pub struct Gate {
    probes: [Option<Probe>; PROBE_SLOTS as usize],
    /// How many sessions have ended for want of the answer to a probe.
    timeouts: u8,
    /// Whether the target survives an ORDERED command, and a reset.
    barriers: Trial,
    resets: Trial,
    /// The other paths' wait for this session's next login.
    wait: Option<losses::Wait>,
    needs_attention: bool,
}

impl Gate {
    /// Gives `connection` a command whose disk's `pass` is not valid, and returns the disk's new one.
    pub fn handle_command<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        connection: &mut Connection<'_>,
        command: &Command,
        pass: Pass,
    ) -> Result<Pass, Busy> {
        let (now, generation) = (cx.now, cx.host.generation());
        let Some(unit) = find(cx.units, command.lun).filter(|_| command.is_guarded()) else {
            return connection.handle_command(now, command).map(|()| pass);
        };
        let expires = cx.bundle.features().habits().remaps_silently;
        // A disk is not idle while a slow command runs, and LIO cannot unmap it then.
        let seen_at = connection.last_success(unit.lun).unwrap_or_default();
        let is_idle = !pass.is_fresh(now) && now.since(seen_at.max(unit.checked_at)) >= pass::IDLE;
        unit.is_suspect |= expires && is_idle && unit.probe.is_none();
        let mut is_released = false;
        connection.handle_guarded_command(now, command, || {
            let verdict = self.judge(now, unit, cx.bundle, cx.host);
            is_released = matches!(verdict, Verdict::Release);
            verdict
        })?;
        Ok(match (is_released, expires) {
            (false, _) => Pass::NONE,
            (true, false) => Pass::lasting(generation),
            (true, true) => Pass::expiring(generation, now),
        })
    }

    /// Takes a completion that has details, before the SCSI layer gets it and retries the command.
    /// Says whether to call [`Self::poll`], which for a probe comes after its completion.
    pub fn handle_completion<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        connections: &mut impl Connections,
        completion: &Completion,
    ) -> bool {
        let Some(details) = completion.details else {
            return false;
        };
        let mut probes = self.probes.iter_mut().flatten();
        if let Some(probe) = probes.find(|probe| probe.id == completion.id) {
            probe.result = Some((completion.outcome, details.sense));
            if details.sense.reports_changed_luns() {
                self.handle_scsi_event(cx, connections);
            }
            return true;
        }
        // Some targets confirm an abort or a reset while the command is still running.
        let is_lost_write = details.may_change_medium
            && cx.bundle.features().habits().fence == Fence::OrderedTask
            && matches!(completion.outcome, Outcome::Aborted | Outcome::Reset);
        let is_doubt = details.sense.casts_doubt_on_unit();
        if details.sense.reports_changed_luns() {
            self.handle_scsi_event(cx, connections);
        } else if let Some(unit) = find(cx.units, details.lun).filter(|_| is_doubt || is_lost_write)
        {
            unit.is_suspect |= is_doubt;
            if is_lost_write {
                cx.host.count_loss(unit.key());
            }
            close(cx.host, connections);
        }
        is_doubt || is_lost_write
    }

    /// The target has reported an event that may concern any LUN. Call [`Self::poll`] next.
    pub fn handle_scsi_event<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        connections: &mut impl Connections,
    ) {
        cx.units.iter_mut().for_each(|unit| unit.is_suspect = true);
        close(cx.host, connections);
    }

    /// Takes the results of probes, and lets the commands go on that need nothing more.
    pub fn poll<H: Host>(&mut self, cx: &mut Context<'_, H>, connections: &mut impl Connections) {
        self.take_reset(cx, connections);
        let mut finding = self.poll_finding(cx, connections);
        loop {
            self.review(cx, connections, finding);
            finding = self.poll_finding(cx, connections);
            if finding.is_none() {
                return;
            }
        }
    }

    /// Lets time pass, and then does what [`Self::poll`] does.
    pub fn handle_timeout<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        connections: &mut impl Connections,
    ) {
        self.prolong_wait(cx, connections);
        self.check_deadlines(cx, connections);
        self.poll(cx, connections);
    }

    /// When to call [`Self::handle_timeout`] again at the latest, if that is within half a second.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let is_unread = |probe: &Probe| probe.result.is_some();
        let mut probes = self.probes.iter().flatten();
        probes.any(is_unread).then(|| now.after(Millis(1)))
    }

    /// Whether, since the last call, there is news or something for the bundle to do.
    pub fn poll_attention(&mut self) -> bool {
        core::mem::take(&mut self.needs_attention) || self.poll_timeout(Instant(0)).is_some()
    }

    /// A disk of which the user is still to be told that it is replaced, or that it no longer is.
    pub fn poll_news(units: &mut [Unit]) -> Option<(Lun, bool)> {
        let is_news = |unit: &&mut Unit| unit.is_replaced != unit.is_announced;
        let unit = units.iter_mut().find(is_news)?;
        unit.is_announced = unit.is_replaced;
        Some((unit.lun, unit.is_replaced))
    }

    /// Whether a task management function could crash the target, so that it must count as failed.
    pub fn bars<H: Host>(cx: &Context<'_, H>, function: Function) -> bool {
        let may_have_barrier = |unit: &Unit| {
            let losses = cx.host.losses(unit.key());
            losses.counted != losses.settled
        };
        let is_affected = |unit: &&Unit| match function {
            Function::Abort(_) => false,
            Function::ResetUnit(lun) => unit.lun == lun,
            Function::ResetTarget => true,
        };
        cx.bundle
            .features()
            .habits()
            .crashes_on_reset_behind_barrier
            && cx.units.iter().filter(is_affected).any(may_have_barrier)
    }

    fn review<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        connections: &mut impl Connections,
        mut finding: Option<(Lun, Finding)>,
    ) {
        connections.each(|_, connection| {
            connection.review_held(
                |command| match finding.filter(|&(lun, _)| lun == command.lun) {
                    Some((_, Finding::EndAll(outcome))) => Verdict::End(outcome),
                    Some((_, Finding::EndOne(outcome))) => {
                        finding = None;
                        Verdict::End(outcome)
                    }
                    _ => find(cx.units, command.lun).map_or(Verdict::Release, |unit| {
                        self.judge(cx.now, unit, cx.bundle, cx.host)
                    }),
                },
            )
        });
    }
}

/// A command either sees the new generation, or is in a connection by the time that this gets there.
fn close(host: &impl Host, connections: &mut impl Connections) {
    host.advance_generation();
    connections.each(|_, connection| connection.hold_parked());
}
