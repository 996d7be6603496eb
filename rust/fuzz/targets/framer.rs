// SPDX-License-Identifier: GPL-2.0

//! Gives the framer any bytes, cut anywhere. It must find what the simulator's own decoder finds.

#![no_main]

use libfuzzer_sys::fuzz_target;
use proto::params::Digests;

fuzz_target!(|input: (bool, bool, u8, &[u8])| {
    let (header, data, cut, stream) = input;
    sim::framing::check(stream, Digests { header, data }, usize::from(cut) + 1);
});
