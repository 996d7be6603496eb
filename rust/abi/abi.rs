// SPDX-License-Identifier: GPL-2.0

//! The generic netlink family, as tables. The driver and `iscsictl` both include this module.

// Each of the two uses its own part.
#![allow(dead_code, unreachable_pub)]

#[path = "family.rs"]
mod family;

pub use family::*;

/// An attribute's type, with the bounds of its value or its length.
#[derive(Clone, Copy)]
pub enum Kind {
    Flag,
    U32(u32, u32),
    S32(i32, i32),
    /// Four bytes if the value fits, otherwise eight.
    Uint,
    /// A `u32`, with its first value and the names from there on.
    Enum(u32, &'static [&'static str]),
    Text(u16),
    Binary(u16, u16),
    /// An IPv4 or IPv6 address.
    Address(u16, u16),
    Nest(&'static [Attribute]),
}

#[derive(Clone, Copy)]
pub struct Attribute {
    pub id: u16,
    pub name: &'static str,
    pub kind: Kind,
    /// Whether it can be repeated.
    pub is_list: bool,
}

impl Attribute {
    const fn one(id: u16, name: &'static str, kind: Kind) -> Self {
        Self {
            id,
            name,
            kind,
            is_list: false,
        }
    }

    const fn list(id: u16, name: &'static str, kind: Kind) -> Self {
        Self {
            id,
            name,
            kind,
            is_list: true,
        }
    }
}

impl From<Attribute> for u16 {
    fn from(attribute: Attribute) -> Self {
        attribute.id
    }
}

pub struct Operation {
    pub command: u8,
    pub needs_admin: bool,
    /// The attributes that a request may have.
    pub request: &'static [Attribute],
}
