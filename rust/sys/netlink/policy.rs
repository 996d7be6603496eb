// SPDX-License-Identifier: GPL-2.0

//! This module builds the policies against which the kernel checks the attributes of a request.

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
        while self.entries.len() <= id.into() {
            self.entries.push(Default::default(), GFP_KERNEL)?;
        }
        let mut entry = bindings::nla_policy::default();
        let mut unsigned = |min, max| {
            let range = KBox::new(bindings::netlink_range_validation { min, max }, GFP_KERNEL)?;
            entry.__bindgen_anon_1.range = &raw const *range;
            self.kept.push(Kept::Unsigned(range), GFP_KERNEL)
        };
        let kind = match rule {
            NlaRule::Flag => bindings::NLA_FLAG,
            NlaRule::U32(min, max) => {
                unsigned(min.into(), max.into()).map(|()| bindings::NLA_U32)?
            }
            NlaRule::Binary(min, max) => {
                unsigned(min.into(), max.into()).map(|()| bindings::NLA_BINARY)?
            }
            NlaRule::S32(min, max) => {
                let (min, max) = (min.into(), max.into());
                let range = bindings::netlink_range_validation_signed { min, max };
                let range = KBox::new(range, GFP_KERNEL)?;
                entry.__bindgen_anon_1.range_signed = &raw const *range;
                self.kept.push(Kept::Signed(range), GFP_KERNEL)?;
                bindings::NLA_S32
            }
            NlaRule::Text(length) => {
                entry.len = length;
                bindings::NLA_NUL_STRING
            }
            NlaRule::Nest(policy) => {
                (entry.__bindgen_anon_1.nested_policy, entry.len) = policy.raw().ok_or(EINVAL)?;
                self.kept.push(Kept::Nested(policy), GFP_KERNEL)?;
                bindings::NLA_NESTED
            }
        };
        entry.type_ = kind as u8;
        if matches!(
            kind,
            bindings::NLA_U32 | bindings::NLA_S32 | bindings::NLA_BINARY
        ) {
            entry.validation_type = bindings::NLA_VALIDATE_RANGE_PTR as u8;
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
