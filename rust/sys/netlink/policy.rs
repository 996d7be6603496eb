// SPDX-License-Identifier: GPL-2.0

//! What a request may contain.

use crate::bindings;
use kernel::prelude::*;

/// What one attribute may be. Bounds are inclusive.
pub enum NlaRule {
    /// No payload.
    Flag,
    /// A number in this range.
    U32(u32, u32),
    /// A signed number in this range.
    S32(i32, i32),
    /// A terminated string of at most this length.
    Text(u16),
    /// Bytes of a length in this range.
    Binary(u16, u16),
    /// Attributes.
    Nest(NlaPolicy),
}

/// What the entries point to. Each is on the heap, so that it stays where it is.
#[allow(dead_code)]
enum Kept {
    Unsigned(KBox<bindings::netlink_range_validation>),
    Signed(KBox<bindings::netlink_range_validation_signed>),
    Nested(NlaPolicy),
}

/// The rules for a run of attributes. One without a rule is refused.
///
/// # Invariants
///
/// `entries` has at most `u16::MAX + 1` elements, whose pointers lead into `kept`.
#[derive(Default)]
pub struct NlaPolicy {
    entries: KVec<bindings::nla_policy>,
    kept: KVec<Kept>,
}

impl NlaPolicy {
    /// Allows an attribute. May sleep.
    pub fn allow(&mut self, id: u16, rule: NlaRule) -> Result {
        self.kept.reserve(1, GFP_KERNEL)?;
        while self.entries.len() <= id.into() {
            self.entries.push(Default::default(), GFP_KERNEL)?;
        }
        let mut entry = bindings::nla_policy::default();
        let unsigned = |min: u32, max: u32| {
            let range = bindings::netlink_range_validation {
                min: min.into(),
                max: max.into(),
            };
            KBox::new(range, GFP_KERNEL).map(|range| Some(Kept::Unsigned(range)))
        };
        let (kind, kept) = match rule {
            NlaRule::Flag => (bindings::NLA_FLAG, None),
            NlaRule::U32(min, max) => (bindings::NLA_U32, unsigned(min, max)?),
            NlaRule::Binary(min, max) => (bindings::NLA_BINARY, unsigned(min.into(), max.into())?),
            NlaRule::S32(min, max) => {
                let range = bindings::netlink_range_validation_signed {
                    min: min.into(),
                    max: max.into(),
                };
                (
                    bindings::NLA_S32,
                    Some(Kept::Signed(KBox::new(range, GFP_KERNEL)?)),
                )
            }
            NlaRule::Text(length) => {
                entry.len = length;
                (bindings::NLA_NUL_STRING, None)
            }
            NlaRule::Nest(policy) => {
                (entry.__bindgen_anon_1.nested_policy, entry.len) = policy.raw().ok_or(EINVAL)?;
                (bindings::NLA_NESTED, Some(Kept::Nested(policy)))
            }
        };
        entry.type_ = kind as u8;
        if let Some(kept) = kept {
            match &kept {
                Kept::Unsigned(range) => entry.__bindgen_anon_1.range = &raw const **range,
                Kept::Signed(range) => entry.__bindgen_anon_1.range_signed = &raw const **range,
                Kept::Nested(_) => {}
            }
            if kind != bindings::NLA_NESTED {
                entry.validation_type = bindings::NLA_VALIDATE_RANGE_PTR as u8;
            }
            self.kept.push(kept, GFP_KERNEL)?;
        }
        // Entry 0 has another meaning to the kernel.
        *self
            .entries
            .get_mut(usize::from(id))
            .filter(|_| id != 0)
            .ok_or(EINVAL)? = entry;
        Ok(())
    }

    /// The entries and the highest attribute, unless there are none. Valid until `self` changes.
    pub(super) fn raw(&self) -> Option<(*const bindings::nla_policy, u16)> {
        let highest = u16::try_from(self.entries.len().checked_sub(1)?).ok()?;
        Some((self.entries.as_ptr(), highest))
    }
}
