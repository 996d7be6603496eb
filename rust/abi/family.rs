// SPDX-License-Identifier: GPL-2.0

//! Generated from `Documentation/netlink/iscsi_rs.yaml` by `scripts/generate_abi.py`.

use super::{Attribute, Kind, Operation};

pub const NAME: &str = "iscsi_rs";
pub const VERSION: u8 = 1;
pub const GROUP: &str = "events";

pub const SESSION_GET: Operation = Operation {
    command: 1,
    needs_admin: false,
    request: &[session::ID],
};
pub const SESSION_NEW: Operation = Operation {
    command: 2,
    needs_admin: true,
    request: &[
        session::TARGET,
        session::INITIATOR,
        session::HOST,
        session::PORTALS,
        session::ISID,
        session::INTERFACE,
        session::SOURCE,
        session::SETTINGS,
        session::CHAP,
        session::FIRST_LOGIN_TIMEOUT,
        session::ROUTES,
        session::IFACE,
        session::ROOT,
    ],
};
pub const SESSION_DEL: Operation = Operation {
    command: 3,
    needs_admin: true,
    request: &[session::ID, session::FORCE],
};
pub const SESSION_RECONNECT: Operation = Operation {
    command: 4,
    needs_admin: true,
    request: &[session::ID],
};
pub const SESSION_EVENT: Operation = Operation {
    command: 5,
    needs_admin: false,
    request: &[],
};
pub const CONNECTION_ADD: Operation = Operation {
    command: 6,
    needs_admin: true,
    request: &[session::ID, session::ROUTE],
};
pub const CONNECTION_DEL: Operation = Operation {
    command: 7,
    needs_admin: true,
    request: &[session::ID, session::CONNECTION_ID],
};
pub const POLICY_SET: Operation = Operation {
    command: 8,
    needs_admin: true,
    request: &[session::TARGET, session::SETTINGS, session::ROUTES],
};
pub const POLICY_DEL: Operation = Operation {
    command: 9,
    needs_admin: true,
    request: &[session::TARGET],
};
pub const POLICY_GET: Operation = Operation {
    command: 10,
    needs_admin: false,
    request: &[session::TARGET],
};
pub const SESSION_ADOPT: Operation = Operation {
    command: 11,
    needs_admin: true,
    request: &[
        session::ID,
        session::SETTINGS,
        session::ROOT,
        session::FORCE,
    ],
};
pub const SESSION_SET: Operation = Operation {
    command: 12,
    needs_admin: true,
    request: &[
        session::ID,
        session::HOST,
        session::PORTALS,
        session::SETTINGS,
        session::CHAP,
        session::ROUTES,
        session::REDIRECT_HOST,
        session::PEER,
    ],
};
pub const SESSION_RESCAN: Operation = Operation {
    command: 13,
    needs_admin: true,
    request: &[session::ID],
};
pub const SOCKET_PROTECT: Operation = Operation {
    command: 14,
    needs_admin: true,
    request: &[session::SOCKET, session::PEER],
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Iscsid = 0,
    Kernel = 1,
}

impl Owner {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Iscsid,
            1 => Self::Kernel,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Waiting = 0,
    Connecting = 1,
    LoggingIn = 2,
    Scanning = 3,
    LoggedIn = 4,
    LoggingOut = 5,
    Removing = 6,
}

