// SPDX-License-Identifier: GPL-2.0

//! The session as iscsid sees it: the transport "tcp".

use crate::{
    parameters,
    session::{now, Core, Queues, Session},
    settings::{self, Refusal},
    transmit::Path,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    command::MAX_SLOTS,
    connection::RequestError,
    pdu::{opcode, Bhs},
    serial::CmdSn,
    stats::Step,
    text::Writer,
    usize_from,
};
use sys::{
    iscsi::{Attribute, Class, SessionRequest, Statistics, Storage, StorageRef, Transport},
    net::TcpSocket,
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

    type Shared = Queues;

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
        queues: &Queues,
        request: &SessionRequest,
        limits: &HostLimits,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Self>> {
        let session = Self::new(
            queues,
            limits.can_queue,
            CmdSn(request.initial_cmd_sn),
            commands,
            class,
        )?;
        session.power_up()?;
        Ok(session)
    }

    fn destroy(&self) {
        self.shut_down();
    }

    fn bind(this: &Arc<Self>, socket: TcpSocket) -> Result {
        this.attach(socket)
    }

    fn start(&self) -> Result {
        self.enter_full_feature_phase()
    }

    fn stop(&self, expect_login: bool) {
        self.disconnect(&mut self.control.lock(), expect_login);
    }

    fn recovery_timed_out(&self) {
        self.core.lock().life.handle_recovery_timeout();
        self.supervised.notify_all();
        self.note_state("recovery timed out");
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
        let Core {
            upgrade,
            request_text,
            ..
        } = &mut *core;
        let stored = match bhs.opcode() {
            opcode::LOGIN_REQUEST => upgrade.handle_request(&mut bhs, text, request_text),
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
        if settings.is_negotiated {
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
            self.settings.lock().show(attribute, &mut out)?;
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
