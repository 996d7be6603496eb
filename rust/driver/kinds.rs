// SPDX-License-Identifier: GPL-2.0

//! The two transports that iscsid knows us as, "tcp" and "iser". Both have the same sessions.

use crate::{
    parameters,
    rdma::{Channel, Mover},
    registry::Registry,
    session::{now, Blueprint, Session},
    settings::Settings,
};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use proto::{
    bundle::Bundle,
    command::MAX_SLOTS,
    gate::PROBE_SLOTS,
    iser::{self, Fault},
    keeper::Keeper,
    serial::CmdSn,
};
use sys::{
    heap::boxed,
    iscsi::{
        self, Class, Connect, IscsiTransport as Transport, SessionRequest, Storage, StorageRef,
    },
    net::Origin,
    scsi::{Commands, DmaLimits, HostLimits},
};

/// iscsid's own defaults, for a caller that passes zero.
const DEFAULT_COMMANDS: u16 = 128;
const DEFAULT_QUEUE_DEPTH: u16 = 32;

/// Zero stands for iscsid's default.
pub(crate) fn host_limits(
    commands: u16,
    queue_depth: u16,
    connections: usize,
) -> Result<HostLimits> {
    let or_default = |value, default| if value == 0 { default } else { value };
    let requested = or_default(commands, DEFAULT_COMMANDS).min(MAX_SLOTS);
    Ok(HostLimits {
        can_queue: parameters::can_queue()?.unwrap_or(requested),
        internal: PROBE_SLOTS,
        per_device: or_default(queue_depth, DEFAULT_QUEUE_DEPTH),
        queues: proto::u32_from(connections),
        max_lun: parameters::MAX_LUN.get().into(),
        dma: None,
    })
}

/// They have to suit any device that a later connection may get.
pub(crate) fn fit_for_rdma(limits: HostLimits) -> HostLimits {
    HostLimits {
        can_queue: limits.can_queue.min(iser::MAX_COMMANDS),
        dma: Some(DmaLimits {
            max_length: iser::MAX_TRANSFER,
            max_cdb: iser::MAX_CDB,
        }),
        ..limits
    }
}

fn create_for_daemon(
    registry: &Arc<Registry>,
    mover: Option<Arc<dyn Mover>>,
    request: &SessionRequest,
    limits: &HostLimits,
    commands: Arc<Commands>,
    class: Arc<Class>,
) -> Result<Arc<Session>> {
    let transport = mover
        .as_ref()
        .map_or(iser::Transport::Tcp, |_| iser::Transport::Iser);
    let blueprint = Blueprint {
        // The class's netlink socket exists in this namespace alone.
        settings: Settings::new(Origin::initial())?,
        bundle: boxed(Bundle::default)?,
        first_cmd_sn: CmdSn(request.initial_cmd_sn),
        keeper: boxed(|| Keeper::for_daemon(now(), transport))?,
        mover,
    };
    let session = Session::new(registry, blueprint, limits.can_queue, commands, class)?;
    session.launch();
    Ok(session)
}

pub(crate) struct Tcp;

static TCP: Storage<Tcp> = Storage::new();

impl Transport for Tcp {
    const NAME: &'static CStr = c"tcp";
    const PROC_NAME: &'static CStr = c"iscsi_tcp";
    const DESCRIPTION: &'static CStr = c"iSCSI Initiator over TCP/IP";
    const STORAGE: StorageRef<Self> = TCP.by_ref();
    const CONNECT: Option<Connect<Self>> = None;

    type Session = Session;
    type Shared = Arc<Registry>;

    fn host_limits(registry: &Arc<Registry>, request: &SessionRequest) -> Result<HostLimits> {
        let connections = registry.policies.lock().most_connections()?;
        host_limits(request.cmds_max, request.queue_depth, connections)
    }

    fn create(
        registry: &Arc<Registry>,
        request: &SessionRequest,
        limits: &HostLimits,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Session>> {
        create_for_daemon(registry, None, request, limits, commands, class)
    }
}

pub(crate) struct Iser;

#[derive(Clone)]
pub(crate) struct IserShared {
    pub(crate) registry: Arc<Registry>,
    pub(crate) mover: Arc<dyn Mover>,
}

static ISER: Storage<Iser> = Storage::new();

impl Transport for Iser {
    const NAME: &'static CStr = c"iser";
    const PROC_NAME: &'static CStr = c"iscsi_iser";
    const DESCRIPTION: &'static CStr = c"iSCSI Initiator over iSER";
    const STORAGE: StorageRef<Self> = ISER.by_ref();
    const CONNECT: Option<Connect<Self>> = Some(Endpoint::connect);

    type Session = Session;
    type Shared = IserShared;

    fn host_limits(_: &IserShared, request: &SessionRequest) -> Result<HostLimits> {
        host_limits(request.cmds_max, request.queue_depth, 1).map(fit_for_rdma)
    }

    fn create(
        shared: &IserShared,
        request: &SessionRequest,
        limits: &HostLimits,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Session>> {
        let mover = Some(shared.mover.clone());
        create_for_daemon(&shared.registry, mover, request, limits, commands, class)
    }
}

/// An RDMA connection that iscsid has asked for.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) channel: Arc<dyn Channel>,
    peer: SocketAddr,
}

/// iscsid learns only that the connect has failed, and no session exists to tell the reason.
fn report(peer: SocketAddr, fault: Fault) -> Error {
    pr_warn!("{}\n", format_args!("iser: {peer}: {fault}"));
    EIO
}

impl Endpoint {
    fn connect(shared: &IserShared, peer: SocketAddr) -> Result<Self> {
        let channel = shared.mover.connect(&Origin::initial(), peer);
        Ok(Self {
            channel: channel.map_err(|fault| report(peer, fault))?,
            peer,
        })
    }
}

impl iscsi::IscsiEndpoint for Endpoint {
    fn poll(&self) -> Result<bool> {
        self.channel
            .is_connected()
            .map_err(|fault| report(self.peer, fault))
    }

    fn close(&self) {
        self.channel.close();
    }
}