impl State {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Waiting,
            1 => Self::Connecting,
            2 => Self::LoggingIn,
            3 => Self::Scanning,
            4 => Self::LoggedIn,
            5 => Self::LoggingOut,
            6 => Self::Removing,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Io {
    Running = 0,
    Blocked = 1,
    Failing = 2,
}

impl Io {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Running,
            1 => Self::Blocked,
            2 => Self::Failing,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Digest {
    Never = 0,
    Allow = 1,
    Prefer = 2,
    Require = 3,
}

impl Digest {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Never,
            1 => Self::Allow,
            2 => Self::Prefer,
            3 => Self::Require,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Md5 = 5,
    Sha1 = 6,
    Sha256 = 7,
    Sha3256 = 8,
}

impl Algorithm {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            5 => Self::Md5,
            6 => Self::Sha1,
            7 => Self::Sha256,
            8 => Self::Sha3256,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Unreachable = 0,
    Refused = 1,
    Authentication = 2,
    Negotiation = 3,
    Timeout = 4,
    Closed = 5,
    Digest = 6,
    Protocol = 7,
    Reset = 8,
    Requested = 9,
    Rdma = 10,
}

impl Reason {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Unreachable,
            1 => Self::Refused,
            2 => Self::Authentication,
            3 => Self::Negotiation,
            4 => Self::Timeout,
            5 => Self::Closed,
            6 => Self::Digest,
            7 => Self::Protocol,
            8 => Self::Reset,
            9 => Self::Requested,
            10 => Self::Rdma,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Created = 0,
    LoggedIn = 1,
    Scanned = 2,
    Redirected = 3,
    LoginFailed = 4,
    Disconnected = 5,
    RecoveryTimedOut = 6,
    Removed = 7,
    ConnectionUp = 8,
    ConnectionDown = 9,
    DiskReplaced = 10,
    DiskReturned = 11,
    Adopted = 12,
    Changed = 13,
    ChangeRefused = 14,
}

impl Event {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Created,
            1 => Self::LoggedIn,
            2 => Self::Scanned,
            3 => Self::Redirected,
            4 => Self::LoginFailed,
            5 => Self::Disconnected,
            6 => Self::RecoveryTimedOut,
            7 => Self::Removed,
            8 => Self::ConnectionUp,
            9 => Self::ConnectionDown,
            10 => Self::DiskReplaced,
            11 => Self::DiskReturned,
            12 => Self::Adopted,
            13 => Self::Changed,
            14 => Self::ChangeRefused,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChangeResult {
    Pending = 0,
    Taken = 1,
    Refused = 2,
}

impl ChangeResult {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Pending,
            1 => Self::Taken,
            2 => Self::Refused,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Cpu = 0,
    RoundRobin = 1,
    LeastBytes = 2,
    Failover = 3,
}

impl Placement {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Cpu,
            1 => Self::RoundRobin,
            2 => Self::LeastBytes,
            3 => Self::Failover,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectionState {
    Waiting = 0,
    Connecting = 1,
    LoggingIn = 2,
    LoggedIn = 3,
    Stalled = 4,
    Recovering = 5,
    Removing = 6,
    NotGranted = 7,
}

impl ConnectionState {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Waiting,
            1 => Self::Connecting,
            2 => Self::LoggingIn,
            3 => Self::LoggedIn,
            4 => Self::Stalled,
            5 => Self::Recovering,
            6 => Self::Removing,
            7 => Self::NotGranted,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Tcp = 0,
    Iser = 1,
    Auto = 2,
}

impl Transport {
    pub fn new(value: u32) -> Option<Self> {
        Some(match value {
            0 => Self::Tcp,
            1 => Self::Iser,
            2 => Self::Auto,
            _ => return None,
        })
    }
}

pub mod endpoint {
    use super::{Attribute, Kind};

    pub const ADDRESS: Attribute = Attribute::one(1, "address", Kind::Address(4, 16));
    pub const PORT: Attribute = Attribute::one(2, "port", Kind::U32(1, 65535));
    pub const ALL: &[Attribute] = &[ADDRESS, PORT];
}

pub mod chap {
    use super::{Attribute, Kind};

    pub const NAME: Attribute = Attribute::one(1, "name", Kind::Text(255));
    pub const SECRET: Attribute = Attribute::one(2, "secret", Kind::Binary(1, 255));
    pub const TARGET_NAME: Attribute = Attribute::one(3, "target_name", Kind::Text(255));
    pub const TARGET_SECRET: Attribute = Attribute::one(4, "target_secret", Kind::Binary(1, 255));
    pub const ALGORITHMS: Attribute = Attribute::list(
        5,
        "algorithms",
        Kind::Enum(5, &["md5", "sha1", "sha256", "sha3-256"]),
    );
    pub const OPTIONAL: Attribute = Attribute::one(6, "optional", Kind::Flag);
    pub const ALL: &[Attribute] = &[
        NAME,
        SECRET,
        TARGET_NAME,
        TARGET_SECRET,
        ALGORITHMS,
        OPTIONAL,
    ];
}

pub mod settings {
    use super::{Attribute, Kind};

