// SPDX-License-Identifier: GPL-2.0

//! This module decides how a connection shrinks to the limits of its device.
//!
//! It uses nothing of the kernel's, so that the host can test it with cards that it does not have.

/// How many pieces a message can need: its head, and data that starts in the middle of a page.
pub(crate) const MAX_PIECES: u32 = 4;

/// The head of a message, and a copy of its data.
const MIN_PIECES: u32 = 2;

/// The shortest usable queue. A shorter one has no room for a command and its registration beside
/// others.
const MIN_QUEUE: u32 = 16;

/// Every device that can register memory can do so in pages of this size, whatever it reports.
const SMALLEST_PAGE: u32 = 4096;

/// What a device reports of itself. The names are those of `struct ib_device_attr`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceAttributes {
    /// `IB_DEVICE_MEM_MGT_EXTENSIONS`.
    pub(crate) can_register: bool,
    /// `IBK_SG_GAPS_REG`.
    pub(crate) can_register_gaps: bool,
    pub(crate) page_size_cap: u64,
    pub(crate) max_fast_reg_page_list_len: u32,
    pub(crate) max_send_sge: u32,
    pub(crate) max_qp_wr: u32,
    pub(crate) max_cqe: u32,
    /// The longest mapping, if the device's DMA goes through bounce buffers.
    pub(crate) max_mapping: Option<u32>,
}

/// Whether a mapped buffer can have gaps, although its pages had none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gaps {
    Impossible,
    /// A bounce buffer for a part of a page can lie anywhere in a page, and the keys allow for that.
    Covered,
    /// The same, but no key can cover such a buffer.
    Fatal,
}

/// The sizes that suit a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fit {
    /// The longest buffer of a command, in bytes.
    pub(crate) max_transfer: u32,
    /// The size of the pages that a key lists, and how many it has room for.
    pub(crate) page_size: u32,
    pub(crate) pages: u32,
    /// The most pieces in a message.
    pub(crate) pieces: u32,
    /// The longest send or receive queue.
    pub(crate) longest_queue: u32,
    pub(crate) gaps: Gaps,
}

/// Fits buffers of up to `wanted` bytes to a device, on a machine whose pages have `cpu_page` bytes.
/// The error names the limit in which the device falls short.
pub(crate) fn fit(
    device: &DeviceAttributes,
    wanted: u32,
    cpu_page: u32,
) -> Result<Fit, &'static str> {
    // A buffer is made of the machine's pages, so a key cannot list larger ones.
    let usable = device.page_size_cap & u64::from(cpu_page | cpu_page.wrapping_sub(1));
    let shift = usable
        .checked_ilog2()
        .unwrap_or(0)
        .max(SMALLEST_PAGE.ilog2());
    let page_size = 1u32.wrapping_shl(shift);
    // A buffer that starts in the middle of a page takes one page more, in a key and in a bounce buffer.
    let listed = device.max_fast_reg_page_list_len.saturating_sub(1);
    let mapped = device.max_mapping.unwrap_or(u32::MAX);
    let longest = listed
        .saturating_mul(page_size)
        .min(mapped.saturating_sub(cpu_page));
    let max_transfer = wanted.min(longest & !cpu_page.wrapping_sub(1));
    let longest_queue = device.max_qp_wr.min(device.max_cqe);
    let needs = [
        ("fast registration", device.can_register),
        ("pages per key", max_transfer >= cpu_page),
        ("pieces per message", device.max_send_sge >= MIN_PIECES),
        ("queue length", longest_queue >= MIN_QUEUE),
    ];
    match needs.into_iter().find(|&(_, is_met)| !is_met) {
        Some((limit, _)) => Err(limit),
        None => Ok(Fit {
            max_transfer,
            page_size,
            pages: max_transfer.div_ceil(page_size).saturating_add(1),
            pieces: device.max_send_sge.min(MAX_PIECES),
            longest_queue,
            gaps: match (device.max_mapping, device.can_register_gaps) {
                (None, _) => Gaps::Impossible,
                (Some(_), true) => Gaps::Covered,
                (Some(_), false) => Gaps::Fatal,
            },
        }),
    }
}
