// SPDX-License-Identifier: GPL-2.0

//! This module writes the attributes of a netlink reply or event.

use crate::{bindings, compat::EMSGSIZE};
use core::ptr::{self, NonNull};
use kernel::{error::to_result, prelude::*};

const NESTED: c_int = 0x8000;

/// A message that is being written. Each method fails with `EMSGSIZE` when there is no room.
///
/// # Invariants
///
/// `skb` is linear, and nobody else uses it while this exists.
pub struct GenlMessage {
    skb: NonNull<bindings::sk_buff>,
}

/// The headers of a message: its family, its recipient and its command.
pub(super) struct Envelope {
    pub(super) family: *const bindings::genl_family,
    pub(super) port: u32,
    pub(super) sequence: u32,
    pub(super) flags: c_int,
    pub(super) command: u8,
}

impl Envelope {
    /// Appends a message to `skb`, whole or not at all.
    ///
    /// # Safety
    ///
    /// `skb` must be linear and the caller's alone, and the family must be registered.
    pub(super) unsafe fn append<R, E: From<Error>>(
        &self,
        skb: NonNull<bindings::sk_buff>,
        write: impl FnOnce(&GenlMessage) -> Result<R, E>,
    ) -> Result<R, E> {
        let raw = skb.as_ptr();
        // SAFETY: By the caller's guarantee.
        let header = unsafe {
            bindings::genlmsg_put(
                raw,
                self.port,
                self.sequence,
                self.family,
                self.flags,
                self.command,
            )
        };
        if header.is_null() {
            return Err(EMSGSIZE.into());
        }
        // INVARIANT: By the caller's guarantee. `write` cannot keep the message.
        let result = write(&GenlMessage { skb });
        // SAFETY: `header` is that of the last message in `skb`.
        unsafe { bindings::rs_genlmsg_finish(raw, header, result.is_ok()) };
        result
    }
}

impl GenlMessage {
    /// Appends bytes.
    pub fn bytes(&self, id: impl Into<u16>, bytes: &[u8]) -> Result {
        self.padded(id.into(), bytes, 0)
    }

    /// Appends a string, and its terminator.
    pub fn text(&self, id: impl Into<u16>, text: &[u8]) -> Result {
        self.padded(id.into(), text, 1)
    }

    fn padded(&self, id: u16, bytes: &[u8], zeros: usize) -> Result {
        let length = i16::try_from(bytes.len().saturating_add(zeros)).map_err(|_| EMSGSIZE)?;
        // SAFETY: The buffer is ours by the invariant.
        let attribute =
            unsafe { bindings::nla_reserve(self.skb.as_ptr(), id.into(), length.into()) };
        if attribute.is_null() {
            return Err(EMSGSIZE);
        }
        // SAFETY: The payload follows the attribute's header, and has room for both parts.
        unsafe {
            let payload = attribute.add(1).cast::<u8>();
            ptr::copy_nonoverlapping(bytes.as_ptr(), payload, bytes.len());
            payload.add(bytes.len()).write_bytes(0, zeros);
        }
        Ok(())
    }

    /// Appends a flag, if it is set.
    pub fn flag(&self, id: impl Into<u16>, is_set: bool) -> Result {
        if is_set {
            self.bytes(id, &[])
        } else {
            Ok(())
        }
    }

    /// Appends a number.
    pub fn u32(&self, id: impl Into<u16>, value: u32) -> Result {
        self.bytes(id, &value.to_ne_bytes())
    }

    /// Appends a number, in four bytes if it fits and otherwise in eight.
    pub fn uint(&self, id: impl Into<u16>, value: u64) -> Result {
        match u32::try_from(value) {
            Ok(value) => self.u32(id, value),
            Err(_) => self.bytes(id, &value.to_ne_bytes()),
        }
    }

    /// Appends a nest with what `write` appends.
    pub fn nest(&self, id: impl Into<u16>, write: impl FnOnce() -> Result) -> Result {
        // SAFETY: The buffer is ours by the invariant.
        let start =
            unsafe { bindings::nla_reserve(self.skb.as_ptr(), c_int::from(id.into()) | NESTED, 0) };
        if start.is_null() {
            return Err(EMSGSIZE);
        }
        let result = write();
        // SAFETY: `start` lies in the buffer, which has only grown since.
        to_result(unsafe { bindings::rs_nla_nest_end(self.skb.as_ptr(), start) }).and(result)
    }
}