    pub const HEADER_DIGEST: Attribute = Attribute::one(
        1,
        "header_digest",
        Kind::Enum(0, &["never", "allow", "prefer", "require"]),
    );
    pub const DATA_DIGEST: Attribute = Attribute::one(
        2,
        "data_digest",
        Kind::Enum(0, &["never", "allow", "prefer", "require"]),
    );
    pub const MAX_RECV_SEGMENT: Attribute =
        Attribute::one(3, "max_recv_segment", Kind::U32(512, 16777215));
    pub const FIRST_BURST: Attribute = Attribute::one(4, "first_burst", Kind::U32(512, 16777215));
    pub const MAX_BURST: Attribute = Attribute::one(5, "max_burst", Kind::U32(512, 16777215));
    pub const MAX_R2T: Attribute = Attribute::one(6, "max_r2t", Kind::U32(1, 65535));
    pub const INITIAL_R2T: Attribute = Attribute::one(7, "initial_r2t", Kind::U32(0, 1));
    pub const IMMEDIATE_DATA: Attribute = Attribute::one(8, "immediate_data", Kind::U32(0, 1));
    pub const TIME_TO_WAIT: Attribute = Attribute::one(9, "time_to_wait", Kind::U32(0, 3600));
    pub const COMMANDS: Attribute = Attribute::one(10, "commands", Kind::U32(1, 10240));
    pub const QUEUE_DEPTH: Attribute = Attribute::one(11, "queue_depth", Kind::U32(1, 4096));
    pub const RECOVERY_TIMEOUT: Attribute =
        Attribute::one(12, "recovery_timeout", Kind::S32(i32::MIN, 86400));
    pub const LOGIN_TIMEOUT: Attribute = Attribute::one(13, "login_timeout", Kind::U32(1, 3600));
    pub const PING_INTERVAL: Attribute = Attribute::one(14, "ping_interval", Kind::U32(0, 3600));
    pub const PING_TIMEOUT: Attribute = Attribute::one(15, "ping_timeout", Kind::U32(0, 3600));
    pub const ABORT_TIMEOUT: Attribute = Attribute::one(16, "abort_timeout", Kind::U32(1, 3600));
    pub const LUN_RESET_TIMEOUT: Attribute =
        Attribute::one(17, "lun_reset_timeout", Kind::U32(1, 3600));
    pub const TARGET_RESET_TIMEOUT: Attribute =
        Attribute::one(18, "target_reset_timeout", Kind::U32(1, 3600));
    pub const SCAN: Attribute = Attribute::one(19, "scan", Kind::U32(0, 1));
    pub const CONNECTIONS: Attribute = Attribute::one(20, "connections", Kind::U32(1, 16));
    pub const PLACEMENT: Attribute = Attribute::one(
        21,
        "placement",
        Kind::Enum(0, &["cpu", "round-robin", "least-bytes", "failover"]),
    );
    pub const ERL: Attribute = Attribute::one(22, "erl", Kind::U32(0, 2));
    pub const TIME_TO_RETAIN: Attribute = Attribute::one(23, "time_to_retain", Kind::U32(1, 3600));
    pub const TRANSPORT: Attribute =
        Attribute::one(24, "transport", Kind::Enum(0, &["tcp", "iser", "auto"]));
    pub const MENDED_TARGET: Attribute = Attribute::one(25, "mended_target", Kind::U32(0, 1));
    pub const REQUIRE_IPSEC: Attribute = Attribute::one(26, "require_ipsec", Kind::U32(0, 1));
    pub const POLL_QUEUES: Attribute = Attribute::one(27, "poll_queues", Kind::U32(0, 15));
    pub const ALL: &[Attribute] = &[
        HEADER_DIGEST,
        DATA_DIGEST,
        MAX_RECV_SEGMENT,
        FIRST_BURST,
        MAX_BURST,
        MAX_R2T,
        INITIAL_R2T,
        IMMEDIATE_DATA,
        TIME_TO_WAIT,
        COMMANDS,
        QUEUE_DEPTH,
        RECOVERY_TIMEOUT,
        LOGIN_TIMEOUT,
        PING_INTERVAL,
        PING_TIMEOUT,
        ABORT_TIMEOUT,
        LUN_RESET_TIMEOUT,
        TARGET_RESET_TIMEOUT,
        SCAN,
        CONNECTIONS,
        PLACEMENT,
        ERL,
        TIME_TO_RETAIN,
        TRANSPORT,
        MENDED_TARGET,
        REQUIRE_IPSEC,
        POLL_QUEUES,
    ];
}

pub mod negotiated {
    use super::{Attribute, Kind};

