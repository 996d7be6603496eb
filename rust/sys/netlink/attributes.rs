// SPDX-License-Identifier: GPL-2.0

//! This module reads the attributes of a netlink request.

const HEADER: usize = 4;
const TYPE_MASK: u16 = 0x3fff;

/// A run of attributes. Reading one that a policy has not checked is safe, and may find nothing.
#[derive(Clone, Copy, Default)]
pub struct NlAttributes<'a>(pub(super) &'a [u8]);

/// The payload of one attribute.
#[derive(Clone, Copy)]
pub struct NlaValue<'a>(&'a [u8]);

impl<'a> NlAttributes<'a> {
    /// Each attribute of this type, in order.
    pub fn all(self, id: impl Into<u16>) -> impl Iterator<Item = NlaValue<'a>> {
        let (id, mut rest) = (id.into(), self.0);
        let next = move || {
            let [a, b, c, d] = *rest.first_chunk()?;
            let length = usize::from(u16::from_ne_bytes([a, b]));
            let payload = rest.get(HEADER..length)?;
            rest = rest.get(length.wrapping_add(3) & !3..).unwrap_or_default();
            Some((u16::from_ne_bytes([c, d]) & TYPE_MASK, NlaValue(payload)))
        };
        core::iter::from_fn(next).filter_map(move |(found, value)| (found == id).then_some(value))
    }

    /// The attribute of this type. As everywhere in netlink, the last one counts.
    pub fn get(self, id: impl Into<u16>) -> Option<NlaValue<'a>> {
        self.all(id).last()
    }

    /// The same, as a number.
    pub fn u32(self, id: impl Into<u16>) -> Option<u32> {
        self.get(id)?.u32()
    }
}

impl<'a> NlaValue<'a> {
    /// As bytes.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// As a string, without its terminator. The bytes can still include a zero.
    pub fn text(self) -> &'a [u8] {
        self.0.strip_suffix(&[0]).unwrap_or(self.0)
    }

    /// As a number.
    pub fn u32(self) -> Option<u32> {
        self.0.try_into().ok().map(u32::from_ne_bytes)
    }

    /// As a signed number.
    pub fn i32(self) -> Option<i32> {
        self.0.try_into().ok().map(i32::from_ne_bytes)
    }

    /// As a nest.
    pub fn nest(self) -> NlAttributes<'a> {
        NlAttributes(self.0)
    }
}
