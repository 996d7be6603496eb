// SPDX-License-Identifier: GPL-2.0

//! Defines a session's settings. Each has the same name as a flag, as a key of a saved file and as
//! a netlink attribute.

use crate::{
    abi::{settings as id, Kind},
    word::Word,
};
use clap::{builder::BoolishValueParser, Args};
use proto::{iser::Transport, login::DigestChoice, placement::Placement};
use serde::{Deserialize, Serialize};
use serde_json::{json, Map, Value};
use std::str::FromStr;

/// A number in the range of the setting with this attribute.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Bounded<const ID: u16>(i64);

impl<const ID: u16> Bounded<ID> {
    pub fn get(self) -> i64 {
        self.0
    }
}

impl<const ID: u16> TryFrom<i64> for Bounded<ID> {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        let attribute = id::ALL.iter().find(|attribute| attribute.id == ID);
        let (min, max) = match attribute.map(|attribute| attribute.kind) {
            Some(Kind::U32(min, max)) => (min.into(), max.into()),
            Some(Kind::S32(min, max)) => (min.into(), max.into()),
            _ => return Err("this setting is not a number".into()),
        };
        (min..=max)
            .contains(&value)
            .then_some(Self(value))
            .ok_or(format!("{value} is not in the range {min} to {max}"))
    }
}

impl<const ID: u16> FromStr for Bounded<ID> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<i64>()
            .map_err(|_| "expected a whole number")?
            .try_into()
    }
}

pub type Connections = Bounded<{ id::CONNECTIONS.id }>;
pub type PollQueues = Bounded<{ id::POLL_QUEUES.id }>;
pub type Level = Bounded<{ id::ERL.id }>;

const ERL_HELP: &str =
    "The ErrorRecoveryLevel to offer, 0 to 2. LIO stays at 0 without --mended-target";
const MENDED_HELP: &str = "Lift the limits that the driver puts on LIO. One that is not mended can then crash or lose a write [default: the module's mended_targets]";

/// The settings that are given, as a JSON object.
pub fn given(settings: &impl Serialize) -> Map<String, Value> {
    let Value::Object(mut fields) = json!(settings) else {
        return Map::new();
    };
    fields.retain(|_, value| !value.is_null());
    fields
}

/// The settings that a policy can give iscsid's sessions.
// Not flattened into `Settings`, because serde could then not refuse a misspelt key.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, Args)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Settings")]
pub struct PolicySettings {
    /// How many connections to keep [default: one for each portal]
    #[arg(long, value_name = "COUNT")]
    pub connections: Option<Connections>,
    /// How many more to keep for io_uring's polled I/O, one for each polled queue [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub poll_queues: Option<PollQueues>,
    /// Which connection gets a new command [default: cpu]
    #[arg(long, value_name = "HOW", ignore_case = true)]
    pub placement: Option<Word<Placement>>,
    #[arg(long, value_name = "LEVEL", help = ERL_HELP)]
    pub erl: Option<Level>,
    /// DefaultTime2Retain, at level 2 [default: 20]
    #[arg(long, value_name = "SECONDS")]
    pub time_to_retain: Option<Bounded<{ id::TIME_TO_RETAIN.id }>>,
    #[arg(long, value_name = "yes|no", help = MENDED_HELP, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "yes", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub mended_target: Option<bool>,
    /// Send and take nothing that IPsec does not encrypt [default: no]
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "yes", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub require_ipsec: Option<bool>,
}

