// SPDX-License-Identifier: GPL-2.0

//! This module tells one volume from another by the designators of its Device Identification page,
//! or else by its Unit Serial Number page (SPC-4, sections 7.8.6 and 7.8.18).

pub(crate) const T10_VENDOR: u8 = 0x1;
const EUI_64: u8 = 0x2;
pub(crate) const NAA: u8 = 0x3;
pub(crate) const LOGICAL_UNIT_GROUP: u8 = 0x6;
pub(crate) const SCSI_NAME: u8 = 0x8;
const UUID: u8 = 0xa;

/// The kinds of designator that name a volume, the most trusted first.
const KINDS: [u8; 5] = [NAA, EUI_64, UUID, SCSI_NAME, T10_VENDOR];

/// A page of vital product data, with its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Page {
    #[default]
    DeviceIdentification = 0x83,
    SerialNumber = 0x80,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Designator<'a> {
    pub(crate) kind: u8,
    /// Others are of the port or the target, and differ from path to path.
    is_of_unit: bool,
    /// As much as the page has of it.
    pub(crate) value: &'a [u8],
    is_whole: bool,
}

/// What follows a page's header, without the padding that some targets add.
fn body(page: &[u8]) -> &[u8] {
    match page.split_first_chunk() {
        Some((&[_, _, high, low], rest)) => {
            let length = usize::from(u16::from_be_bytes([high, low]));
            rest.get(..length).unwrap_or(rest)
        }
        None => &[],
    }
}

pub(crate) fn designators(page: &[u8]) -> impl Iterator<Item = Designator<'_>> {
    let mut rest = body(page);
    core::iter::from_fn(move || {
        let (&[_, kind, _, length], tail) = rest.split_first_chunk()?;
        let whole = tail.split_at_checked(length.into());
        let value;
        (value, rest) = whole.unwrap_or((tail, &[]));
        Some(Designator {
            kind: kind & 0x0f,
            is_of_unit: kind & 0x30 == 0,
            value,
            is_whole: whole.is_some(),
        })
    })
}

/// FNV-1a. A target could make two volumes collide, but it could as well give them one name.
pub(super) fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

fn is_blank(value: &[u8]) -> bool {
    value.iter().all(|byte| matches!(byte, 0 | b' '))
}

/// A hash of each of the [`KINDS`] of name that a volume has, and zero for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Identity([u64; KINDS.len()]);

/// What the answer to an INQUIRY says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    Named(Identity),
    /// The volume has no such page, or no name on it.
    Nameless,
    /// No volume has the LUN.
    Absent,
    /// It is too short to say anything.
    Empty,
}

impl Reading {
    pub(super) fn of(wanted: Page, page: &[u8]) -> Self {
        let mut identity = Identity::default();
        match *page {
            // The peripheral qualifier.
            [0x20..=0xff, ..] => return Self::Absent,
            [] | [_] | [_, _] | [_, _, _] => return Self::Empty,
            [_, number, ..] if number != wanted as u8 => {}
            _ if wanted == Page::SerialNumber => {
                let ([first, ..], serial) = (&mut identity.0, body(page));
                *first = if is_blank(serial) { 0 } else { hash(serial) };
            }
            _ => {
                for (sum, kind) in identity.0.iter_mut().zip(KINDS) {
                    *sum = designators(page)
                        .filter(|found| found.kind == kind && found.is_of_unit)
                        .filter(|found| found.is_whole && !is_blank(found.value))
                        .fold(0, |sum, found| hash(found.value).wrapping_add(sum));
                }
            }
        }
        match identity == Identity::default() {
            true => Self::Nameless,
            false => Self::Named(identity),
        }
    }
}

impl Identity {
    /// New firmware can add or drop a kind of name, so only the kinds that both have are compared.
    pub(super) fn matches(&self, other: &Self) -> bool {
        let common = || {
            let pairs = self.0.iter().zip(&other.0);
            pairs.filter(|&(&ours, &theirs)| ours != 0 && theirs != 0)
        };
        common().next().is_some() && common().all(|(ours, theirs)| ours == theirs)
    }

    /// One number for the volume, which is the same on every path to it.
    pub(super) fn key(&self) -> u64 {
        self.0.into_iter().find(|&hash| hash != 0).unwrap_or(0)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const OF_PORT: u8 = 0x10;

    /// A Device Identification page with these designators.
    pub(crate) fn page(designators: &[(u8, &[u8])]) -> Vec<u8> {
        let encode =
            |&(kind, value): &(u8, &[u8])| [&[1, kind, 0, value.len() as u8], value].concat();
        let body: Vec<_> = designators.iter().flat_map(encode).collect();
        [&[0, 0x83, 0, body.len() as u8], &body[..]].concat()
    }

    fn identity(page: &[u8]) -> Identity {
        match Reading::of(Page::DeviceIdentification, page) {
            Reading::Named(identity) => identity,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_volume_is_the_same_by_any_port_in_any_order_and_with_new_names() {
        let known = identity(&page(&[
            (NAA, b"one"),
            (NAA, b"two"),
            (NAA | OF_PORT, b"a"),
        ]));
        let later = identity(&page(&[
            (NAA | OF_PORT, b"b"),
            (NAA, b"two"),
            (NAA, b"one"),
            (UUID, b"new"),
        ]));
        assert!(later.matches(&known));
        assert_eq!(later.key(), known.key());
    }

    #[test]
    fn one_name_that_differs_or_none_in_common_is_another_volume() {
        let known = identity(&page(&[(NAA, b"one"), (T10_VENDOR, b"x")]));
        assert!(!identity(&page(&[(NAA, b"one"), (T10_VENDOR, b"y")])).matches(&known));
        assert!(!identity(&page(&[(EUI_64, b"one")])).matches(&known));
    }

    #[test]
    fn padding_and_a_name_that_is_cut_off_do_not_count() {
        let whole = page(&[(NAA, b"one"), (T10_VENDOR, b"long")]);
        let padded = [&whole[..], &[1, NAA, 0, 1, 7]].concat();
        assert_eq!(identity(&padded), identity(&whole));
        let cut = identity(&whole[..whole.len() - 1]);
        assert_eq!(cut, identity(&page(&[(NAA, b"one")])));
    }

    #[test]
    fn a_page_without_a_name_says_why() {
        let read = |page: &[u8]| Reading::of(Page::DeviceIdentification, page);
        assert_eq!(read(&[0x7f]), Reading::Absent);
        assert_eq!(read(&[0, 0x83]), Reading::Empty);
        assert_eq!(read(&page(&[(NAA, &[0; 8])])), Reading::Nameless);
        assert_eq!(read(b"\0\x80\0\x02ab"), Reading::Nameless);
        let blank_serial = Reading::of(Page::SerialNumber, b"\0\x80\0\x02  ");
        assert_eq!(blank_serial, Reading::Nameless);
    }
}
