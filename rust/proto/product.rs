// SPDX-License-Identifier: GPL-2.0

//! Recognises particular targets, and holds the one table of what is known of them.

use crate::gate::identity::{
    designators, Designator, LOGICAL_UNIT_GROUP, NAA, SCSI_NAME, T10_VENDOR,
};
use core::fmt;

/// An implementation of an iSCSI target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    /// Linux's own, which many appliances ship under their own names.
    Lio,
    /// tgt.
    Tgt,
    /// SPDK.
    Spdk,
}

/// What makes sure that a volume has finished the commands of a session that is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fence {
    /// A TEST UNIT READY with the ORDERED attribute, which waits for all commands before it.
    #[default]
    OrderedTask,
    /// A LOGICAL UNIT RESET.
    UnitReset,
    /// The login that reinstates the session, and no command.
    Reinstatement,
}

/// What a target needs beyond the RFC. The default is for one that is not recognised.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Habits {
    pub(crate) fence: Fence,
    /// It is known to put the commands of several connections in order, so a loss is not their fault.
    pub(crate) orders_across_connections: bool,
    /// Recovery above level 0 can crash it.
    pub(crate) crashes_in_recovery: bool,
    /// Write data with a bad digest can crash it at any level.
    pub(crate) crashes_on_bad_digest: bool,
    /// Reinstating a session that has several connections either crashes it, or does not wait for
    /// their commands. Reinstating one connection waits for that one's, and ends the session.
    pub(crate) mishandles_shared_sessions: bool,
    /// It answers a logout before the commands have ended, and no login waits for them afterwards.
    pub(crate) answers_logout_early: bool,
    /// A LUN can be given to another volume without a unit attention on that LUN.
    pub(crate) remaps_silently: bool,
    /// It reinstates a session only at the end of the security stage, which iscsid can leave out.
    pub(crate) reinstates_in_security_stage: bool,
    /// A reset can crash it while an ORDERED command waits.
    pub(crate) crashes_on_reset_behind_barrier: bool,
}

impl Product {
    pub(crate) fn habits(self) -> Habits {
        match self {
            // It loses count of a command that is running when its connection ends. An ORDERED
            // command then waits for ever, and holds up the volume for every initiator.
            Self::Lio => Habits {
                fence: Fence::Reinstatement,
                orders_across_connections: true,
                crashes_in_recovery: true,
                crashes_on_bad_digest: true,
                mishandles_shared_sessions: true,
                answers_logout_early: true,
                remaps_silently: true,
                ..Habits::default()
            },
            Self::Tgt => Habits {
                orders_across_connections: true,
                remaps_silently: true,
                reinstates_in_security_stage: true,
                crashes_on_reset_behind_barrier: true,
                ..Habits::default()
            },
            // It ignores task attributes, and its reinstatement does not wait.
            Self::Spdk => Habits {
                fence: Fence::UnitReset,
                ..Habits::default()
            },
        }
    }

    /// Recognises the TargetAlias of a login.
    pub(crate) fn from_alias(alias: &[u8]) -> Option<Self> {
        (alias == b"LIO Target").then_some(Self::Lio)
    }

    /// Recognises a Device Identification page. An appliance can change LIO's alias and vendor, but
    /// not the order of its designators.
    pub(crate) fn from_page(page: &[u8]) -> Option<Self> {
        let has = |kind, start: &[u8]| {
            designators(page).any(|found| found.kind == kind && found.value.starts_with(start))
        };
        let is_lios_order = |(first, second): (Designator<'_>, Designator<'_>)| {
            (first.kind, second.kind) == (LOGICAL_UNIT_GROUP, SCSI_NAME)
        };
        let mut neighbours = designators(page).zip(designators(page).skip(1));
        let has_group = has(LOGICAL_UNIT_GROUP, b"");
        if has(T10_VENDOR, b"LIO-ORG") || has(NAA, b"\x60\x01\x40") && has_group {
            Some(Self::Lio)
        } else if has(T10_VENDOR, b"INTEL") && has_group {
            Some(Self::Spdk)
        } else if has(T10_VENDOR, b"IET     ") {
            Some(Self::Tgt)
        } else {
            neighbours.any(is_lios_order).then_some(Self::Lio)
        }
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lio => "LIO",
            Self::Tgt => "tgt",
            Self::Spdk => "SPDK",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::identity::tests::page;

    const GROUP: (u8, &[u8]) = (LOGICAL_UNIT_GROUP, &[0; 4]);

    fn recognise(designators: &[(u8, &[u8])]) -> Option<Product> {
        Product::from_page(&page(designators))
    }

    #[test]
    fn lio_is_recognised_under_an_appliances_name() {
        let (lio, vendor) = (Some(Product::Lio), (T10_VENDOR, &b"ACME"[..]));
        assert_eq!(recognise(&[(T10_VENDOR, b"LIO-ORG disk")]), lio);
        assert_eq!(recognise(&[(NAA, b"\x60\x01\x40\x51"), vendor, GROUP]), lio);
        assert_eq!(recognise(&[vendor, GROUP, (SCSI_NAME, b"iqn")]), lio);
        assert_eq!(Product::from_alias(b"LIO Target"), lio);
    }

    #[test]
    fn other_targets_are_not_taken_for_lio() {
        let spdk = [(T10_VENDOR, &b"INTEL   "[..]), GROUP, (SCSI_NAME, b"iqn")];
        assert_eq!(recognise(&spdk), Some(Product::Spdk));
        assert_eq!(recognise(&[(T10_VENDOR, b"IET     1")]), Some(Product::Tgt));
        assert_eq!(recognise(&[(NAA, b"\x60\x01\x40\x51")]), None);
        assert_eq!(recognise(&[(SCSI_NAME, b"iqn"), GROUP]), None);
        assert_eq!(
            (Product::from_page(&[]), Product::from_alias(b"LIO")),
            (None, None)
        );
    }
}