    pub const HEADER_DIGEST: Attribute = Attribute::one(1, "header_digest", Kind::Flag);
    pub const DATA_DIGEST: Attribute = Attribute::one(2, "data_digest", Kind::Flag);
    pub const MAX_RECV_SEGMENT: Attribute =
        Attribute::one(3, "max_recv_segment", Kind::U32(0, u32::MAX));
    pub const MAX_SEND_SEGMENT: Attribute =
        Attribute::one(4, "max_send_segment", Kind::U32(0, u32::MAX));
    pub const FIRST_BURST: Attribute = Attribute::one(5, "first_burst", Kind::U32(0, u32::MAX));
    pub const MAX_BURST: Attribute = Attribute::one(6, "max_burst", Kind::U32(0, u32::MAX));
    pub const MAX_R2T: Attribute = Attribute::one(7, "max_r2t", Kind::U32(0, u32::MAX));
    pub const INITIAL_R2T: Attribute = Attribute::one(8, "initial_r2t", Kind::Flag);
    pub const IMMEDIATE_DATA: Attribute = Attribute::one(9, "immediate_data", Kind::Flag);
    pub const RECOVERY_LEVEL: Attribute =
        Attribute::one(10, "recovery_level", Kind::U32(0, u32::MAX));
    pub const TIME_TO_WAIT: Attribute = Attribute::one(11, "time_to_wait", Kind::U32(0, u32::MAX));
    pub const PORTAL_GROUP: Attribute = Attribute::one(12, "portal_group", Kind::U32(0, u32::MAX));
    pub const CHAP_ALGORITHM: Attribute = Attribute::one(
        13,
        "chap_algorithm",
        Kind::Enum(5, &["md5", "sha1", "sha256", "sha3-256"]),
    );
    pub const MUTUAL_CHAP: Attribute = Attribute::one(14, "mutual_chap", Kind::Flag);
    pub const LOGGED_IN_BY: Attribute =
        Attribute::one(15, "logged_in_by", Kind::Enum(0, &["iscsid", "kernel"]));
    pub const MAX_CONNECTIONS: Attribute =
        Attribute::one(16, "max_connections", Kind::U32(0, u32::MAX));
    pub const TIME_TO_RETAIN: Attribute =
        Attribute::one(17, "time_to_retain", Kind::U32(0, u32::MAX));
    pub const FAST_ABORT: Attribute = Attribute::one(18, "fast_abort", Kind::Flag);
    pub const ALL: &[Attribute] = &[
        HEADER_DIGEST,
        DATA_DIGEST,
        MAX_RECV_SEGMENT,
        MAX_SEND_SEGMENT,
        FIRST_BURST,
        MAX_BURST,
        MAX_R2T,
        INITIAL_R2T,
        IMMEDIATE_DATA,
        RECOVERY_LEVEL,
        TIME_TO_WAIT,
        PORTAL_GROUP,
        CHAP_ALGORITHM,
        MUTUAL_CHAP,
        LOGGED_IN_BY,
        MAX_CONNECTIONS,
        TIME_TO_RETAIN,
        FAST_ABORT,
    ];
}

pub mod error {
    use super::{Attribute, Kind};

    pub const REASON: Attribute = Attribute::one(
        1,
        "reason",
        Kind::Enum(
            0,
            &[
                "unreachable",
                "refused",
                "authentication",
                "negotiation",
                "timeout",
                "closed",
                "digest",
                "protocol",
                "reset",
                "requested",
                "rdma",
            ],
        ),
    );
    pub const MESSAGE: Attribute = Attribute::one(2, "message", Kind::Text(255));
    pub const TIME: Attribute = Attribute::one(3, "time", Kind::Uint);
    pub const LOGIN_STATUS: Attribute = Attribute::one(4, "login_status", Kind::U32(0, u32::MAX));
    pub const ERRNO: Attribute = Attribute::one(5, "errno", Kind::U32(0, u32::MAX));
    pub const ALL: &[Attribute] = &[REASON, MESSAGE, TIME, LOGIN_STATUS, ERRNO];
}

pub mod counter {
    use super::{Attribute, Kind};

