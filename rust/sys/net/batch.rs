// SPDX-License-Identifier: GPL-2.0

//! This module collects the bytes for one call of `sendmsg`.
//!
//! A batch is a list of page ranges, which TCP takes by reference. Large data stays in its own
//! pages. Anything else is copied once, into a page that is not written again while anybody refers
//! to it, just as TCP would have copied it. So headers and data leave in a single call.

mod scratch;

use crate::{
    bindings,
    memory::{Pages, Shared},
};
use kernel::{page::PAGE_SIZE, prelude::*};
use scratch::Scratch;

const PAGE: u32 = PAGE_SIZE as u32;
const MAX_RANGES: usize = 128;

/// Bounds the work for one batch, which a softirq may be doing.
const MAX_BYTES: u32 = 512 * 1024;

/// The batch takes no more bytes until it has been sent. If it is empty, memory is short.
pub struct NoRoom;

/// A growing list of bytes to send.
///
/// # Invariants
///
/// Each of `ranges` is not empty, has an offset below the page size, and owns a reference to each
/// page that it touches, all of which are fit for splicing. `length` is the sum of their lengths
/// and of what has not been taken from `scratch`, and `sent` is no greater. While there is any such
/// rest, `ranges` has room for one more.
pub struct Batch {
    ranges: KVec<bindings::bio_vec>,
    length: u32,
    sent: u32,
    is_watched: bool,
    scratch: Scratch,
}

// SAFETY: Page references can be used and dropped on any thread.
unsafe impl Send for Batch {}

impl Batch {
    /// Makes an empty batch. May sleep.
    pub fn new() -> Result<Self> {
        let ranges = KVec::with_capacity(MAX_RANGES, GFP_KERNEL)?;
        Ok(Self {
            ranges,
            length: 0,
            sent: 0,
            is_watched: false,
            scratch: Scratch::new(),
        })
    }

    /// Whether everything has been sent.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Makes the packets that will carry this batch count among the [`Packets`](super::Packets) of
    /// its stream, so that the caller can tell when the stack has let go of their pages.
    #[inline]
    pub fn watch(&mut self) {
        self.is_watched = true;
    }

    pub(super) fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// Appends a copy of `bytes`, all or nothing. They must be fewer than a page holds.
    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Result<(), NoRoom> {
        let length = u32::try_from(bytes.len())
            .ok()
            .filter(|&length| length <= PAGE)
            .ok_or(NoRoom)?;
        self.reserve(length)?;
        self.scratch.write(bytes.into());
        self.length = self.length.wrapping_add(length);
        Ok(())
    }

    /// Appends a copy of the first part of `bytes`, and returns its length. `crc` is advanced over
    /// the copy, so it fits what is sent even if the original changes.
    #[inline]
    pub fn push_copy(&mut self, bytes: Shared<'_>, crc: &mut Option<u32>) -> Result<u32, NoRoom> {
        self.reserve(1)?;
        let copy = self.scratch.write(bytes);
        if let Some(state) = crc {
            *state = copy.crc32c(*state);
        }
        self.length = self.length.wrapping_add(copy.len() as u32);
        Ok(copy.len() as u32)
    }

    /// Appends the first part of `pages`, and returns its length. It goes by reference unless
    /// `must_copy` is set or the network stack cannot take such pages. `crc` is advanced over it.
    #[inline]
    pub fn push_pages(
        &mut self,
        pages: &Pages<'_>,
        must_copy: bool,
        crc: &mut Option<u32>,
    ) -> Result<u32, NoRoom> {
        let mut taken = 0;
        if !must_copy {
            self.list_copies();
        }
        while taken < pages.len && !must_copy && self.has_room() {
            let position = pages.offset.wrapping_add(taken);
            let (page, offset) = (
                pages.page.wrapping_add((position / PAGE) as usize),
                position % PAGE,
            );
            // SAFETY: The page is one of `pages`, so it is live.
            if !unsafe { bindings::rs_sendpage_ok(page) } {
                break;
            }
            let length = PAGE.wrapping_sub(offset).min(pages.len.wrapping_sub(taken));
            // SAFETY: The page is live and fit for splicing, and the range lies within it. There is
            // room, and the copies are listed.
            unsafe { self.append(page, offset, length) };
            taken = taken.wrapping_add(length);
        }
        if taken == 0 {
            return self.push_copy(pages.bytes(), crc);
        }
        if let Some(state) = crc {
            *state = pages.bytes().take(taken as usize).crc32c(*state);
        }
        Ok(taken)
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.ranges.len() < MAX_RANGES && self.length < MAX_BYTES
    }

