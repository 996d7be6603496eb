// SPDX-License-Identifier: GPL-2.0

//! This crate provides safe wrappers for the parts of the kernel that the `kernel` crate lacks:
//! SCSI hosts, the iSCSI transport class, TCP sockets, generic netlink, hashes and work queues.
//!
//! All of the module's `unsafe` code is here, and it is meant to be sound for any safe caller. It
//! knows nothing of the iSCSI protocol. As everywhere in kernel Rust, the types do not stop a
//! caller from sleeping in atomic context, so each function that may sleep says so.

pub mod atomic;
mod bindings;
pub mod compat;
pub mod crypto;
pub mod heap;
pub mod iscsi;
pub mod lock;
pub mod memory;
pub mod module;
pub mod net;
pub mod netlink;
pub mod reclaim;
pub mod scsi;
pub mod time;
pub mod trace;
pub mod work;

#[cfg(CONFIG_HIGHMEM)]
compile_error!("kernels with CONFIG_HIGHMEM are not supported: every page must have an address");

const __LOG_PREFIX: &[u8] = b"iscsi_tcp_rs\0";
