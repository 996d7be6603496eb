// SPDX-License-Identifier: GPL-2.0

//! Decides whether a session that is asked for takes the same route as one that exists.
//!
//! The driver uses this rule to answer a repeated request with the session that it has. `iscsictl`
//! uses it to foresee that answer, and to find the sessions that a URL means.

use core::net::SocketAddr;

/// A target at one portal.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a, A> {
    /// TargetName.
    pub target: &'a [u8],
    /// The portal's host name and port as the user gave them, if they are known.
    pub host: Option<(&'a [u8], u16)>,
    /// The addresses that the host name stood for when it was resolved.
    pub addresses: A,
}

impl<A: Iterator<Item = SocketAddr> + Clone> Destination<'_, A> {
    /// Whether both are the same target at the same portal.
    ///
    /// One shared address is enough, because a host can have several names. So is the same name and
    /// port, because a name can resolve to other addresses each time.
    pub fn is_same(&self, other: Destination<'_, impl Iterator<Item = SocketAddr>>) -> bool {
        let mut theirs = other.addresses;
        self.target == other.target
            && ((self.host.is_some() && self.host == other.host)
                || theirs.any(|address| self.addresses.clone().any(|ours| ours == address)))
    }
}

/// The two ends of a session, without the ISID that tells sessions on one route apart.
#[derive(Clone, Copy, Debug)]
pub struct Nexus<'a, A, O> {
    /// InitiatorName.
    pub initiator: &'a [u8],
    /// Whatever the caller knows of the local end: the interface, source address and namespace.
    pub origin: O,
    /// The target and its portal.
    pub destination: Destination<'a, A>,
}

impl<A: Iterator<Item = SocketAddr> + Clone, O: PartialEq> Nexus<'_, A, O> {
    /// Whether both lead from the same initiator and origin to the same destination.
    pub fn has_same_route(&self, other: Nexus<'_, impl Iterator<Item = SocketAddr>, O>) -> bool {
        self.initiator == other.initiator
            && self.origin == other.origin
            && self.destination.is_same(other.destination)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Sample = Nexus<'static, std::vec::IntoIter<SocketAddr>, u8>;

    fn nexus(host: Option<(&'static str, u16)>, addresses: &[u8]) -> Sample {
        let address = |&last| SocketAddr::from(([192, 0, 2, last], 3260));
        Nexus {
            initiator: b"iqn.i",
            origin: 0,
            destination: Destination {
                target: b"iqn.t",
                host: host.map(|(name, port)| (name.as_bytes(), port)),
                addresses: Vec::from_iter(addresses.iter().map(address)).into_iter(),
            },
        }
    }

    #[test]
    fn a_shared_address_or_the_same_name_and_port_is_the_same_portal() {
        let old = nexus(Some(("san", 3260)), &[1, 2]);
        assert!(old.has_same_route(nexus(Some(("alias", 3260)), &[3, 2])));
        assert!(old.has_same_route(nexus(Some(("san", 3260)), &[3])));
        assert!(!old.has_same_route(nexus(Some(("san", 3261)), &[3])));
        assert!(!nexus(None, &[1]).has_same_route(nexus(None, &[2])));
    }

    #[test]
    fn both_names_and_the_origin_must_agree() {
        let changes: [fn(&mut Sample); 3] = [
            |new| new.initiator = b"iqn.other",
            |new| new.origin = 1,
            |new| new.destination.target = b"iqn.other",
        ];
        for change in changes {
            let mut new = nexus(None, &[1]);
            change(&mut new);
            assert!(!nexus(None, &[1]).has_same_route(new));
        }
    }
}
