// SPDX-License-Identifier: GPL-2.0

//! Registers the two transports that iscsid knows us as, "tcp" and "iser". Both have the same sessions.

use super::endpoint::Endpoint;
use crate::{
    attributes::Attributes, clock::now, parameters, registry::Registry, session::Supervisor,
    state::SlowPath, transport::channel::RdmaProvider,
};
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{
    cid::MAX_CONNECTIONS,
    command::{MAX_SLOTS, PROBE_SLOTS},
    iser::{self, Transport},
    serial::CmdSn,
    session::Session,
};
use sys::{
    heap::boxed,
    iscsi::{Class, Connect, IscsiTransport, Registration, SessionRequest, Storage, StorageRef},
    net::Origin,
    scsi::{Commands, DmaLimits, HostLimits},
};

/// iscsid's own defaults, for a caller that passes zero.
const DEFAULT_COMMANDS: u16 = 128;
const DEFAULT_QUEUE_DEPTH: u16 = 32;

/// Zero stands for iscsid's default.
pub(super) fn host_limits(
    commands: u16,
    queue_depth: u16,
    connections: usize,
    poll_queues: u8,
) -> Result<HostLimits> {
    let room = MAX_CONNECTIONS.saturating_sub(poll_queues.into());
    let or_default = |value, default| if value == 0 { default } else { value };
    let requested = or_default(commands, DEFAULT_COMMANDS).min(MAX_SLOTS);
    Ok(HostLimits {
        can_queue: parameters::can_queue()?.unwrap_or(requested),
        internal: PROBE_SLOTS,
        per_device: or_default(queue_depth, DEFAULT_QUEUE_DEPTH),
        queues: proto::u32_from(connections.min(room)),
        poll_queues: poll_queues.into(),
        max_lun: parameters::MAX_LUN.get().into(),
        dma: None,
    })
}

/// iscsid names the target only after the host has been made, so the host has to suit every policy.
fn limits_for_iscsid(registry: &Registry, request: &SessionRequest) -> Result<HostLimits> {
    let policies = registry.services.policies.lock();
    let (connections, poll_queues) = (policies.most_connections()?, policies.most_poll_queues());
    host_limits(
        request.cmds_max,
        request.queue_depth,
        connections,
        poll_queues,
    )
}

/// They have to suit any device that a later connection may get.
pub(super) fn fit_for_rdma(limits: HostLimits, provider: &dyn RdmaProvider) -> HostLimits {
    // The block layer refuses a limit below one page, and rounds others down to whole pages.
    let page = proto::u32_from(PAGE_SIZE);
    let max_length = provider.max_transfer().min(iser::MAX_TRANSFER).max(page);
    HostLimits {
        max_lun: provider.max_lun().map_or(limits.max_lun, u64::from),
        can_queue: limits.can_queue.min(iser::MAX_COMMANDS),
        dma: Some(DmaLimits {
            max_length,
            max_cdb: iser::MAX_CDB,
        }),
        ..limits
    }
}

/// What both transports and the netlink family share.
#[pin_data]
pub(crate) struct Transports {
    pub(super) registry: Arc<Registry>,
    /// The transport "iser", while `ib_iser_rs` is loaded. The lock is taken in task context, before
    /// any other. It is held from the search for the twin of a new session to that session's creation.
    #[pin]
    pub(super) iser: Mutex<Option<Registration<IserTransport>>>,
}

impl Transports {
    pub(crate) fn new(registry: Arc<Registry>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { registry, iser <- new_mutex!(None) }),
            GFP_KERNEL,
        )
    }
}

fn create_for_iscsid(
    registry: &Arc<Registry>,
    provider: Option<Arc<dyn RdmaProvider>>,
    request: &SessionRequest,
    commands: Arc<Commands>,
    class: Arc<Class>,
) -> Result<Arc<Supervisor>> {
    let mut machine = boxed(Session::default)?;
    machine.open_for_iscsid(
        now(),
        provider
            .as_ref()
            .map_or(Transport::Tcp, |_| Transport::Iser),
    );
    // The class's netlink socket exists in this namespace alone.
    let slow_path = SlowPath::new(machine, Attributes::new(Origin::initial())?);
    let session = Supervisor::new(
        registry,
        slow_path,
        CmdSn(request.initial_cmd_sn),
        provider,
        commands,
        class,
    )?;
    session.launch();
    Ok(session)
}

pub(crate) struct TcpTransport;

static TCP: Storage<TcpTransport> = Storage::new();

impl IscsiTransport for TcpTransport {
    const NAME: &'static CStr = c"tcp";
    const PROC_NAME: &'static CStr = c"iscsi_tcp";
    const DESCRIPTION: &'static CStr = c"iSCSI Initiator over TCP/IP";
    const STORAGE: StorageRef<Self> = TCP.by_ref();
    const CONNECT: Option<Connect<Self>> = None;

    type Session = Supervisor;
    type Shared = Arc<Transports>;

    fn host_limits(shared: &Arc<Transports>, request: &SessionRequest) -> Result<HostLimits> {
        limits_for_iscsid(&shared.registry, request)
    }

    fn create(
        shared: &Arc<Transports>,
        request: &SessionRequest,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Supervisor>> {
        create_for_iscsid(&shared.registry, None, request, commands, class)
    }
}

pub(crate) struct IserTransport;

#[derive(Clone)]
pub(crate) struct IserShared {
    pub(crate) registry: Arc<Registry>,
    pub(crate) provider: Arc<dyn RdmaProvider>,
}

static ISER: Storage<IserTransport> = Storage::new();

impl IscsiTransport for IserTransport {
    const NAME: &'static CStr = c"iser";
    const PROC_NAME: &'static CStr = c"iscsi_iser";
    const DESCRIPTION: &'static CStr = c"iSCSI Initiator over iSER";
    const STORAGE: StorageRef<Self> = ISER.by_ref();
    const CONNECT: Option<Connect<Self>> =
        Some(|shared, peer| Endpoint::connect(&*shared.provider, peer));

    type Session = Supervisor;
    type Shared = IserShared;

    fn host_limits(shared: &IserShared, request: &SessionRequest) -> Result<HostLimits> {
        let limits = limits_for_iscsid(&shared.registry, request)?;
        Ok(fit_for_rdma(limits, &*shared.provider))
    }

    fn create(
        shared: &IserShared,
        request: &SessionRequest,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Supervisor>> {
        let provider = Some(shared.provider.clone());
        create_for_iscsid(&shared.registry, provider, request, commands, class)
    }
}

/// Keeps the transport "iser" registered. It is opaque, so that the code that drops it stays here.
pub type IserOffer = KBox<dyn Send + Sync>;

/// Registers the transport "iser". Its sessions pin `module`.
pub fn offer(module: &'static ThisModule, provider: Arc<dyn RdmaProvider>) -> Result<IserOffer> {
    let transports = Registration::<TcpTransport>::shared().ok_or(ENODEV)?;
    let room = KBox::new_uninit(GFP_KERNEL)?;
    let shared = IserShared {
        registry: transports.registry.clone(),
        provider,
    };
    let registration = Registration::<IserTransport>::new(module, shared)?;
    *transports.iser.lock() = Some(registration);
    let offered: KBox<Offered> = room.write(Offered(transports));
    Ok(offered)
}

struct Offered(Arc<Transports>);

impl Drop for Offered {
    fn drop(&mut self) {
        let registration = self.0.iser.lock().take();
        drop(registration);
    }
}
