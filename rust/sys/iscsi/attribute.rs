// SPDX-License-Identifier: GPL-2.0

//! This module names the class's parameters, which iscsid sets and sysfs shows.

use crate::bindings;

macro_rules! attributes {
    (session: { $($name:ident = $number:ident,)* } host: { $($host_name:ident = $host_number:ident,)* }) => {
        /// A parameter of a session, its connection or its host. Each has a file in sysfs.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Attribute {
            $(#[doc = concat!("`", stringify!($number), "`.")] $name,)*
            $(#[doc = concat!("`", stringify!($host_number), "`.")] $host_name,)*
        }

        impl Attribute {
            /// The name in `iscsi_if.h`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($number),)*
                    $(Self::$host_name => stringify!($host_number),)*
                }
            }

            pub(super) fn of_session(number: bindings::iscsi_param) -> Option<Self> {
                match number {
                    $(bindings::$number => Some(Self::$name),)*
                    _ => None,
                }
            }

            pub(super) fn of_host(number: bindings::iscsi_host_param) -> Option<Self> {
                match number {
                    $(bindings::$host_number => Some(Self::$host_name),)*
                    _ => None,
                }
            }
        }
    };
}

attributes! {
    session: {
        MaxRecvSegment = ISCSI_PARAM_MAX_RECV_DLENGTH,
        MaxSendSegment = ISCSI_PARAM_MAX_XMIT_DLENGTH,
        HeaderDigest = ISCSI_PARAM_HDRDGST_EN,
        DataDigest = ISCSI_PARAM_DATADGST_EN,
        InitialR2t = ISCSI_PARAM_INITIAL_R2T_EN,
        MaxR2t = ISCSI_PARAM_MAX_R2T,
        ImmediateData = ISCSI_PARAM_IMM_DATA_EN,
        FirstBurst = ISCSI_PARAM_FIRST_BURST,
        MaxBurst = ISCSI_PARAM_MAX_BURST,
        PdusInOrder = ISCSI_PARAM_PDU_INORDER_EN,
        SequencesInOrder = ISCSI_PARAM_DATASEQ_INORDER_EN,
        RecoveryLevel = ISCSI_PARAM_ERL,
        ExpStatSn = ISCSI_PARAM_EXP_STATSN,
        TargetName = ISCSI_PARAM_TARGET_NAME,
        PortalGroup = ISCSI_PARAM_TPGT,
        PersistentAddress = ISCSI_PARAM_PERSISTENT_ADDRESS,
        PersistentPort = ISCSI_PARAM_PERSISTENT_PORT,
        PeerAddress = ISCSI_PARAM_CONN_ADDRESS,
        PeerPort = ISCSI_PARAM_CONN_PORT,
        LocalPort = ISCSI_PARAM_LOCAL_PORT,
        Username = ISCSI_PARAM_USERNAME,
        UsernameIn = ISCSI_PARAM_USERNAME_IN,
        Password = ISCSI_PARAM_PASSWORD,
        PasswordIn = ISCSI_PARAM_PASSWORD_IN,
        FastAbort = ISCSI_PARAM_FAST_ABORT,
        AbortTimeout = ISCSI_PARAM_ABORT_TMO,
        UnitResetTimeout = ISCSI_PARAM_LU_RESET_TMO,
        TargetResetTimeout = ISCSI_PARAM_TGT_RESET_TMO,
        PingTimeout = ISCSI_PARAM_PING_TMO,
        PingInterval = ISCSI_PARAM_RECV_TMO,
        IfaceName = ISCSI_PARAM_IFACE_NAME,
        InitiatorName = ISCSI_PARAM_INITIATOR_NAME,
    }
    host: {
        HostNetdev = ISCSI_HOST_PARAM_NETDEV_NAME,
        HostHardwareAddress = ISCSI_HOST_PARAM_HWADDRESS,
        HostAddress = ISCSI_HOST_PARAM_IPADDRESS,
        HostInitiatorName = ISCSI_HOST_PARAM_INITIATOR_NAME,
    }
}
