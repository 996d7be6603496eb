// SPDX-License-Identifier: GPL-2.0

//! This module reads a socket's receive queue in place, without copying it first.

use crate::{bindings, memory::Shared};
use core::{marker::PhantomData, mem::MaybeUninit};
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

/// The most contiguous pieces that one packet has, unless it is a list of packets.
const PIECES: usize = 18;

/// Takes the bytes of a receive queue.
pub trait Consumer {
    /// Takes what it wants from the front of a piece. Leaving any ends the reading.
    fn consume(&mut self, piece: &mut Shared<'_>);

    /// TCP is about to run, which can call the socket's handler.
    fn yield_to_tcp(&mut self);
}

/// What `tcp_read_sock` passes on to [`actor`].
struct Call<'a, C> {
    consumer: &'a mut C,
    is_stopped: bool,
}

impl Reader<'_> {
    /// How many of the bytes sent since the socket was attached the peer has acknowledged.
    #[inline]
    pub fn acked(&self) -> u64 {
        self.acked
    }

    /// Returns `None` while more data can come. Otherwise returns the errno of the socket, or zero
    /// if it has none.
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

    /// Offers the queued bytes, piece by piece. Any that are left stay queued, and this then
    /// returns false.
    #[inline]
    pub fn read<C: Consumer>(&mut self, consumer: &mut C) -> bool {
        let mut call = Call {
            consumer,
            is_stopped: false,
        };
        let mut descriptor = bindings::read_descriptor_t {
            count: 1,
            ..Default::default()
        };
        descriptor.arg.data = (&raw mut call).cast();
        // SAFETY: The socket is locked, and the descriptor points to the `Call` that `actor`
        // expects.
        unsafe { bindings::tcp_read_sock(self.sk, &mut descriptor, Some(actor::<C>)) };
        !call.is_stopped
    }
}

/// # Safety
///
/// For `tcp_read_sock` only, with a descriptor that points to a `Call<C>`.
unsafe extern "C" fn actor<C: Consumer>(
    descriptor: *mut bindings::read_descriptor_t,
    skb: *mut bindings::sk_buff,
    offset: c_uint,
    length: usize,
) -> c_int {
    // SAFETY: `read` has lent us its `Call`.
    let call = unsafe { &mut *(*descriptor).arg.data.cast::<Call<'_, C>>() };
    let mut pieces = MaybeUninit::<[bindings::kvec; PIECES]>::uninit();
    let (first, mut used) = (pieces.as_mut_ptr().cast::<bindings::kvec>(), 0);
    while used < length && !call.is_stopped {
        let start = offset.wrapping_add(used as c_uint);
        // SAFETY: `skb` is ours during the call, and `first` has room for that many.
        let count = unsafe { bindings::rs_skb_pieces(skb, start, first, PIECES as c_uint) };
        if count == 0 {
            break;
        }
        // SAFETY: The call has filled them in.
        for found in unsafe { core::slice::from_raw_parts(first, count as usize) } {
            let offered = found.iov_len.min(length.wrapping_sub(used));
            // SAFETY: The piece lasts as long as `skb`, and the consumer cannot keep it.
            let mut piece = unsafe { Shared::new(found.iov_base.cast(), offered) };
            call.consumer.consume(&mut piece);
            used = used.wrapping_add(offered.saturating_sub(piece.len()));
            if !piece.is_empty() {
                call.is_stopped = true;
                break;
            }
        }
    }
    call.consumer.yield_to_tcp();
    used as c_int
}