    pub const NAME: Attribute = Attribute::one(1, "name", Kind::Text(255));
    pub const COUNT: Attribute = Attribute::one(2, "count", Kind::Uint);
    pub const ALL: &[Attribute] = &[NAME, COUNT];
}

pub mod bucket {
    use super::{Attribute, Kind};

    pub const LIMIT_US: Attribute = Attribute::one(1, "limit_us", Kind::U32(0, u32::MAX));
    pub const COUNT: Attribute = Attribute::one(2, "count", Kind::Uint);
    pub const ALL: &[Attribute] = &[LIMIT_US, COUNT];
}

pub mod tcp {
    use super::{Attribute, Kind};

    pub const ROUND_TRIP_US: Attribute = Attribute::one(1, "round_trip_us", Kind::U32(0, u32::MAX));
    pub const MIN_ROUND_TRIP_US: Attribute =
        Attribute::one(2, "min_round_trip_us", Kind::U32(0, u32::MAX));
    pub const RETRANSMITS: Attribute = Attribute::one(3, "retransmits", Kind::U32(0, u32::MAX));
    pub const OUT_OF_ORDER: Attribute = Attribute::one(4, "out_of_order", Kind::U32(0, u32::MAX));
    pub const CONGESTION_WINDOW: Attribute =
        Attribute::one(5, "congestion_window", Kind::U32(0, u32::MAX));
    pub const ALL: &[Attribute] = &[
        ROUND_TRIP_US,
        MIN_ROUND_TRIP_US,
        RETRANSMITS,
        OUT_OF_ORDER,
        CONGESTION_WINDOW,
    ];
}

pub mod pdus {
    use super::{Attribute, Kind};

    pub const NOP_OUT: Attribute = Attribute::one(1, "nop_out", Kind::Uint);
    pub const SCSI_COMMAND: Attribute = Attribute::one(2, "scsi_command", Kind::Uint);
    pub const TMF_REQUEST: Attribute = Attribute::one(3, "tmf_request", Kind::Uint);
    pub const LOGIN_REQUEST: Attribute = Attribute::one(4, "login_request", Kind::Uint);
    pub const TEXT_REQUEST: Attribute = Attribute::one(5, "text_request", Kind::Uint);
    pub const DATA_OUT: Attribute = Attribute::one(6, "data_out", Kind::Uint);
    pub const LOGOUT_REQUEST: Attribute = Attribute::one(7, "logout_request", Kind::Uint);
    pub const SNACK: Attribute = Attribute::one(8, "snack", Kind::Uint);
    pub const NOP_IN: Attribute = Attribute::one(9, "nop_in", Kind::Uint);
    pub const SCSI_RESPONSE: Attribute = Attribute::one(10, "scsi_response", Kind::Uint);
    pub const TMF_RESPONSE: Attribute = Attribute::one(11, "tmf_response", Kind::Uint);
    pub const TEXT_RESPONSE: Attribute = Attribute::one(12, "text_response", Kind::Uint);
    pub const DATA_IN: Attribute = Attribute::one(13, "data_in", Kind::Uint);
    pub const LOGOUT_RESPONSE: Attribute = Attribute::one(14, "logout_response", Kind::Uint);
    pub const R2T: Attribute = Attribute::one(15, "r2t", Kind::Uint);
    pub const ASYNC_MESSAGE: Attribute = Attribute::one(16, "async_message", Kind::Uint);
    pub const REJECT: Attribute = Attribute::one(17, "reject", Kind::Uint);
    pub const ALL: &[Attribute] = &[
        NOP_OUT,
        SCSI_COMMAND,
        TMF_REQUEST,
        LOGIN_REQUEST,
        TEXT_REQUEST,
        DATA_OUT,
        LOGOUT_REQUEST,
        SNACK,
        NOP_IN,
        SCSI_RESPONSE,
        TMF_RESPONSE,
        TEXT_RESPONSE,
        DATA_IN,
        LOGOUT_RESPONSE,
        R2T,
        ASYNC_MESSAGE,
        REJECT,
    ];
}

pub mod statistics {
    use super::{Attribute, Kind};

