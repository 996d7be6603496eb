// SPDX-License-Identifier: GPL-2.0

//! SendTargets (RFC 7143, appendix C), whose answer can span many Text Responses.

use crate::{
    address::{TargetAddress, DEFAULT_PORT},
    pdu::{opcode, Bhs, FINAL, NO_TTT},
    text, u32_from,
};
use core::net::Ipv6Addr;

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
    // Without a tag there is nothing to fetch, whatever the F bit says.
    (response.flags() & FINAL == 0 && response.word::<20>() != NO_TTT).then_some(bhs)
}

/// Reads a TargetAddress of a list or a redirect. Like open-iscsi, it bears a portal group tag that
/// is no number, and an IPv6 address without brackets, whose last part is then the port if it can be.
pub fn address(value: &[u8]) -> Option<TargetAddress<'_>> {
    let mut fields = value.splitn(2, |&byte| byte == b',');
    let portal = fields.next()?.trim_ascii();
    let short = |digits: &[u8]| u16::try_from(text::number(digits.trim_ascii())?).ok();
    let portal_group = fields.next().and_then(short);
    let is_ipv6 =
        |host| core::str::from_utf8(host).is_ok_and(|host| host.parse::<Ipv6Addr>().is_ok());
    let mut front = portal;
    while let [rest @ .., b'0'..=b'9'] = front {
        front = rest;
    }
    let (host, port) = match (front, portal.get(front.len()..).and_then(short)) {
        ([host @ .., b':'], Some(port @ 1..)) if is_ipv6(host) => (host, port),
        _ if is_ipv6(portal) => (portal, DEFAULT_PORT),
        _ => TargetAddress::parse(portal).map(|address| (address.host, address.port))?,
    };
    Some(TargetAddress {
        host,
        port,
        portal_group,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_in_spite_of_a_bad_tag_or_missing_brackets() {
        for (value, host, port, tag) in [
            ("[::1]:5,2", "::1", 5, Some(2)),
            ("san", "san", 3260, None),
            ("10.0.0.1:5,", "10.0.0.1", 5, None),
            ("10.0.0.1:5,-1", "10.0.0.1", 5, None),
            ("10.0.0.1:5, 3", "10.0.0.1", 5, Some(3)),
            ("2001:db8::1:3261,1", "2001:db8::1", 3261, Some(1)),
            ("2001:db8::1,1", "2001:db8::1", 3260, Some(1)),
        ] {
            let read = address(value.as_bytes()).unwrap();
            assert_eq!(
                (read.host, read.port, read.portal_group),
                (host.as_bytes(), port, tag)
            );
        }
        for bad in ["", ",1", "a:0", "a:b:c", "[::1"] {
            assert_eq!(address(bad.as_bytes()), None, "{bad}");
        }
    }
}
