// SPDX-License-Identifier: GPL-2.0

//! This module turns the protocol's work into RDMA messages, and completions into the driver's
//! events.

use crate::parameters::{MAX_LUN, MAX_SECTORS};
use core::net::SocketAddr;
use driver::rdma::{ticket, Channel, ChannelEvent, Listener, PostError, RdmaProvider};
use kernel::{prelude::*, sync::Arc};
use proto::{
    command::{TaskId, PROBE_SLOTS},
    iser::{self, Fault, Invalidated, Unmapped, Work, SEND_SEGMENT, SPARE_BUFFERS},
    pdu::{
        iser::{HEADERS_LEN, PLAIN_HEADER},
        opcode, padding, Payload,
    },
    usize_from,
};
use sys::{
    compat::{ECONNRESET, ENOTCONN},
    net::Origin,
    scsi::Commands,
};
use verbs::{Data, Manager, MapError, Posting, RdmaConnection, Refused, Shape, WorkCompletion};

const SHAPE: Shape = Shape {
    receives: (iser::MAX_COMMANDS + PROBE_SLOTS) as u32 + SPARE_BUFFERS,
    max_transfer: iser::MAX_TRANSFER,
    max_data: SEND_SEGMENT,
    inline: HEADERS_LEN,
    private_data: iser::PRIVATE_DATA,
};

fn explain(fault: verbs::RdmaError) -> Fault {
    match fault {
        verbs::RdmaError::NoDevice => Fault::NoDevice,
        verbs::RdmaError::Unsuitable(limit) => Fault::Unsuitable(limit),
        verbs::RdmaError::Rejected(reason) => Fault::Rejected(reason),
        verbs::RdmaError::Unreachable => Fault::Unreachable,
        verbs::RdmaError::Closed => Fault::Errno(ECONNRESET.to_errno()),
        verbs::RdmaError::DeviceRemoved => Fault::DeviceRemoved,
        verbs::RdmaError::Completion(status) => Fault::Completion(status),
        verbs::RdmaError::Other(error) => Fault::Errno(error.to_errno()),
    }
}

pub(crate) struct VerbsProvider(Manager);

impl VerbsProvider {
    pub(crate) fn new() -> Result<Self> {
        Manager::new(c"iser_rs_close").map(Self)
    }
}

impl RdmaProvider for VerbsProvider {
    fn connect(&self, origin: &Origin, peer: SocketAddr) -> Result<Arc<dyn Channel>, Fault> {
        let connection = self.0.connect(origin, peer, SHAPE).map_err(explain)?;
        match Arc::new(RdmaChannel(connection), GFP_KERNEL) {
            Ok(channel) => Ok(channel),
            Err(_) => Err(Fault::Errno(ENOMEM.to_errno())),
        }
    }

    fn max_lun(&self) -> Option<u32> {
        Some(MAX_LUN.get()).filter(|&lun| lun != 0)
    }

    fn max_transfer(&self) -> u32 {
        MAX_SECTORS.get().saturating_mul(512)
    }
}

struct Forward(Arc<dyn Listener>);

impl verbs::Waker for Forward {
    fn wake(&self) {
        self.0.wake();
    }
}

fn queue(
    posting: &mut Posting<'_>,
    work: &Work,
    position: u64,
    text: &[u8],
) -> Result<(), Refused> {
    let (pdu, region) = match work {
        Work::Invalidate(id) => return posting.invalidate(id.slot, position),
        Work::Send(pdu, region) => (pdu, region),
    };
    let header = match region {
        Some(region) => {
            let (key, address) = posting.expose(ticket(region.id))?;
            region.header(key, address)
        }
        None => PLAIN_HEADER,
    };
    let length = pdu.bhs.data_length();
    let data = match pdu.payload {
        Payload::None => Data::None,
        Payload::Task { id, offset, .. } => {
            Data::Command(ticket(id), offset..offset.saturating_add(length))
        }
        Payload::Request => Data::Copied([
            text.get(..usize_from(length)).ok_or(Refused::Invalid)?,
            [0; 3]
                .get(..usize_from(padding(length)))
                .unwrap_or_default(),
        ]),
    };
    let is_answered = pdu.bhs.opcode() == opcode::SCSI_COMMAND;
    posting.send([&header, &pdu.bhs.0], data, position, is_answered)?;
    if let Some(region) = region {
        posting.note_announced(region.id.slot);
    }
    Ok(())
}