    pub const LOGINS: Attribute = Attribute::one(1, "logins", Kind::Uint);
    pub const FAILED_LOGINS: Attribute = Attribute::one(2, "failed_logins", Kind::Uint);
    pub const COMMANDS: Attribute = Attribute::one(3, "commands", Kind::Uint);
    pub const OUTSTANDING: Attribute = Attribute::one(4, "outstanding", Kind::U32(0, u32::MAX));
    pub const BYTES_SENT: Attribute = Attribute::one(5, "bytes_sent", Kind::Uint);
    pub const BYTES_RECEIVED: Attribute = Attribute::one(6, "bytes_received", Kind::Uint);
    pub const CLOCK_MS: Attribute = Attribute::one(7, "clock_ms", Kind::Uint);
    pub const BUSY_MS: Attribute = Attribute::one(8, "busy_ms", Kind::Uint);
    pub const WINDOW_CLOSED_MS: Attribute = Attribute::one(9, "window_closed_ms", Kind::Uint);
    pub const NETWORK_MS: Attribute = Attribute::one(10, "network_ms", Kind::Uint);
    pub const RECOVERY: Attribute =
        Attribute::list(11, "recovery", Kind::Nest(super::counter::ALL));
    pub const LATENCY: Attribute = Attribute::list(12, "latency", Kind::Nest(super::bucket::ALL));
    pub const TCP: Attribute = Attribute::one(13, "tcp", Kind::Nest(super::tcp::ALL));
    pub const PDUS: Attribute = Attribute::one(14, "pdus", Kind::Nest(super::pdus::ALL));
    pub const LATENCY_SUM_US: Attribute = Attribute::one(15, "latency_sum_us", Kind::Uint);
    pub const ALL: &[Attribute] = &[
        LOGINS,
        FAILED_LOGINS,
        COMMANDS,
        OUTSTANDING,
        BYTES_SENT,
        BYTES_RECEIVED,
        CLOCK_MS,
        BUSY_MS,
        WINDOW_CLOSED_MS,
        NETWORK_MS,
        RECOVERY,
        LATENCY,
        TCP,
        PDUS,
        LATENCY_SUM_US,
    ];
}

pub mod route {
    use super::{Attribute, Kind};

    pub const PORTAL: Attribute = Attribute::one(1, "portal", Kind::Nest(super::endpoint::ALL));
    pub const SOURCE: Attribute = Attribute::one(2, "source", Kind::Address(4, 16));
    pub const ALL: &[Attribute] = &[PORTAL, SOURCE];
}

pub mod connection {
    use super::{Attribute, Kind};

    pub const ID: Attribute = Attribute::one(1, "id", Kind::U32(0, u32::MAX));
    pub const STATE: Attribute = Attribute::one(
        2,
        "state",
        Kind::Enum(
            0,
            &[
                "waiting",
                "connecting",
                "logging-in",
                "logged-in",
                "stalled",
                "recovering",
                "removing",
                "not-granted",
            ],
        ),
    );
    pub const ROUTE: Attribute = Attribute::one(3, "route", Kind::Nest(super::route::ALL));
    pub const PEER: Attribute = Attribute::one(4, "peer", Kind::Nest(super::endpoint::ALL));
    pub const LOCAL: Attribute = Attribute::one(5, "local", Kind::Nest(super::endpoint::ALL));
    pub const COMMANDS: Attribute = Attribute::one(6, "commands", Kind::Uint);
    pub const OUTSTANDING: Attribute = Attribute::one(7, "outstanding", Kind::U32(0, u32::MAX));
    pub const BYTES_SENT: Attribute = Attribute::one(8, "bytes_sent", Kind::Uint);
    pub const BYTES_RECEIVED: Attribute = Attribute::one(9, "bytes_received", Kind::Uint);
    pub const TCP: Attribute = Attribute::one(10, "tcp", Kind::Nest(super::tcp::ALL));
    pub const ERROR: Attribute = Attribute::one(11, "error", Kind::Nest(super::error::ALL));
    pub const LOGINS: Attribute = Attribute::one(12, "logins", Kind::Uint);
    pub const FAILURES: Attribute = Attribute::one(13, "failures", Kind::Uint);
    pub const RECOVERY_COUNTS: Attribute = Attribute::list(14, "recovery_counts", Kind::Uint);
    pub const LATENCY_COUNTS: Attribute = Attribute::list(15, "latency_counts", Kind::Uint);
    pub const LATENCY_SUM_US: Attribute = Attribute::one(16, "latency_sum_us", Kind::Uint);
    pub const IPSEC_CIPHER: Attribute = Attribute::one(17, "ipsec_cipher", Kind::Text(255));
    pub const POLLED: Attribute = Attribute::one(18, "polled", Kind::Flag);
    pub const ALL: &[Attribute] = &[
        ID,
        STATE,
        ROUTE,
        PEER,
        LOCAL,
        COMMANDS,
        OUTSTANDING,
        BYTES_SENT,
        BYTES_RECEIVED,
        TCP,
        ERROR,
        LOGINS,
        FAILURES,
        RECOVERY_COUNTS,
        LATENCY_COUNTS,
        LATENCY_SUM_US,
        IPSEC_CIPHER,
        POLLED,
    ];
}

pub mod departure {
    use super::{Attribute, Kind};