    /// Makes room for a copy of `length` bytes, which is at most a page.
    #[inline(always)]
    fn reserve(&mut self, length: u32) -> Result<(), NoRoom> {
        // Asking at the start of a batch lets the page be reused as soon as TCP is done with it.
        let goes_on = || self.scratch.has_rest() || (self.has_room() && !self.is_empty());
        match self.scratch.room() >= length && goes_on() {
            true => Ok(()),
            false => self.renew_scratch(length),
        }
    }

    #[inline(never)]
    fn renew_scratch(&mut self, length: u32) -> Result<(), NoRoom> {
        self.list_copies();
        (self.has_room() && self.scratch.renew(length))
            .then_some(())
            .ok_or(NoRoom)
    }

    /// Adds a range for the bytes that have been copied since the last range was added.
    fn list_copies(&mut self) {
        let Some(copies) = self.scratch.take() else {
            return;
        };
        let range = bindings::bio_vec {
            bv_page: copies.page.wrapping_add((copies.offset / PAGE) as usize),
            bv_len: copies.len,
            bv_offset: copies.offset % PAGE,
        };
        // There is room, by the invariant.
        if self.ranges.push_within_capacity(range).is_ok() {
            // SAFETY: `scratch` keeps the pages. INVARIANT: The range owns these references.
            for_each_page(&range, |page| unsafe { bindings::rs_get_page(page) });
        }
    }

    /// # Safety
    ///
    /// `page` must be live and fit for splicing, and the range must not be empty and lie within it.
    /// The batch must have room, and no copy that is not listed.
    #[inline]
    unsafe fn append(&mut self, page: *mut bindings::page, offset: u32, length: u32) {
        let continued = self.ranges.last_mut().filter(|last| {
            let end = last.bv_offset.wrapping_add(last.bv_len);
            last.bv_page.wrapping_add((end / PAGE) as usize) == page && end % PAGE == offset
        });
        let is_new_page = match continued {
            Some(last) => {
                last.bv_len = last.bv_len.wrapping_add(length);
                offset == 0
            }
            None => {
                let range = bindings::bio_vec {
                    bv_page: page,
                    bv_len: length,
                    bv_offset: offset,
                };
                if self.ranges.push_within_capacity(range).is_err() {
                    return;
                }
                true
            }
        };
        if is_new_page {
            // SAFETY: The page is live. INVARIANT: The range now owns this reference.
            unsafe { bindings::rs_get_page(page) };
        }
        self.length = self.length.wrapping_add(length);
    }

    /// Points `iter` at what has not been sent, and returns its length. The batch must not change
    /// while `iter` is in use.
    pub(super) fn unsent(&mut self, iter: &mut bindings::iov_iter) -> usize {
        self.list_copies();
        // SAFETY: The ranges are valid and hold `length` bytes, of which `sent` is a part.
        unsafe {
            bindings::iov_iter_bvec(
                iter,
                bindings::ITER_SOURCE,
                self.ranges.as_ptr(),
                self.ranges.len(),
                self.length as usize,
            );
            if self.sent > 0 {
                bindings::iov_iter_advance(iter, self.sent as usize);
            }
        }
        self.length.wrapping_sub(self.sent) as usize
    }

    pub(super) fn advance(&mut self, count: u32) {
        self.sent = self.sent.saturating_add(count);
        if self.sent >= self.length {
            self.clear();
        }
    }

    fn clear(&mut self) {
        self.scratch.take();
        for range in self.ranges.iter() {
            // SAFETY: The range owns a reference to each page that it touches, and is dropped
            // below.
            for_each_page(range, |page| unsafe { bindings::rs_put_page(page) });
        }
        self.ranges.clear();
        (self.length, self.sent, self.is_watched) = (0, 0, false);
    }
}

/// `range` is not empty.
#[inline(always)]
fn for_each_page(range: &bindings::bio_vec, mut visit: impl FnMut(*mut bindings::page)) {
    let pages = range.bv_offset.wrapping_add(range.bv_len).div_ceil(PAGE);
    (0..pages as usize).for_each(|index| visit(range.bv_page.wrapping_add(index)));
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.clear();
    }
}
