// SPDX-License-Identifier: GPL-2.0

//! Puts the errors of sockets and of RDMA into words. The kernel has no `strerror`.

use core::fmt;

/// What a connect fails with while its IPsec association is being negotiated.
pub(crate) const EAGAIN: i32 = 11;

/// An errno of Linux, of either sign. The numbers are the generic ones, which x86 and arm64 have.
pub struct ErrnoText(pub i32);

impl ErrnoText {
    /// Its words, if it is one of those that sockets and RDMA usually fail with.
    pub fn words(&self) -> Option<&'static str> {
        Some(match self.0.unsigned_abs() {
            1 => "not permitted (EPERM)",
            5 => "I/O error (EIO)",
            11 => "not ready yet (EAGAIN)",
            12 => "out of memory (ENOMEM)",
            13 => "permission denied (EACCES)",
            19 => "no such device (ENODEV)",
            22 => "invalid argument (EINVAL)",
            32 => "broken pipe (EPIPE)",
            64 => "the machine is not on the network (ENONET)",
            71 => "protocol error (EPROTO)",
            95 => "not supported (EOPNOTSUPP)",
            97 => "the IP version is not supported (EAFNOSUPPORT)",
            98 => "the local address is in use (EADDRINUSE)",
            99 => "no such local address (EADDRNOTAVAIL)",
            100 => "the network is down (ENETDOWN)",
            101 => "the network is unreachable (ENETUNREACH)",
            103 => "connection aborted (ECONNABORTED)",
            104 => "connection reset (ECONNRESET)",
            105 => "no buffer space (ENOBUFS)",
            107 => "not connected (ENOTCONN)",
            108 => "shut down (ESHUTDOWN)",
            110 => "timed out (ETIMEDOUT)",
            111 => "connection refused (ECONNREFUSED)",
            112 => "the host is down (EHOSTDOWN)",
            113 => "no route to the host (EHOSTUNREACH)",
            126 => "IPsec is required, and nothing encrypts the way to the portal (ENOKEY)",
            _ => return None,
        })
    }
}

impl fmt::Display for ErrnoText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.words() {
            Some(words) => f.write_str(words),
            None => write!(f, "errno {}", self.0.unsigned_abs()),
        }
    }
}