    pub const NAME: Attribute = Attribute::one(1, "name", Kind::Text(255));
    pub const MEANING: Attribute = Attribute::one(2, "meaning", Kind::Text(255));
    pub const COUNT: Attribute = Attribute::one(3, "count", Kind::Uint);
    pub const ALL: &[Attribute] = &[NAME, MEANING, COUNT];
}

pub mod withheld {
    use super::{Attribute, Kind};

    pub const NAME: Attribute = Attribute::one(1, "name", Kind::Text(255));
    pub const EFFECT: Attribute = Attribute::one(2, "effect", Kind::Text(255));
    pub const REASON: Attribute = Attribute::one(3, "reason", Kind::Text(255));
    pub const ALL: &[Attribute] = &[NAME, EFFECT, REASON];
}

pub mod session {
    use super::{Attribute, Kind};

    pub const ID: Attribute = Attribute::one(1, "id", Kind::U32(1, u32::MAX));
    pub const TARGET: Attribute = Attribute::one(2, "target", Kind::Text(223));
    pub const INITIATOR: Attribute = Attribute::one(3, "initiator", Kind::Text(223));
    pub const HOST: Attribute = Attribute::one(4, "host", Kind::Text(255));
    pub const PORTALS: Attribute = Attribute::list(5, "portals", Kind::Nest(super::endpoint::ALL));
    pub const ISID: Attribute = Attribute::one(6, "isid", Kind::Binary(6, 6));
    pub const INTERFACE: Attribute = Attribute::one(7, "interface", Kind::Text(15));
    pub const SOURCE: Attribute = Attribute::one(8, "source", Kind::Address(4, 16));
    pub const SETTINGS: Attribute = Attribute::one(9, "settings", Kind::Nest(super::settings::ALL));
    pub const CHAP: Attribute = Attribute::one(10, "chap", Kind::Nest(super::chap::ALL));
    pub const FIRST_LOGIN_TIMEOUT: Attribute =
        Attribute::one(11, "first_login_timeout", Kind::U32(0, 86400));
    pub const EXISTED: Attribute = Attribute::one(12, "existed", Kind::Flag);
    pub const FORCE: Attribute = Attribute::one(13, "force", Kind::Flag);
    pub const OWNER: Attribute = Attribute::one(14, "owner", Kind::Enum(0, &["iscsid", "kernel"]));
    pub const STATE: Attribute = Attribute::one(
        15,
        "state",
        Kind::Enum(
            0,
            &[
                "waiting",
                "connecting",
                "logging-in",
                "scanning",
                "logged-in",
                "logging-out",
                "removing",
            ],
        ),
    );
    pub const IO: Attribute =
        Attribute::one(16, "io", Kind::Enum(0, &["running", "blocked", "failing"]));
    pub const PEER: Attribute = Attribute::one(17, "peer", Kind::Nest(super::endpoint::ALL));
    pub const LOCAL: Attribute = Attribute::one(18, "local", Kind::Nest(super::endpoint::ALL));
    pub const NEGOTIATED: Attribute =
        Attribute::one(19, "negotiated", Kind::Nest(super::negotiated::ALL));
    pub const ERROR: Attribute = Attribute::one(20, "error", Kind::Nest(super::error::ALL));
    pub const STATISTICS: Attribute =
        Attribute::one(21, "statistics", Kind::Nest(super::statistics::ALL));
    pub const EVENT: Attribute = Attribute::one(
        22,
        "event",
        Kind::Enum(
            0,
            &[
                "created",
                "logged-in",
                "scanned",
                "redirected",
                "login-failed",
                "disconnected",
                "recovery-timed-out",
                "removed",
                "connection-up",
                "connection-down",
                "disk-replaced",
                "disk-returned",
                "adopted",
                "changed",
                "change-refused",
            ],
        ),
    );
    pub const ROUTES: Attribute = Attribute::list(23, "routes", Kind::Nest(super::route::ALL));
    pub const ROUTE: Attribute = Attribute::one(24, "route", Kind::Nest(super::route::ALL));
    pub const CONNECTION_ID: Attribute = Attribute::one(25, "connection_id", Kind::U32(0, 15));
    pub const CONNECTIONS: Attribute =
        Attribute::list(26, "connections", Kind::Nest(super::connection::ALL));
    pub const PLACEMENT: Attribute = Attribute::one(
        27,
        "placement",
        Kind::Enum(0, &["cpu", "round-robin", "least-bytes", "failover"]),
    );
    pub const TRANSPORT: Attribute =
        Attribute::one(28, "transport", Kind::Enum(0, &["tcp", "iser", "auto"]));
    pub const CARRIER: Attribute =
        Attribute::one(29, "carrier", Kind::Enum(0, &["tcp", "iser", "auto"]));
    pub const FALLBACK: Attribute = Attribute::one(30, "fallback", Kind::Nest(super::error::ALL));
    pub const PRODUCT: Attribute = Attribute::one(31, "product", Kind::Text(255));
    pub const DEPARTURES: Attribute =
        Attribute::list(32, "departures", Kind::Nest(super::departure::ALL));
    pub const WITHHELD: Attribute =
        Attribute::list(33, "withheld", Kind::Nest(super::withheld::ALL));
    pub const REPLACED_LUNS: Attribute = Attribute::list(34, "replaced_luns", Kind::Uint);
    pub const LUN: Attribute = Attribute::one(35, "lun", Kind::Uint);
    pub const IFACE: Attribute = Attribute::one(36, "iface", Kind::Text(64));
    pub const ROOT: Attribute = Attribute::one(37, "root", Kind::Flag);
    pub const MISSING_LUNS: Attribute = Attribute::list(38, "missing_luns", Kind::Uint);
    pub const CHANGE: Attribute = Attribute::one(
        39,
        "change",
        Kind::Enum(0, &["pending", "taken", "refused"]),
    );
    pub const CHANGE_ERROR: Attribute =
        Attribute::one(40, "change_error", Kind::Nest(super::error::ALL));
    pub const SOCKET: Attribute = Attribute::one(41, "socket", Kind::U32(0, u32::MAX));
    pub const REDIRECT_HOST: Attribute = Attribute::one(42, "redirect_host", Kind::Text(253));
    pub const ALL: &[Attribute] = &[
        ID,
        TARGET,
        INITIATOR,
        HOST,
        PORTALS,
        ISID,
        INTERFACE,
        SOURCE,
        SETTINGS,
        CHAP,
        FIRST_LOGIN_TIMEOUT,
        EXISTED,
        FORCE,
        OWNER,
        STATE,
        IO,
        PEER,
        LOCAL,
        NEGOTIATED,
        ERROR,
        STATISTICS,
        EVENT,
        ROUTES,
        ROUTE,
        CONNECTION_ID,
        CONNECTIONS,
        PLACEMENT,
        TRANSPORT,
        CARRIER,
        FALLBACK,
        PRODUCT,
        DEPARTURES,
        WITHHELD,
        REPLACED_LUNS,
        LUN,
        IFACE,
        ROOT,
        MISSING_LUNS,
        CHANGE,
        CHANGE_ERROR,
        SOCKET,
        REDIRECT_HOST,
    ];
}
