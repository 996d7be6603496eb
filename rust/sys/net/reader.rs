// SPDX-License-Identifier: GPL-2.0

//! Reads a socket's receive queue in place.

use crate::{bindings, memory::Shared};
use core::{marker::PhantomData, mem::MaybeUninit, ptr};
use kernel::prelude::*;

/// The receive queue of a socket that is locked for `'a`. Its user must not sleep.
///
/// # Invariants
///
/// `sk` is a TCP socket whose lock the current context holds.
pub struct Reader<'a> {
    pub(super) sk: *mut bindings::sock,
    pub(super) acked: u64,
    pub(super) _lock: PhantomData<&'a mut ()>,
}

struct Call<F> {
    consume: F,
    is_stopped: bool,
}

impl Reader<'_> {
    /// How many of the bytes sent since the socket was attached the peer has acknowledged.
    #[inline]
    pub fn acked(&self) -> u64 {
        self.acked
    }

    /// Nothing while more data can come. Otherwise the socket's errno, or zero if it has none.
    #[inline]
    pub fn end(&self) -> Option<i32> {
        // SAFETY: The socket is live. `sk_err` can be cleared without the lock, hence `READ_ONCE`.
        let (state, error) = unsafe {
            (
                (&raw const (*self.sk).__sk_common.skc_state).read_volatile(),
                (&raw const (*self.sk).sk_err).read_volatile(),
            )
        };
        (u32::from(state) != bindings::TCP_ESTABLISHED).then_some(error)
    }

    /// Offers the queued bytes to `consume`, piece by piece. It takes what it wants from the front
    /// of a piece. If it leaves any, those stay queued, and this returns false.
    #[inline]
    pub fn read<F: FnMut(&mut Shared<'_>)>(&mut self, consume: F) -> bool {
        let mut call = Call {
            consume,
            is_stopped: false,
        };
        let mut descriptor = bindings::read_descriptor_t {
            count: 1,
            ..Default::default()
        };
        descriptor.arg.data = (&raw mut call).cast();
        // SAFETY: The socket is locked, and the descriptor points to the `Call` that `actor` expects.
        unsafe { bindings::tcp_read_sock(self.sk, &mut descriptor, Some(actor::<F>)) };
        !call.is_stopped
    }
}

/// # Safety
///
/// For `tcp_read_sock` only, with a descriptor that points to a `Call<F>`.
unsafe extern "C" fn actor<F: FnMut(&mut Shared<'_>)>(
    descriptor: *mut bindings::read_descriptor_t,
    skb: *mut bindings::sk_buff,
    offset: c_uint,
    length: usize,
) -> c_int {
    // SAFETY: `read` has lent us its `Call`.
    let call = unsafe { &mut *(*descriptor).arg.data.cast::<Call<F>>() };
    let mut state = MaybeUninit::<bindings::skb_seq_state>::uninit();
    // SAFETY: The range lies within `skb`, which is ours during the call.
    unsafe {
        bindings::skb_prepare_seq_read(
            skb,
            offset,
            offset.wrapping_add(length as c_uint),
            state.as_mut_ptr(),
        )
    };
    let mut used = 0;
    while used < length && !call.is_stopped {
        let mut start = ptr::null();
        // SAFETY: `state` was prepared above.
        let available =
            unsafe { bindings::skb_seq_read(used as c_uint, &mut start, state.as_mut_ptr()) };
        let offered = (available as usize).min(length.wrapping_sub(used));
        if offered == 0 {
            break;
        }
        // SAFETY: The piece stays mapped until the next call on `state`, and `consume` cannot keep it.
        let mut piece = unsafe { Shared::new(start, offered) };
        (call.consume)(&mut piece);
        used = used.wrapping_add(offered.saturating_sub(piece.len()));
        call.is_stopped = !piece.is_empty();
    }
    // SAFETY: `state` was prepared above, and is not used again.
    unsafe { bindings::skb_abort_seq_read(state.as_mut_ptr()) };
    used as c_int
}