/// What is left out gets the driver's default.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, Args)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Checksum headers [default: allow]
    #[arg(long, value_name = "WHEN", ignore_case = true)]
    pub header_digest: Option<Word<DigestChoice>>,
    /// Checksum data, and have damaged PDUs sent again if the target can [default: allow]
    #[arg(long, value_name = "WHEN", ignore_case = true)]
    pub data_digest: Option<Word<DigestChoice>>,
    /// MaxRecvDataSegmentLength [default: 262144]
    #[arg(long, value_name = "BYTES")]
    pub max_recv_segment: Option<Bounded<{ id::MAX_RECV_SEGMENT.id }>>,
    /// FirstBurstLength [default: 262144, or 8192 over RDMA]
    #[arg(long, value_name = "BYTES")]
    pub first_burst: Option<Bounded<{ id::FIRST_BURST.id }>>,
    /// MaxBurstLength [default: 16776192]
    #[arg(long, value_name = "BYTES")]
    pub max_burst: Option<Bounded<{ id::MAX_BURST.id }>>,
    /// MaxOutstandingR2T [default: 1]
    #[arg(long, value_name = "COUNT")]
    pub max_r2t: Option<Bounded<{ id::MAX_R2T.id }>>,
    /// InitialR2T [default: no]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub initial_r2t: Option<bool>,
    /// ImmediateData [default: yes]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub immediate_data: Option<bool>,
    /// DefaultTime2Wait, which the target can raise [default: 0]
    #[arg(long, value_name = "SECONDS")]
    pub time_to_wait: Option<Bounded<{ id::TIME_TO_WAIT.id }>>,
    /// Commands at once in the session [default: 128]
    #[arg(long, value_name = "COUNT")]
    pub commands: Option<Bounded<{ id::COMMANDS.id }>>,
    /// Commands at once for each LUN [default: 128]
    #[arg(long, value_name = "COUNT")]
    pub queue_depth: Option<Bounded<{ id::QUEUE_DEPTH.id }>>,
    /// How long I/O waits for a new login, or -1 for no limit [default: 120]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    pub recovery_timeout: Option<Bounded<{ id::RECOVERY_TIMEOUT.id }>>,
    /// How long one login may take [default: 15]
    #[arg(long, value_name = "SECONDS")]
    pub login_timeout: Option<Bounded<{ id::LOGIN_TIMEOUT.id }>>,
    /// The silence before a ping, or 0 for no pings [default: 5]
    #[arg(long, value_name = "SECONDS")]
    pub ping_interval: Option<Bounded<{ id::PING_INTERVAL.id }>>,
    /// How long a ping may take [default: 5]
    #[arg(long, value_name = "SECONDS")]
    pub ping_timeout: Option<Bounded<{ id::PING_TIMEOUT.id }>>,
    /// How long an abort may take [default: 15]
    #[arg(long, value_name = "SECONDS")]
    pub abort_timeout: Option<Bounded<{ id::ABORT_TIMEOUT.id }>>,
    /// How long a LUN reset may take [default: 30]
    #[arg(long, value_name = "SECONDS")]
    pub lun_reset_timeout: Option<Bounded<{ id::LUN_RESET_TIMEOUT.id }>>,
    /// How long a target reset may take [default: 30]
    #[arg(long, value_name = "SECONDS")]
    pub target_reset_timeout: Option<Bounded<{ id::TARGET_RESET_TIMEOUT.id }>>,
    /// Look for LUNs [default: yes]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub scan: Option<bool>,
    /// How many connections to keep [default: one for each portal]
    #[arg(long, value_name = "COUNT")]
    pub connections: Option<Connections>,
    /// How many more to keep for io_uring's polled I/O, one for each polled queue [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub poll_queues: Option<PollQueues>,
    /// Which connection gets a new command [default: cpu]
    #[arg(long, value_name = "HOW", ignore_case = true)]
    pub placement: Option<Word<Placement>>,
    #[arg(long, value_name = "LEVEL", help = ERL_HELP)]
    pub erl: Option<Level>,
    /// DefaultTime2Retain, at level 2 [default: 20]
    #[arg(long, value_name = "SECONDS")]
    pub time_to_retain: Option<Bounded<{ id::TIME_TO_RETAIN.id }>>,
    /// What carries the session. With iser or auto: no --interface, and at most 512 --commands [default: tcp]
    #[arg(long, value_name = "WHICH", ignore_case = true)]
    pub transport: Option<Word<Transport>>,
    #[arg(long, value_name = "yes|no", help = MENDED_HELP, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "yes", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub mended_target: Option<bool>,
    /// Send and take nothing that IPsec does not encrypt [default: no]
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "yes", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub require_ipsec: Option<bool>,
}

impl Settings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These settings, and those of `base` where these have none.
    pub fn over(self, base: Self) -> Self {
        macro_rules! merged {
            ($($field:ident)*) => { Self { $($field: self.$field.or(base.$field),)* } };
        }
        merged!(header_digest data_digest max_recv_segment first_burst max_burst max_r2t initial_r2t
            immediate_data time_to_wait commands queue_depth recovery_timeout login_timeout
            ping_interval ping_timeout abort_timeout lun_reset_timeout target_reset_timeout scan
            connections poll_queues placement erl time_to_retain transport mended_target
            require_ipsec)
    }
}
