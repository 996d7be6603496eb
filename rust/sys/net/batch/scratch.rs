// SPDX-License-Identifier: GPL-2.0

//! This module manages the pages into which a batch copies headers and short data. TCP refers to
//! them until the peer has acknowledged their bytes, so they cannot be reused at once.

use crate::{
    bindings::{self, page_frag},
    memory::{Pages, Shared},
};
use core::{marker::PhantomData, mem};

/// The size that `skb_page_frag_refill` asks for. It takes a single page if that is larger, or if
/// memory is short.
const FULL_SIZE: u32 = 32768;

/// How many pages of the full size are kept to be used again. The allocator may zero a new one,
/// which costs as much as filling it.
const SPARES: usize = 7;

/// # Invariants
///
/// `current` and each of `spares` is empty, or owns a reference to its page, of which the part from
/// its offset on is ours to write. `address` is that of `current`'s page, if there is one. `taken`
/// is no greater than `current`'s offset.
pub(super) struct Scratch {
    current: page_frag,
    address: *mut u8,
    taken: u32,
    spares: [page_frag; SPARES],
}

impl Scratch {
    pub(super) fn new() -> Self {
        Self {
            current: Default::default(),
            address: core::ptr::null_mut(),
            taken: 0,
            spares: Default::default(),
        }
    }

    /// How many bytes fit before the next [`Self::renew`].
    #[inline]
    pub(super) fn room(&self) -> u32 {
        self.current.size.saturating_sub(self.current.offset)
    }

    /// Whether there is something to [take](Self::take).
    #[inline]
    pub(super) fn has_rest(&self) -> bool {
        self.taken < self.current.offset
    }

    /// Copies `bytes`, which must fit, and returns the copy. What does not fit is left out.
    #[inline(always)]
    pub(super) fn write(&mut self, mut bytes: Shared<'_>) -> Shared<'_> {
        let bytes = bytes.take(self.room() as usize);
        if bytes.is_empty() {
            return [].as_slice().into();
        }
        let place = self.address.wrapping_add(self.current.offset as usize);
        self.current.offset = self.current.offset.wrapping_add(bytes.len() as u32);
        // SAFETY: There was room, so there is a page. This part of it was ours to write, and it is
        // kept for as long as `self` is borrowed.
        unsafe {
            bytes.copy_to(place);
            Shared::new(place, bytes.len())
        }
    }

    /// What has been written since the last call. It is fit for splicing, and does not change while
    /// anybody has a reference to one of its pages.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Pages<'_>> {
        let offset = mem::replace(&mut self.taken, self.current.offset);
        // INVARIANT: The range lies in a page from the page allocator, which is contiguous.
        (offset < self.taken).then(|| Pages {
            page: self.current.page,
            offset,
            len: self.taken.wrapping_sub(offset),
            _buffer: PhantomData,
        })
    }

    /// Makes room for `length` bytes, at most a page's, unless memory is short. It starts the page
    /// anew if nobody else refers to it, and forgets what has not been taken.
    pub(super) fn renew(&mut self, length: u32) -> bool {
        if self.room() < length && !is_idle(&self.current) {
            self.trade_for_spare();
        }
        let flags = bindings::RS_GFP_SOCKET | bindings::RS_GFP_NOWARN;
        // SAFETY: `current` is valid by the invariant, which the call keeps when it succeeds.
        let is_renewed =
            unsafe { bindings::skb_page_frag_refill(length, &mut self.current, flags) };
        if is_renewed {
            // SAFETY: There is a page now.
            self.address = unsafe { bindings::rs_page_address(self.current.page) }.cast();
        } else {
            // INVARIANT: A failed call has dropped the old page.
            self.current = Default::default();
        }
        self.taken = self.current.offset;
        is_renewed
    }

    /// Swaps the current page for an idle spare, or else keeps it as a spare. A page that is not
    /// worth keeping is released, here or by the refill that follows.
    fn trade_for_spare(&mut self) {
        let is_kept = is_worth_keeping(&self.current);
        if let Some(spare) = self.spares.iter_mut().find(|spare| is_idle(spare)) {
            mem::swap(spare, &mut self.current);
            if !is_kept {
                release(spare);
            }
        } else if is_kept {
            if let Some(spare) = self.spares.iter_mut().find(|spare| spare.page.is_null()) {
                mem::swap(spare, &mut self.current);
            }
        }
    }
}

// Each of these takes one of a `Scratch`'s own fragments.

/// Whether it has a page, and nobody else refers to that.
fn is_idle(fragment: &page_frag) -> bool {
    // SAFETY: By the invariant of `Scratch`, the page is live.
    !fragment.page.is_null() && unsafe { bindings::rs_page_ref_count(fragment.page) } == 1
}

/// Whether the page may become a spare. A small page, or one from the reserves, was only taken
/// because memory was short, and should be given back.
fn is_worth_keeping(fragment: &page_frag) -> bool {
    !fragment.page.is_null()
        && fragment.size >= FULL_SIZE
        // SAFETY: By the invariant of `Scratch`, the page is live.
        && !unsafe { bindings::rs_page_is_pfmemalloc(fragment.page) }
}

fn release(fragment: &mut page_frag) {
    let page = mem::take(fragment).page;
    if !page.is_null() {
        // SAFETY: By the invariant of `Scratch`, the fragment owned a reference. It is empty now.
        unsafe { bindings::rs_put_page(page) };
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.spares.iter_mut().for_each(release);
        release(&mut self.current);
    }
}
