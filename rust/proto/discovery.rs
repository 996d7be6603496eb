// SPDX-License-Identifier: GPL-2.0

//! SendTargets (RFC 7143, appendix C), whose answer can span many Text Responses.

use crate::{
    pdu::{opcode, Bhs, FINAL, NO_TTT},
    u32_from,
};

const TEXT: &[u8] = b"SendTargets=All\0";

/// The first Text Request, with its text.
pub fn first_request() -> (Bhs, &'static [u8]) {
    let mut bhs = Bhs::new(opcode::TEXT_REQUEST, FINAL);
    bhs.set_word::<20>(NO_TTT);
    bhs.set_data_length(u32_from(TEXT.len()));
    (bhs, TEXT)
}

/// The empty request that fetches what follows a Text Response, unless that was the last.
pub fn next_request(response: &Bhs) -> Option<Bhs> {
    let mut bhs = Bhs::new(opcode::TEXT_REQUEST, FINAL);
    // Section 11.10.4: the tag goes back with its LUN.
    bhs.set::<8, 8>(response.get::<8, 8>());
    bhs.set_word::<20>(response.word::<20>());
    (response.flags() & FINAL == 0).then_some(bhs)
}
