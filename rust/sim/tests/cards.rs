// SPDX-License-Identifier: GPL-2.0

//! Fits a connection to RDMA cards, with the limits that their drivers in Linux 7.3 report.
//!
//! Where a driver asks its firmware, the queues are given the 513 entries that `ib_iser` asks of
//! every card, and a message the two pieces that it asks for.

#[path = "../../verbs/fit.rs"]
mod fit;

use fit::{fit, DeviceAttributes, Fit, Gaps};
use proto::iser::{TransferLimit, MAX_TRANSFER};

const KIB: u32 = 1024;
const CPU_PAGES: [u32; 3] = [4 * KIB, 16 * KIB, 64 * KIB];

/// `swiotlb_max_mapping_size`.
const BOUNCE_BUFFER: u32 = 256 * KIB;

const fn card(page_size_cap: u64, pages: u32, pieces: u32, queue: u32) -> DeviceAttributes {
    DeviceAttributes {
        can_register: true,
        can_register_gaps: false,
        page_size_cap,
        max_fast_reg_page_list_len: pages,
        max_send_sge: pieces,
        max_qp_wr: queue,
        max_cqe: queue,
        max_mapping: None,
    }
}

/// `MLX4_MAX_FAST_REG_PAGES`. Its driver takes no firmware whose smallest page exceeds the machine's.
const MLX4: DeviceAttributes = card(0xffff_f000, 511, 2, 513);

/// Its firmware says how many pages. These are a ConnectX-5's.
const MLX5: DeviceAttributes = DeviceAttributes {
    can_register_gaps: true,
    ..card(!0xfff, 65536, 30, 8192)
};

/// `T4_PAGESIZE_MASK`, `T4_MAX_FR_DSGL_DEPTH` and `T4_MAX_WRITE_SGE`.
const CXGB4: DeviceAttributes = card(0xfff_f000, 128, 17, 513);

/// A T4, or `use_dsgl=0`: `T4_MAX_FR_IMMD_DEPTH`.
const CXGB4_WITHOUT_DSGL: DeviceAttributes = card(0xfff_f000, 32, 17, 513);

/// `IRDMA_MAX_PAGES_PER_FMR`, `I40IW_MAX_WQ_FRAGMENT_COUNT` and `I40IW_MAX_QP_WRS`. Its pages have
/// 4 KiB or 2 MiB.
const IRDMA_X722: DeviceAttributes = card(0x20_1000, 262_144, 3, 895);

/// `IRDMA_MAX_WQ_FRAGMENT_COUNT` and `IRDMA_MAX_QP_WRS`. It has pages of 1 GiB too.
const IRDMA_E810: DeviceAttributes = card(0x4020_1000, 262_144, 13, 4063);

/// `BNXT_RE_PAGE_SIZE_SUPPORTED`, `MAX_PBL_LVL_1_PGS` and `BNXT_STATIC_MAX_SGE`.
const BNXT_RE: DeviceAttributes = card(0x7fff_f000, 512, 6, 513);

/// An eighth of its regions, of which it has up to `RDMA_MAX_TIDS`, and `RDMA_MAX_SGE_PER_SQ_WQE`.
const QEDR: DeviceAttributes = card(0xffff_f000, 16383, 4, 513);

/// `PVRDMA_MAX_FAST_REG_PAGES`. The hypervisor says which pages it has, and may name none.
const VMW_PVRDMA: DeviceAttributes = card(0, 128, 2, 513);

/// Each card, with its longest command in KiB for each of [`CPU_PAGES`].
const CARDS: [(DeviceAttributes, [u32; 3]); 9] = [
    (MLX4, [512, 512, 512]),
    (MLX5, [512, 512, 512]),
    (CXGB4, [508, 512, 512]),
    (CXGB4_WITHOUT_DSGL, [124, 496, 512]),
    (IRDMA_X722, [512, 512, 512]),
    (IRDMA_E810, [512, 512, 512]),
    (BNXT_RE, [512, 512, 512]),
    (QEDR, [512, 512, 512]),
    (VMW_PVRDMA, [508, 496, 448]),
];

fn bouncing(card: DeviceAttributes) -> DeviceAttributes {
    DeviceAttributes {
        max_mapping: Some(BOUNCE_BUFFER),
        ..card
    }
}

fn fitted(card: DeviceAttributes, cpu_page: u32) -> Fit {
    fit(&card, MAX_TRANSFER, cpu_page).unwrap()
}

#[test]
fn every_card_is_taken_with_the_longest_command_that_it_allows() {
    for (card, lengths) in CARDS {
        let found = CPU_PAGES.map(|page| fitted(card, page).max_transfer / KIB);
        assert_eq!(found, lengths, "{card:?}");
    }
}

#[test]
fn the_longest_command_fits_its_key_and_its_mapping_wherever_it_starts() {
    for card in CARDS.iter().flat_map(|&(card, _)| [card, bouncing(card)]) {
        for cpu_page in CPU_PAGES {
            let fit = fitted(card, cpu_page);
            assert!(fit.pages <= card.max_fast_reg_page_list_len, "{card:?}");
            assert!(fit.pieces <= card.max_send_sge && fit.page_size <= cpu_page);
            assert!(card.page_size_cap == 0 || card.page_size_cap & u64::from(fit.page_size) != 0);
            for start in (0..cpu_page).step_by(4) {
                let end = start + fit.max_transfer;
                assert!(end.div_ceil(fit.page_size) - start / fit.page_size <= fit.pages);
                assert!(card.max_mapping.is_none_or(|longest| end <= longest));
            }
        }
    }
}

#[test]
fn only_a_card_that_bounces_is_asked_to_cover_gaps() {
    let gaps = [MLX5, bouncing(MLX5), bouncing(MLX4)].map(|card| fitted(card, 4 * KIB).gaps);
    assert_eq!(gaps, [Gaps::Impossible, Gaps::Covered, Gaps::Fatal]);
}

#[test]
fn the_limit_follows_the_card_until_a_disk_has_been_told() {
    let mut limit = TransferLimit::default();
    for longest in [512 * KIB, 508 * KIB] {
        assert_eq!(limit.meet_device(longest, true), Ok(()));
    }
    assert_eq!(limit.promise(), 508 * KIB);
    assert_eq!(limit.meet_device(512 * KIB, true), Ok(()));
    assert!(limit.meet_device(124 * KIB, true).is_err());
    assert_eq!(limit.promise(), 508 * KIB);
}

#[test]
fn a_refusal_names_the_limit() {
    let without_registration = DeviceAttributes {
        can_register: false,
        ..MLX4
    };
    let refusals = [
        (without_registration, "fast registration"),
        (card(0x1000, 1, 4, 513), "pages per key"),
        (card(0x1000, 128, 1, 513), "pieces per message"),
        (card(0x1000, 128, 4, 15), "queue length"),
    ];
    for (card, limit) in refusals {
        assert_eq!(fit(&card, MAX_TRANSFER, 4 * KIB), Err(limit));
    }
}

#[test]
fn the_smallest_card_of_several_connections_sets_the_limit() {
    let mut limit = TransferLimit::default();
    for (longest, is_leading) in [(508 * KIB, true), (124 * KIB, false), (512 * KIB, false)] {
        assert_eq!(limit.meet_device(longest, is_leading), Ok(()));
    }
    assert_eq!(limit.promise(), 124 * KIB);
}
