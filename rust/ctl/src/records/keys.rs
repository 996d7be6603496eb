// SPDX-License-Identifier: GPL-2.0

//! Lists the keys of each kind of record in the order in which iscsiadm prints them, with their
//! defaults and the values that they take.

pub const TARGET: &str = "node.name";
pub const PORTAL_GROUP: &str = "node.tpgt";
pub const ADDRESS: &str = "node.conn[0].address";
pub const PORT: &str = "node.conn[0].port";
pub const STARTUP: &str = "node.startup";
pub const CONNECTION_STARTUP: &str = "node.conn[0].startup";
pub const LEADING_LOGIN: &str = "node.leading_login";
pub const SESSIONS: &str = "node.session.nr_sessions";
pub const LOGIN_RETRIES: &str = "node.session.initial_login_retry_max";
pub const LOGIN_TIMEOUT: &str = "node.conn[0].timeo.login_timeout";
pub const CHAP_ALGORITHMS: &str = "node.session.auth.chap_algs";
/// Only one release of open-iscsi knows this key, and the others find a file invalid that has it.
pub const LOG_FREQUENCY: &str = "node.session.conn_reopen_log_freq";
pub const SOURCE_TYPE: &str = "node.discovery_type";
pub const SOURCE_ADDRESS: &str = "node.discovery_address";
pub const SOURCE_PORT: &str = "node.discovery_port";
pub const IFACE_NAME: &str = "iface.iscsi_ifacename";
pub const TRANSPORT: &str = "iface.transport_name";
pub const DISCOVERY_ADDRESS: &str = "discovery.sendtargets.address";
pub const DISCOVERY_PORT: &str = "discovery.sendtargets.port";
pub const DISCOVERY_RETRIES: &str = "discovery.sendtargets.reopen_max";
pub const DISCOVERY_LOGIN_TIMEOUT: &str = "discovery.sendtargets.timeo.login_timeout";
pub const DISCOVERY_ACTIVE_TIMEOUT: &str = "discovery.sendtargets.timeo.active_timeout";
pub const DISCOVERY_DAEMON: &str = "discovery.sendtargets.use_discoveryd";

/// The values of [`SOURCE_TYPE`].
pub const BY_SEND_TARGETS: &str = "send_targets";
pub const BY_ISNS: &str = "isns";
pub const BY_HAND: &str = "static";
pub const BY_FIRMWARE: &str = "fw";

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Text,
    Number,
    OneOf(&'static [&'static str]),
    /// Several of these, with commas between them.
    SomeOf(&'static [&'static str]),
    Secret,
    /// A secret in hexadecimal. open-iscsi has no such keys, so they are listed only when they are set.
    HexSecret,
    /// The record is found by this key, so it cannot change.
    Fixed,
}

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub default: &'static str,
    pub values: Values,
}

/// Whether a session is less protected if this line of a file is passed over.
pub fn bears_on_safety(line: &str) -> bool {
    line.contains(".auth.") || line.contains("Digest")
}

/// The keys of one kind of record.
pub type Schema = &'static [&'static [Key]];

const fn key(name: &'static str, default: &'static str, values: Values) -> Key {
    Key {
        name,
        default,
        values,
    }
}

const fn text(name: &'static str, default: &'static str) -> Key {
    key(name, default, Values::Text)
}

const fn number(name: &'static str, default: &'static str) -> Key {
    key(name, default, Values::Number)
}

const fn fixed(name: &'static str, default: &'static str) -> Key {
    key(name, default, Values::Fixed)
}

const fn secret(name: &'static str) -> Key {
    key(name, "", Values::Secret)
}

const fn hex_secret(name: &'static str) -> Key {
    key(name, "", Values::HexSecret)
}

/// The key of a secret in its other form: hexadecimal for text, and text for hexadecimal.
pub fn other_form(secret: &str) -> String {
    secret
        .strip_suffix("_hex")
        .map_or_else(|| format!("{secret}_hex"), Into::into)
}

