// SPDX-License-Identifier: GPL-2.0

//! This module keeps a socket from sending or taking anything that IPsec does not encrypt.
//!
//! The machine's policies can be flushed at any time, as they are when the key manager stops, and
//! traffic then goes out in the clear. A socket's own policy stays. It has to name the associations
//! that it takes, so it is modelled on the one that covers the socket's peer when it is set.

use super::{address::RawAddress, socket::with_lock, TcpSocket};
use crate::bindings;
use core::net::SocketAddr;
use kernel::{error::to_result, prelude::*};

/// The name of a cipher in the kernel's crypto API.
pub struct Cipher([u8; 64]);

impl Cipher {
    /// Such as `rfc4106(gcm(aes))`.
    pub fn name(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl TcpSocket {
    /// Gives the socket that policy, for its traffic with `peer`. It need not be connected yet. Fails
    /// with `ENOKEY` if nothing would encrypt that traffic, and with `EAGAIN` while the association is
    /// being negotiated. May sleep.
    pub fn require_ipsec(&self, peer: SocketAddr) -> Result {
        let mut peer = RawAddress::from(peer);
        // SAFETY: The socket is live, TCP's and locked, and `peer` is a whole address.
        to_result(with_lock(self, || unsafe {
            bindings::rs_sk_require_ipsec(self.sk(), peer.as_mut_ptr())
        }))
    }

    /// What encrypts its traffic with `peer` just now, if anything does. May sleep.
    pub fn ipsec_cipher(&self, peer: SocketAddr) -> Option<Cipher> {
        let (mut peer, mut name) = (RawAddress::from(peer), [0; 64]);
        // SAFETY: As above, and `name` has this length.
        let is_encrypted = with_lock(self, || unsafe {
            bindings::rs_sk_ipsec_cipher(
                self.sk(),
                peer.as_mut_ptr(),
                name.as_mut_ptr(),
                name.len(),
            )
        });
        is_encrypted.then_some(Cipher(name))
    }
}
