// SPDX-License-Identifier: GPL-2.0

//! Defines what a seed decides before the connection starts.

use proto::{
    iser::RECV_SEGMENT,
    params::{IserParams, Keepalive, Params},
    time::Millis,
};
use rand::{rngs::StdRng, seq::SliceRandom, Rng};

/// A rule that the target breaks, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misdeed {
    Overstep,
    InvalidateAnother,
    InvalidateUnknown,
    InvalidateWithoutResponse,
    DataIn,
    R2t,
    ShortMessage,
    MissingData,
    BadOpcode,
}

impl Misdeed {
    pub const ALL: [Self; 9] = [
        Self::Overstep,
        Self::InvalidateAnother,
        Self::InvalidateUnknown,
        Self::InvalidateWithoutResponse,
        Self::DataIn,
        Self::R2t,
        Self::ShortMessage,
        Self::MissingData,
        Self::BadOpcode,
    ];
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Scenario {
    pub params: Params,
    pub keepalive: Keepalive,
    pub slots: u16,
    pub send_queue: usize,
    pub window: u32,
    /// The first CmdSN and StatSN.
    pub first_number: u32,
    /// One in so many steps has sending, execution, send completion and receiving.
    pub paces: [u32; 4],
    /// One in so many steps has an unexpected PDU, if there is room.
    pub chatter: u32,
    /// How likely a response is to invalidate its key.
    pub invalidation: f64,
    /// As on siw, a key that the target invalidates can stay valid.
    pub is_invalidation_weak: bool,
    /// As LIO's do, responses overtake each other after they are numbered.
    pub has_overtaking: bool,
    /// As tgt's does, the Login Response acknowledges the login's CmdSN.
    pub counts_login: bool,
    pub has_slow_commands: bool,
    pub has_aborts: bool,
    pub has_cuts: bool,
    pub misdeed: Option<Misdeed>,
}

fn one_of<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

impl Scenario {
    pub fn draw(rng: &mut StdRng) -> Self {
        let misdeed = rng.gen_bool(0.5).then(|| one_of(rng, &Misdeed::ALL));
        let knows_allowance = rng.gen_ratio(2, 3);
        Self {
            params: Params {
                max_recv_segment: RECV_SEGMENT,
                max_send_segment: one_of(rng, &[512, 1024, 8192]),
                first_burst: one_of(rng, &[512, 3000, 8192]),
                initial_r2t: rng.gen(),
                immediate_data: rng.gen(),
                rdma: Some(IserParams {
                    knows_allowance,
                    allowance: u32::from(knows_allowance) * one_of(rng, &[0, 2, 2, 3, 16]),
                }),
                ..Params::default()
            },
            keepalive: Keepalive {
                interval: Millis(one_of(rng, &[0, 500, 500])),
                timeout: Millis(3000),
            },
            slots: one_of(rng, &[1, 2, 5, 16, 40]),
            send_queue: one_of(rng, &[1, 3, 8, 64]),
            window: one_of(rng, &[1, 2, 4, 64]),
            first_number: one_of(rng, &[0, u32::MAX - 20, u32::MAX / 2 - 20]),
            paces: [(); 4].map(|()| one_of(rng, &[1, 2, 6])),
            chatter: one_of(rng, &[1, 10, 1000, 1_000_000]),
            invalidation: one_of(rng, &[0.0, 0.5, 1.0]),
            is_invalidation_weak: rng.gen_ratio(1, 4),
            has_overtaking: rng.gen_ratio(1, 4),
            counts_login: rng.gen_ratio(1, 4),
            has_slow_commands: rng.gen_ratio(1, 3),
            has_aborts: rng.gen(),
            has_cuts: misdeed.is_none() && rng.gen(),
            misdeed,
        }
    }

    pub fn config(&self) -> IserParams {
        self.params.rdma.unwrap()
    }
}
