// SPDX-License-Identifier: GPL-2.0

//! Sends and receives netlink messages, of a generic family or of another protocol.

use netlink_packet_core::{
    Emitable, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable, NlasIterator, ParseableParametrized, NLM_F_REQUEST,
};
use netlink_packet_generic::{GenlFamily, GenlHeader, GenlMessage};
use rustix::{
    event::{poll, PollFd, PollFlags},
    io::Errno,
};
use socket2::{SockFilter, SockRef};
use std::{fmt::Debug, io, time::Duration};

/// The length of the request's header, which an acknowledgement repeats.
const ECHO: usize = 16;
const NLMSGERR_ATTR_MSG: u16 = 1;

/// Room for the events of a few thousand sessions, if the machine allows it.
const EVENT_ROOM: i32 = 8 << 20;

pub struct NetlinkError {
    pub errno: Errno,
    pub message: Option<String>,
}

impl From<Errno> for NetlinkError {
    fn from(errno: Errno) -> Self {
        Self {
            errno,
            message: None,
        }
    }
}

impl From<io::Error> for NetlinkError {
    fn from(error: io::Error) -> Self {
        Self {
            errno: Errno::from_io_error(&error).unwrap_or(Errno::IO),
            message: Some(format!("netlink: {error}")),
        }
    }
}

pub trait Family: GenlFamily + Emitable + ParseableParametrized<[u8], GenlHeader> + Debug {}
impl<F: GenlFamily + Emitable + ParseableParametrized<[u8], GenlHeader> + Debug> Family for F {}

pub struct Socket(netlink_sys::Socket);

fn explanation(acknowledgement: &[u8]) -> Option<String> {
    let text = NlasIterator::new(acknowledgement.get(ECHO..)?)
        .map_while(Result::ok)
        .find(|attribute| attribute.kind() == NLMSGERR_ATTR_MSG)?;
    netlink_packet_core::parse_string(text.value()).ok()
}

impl Socket {
    pub fn open(protocol: isize) -> Result<Self, NetlinkError> {
        let mut socket = netlink_sys::Socket::new(protocol)?;
        socket.bind_auto()?;
        // Connected to the kernel, it takes nothing from other processes.
        socket.connect(&netlink_sys::SocketAddr::new(0, 0))?;
        socket.set_ext_ack(true)?;
        socket.set_cap_ack(true)?;
        Ok(Self(socket))
    }

    pub fn join(&self, group: u32) -> Result<(), NetlinkError> {
        self.0.set_rx_buf_sz(EVENT_ROOM)?;
        Ok(self.0.add_membership(group)?)
    }

    /// The kernel delivers only the messages that this program passes.
    pub fn filter(&self, program: &[SockFilter]) -> Result<(), NetlinkError> {
        Ok(SockRef::from(&self.0).attach_filter(program)?)
    }

    fn read<M: NetlinkDeserializable>(&self) -> Result<Vec<NetlinkPayload<M>>, NetlinkError> {
        let (bytes, _) = self.0.recv_from_full()?;
        let (mut messages, mut rest) = (Vec::new(), &bytes[..]);
        while !rest.is_empty() {
            let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            rest = rest
                .get((message.header.length as usize).next_multiple_of(4)..)
                .unwrap_or_default();
            messages.push(message.payload);
        }
        Ok(messages)
    }

    /// Does an [`Self::exchange`] with a generic family.
    pub fn call<F: Family>(
        &self,
        family: u16,
        flags: u16,
        request: F,
    ) -> Result<Vec<F>, NetlinkError> {
        let mut inner = GenlMessage::from_payload(request);
        inner.set_resolved_family_id(family);
        let replies = self.exchange(flags, inner)?;
        Ok(replies.into_iter().map(|reply| reply.payload).collect())
    }

    /// Sends a request with `NLM_F_ACK` or `NLM_F_DUMP`, and collects the replies.
    pub fn exchange<M: NetlinkSerializable + NetlinkDeserializable>(
        &self,
        flags: u16,
        request: M,
    ) -> Result<Vec<M>, NetlinkError> {
        let mut message = NetlinkMessage::new(
            NetlinkHeader::default(),
            NetlinkPayload::InnerMessage(request),
        );
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        let mut replies = Vec::new();
        loop {
            for payload in self.read()? {
                let (code, message) = match payload {
                    NetlinkPayload::InnerMessage(reply) => {
                        replies.push(reply);
                        continue;
                    }
                    NetlinkPayload::Done(done) => (done.code, None),
                    NetlinkPayload::Error(error) => (error.raw_code(), explanation(&error.header)),
                    _ => continue,
                };
                return match code {
                    ..0 => Err(NetlinkError {
                        errno: Errno::from_raw_os_error(-code),
                        message,
                    }),
                    _ => Ok(replies),
                };
            }
        }
    }

    /// The next multicast message, if one comes in time.
    pub fn receive<F: Family>(&self, patience: Duration) -> Result<Option<F>, NetlinkError> {
        match poll(
            &mut [PollFd::new(&self.0, PollFlags::IN)],
            patience.try_into().ok().as_ref(),
        ) {
            Ok(0) | Err(Errno::INTR) => return Ok(None),
            other => other?,
        };
        Ok(match self.read::<GenlMessage<F>>()?.pop() {
            Some(NetlinkPayload::InnerMessage(message)) => Some(message.payload),
            _ => None,
        })
    }
}