/// The first word is the default.
const fn choice(name: &'static str, words: &'static [&'static str]) -> Key {
    key(name, words[0], Values::OneOf(words))
}

const OFF: &[&str] = &["No", "Yes"];
const ON: &[&str] = &["Yes", "No"];
const STARTUPS: &[&str] = &["manual", "automatic", "onboot"];
const METHODS: &[&str] = &["None", "CHAP"];
const DIGESTS: &[&str] = &["None", "CRC32C", "CRC32C,None", "None,CRC32C"];
const ALGORITHMS: Key = key(
    CHAP_ALGORITHMS,
    "MD5",
    Values::SomeOf(&["MD5", "SHA1", "SHA256", "SHA3-256"]),
);

/// Only the name, the transport, the initiator's name and the binding concern a software initiator.
/// The others configure offload cards, and programs copy them from one iface to another.
const IFACE_KEYS: &[Key] = &[
    fixed(IFACE_NAME, "default"),
    text("iface.net_ifacename", ""),
    text("iface.ipaddress", ""),
    number("iface.prefix_len", "0"),
    text("iface.hwaddress", ""),
    text(TRANSPORT, "tcp"),
    text("iface.initiatorname", ""),
    text("iface.state", ""),
    number("iface.vlan_id", "0"),
    number("iface.vlan_priority", "0"),
    text("iface.vlan_state", ""),
    number("iface.iface_num", "0"),
    number("iface.mtu", "0"),
    number("iface.port", "0"),
    text("iface.bootproto", ""),
    text("iface.subnet_mask", ""),
    text("iface.gateway", ""),
    text("iface.dhcp_alt_client_id_state", ""),
    text("iface.dhcp_alt_client_id", ""),
    text("iface.dhcp_dns", ""),
    text("iface.dhcp_learn_iqn", ""),
    text("iface.dhcp_req_vendor_id_state", ""),
    text("iface.dhcp_vendor_id_state", ""),
    text("iface.dhcp_vendor_id", ""),
    text("iface.dhcp_slp_da", ""),
    text("iface.fragmentation", ""),
    text("iface.gratuitous_arp", ""),
    text("iface.incoming_forwarding", ""),
    text("iface.tos_state", ""),
    number("iface.tos", "0"),
    number("iface.ttl", "0"),
    text("iface.delayed_ack", ""),
    text("iface.tcp_nagle", ""),
    text("iface.tcp_wsf_state", ""),
    number("iface.tcp_wsf", "0"),
    number("iface.tcp_timer_scale", "0"),
    text("iface.tcp_timestamp", ""),
    text("iface.redirect", ""),
    number("iface.def_task_mgmt_timeout", "0"),
    text("iface.header_digest", ""),
    text("iface.data_digest", ""),
    text("iface.immediate_data", ""),
    text("iface.initial_r2t", ""),
    text("iface.data_seq_inorder", ""),
    text("iface.data_pdu_inorder", ""),
    number("iface.erl", "0"),
    number("iface.max_receive_data_len", "0"),
    number("iface.first_burst_len", "0"),
    number("iface.max_outstanding_r2t", "0"),
    number("iface.max_burst_len", "0"),
    text("iface.chap_auth", ""),
    text("iface.bidi_chap", ""),
    text("iface.strict_login_compliance", ""),
    text("iface.discovery_auth", ""),
    text("iface.discovery_logout", ""),
];

pub const IFACE: Schema = &[IFACE_KEYS];

pub const NODE: Schema = &[
    &[
        fixed(TARGET, ""),
        fixed(PORTAL_GROUP, "-1"),
        choice(STARTUP, STARTUPS),
        choice(LEADING_LOGIN, OFF),
    ],
    IFACE_KEYS,
    &[
        fixed(SOURCE_ADDRESS, ""),
        fixed(SOURCE_PORT, "0"),
        fixed(SOURCE_TYPE, BY_HAND),
        number("node.session.initial_cmdsn", "0"),
        number(LOGIN_RETRIES, "4"),
        number("node.session.xmit_thread_priority", "0"),
        number("node.session.cmds_max", "128"),
        number("node.session.queue_depth", "32"),
        number(SESSIONS, "1"),
        choice("node.session.auth.authmethod", METHODS),
        text("node.session.auth.username", ""),
        secret("node.session.auth.password"),
        hex_secret("node.session.auth.password_hex"),
        text("node.session.auth.username_in", ""),
        secret("node.session.auth.password_in"),
        hex_secret("node.session.auth.password_in_hex"),
        ALGORITHMS,
        number("node.session.timeo.replacement_timeout", "120"),
        number("node.session.err_timeo.abort_timeout", "15"),
        number("node.session.err_timeo.lu_reset_timeout", "30"),
        number("node.session.err_timeo.tgt_reset_timeout", "30"),
        number("node.session.err_timeo.host_reset_timeout", "60"),
        choice("node.session.iscsi.FastAbort", ON),
        choice("node.session.iscsi.InitialR2T", OFF),
        choice("node.session.iscsi.ImmediateData", ON),
        number("node.session.iscsi.FirstBurstLength", "262144"),
        number("node.session.iscsi.MaxBurstLength", "16776192"),
        number("node.session.iscsi.DefaultTime2Retain", "0"),
        number("node.session.iscsi.DefaultTime2Wait", "2"),
        number("node.session.iscsi.MaxConnections", "1"),
        number("node.session.iscsi.MaxOutstandingR2T", "1"),
        number("node.session.iscsi.ERL", "0"),
        choice("node.session.scan", &["auto", "manual"]),
        number("node.session.reopen_max", "0"),
        number(LOG_FREQUENCY, "1"),
        fixed(ADDRESS, ""),
        fixed(PORT, "3260"),
        choice(CONNECTION_STARTUP, STARTUPS),
        number("node.conn[0].tcp.window_size", "524288"),
        number("node.conn[0].tcp.type_of_service", "0"),
        number("node.conn[0].timeo.logout_timeout", "15"),
        number(LOGIN_TIMEOUT, "30"),
        number("node.conn[0].timeo.auth_timeout", "45"),
        number("node.conn[0].timeo.noop_out_interval", "5"),
        number("node.conn[0].timeo.noop_out_timeout", "5"),
        number("node.conn[0].iscsi.MaxXmitDataSegmentLength", "0"),
        number("node.conn[0].iscsi.MaxRecvDataSegmentLength", "262144"),
        choice("node.conn[0].iscsi.HeaderDigest", DIGESTS),
        choice("node.conn[0].iscsi.DataDigest", DIGESTS),
        choice("node.conn[0].iscsi.IFMarker", OFF),
        choice("node.conn[0].iscsi.OFMarker", OFF),
    ],
];

pub const DISCOVERY: Schema = &[&[
    choice("discovery.startup", &["manual", "automatic"]),
    fixed("discovery.type", "sendtargets"),
    fixed(DISCOVERY_ADDRESS, ""),
    fixed(DISCOVERY_PORT, "3260"),
    choice("discovery.sendtargets.auth.authmethod", METHODS),
    text("discovery.sendtargets.auth.username", ""),
    secret("discovery.sendtargets.auth.password"),
    hex_secret("discovery.sendtargets.auth.password_hex"),
    text("discovery.sendtargets.auth.username_in", ""),
    secret("discovery.sendtargets.auth.password_in"),
    hex_secret("discovery.sendtargets.auth.password_in_hex"),
    ALGORITHMS,
    number(DISCOVERY_LOGIN_TIMEOUT, "15"),
    choice(DISCOVERY_DAEMON, OFF),
    number("discovery.sendtargets.discoveryd_poll_inval", "30"),
    number(DISCOVERY_RETRIES, "5"),
    number("discovery.sendtargets.timeo.auth_timeout", "45"),
    number(DISCOVERY_ACTIVE_TIMEOUT, "30"),
    number(
        "discovery.sendtargets.iscsi.MaxRecvDataSegmentLength",
        "32768",
    ),
]];
