// SPDX-License-Identifier: GPL-2.0

//! The session as iscsid sees it.

use crate::{
    abi::Event,
    kinds::Endpoint,
    link::{Control, Fresh},
    rdma,
    session::{now, Hub, Session},
    settings::{self, Refusal, Terms},
    totals::Totals,
    transmit::Path,
};
use kernel::prelude::*;
use proto::{
    bundle::Connections,
    cid::Cid,
    connection::RequestError,
    keeper::{Owner, Trouble},
    login::{Agreement, LoginError, Upgrade},
    pdu::{opcode, Bhs},
    stats::Step,
    text::Writer,
    time::Millis,
    usize_from,
};
use sys::{
    iscsi::{self, Attribute, Binding, Statistics},
    net::Origin,
};

impl iscsi::ClassSession for Session {
    type Endpoint = Endpoint;

    fn registered(self: kernel::sync::Arc<Self>) -> Result {
        Ok(())
    }

    fn destroy(&self) {
        self.shut_down();
    }

    fn destroyed(&self) {
        self.registry.remove(self);
        if self.class.id() != 0 {
            self.announce(Event::Removed);
        }
    }

    fn bind(&self, connection: Binding<Endpoint>) -> Result {
        let (origin, fresh) = match connection {
            Binding::Socket(socket) => (socket.origin()?, Fresh::Tcp(socket)),
            Binding::Endpoint(endpoint) => (Origin::initial(), Fresh::Rdma(endpoint.channel)),
        };
        let (_, peer) = fresh.addresses()?;
        let mut control = self.control.lock();
        if !self.hub.lock().keeper.admits_daemon() {
            return Err(EPERM);
        }
        // iscsid can bind again without having stopped the last connection, which may be ours.
        self.stop_for_daemon(&mut control, true);
        // What that has left at the target may have to be ended before any other login.
        if !self.hub.lock().keeper.admits_daemon() {
            return Err(EPERM);
        }
        control.provide_link(Cid::LEADING)?.attach(fresh, true)?;
        self.settings.lock().origin = origin;
        let mut hub = self.hub.lock();
        hub.upgrade = None;
        hub.keeper.handle_daemon_bind(now(), peer);
        hub.bundle.handle_daemon_bind(peer);
        Ok(())
    }

    fn start(&self) -> Result {
        let mut control = self.control.lock();
        let mut params = self.settings.lock().params;
        let mut hub = self.hub.lock();
        let Some(upgrade) = hub.upgrade.as_ref().filter(|_| hub.keeper.is_lent()) else {
            return Err(ENOTCONN);
        };
        if upgrade.is_rdma_declined() {
            drop(hub);
            self.warn(format_args!("{}", LoginError::RdmaDeclined));
            return Err(EINVAL);
        }
        upgrade.correct(&mut params);
        let terms = Terms {
            agreement: Agreement {
                offered: upgrade.offered(),
                ..hub.witness.agreement(params)
            },
            by: Owner::Daemon,
        };
        let precedent = hub.witness.precedent(params);
        if hub.witness.is_discovery() {
            hub.keeper.handle_discovery();
        }
        drop(hub);
        self.enter_full_feature_phase(&mut control, terms)?;
        self.settings.lock().precedent = precedent;
        self.announce(Event::LoggedIn);
        Ok(())
    }

    /// The class does not say yet whether a login is to follow.
    fn unbind(&self) {
        let is_discovery = self.hub.lock().keeper.is_discovery();
        self.stop(!is_discovery && !self.class.is_unbinding());
    }

    fn stop(&self, expect_login: bool) {
        let mut control = self.control.lock();
        let mut hub = self.hub.lock();
        if expect_login && hub.keeper.is_on_errand() {
            // iscsid's own connection is gone already, and it has found that out.
            hub.unreported = None;
            return;
        }
        drop(hub);
        self.stop_for_daemon(&mut control, expect_login);
    }

    fn recovery_timed_out(&self) {
        self.hub.lock().life.handle_recovery_timeout();
        self.supervised.notify_all();
        self.note_state("recovery timed out");
        self.announce(Event::RecoveryTimedOut);
    }

    fn send_pdu(&self, header: &[u8; 48], data: &[u8]) -> Result {
        let mut bhs = Bhs(*header);
        let text = data.get(..usize_from(bhs.data_length())).ok_or(EINVAL)?;
        let refusal = |error| match error {
            RequestError::Unsupported => EINVAL,
            RequestError::WrongPhase => ENOTCONN,
            RequestError::Busy => EBUSY,
        };
        self.prepare_upgrade();
        let mut hub = self.hub.lock();
        let lane = self.lane(hub.bundle.carrier()).ok_or(ENOTCONN)?;
        let mut core = lane.core.lock();
        core.connection(self).check_request(&bhs).map_err(refusal)?;
        if !hub.keeper.handle_daemon_request(now(), &bhs) {
            return Err(ENOTCONN);
        }
        if hub.keeper.uses_rdma() {
            // iscsiadm's discovery misses a reply that comes before this call's result.
            let pause = Millis(rdma::REQUEST_PAUSE_MS.into());
            core.connection(self).hold_requests(now().after(pause));
        }
        let Hub {
            upgrade, witness, ..
        } = &mut *hub;
        let stored = match upgrade
            .as_mut()
            .filter(|_| bhs.opcode() == opcode::LOGIN_REQUEST)
        {
            Some(upgrade) => {
                witness.handle_request(&bhs, text);
                upgrade.handle_request(&mut bhs, text, &mut core.request_text)
            }
            None => Writer::new(&mut core.request_text).raw(text),
        };
        drop(core);
        if let Err(error) = stored {
            drop(hub);
            self.warn(format_args!(
                "refusing a {}: {error}",
                opcode::name(bhs.opcode())
            ));
            return Err(EINVAL);
        }
        hub.bundle
            .handle_request(now(), &bhs, &mut &*self)
            .map_err(refusal)?;
        drop(hub);
        self.transmit(lane, lane.core.lock(), Path::Inline);
        Ok(())
    }