struct RdmaChannel(RdmaConnection);

impl Channel for RdmaChannel {
    fn is_connected(&self) -> Result<bool, Fault> {
        Ok(self.0.addresses().map_err(explain)?.is_some())
    }

    fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        self.0.addresses().ok().flatten().ok_or(ENOTCONN)
    }

    /// The spare buffers are long enough for a login, which uses no others.
    fn attach(&self, listener: Arc<dyn Listener>) -> Result {
        let posted = self
            .0
            .add_receives(SPARE_BUFFERS, HEADERS_LEN.saturating_add(SEND_SEGMENT));
        posted.map_err(|fault| match fault {
            verbs::RdmaError::Other(error) => error,
            _ => ENOTCONN,
        })?;
        self.0.set_waker(KBox::new(Forward(listener), GFP_KERNEL)?)
    }

    fn open(&self, commands: Arc<Commands>, count: u16, segment: u32) -> Result<u32, Fault> {
        let length = HEADERS_LEN.saturating_add(segment);
        self.0.add_keys(commands, count).map_err(explain)?;
        self.0.add_receives(count.into(), length).map_err(explain)?;
        self.0.max_transfer().map_err(explain)
    }

    fn map(&self, id: TaskId) -> Result<(), Unmapped> {
        match self.0.map(ticket(id)) {
            // The post finds that out too, and knows what follows.
            Ok(()) | Err(MapError::Ended) => Ok(()),
            Err(MapError::Exhausted) => Err(Unmapped::ForNow),
            Err(MapError::Gaps) => Err(Unmapped::ForGood),
        }
    }

    fn unmap(&self, id: TaskId) {
        self.0.unmap(id.slot);
    }

    fn post(&self, work: &[(Work, u64)], text: &[u8]) -> Result<usize, PostError> {
        let mut posting = self.0.posting().ok_or(PostError::Ended)?;
        // With the registrations first, one completion confirms them all. A refusal recurs below.
        for (work, _) in work {
            if let Work::Send(_, Some(region)) = work {
                if posting.expose(ticket(region.id)).is_err() {
                    break;
                }
            }
        }
        for (count, (work, position)) in (0..work.len()).zip(work) {
            match queue(&mut posting, work, *position, text) {
                Ok(()) => {}
                Err(Refused::Full) => return Ok(count),
                Err(Refused::Invalid) => return Err(PostError::Revoked),
            }
        }
        Ok(work.len())
    }

    fn completed(&self) -> u64 {
        self.0.completed()
    }

    fn poll(&self, message: &mut [u8]) -> Option<ChannelEvent> {
        Some(match self.0.poll(message).transpose()? {
            Ok(WorkCompletion::Sent) => ChannelEvent::Sent,
            Ok(WorkCompletion::Message(length, key)) => ChannelEvent::Message(
                length,
                key.map(|key| match key {
                    verbs::InvalidatedKey::Tag(slot) => Invalidated::Slot(slot),
                    verbs::InvalidatedKey::Unconfirmed(slot) => Invalidated::Unconfirmed(slot),
                    verbs::InvalidatedKey::Unknown => Invalidated::Unknown,
                }),
            ),
            Err(verbs::RdmaError::Closed) => ChannelEvent::Closed,
            Err(fault) => ChannelEvent::Failed(explain(fault)),
        })
    }

    fn close(&self) {
        self.0.close();
    }
}
