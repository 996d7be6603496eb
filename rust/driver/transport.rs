// SPDX-License-Identifier: GPL-2.0

//! The session as iscsid sees it: the transport "tcp".

use crate::{
    abi::Event,
    link::Control,
    parameters,
    registry::Registry,
    session::{now, Blueprint, Core, Session},
    settings::{self, Refusal, Settings, Terms},
    transmit::Path,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    command::MAX_SLOTS,
    connection::RequestError,
    keeper::{Keeper, Owner, Trouble},
    login::{LoginError, Upgrade},
    pdu::{opcode, Bhs},
    serial::CmdSn,
    session::Admission,
    stats::Step,
    text::Writer,
    usize_from,
};
use sys::{
    iscsi::{Attribute, Class, SessionRequest, Statistics, Storage, StorageRef, Transport},
    net::{Namespace, Origin, TcpSocket},
    scsi::{Commands, HostLimits},
};

/// iscsid's own defaults, for a caller that passes zero.
const DEFAULT_COMMANDS: u16 = 128;
const DEFAULT_QUEUE_DEPTH: u16 = 32;

static STORAGE: Storage<Session> = Storage::new();

impl Transport for Session {
    const NAME: &'static CStr = c"tcp";
    const PROC_NAME: &'static CStr = c"iscsi_tcp";
    const DESCRIPTION: &'static CStr = c"iSCSI Initiator over TCP/IP";
    const STORAGE: StorageRef<Self> = STORAGE.by_ref();

    type Shared = Arc<Registry>;

    fn host_limits(request: &SessionRequest) -> Result<HostLimits> {
        let or_default = |value, default| if value == 0 { default } else { value };
        let requested = or_default(request.cmds_max, DEFAULT_COMMANDS).min(MAX_SLOTS);
        Ok(HostLimits {
            can_queue: parameters::can_queue()?.unwrap_or(requested),
            per_device: or_default(request.queue_depth, DEFAULT_QUEUE_DEPTH),
            max_lun: parameters::MAX_LUN.get().into(),
        })
    }

    fn create(
        registry: &Arc<Registry>,
        request: &SessionRequest,
        limits: &HostLimits,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Self>> {
        // The class's netlink socket exists in this namespace alone.
        let namespace = Namespace::initial();
        let blueprint = Blueprint {
            settings: Settings::new(Origin {
                namespace: namespace.clone(),
                interface: None,
                source: None,
            }),
            namespace,
            first_cmd_sn: CmdSn(request.initial_cmd_sn),
            keeper: KBox::new(Keeper::for_daemon(now()), GFP_KERNEL)?,
        };
        let session = Self::new(registry, blueprint, limits.can_queue, commands, class)?;
        session.launch();
        Ok(session)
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

    fn bind(&self, socket: TcpSocket) -> Result {
        let (peer, origin) = (socket.peer_address()?, socket.origin()?);
        let mut control = self.control.lock();
        if !self.core.lock().keeper.admits_daemon() {
            return Err(EPERM);
        }
        // iscsid can bind again without having stopped the last connection, which may be ours.
        self.stop_for_daemon(&mut control, true);
        self.attach(&mut control, socket)?;
        self.settings.lock().origin = origin;
        let mut core = self.core.lock();
        core.upgrade = Upgrade::new(parameters::max_recovery_level());
        core.keeper.handle_daemon_bind(now(), peer);
        Ok(())
    }

    fn start(&self) -> Result {
        let control = self.control.lock();
        let mut settings = self.settings.lock();
        let core = self.core.lock();
        if !core.keeper.is_lent() {
            return Err(ENOTCONN);
        }
        core.upgrade.correct(&mut settings.params);
        let (precedent, algorithm) = (
            core.witness.precedent(settings.params),
            core.witness.algorithm(),
        );
        drop((core, settings));
        let terms = Terms {
            time_to_wait: precedent.offer.time_to_wait,
            algorithm,
            by: Owner::Daemon,
        };
        self.enter_full_feature_phase(&control, terms)?;
        self.settings.lock().precedent = precedent;
        self.announce(Event::LoggedIn);
        Ok(())
    }

    fn stop(&self, expect_login: bool) {
        self.stop_for_daemon(&mut self.control.lock(), expect_login);
    }

    fn recovery_timed_out(&self) {
        self.core.lock().life.handle_recovery_timeout();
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
        let mut core = self.core.lock();
        core.connection().check_request(&bhs).map_err(refusal)?;
        if !core.keeper.handle_daemon_request(now(), &bhs) {
            return Err(ENOTCONN);
        }
        let Core {
            upgrade,
            witness,
            request_text,
            ..
        } = &mut *core;
        let stored = match bhs.opcode() {
            opcode::LOGIN_REQUEST => {
                witness.handle_request(&bhs, text);
                upgrade.handle_request(&mut bhs, text, request_text)
            }
            _ => Writer::new(request_text).raw(text),
        };
        if let Err(error) = stored {
            drop(core);
            self.warn(format_args!(
                "refusing a {}: {error}",
                opcode::name(bhs.opcode())
            ));
            return Err(EINVAL);
        }
        core.connection()
            .handle_request(now(), &bhs)
            .map_err(refusal)?;
        self.transmit(core, Path::Inline);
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
        let mut core = self.core.lock();
        core.state.set_keepalive(settings.keepalive());
        if settings.terms.is_some() {
            core.connection()
                .handle_segment_length(settings.params.max_recv_segment);
        }
        Ok(())
    }

    fn show(&self, attribute: Attribute, page: &mut [u8]) -> Result<usize> {
        let mut out = Writer::new(page);
        if attribute == Attribute::ExpStatSn {
            let number = self.core.lock().state.exp_stat_sn();
            settings::show(number.0, &mut out)?;
        } else {
            self.settings.lock().show(self.owner, attribute, &mut out)?;
        }
        settings::show('\n', &mut out)?;
        Ok(out.length())
    }

    fn statistics(&self, custom: &mut dyn FnMut(&str, u64)) -> Statistics {
        use opcode::*;

        let mut core = self.core.lock();
        let (stats, [inline, softirq, worker]) =
            (core.state.stats().clone(), core.transmit.recovery_pdus);
        drop(core);
        custom("eh_abort_cnt", stats.aborts.0);
        Step::ALL
            .into_iter()
            .for_each(|step| custom(step.name(), stats.steps(step)));
        custom("recovery_pdus_softirq", softirq.0);
        custom("recovery_pdus_worker", worker.0);
        custom("recovery_pdus_inline", inline.0);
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
    fn stop_for_daemon(&self, control: &mut Control, expect_login: bool) {
        let was_online = self.core.lock().life.admission() == Admission::Accept;
        self.disconnect(control, expect_login);
        let mut core = self.core.lock();
        core.keeper.handle_daemon_stop(now(), expect_login);
        let refusal = core::mem::take(&mut core.witness).refusal();
        drop(core);
        if let Some(status) = refusal {
            self.settings
                .lock()
                .history
                .record(Trouble::Login(LoginError::Refused(status)), false);
        }
        self.announce_loss(was_online, refusal.is_some());
    }
}