    fn set(&self, attribute: Attribute, value: &[u8]) -> Result {
        if self.owner == Owner::Kernel {
            return Err(EPERM);
        }
        let mut settings = self.settings.lock();
        let name = attribute.name();
        match settings.set(attribute, value) {
            Ok(()) => {}
            Err(Refusal::Unknown) => return Err(ENOSYS),
            Err(Refusal::NoMemory) => return Err(ENOMEM),
            Err(refusal) => {
                self.warn(format_args!("refusing {name}: {refusal}"));
                return Err(EINVAL);
            }
        }
        self.with_hub(|hub, lanes| {
            lanes.each(|_, connection| connection.set_keepalive(settings.keepalive()));
            if attribute == Attribute::MaxRecvSegment && settings.terms.is_some() {
                let length = settings.params.max_recv_segment;
                lanes.with(hub.bundle.carrier(), |carrier| {
                    carrier.handle_segment_length(length)
                });
            }
        });
        Ok(())
    }

    fn show(&self, attribute: Attribute, page: &mut [u8]) -> Result<usize> {
        let mut out = Writer::new(page);
        if attribute == Attribute::ExpStatSn {
            let lane = self
                .lane(self.hub.lock().bundle.carrier())
                .ok_or(ENOTCONN)?;
            let number = lane.core.lock().state.exp_stat_sn();
            settings::show(number.0, &mut out)?;
        } else {
            self.settings
                .lock()
                .show(self.owner, self.addresses(), attribute, &mut out)?;
        }
        settings::show('\n', &mut out)?;
        Ok(out.length())
    }

    fn statistics(&self, custom: &mut dyn FnMut(&str, u64)) -> Statistics {
        use opcode::*;

        let Totals {
            stats,
            recovery_pdus: [inline, softirq, worker],
            ..
        } = self.totals();
        custom("eh_abort_cnt", stats.aborts.0);
        Step::ALL
            .into_iter()
            .for_each(|step| custom(step.name(), stats.steps(step)));
        custom("recovery_pdus_softirq", softirq);
        custom("recovery_pdus_worker", worker);
        custom("recovery_pdus_inline", inline);
        Statistics {
            bytes_sent: stats.bytes_sent.0,
            bytes_received: stats.bytes_received.0,
            pdus_sent: [
                NOP_OUT,
                SCSI_COMMAND,
                TMF_REQUEST,
                LOGIN_REQUEST,
                TEXT_REQUEST,
                DATA_OUT,
                LOGOUT_REQUEST,
                SNACK,
            ]
            .map(|opcode| stats.pdus(opcode)),
            pdus_received: [
                NOP_IN,
                SCSI_RESPONSE,
                TMF_RESPONSE,
                TEXT_RESPONSE,
                DATA_IN,
                LOGOUT_RESPONSE,
                R2T,
                ASYNC_MESSAGE,
                REJECT,
            ]
            .map(|opcode| stats.pdus(opcode)),
            digest_errors: stats
                .header_digest_errors
                .0
                .wrapping_add(stats.steps(Step::DataDigestError)),
            timeouts: stats.timeouts.0,
        }
    }
}

impl Session {
    /// iscsid names the target after its bind, so the policy is looked up at its first request.
    fn prepare_upgrade(&self) {
        let is_due = |hub: &Hub| hub.keeper.is_lent() && hub.upgrade.is_none();
        if !is_due(&self.hub.lock()) {
            return;
        }
        // Without this, the supervisor could have logged the session in before it is rearranged.
        let _control = self.control.lock();
        if is_due(&self.hub.lock()) {
            self.follow_policy();
            let aims = self.aims(&self.settings.lock());
            let mut hub = self.hub.lock();
            hub.upgrade = Some(match hub.keeper.uses_rdma() {
                true => Upgrade::over_rdma(),
                false => Upgrade::new(aims),
            });
        }
    }

    fn stop_for_daemon(&self, control: &mut Control, expect_login: bool) {
        let was_online = self.hub.lock().bundle.is_online();
        self.disconnect(control, expect_login);
        let mut hub = self.hub.lock();
        hub.keeper.handle_daemon_stop(now(), expect_login);
        hub.unreported = None;
        if hub.keeper.errand().is_some() {
            self.supervisor.hasten();
        }
        let refusal = core::mem::take(&mut hub.witness).refusal();
        drop(hub);
        if let Some(status) = refusal {
            self.settings
                .lock()
                .history
                .record(Trouble::Login(LoginError::Refused(status)), false);
        }
        self.announce_loss(was_online, refusal.is_some());
    }
}
