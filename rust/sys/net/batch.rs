// SPDX-License-Identifier: GPL-2.0

//! Bytes for one call of `sendmsg`.
//!
//! A batch is a list of page ranges, which TCP takes by reference. Large data stays in its own
//! pages. Anything else is copied once, into a page that is not written again while anybody refers
//! to it, just as TCP would have copied it. So headers and data leave in a single call.

use crate::{
    bindings,
    memory::{Pages, Shared},
};
use kernel::{page::PAGE_SIZE, prelude::*};

const PAGE: u32 = PAGE_SIZE as u32;
const MAX_RANGES: usize = 128;

/// Bounds the work for one batch, which a softirq may be doing.
const MAX_BYTES: u32 = 512 * 1024;

/// A batch takes no more until it has been sent. If it is empty, memory is short.
pub struct NoRoom;

/// A growing list of bytes to send.
///
/// # Invariants
///
/// Each of `ranges` is not empty, has an offset below the page size, and owns a reference to each
/// page that it touches, all of which are fit for splicing. `length` is the sum of their lengths,
/// and `sent` is no greater. `scratch` is empty or owns a reference to its page, of which the part
/// from its offset on is ours to write.
pub struct Batch {
    ranges: KVec<bindings::bio_vec>,
    length: u32,
    sent: u32,
    scratch: bindings::page_frag,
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
            scratch: Default::default(),
        })
    }

    /// Whether everything has been sent.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Appends a copy of `bytes`, all or nothing. They must be fewer than a page holds.
    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Result<(), NoRoom> {
        let length = u32::try_from(bytes.len())
            .ok()
            .filter(|&length| length <= PAGE)
            .ok_or(NoRoom)?;
        if !self.push_within_page(bytes, length) {
            self.reserve(length, 2)?;
            self.copy(bytes.into(), &mut None);
        }
        Ok(())
    }

    /// The usual case of [`Self::push_bytes`]: a batch has begun, and the scratch page has room
    /// before its next page boundary.
    #[inline(always)]
    fn push_within_page(&mut self, bytes: &[u8], length: u32) -> bool {
        let (page, start) = (self.scratch.page, self.scratch.offset);
        let (used, index) = (start % PAGE, (start / PAGE) as usize);
        let fits = used != 0
            && length != 0
            && used.wrapping_add(length) <= PAGE
            && !self.is_empty()
            && self.has_room(1);
        if fits {
            // SAFETY: An empty `scratch` has no offset. So there is a scratch page, which came from
            // the page allocator, has whole pages, and is ours to write from `start` on.
            unsafe {
                let place = bindings::rs_page_address(page)
                    .cast::<u8>()
                    .add(start as usize);
                place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                self.append(page.wrapping_add(index), used, length);
            }
            self.scratch.offset = start.wrapping_add(length);
        }
        fits
    }

    /// Appends a copy of the first part of `bytes`, and returns its length. `crc` is advanced over
    /// the copy, so it fits what is sent even if the original changes.
    pub fn push_copy(
        &mut self,
        mut bytes: Shared<'_>,
        crc: &mut Option<u32>,
    ) -> Result<u32, NoRoom> {
        self.reserve(1, 2)?;
        let room = self
            .scratch
            .size
            .wrapping_sub(self.scratch.offset)
            .min(PAGE);
        Ok(self.copy(bytes.take(room as usize), crc))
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
        while taken < pages.len && !must_copy && self.has_room(1) {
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
            // SAFETY: The page is live and fit for splicing, and the range lies within it.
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
    fn has_room(&self, ranges: usize) -> bool {
        self.ranges.len() <= MAX_RANGES.saturating_sub(ranges) && self.length < MAX_BYTES
    }

    /// Makes room for `length` bytes of scratch, which is at most a page, and for `ranges` ranges.
    #[inline]
    fn reserve(&mut self, length: u32, ranges: usize) -> Result<(), NoRoom> {
        if !self.has_room(ranges) {
            return Err(NoRoom);
        }
        let room = self.scratch.size.saturating_sub(self.scratch.offset);
        // Asking at the start of a batch lets the page be reused as soon as TCP is done with it.
        if room >= length && !self.is_empty() {
            return Ok(());
        }
        let flags = bindings::RS_GFP_SOCKET | bindings::RS_GFP_NOWARN;
        // SAFETY: `scratch` is valid by the invariant, which the call keeps when it succeeds.
        if unsafe { bindings::skb_page_frag_refill(length.max(1), &mut self.scratch, flags) } {
            return Ok(());
        }
        // INVARIANT: A failed call has dropped the old page.
        self.scratch = Default::default();
        Err(NoRoom)
    }

    /// Appends as much of `bytes` as the scratch page has room for, and returns that length.
    #[inline(always)]
    fn copy(&mut self, mut bytes: Shared<'_>, crc: &mut Option<u32>) -> u32 {
        let (page, start) = (self.scratch.page, self.scratch.offset);
        let bytes = bytes.take(self.scratch.size.saturating_sub(start) as usize);
        if bytes.is_empty() {
            return 0;
        }
        // INVARIANT: The range lies in the unused part of the scratch page, which is contiguous.
        let copy = Pages {
            page,
            offset: start,
            len: bytes.len() as u32,
            _buffer: Default::default(),
        };
        let end = start.wrapping_add(copy.len);
        // SAFETY: That part is ours to write.
        unsafe { bytes.copy_to(copy.address()) };
        self.scratch.offset = end;
        if let Some(state) = crc {
            *state = copy.bytes().crc32c(*state);
        }
        let mut position = start;
        while position < end {
            let offset = position % PAGE;
            let length = PAGE.wrapping_sub(offset).min(end.wrapping_sub(position));
            // SAFETY: The page is part of the scratch page, which came from the page allocator.
            unsafe {
                self.append(
                    page.wrapping_add((position / PAGE) as usize),
                    offset,
                    length,
                )
            };
            position = position.wrapping_add(length);
        }
        copy.len
    }

    /// # Safety
    ///
    /// `page` must be live and fit for splicing, and the range must not be empty and lie within it.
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
                // Callers have checked that there is room.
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
    pub(super) fn unsent(&self, iter: &mut bindings::iov_iter) -> usize {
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
        for range in self.ranges.iter() {
            let (mut page, mut end) = (range.bv_page, range.bv_offset.wrapping_add(range.bv_len));
            loop {
                // SAFETY: The range is not empty, owns a reference to each page that it touches,
                // and is dropped below.
                unsafe { bindings::rs_put_page(page) };
                if end <= PAGE {
                    break;
                }
                (page, end) = (page.wrapping_add(1), end.wrapping_sub(PAGE));
            }
        }
        self.ranges.clear();
        (self.length, self.sent) = (0, 0);
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.clear();
        if !self.scratch.page.is_null() {
            // SAFETY: `scratch` owns a reference to its page.
            unsafe { bindings::rs_put_page(self.scratch.page) };
        }
    }
}
