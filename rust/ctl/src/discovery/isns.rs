// SPDX-License-Identifier: GPL-2.0

//! Asks an iSNS server for the targets that an initiator may see. Sections are those of RFC 4171.

use super::{
    link::{self, ConnectOptions},
    list::Found,
    MAX_ANSWER,
};
use crate::{
    error::{Error, Exit, Result},
    names::IscsiName,
    output,
    portal::Portal,
};
use socket2::Socket;
use std::{
    io::{self, Read, Write},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    time::Instant,
};

pub const PORT: u16 = 3205;

// The header of a PDU (section 5.1).
const VERSION: u16 = 1;
const DEV_ATTR_REG: u16 = 0x0001;
const DEV_ATTR_QRY: u16 = 0x0002;
const DEV_GET_NEXT: u16 = 0x0003;
const RESPONSE: u16 = 0x8000;
const FROM_CLIENT: u16 = 0x8000;
const LAST_PDU: u16 = 0x0800;
const FIRST_PDU: u16 = 0x0400;

// The tags of attributes (section 6.1).
const DELIMITER: u32 = 0;
const ENTITY_IDENTIFIER: u32 = 1;
const ENTITY_PROTOCOL: u32 = 2;
const PORTAL_ADDRESS: u32 = 16;
const PORTAL_PORT: u32 = 17;
const ISCSI_NAME: u32 = 32;
const NODE_TYPE: u32 = 33;
const PG_ISCSI_NAME: u32 = 48;
const PG_PORTAL_ADDRESS: u32 = 49;
const PG_PORTAL_PORT: u32 = 50;
const PG_TAG: u32 = 51;

const PROTOCOL_ISCSI: [u8; 4] = 2u32.to_be_bytes();
const TYPE_TARGET: [u8; 4] = 1u32.to_be_bytes();
const TYPE_INITIATOR: [u8; 4] = 2u32.to_be_bytes();

// Status codes (section 5.4).
const SOURCE_UNKNOWN: u32 = 6;
const SOURCE_UNAUTHORIZED: u32 = 8;
const NO_SUCH_ENTRY: u32 = 9;
const INTERNAL_ERROR: u32 = 11;

/// A tag and its value.
type Tlv<'a> = (u32, &'a [u8]);

fn malformed(what: &str) -> io::Error {
    io::Error::other(format!("this is not an iSNS server's answer: {what}"))
}

fn too_long() -> io::Error {
    io::Error::other(format!(
        "the list of targets is longer than {MAX_ANSWER} bytes"
    ))
}

fn encode(function: u16, transaction: u16, attributes: &[Tlv<'_>]) -> Vec<u8> {
    let mut payload = Vec::new();
    for (tag, value) in attributes {
        let length = value.len().next_multiple_of(4);
        payload.extend(
            [*tag, proto::u32_from(length)]
                .map(u32::to_be_bytes)
                .as_flattened(),
        );
        payload.extend(*value);
        payload.resize(payload.len().next_multiple_of(4), 0);
    }
    let (length, flags) = (payload.len() as u16, FROM_CLIENT | FIRST_PDU | LAST_PDU);
    let header = [VERSION, function, length, flags, transaction, 0].map(u16::to_be_bytes);
    [header.as_flattened(), &payload].concat()
}

fn decode(mut bytes: &[u8]) -> io::Result<Vec<Tlv<'_>>> {
    let mut attributes = Vec::new();
    while !bytes.is_empty() {
        let cut = || malformed("an attribute is cut off");
        let (tag, rest) = bytes.split_first_chunk().ok_or_else(cut)?;
        let (length, rest) = rest.split_first_chunk().ok_or_else(cut)?;
        let value;
        (value, bytes) = (rest.split_at_checked(proto::usize_from(u32::from_be_bytes(*length))))
            .ok_or_else(cut)?;
        attributes.push((u32::from_be_bytes(*tag), value));
    }
    Ok(attributes)
}

struct IsnsClient {
    socket: Socket,
    deadline: Instant,
    transaction: u16,
}

impl Read for IsnsClient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket
            .set_read_timeout(Some(link::time_left(self.deadline)?))?;
        self.socket.read(buffer)
    }
}

impl IsnsClient {
    /// Returns the response's status, and the bytes of its attributes. They can span many PDUs.
    fn call(&mut self, function: u16, attributes: &[Tlv<'_>]) -> io::Result<(u32, Vec<u8>)> {
        self.transaction = self.transaction.wrapping_add(1);
        self.socket
            .write_all(&encode(function, self.transaction, attributes))?;
        let mut message = Vec::new();
        while message.len() <= MAX_ANSWER {
            let mut header = [[0; 2]; 6];
            self.read_exact(header.as_flattened_mut())?;
            let [version, answered, length, flags, transaction, _] = header.map(u16::from_be_bytes);
            if [version, answered, transaction] != [VERSION, function | RESPONSE, self.transaction]
            {
                return Err(malformed("its header does not fit the request"));
            }
            let start = message.len();
            message.resize(start + usize::from(length), 0);
            self.read_exact(&mut message[start..])?;
            if flags & LAST_PDU != 0 {
                let (status, rest) = message
                    .split_first_chunk()
                    .ok_or_else(|| malformed("it has no status"))?;
                return Ok((u32::from_be_bytes(*status), rest.into()));
            }
        }
        Err(too_long())
    }

    /// Asks for the portal groups of the nodes that have the attribute `key`.
    fn query(&mut self, source: &[u8], key: Tlv<'_>) -> io::Result<(u32, Vec<u8>)> {
        let mut attributes = vec![(ISCSI_NAME, source), key, (DELIMITER, &[])];
        let wanted = [
            ISCSI_NAME,
            PG_ISCSI_NAME,
            PG_PORTAL_ADDRESS,
            PG_PORTAL_PORT,
            PG_TAG,
        ];
        attributes.extend(wanted.map(|tag| (tag, &[][..])));
        self.call(DEV_ATTR_QRY, &attributes)
    }

    /// open-isns fails a query whose answer would pass 8 KiB, so the targets are then fetched one by one.
    fn query_targets(&mut self, source: &[u8]) -> io::Result<(u32, Vec<u8>)> {
        let are_targets = (NODE_TYPE, &TYPE_TARGET[..]);
        let whole = self.query(source, are_targets)?;
        if whole.0 != INTERNAL_ERROR {
            return Ok(whole);
        }
        let (mut name, mut joined) = (Vec::new(), Vec::new());
        while joined.len() <= MAX_ANSWER {
            let request = [
                (ISCSI_NAME, source),
                (ISCSI_NAME, &name),
                (DELIMITER, &[]),
                are_targets,
            ];
            let next = match self.call(DEV_GET_NEXT, &request)? {
                (0, next) => next,
                (NO_SUCH_ENTRY, _) => return Ok((0, joined)),
                refusal => return Ok(refusal),
            };
            let key = decode(&next)?.first().and_then(|(_, value)| text(value));
            name = [
                key.ok_or_else(|| malformed("a target has no name"))?
                    .as_bytes(),
                &[0],
            ]
            .concat();
            match self.query(source, (ISCSI_NAME, &name))? {
                (0 | NO_SUCH_ENTRY, part) => joined.extend(part),
                refusal => return Ok(refusal),
            }
        }
        Err(too_long())
    }

    /// An entity needs a portal, and this connection's end is the only one that we have.
    fn register(&mut self, name: &[u8]) -> io::Result<u32> {
        let local = self
            .socket
            .local_addr()?
            .as_socket()
            .ok_or(io::ErrorKind::AddrNotAvailable)?;
        let address = match local.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let (address, port) = (address.octets(), u32::from(local.port()).to_be_bytes());
        let attributes = [
            (ISCSI_NAME, name),
            (ENTITY_IDENTIFIER, name),
            (DELIMITER, &[]),
            (ENTITY_IDENTIFIER, name),
            (ENTITY_PROTOCOL, &PROTOCOL_ISCSI),
            (PORTAL_ADDRESS, &address),
            (PORTAL_PORT, &port),
            (ISCSI_NAME, name),
            (NODE_TYPE, &TYPE_INITIATOR),
        ];
        Ok(self.call(DEV_ATTR_REG, &attributes)?.0)
    }
}

fn text(value: &[u8]) -> Option<&str> {
    super::list::name(value.split(|&byte| byte == 0).next()?)
}

/// Reads the four attributes of one portal group object. The bits above a port's number mean UDP.
fn portal_group([name, address, port, tag]: [&[u8]; 4], server: &Portal) -> Option<Found> {
    let address = Ipv6Addr::from(<[u8; 16]>::try_from(address).ok()?);
    // open-isns writes IPv4 in the older, compatible form, and not as the mapped address of section 6.3.1.
    let as_ipv4 = address.to_ipv4().filter(|_| !address.is_loopback());
    let address = as_ipv4.map_or(IpAddr::V6(address), IpAddr::V4);
    let number = |value: &[u8]| u16::try_from(u32::from_be_bytes(value.try_into().ok()?)).ok();
    // A wildcard says nothing of where the target is.
    let place = SocketAddr::new(
        Some(address).filter(|it| !it.is_unspecified())?,
        number(port)?,
    )
    .to_string();
    let (portal, _) = super::list::portal(place.as_bytes(), server)?;
    Some(Found::new(text(name)?, portal, Some(number(tag)?)))
}

/// The server keeps a portal group object for each portal of each node (section 3.4). One without a tag
/// says that the portal does not lead to the node.
fn read_targets(answer: &[u8], server: &Portal) -> io::Result<Vec<Found>> {
    let attributes = decode(answer)?;
    let names = attributes.iter().filter(|(tag, _)| *tag == ISCSI_NAME);
    let targets: std::collections::HashSet<_> = names.filter_map(|(_, name)| text(name)).collect();
    let (mut found, mut malformed) = (Vec::new(), 0);
    for object in attributes.chunk_by(|_, (next, _)| *next != PG_ISCSI_NAME) {
        let value = |wanted| {
            object
                .iter()
                .find(|(tag, _)| *tag == wanted)
                .map_or(&[][..], |it| it.1)
        };
        let values = [PG_ISCSI_NAME, PG_PORTAL_ADDRESS, PG_PORTAL_PORT, PG_TAG].map(value);
        match portal_group(values, server) {
            Some(one) if targets.contains(&*one.target) => found.push(one),
            None if !value(PG_TAG).is_empty() => malformed += 1,
            _ => {}
        }
    }
    if malformed > 0 {
        output::note(format!("passing over {malformed} malformed entries"));
    }
    found.sort_by(|one, other| one.url.cmp(&other.url));
    found.dedup();
    Ok(found)
}

fn refused(status: u32) -> Error {
    match status {
        SOURCE_UNKNOWN | SOURCE_UNAUTHORIZED => Error::new(
            Exit::Authentication,
            "the iSNS server does not accept this initiator",
        )
        .advise("register its name at the server, and put it in a discovery domain"),
        _ => Error::new(
            Exit::Login,
            format!("the iSNS server refuses with status {status} (RFC 4171, section 5.4)"),
        ),
    }
}

pub fn discover(
    server: &Portal,
    options: &ConnectOptions,
    initiator: &IscsiName,
) -> Result<Vec<Found>> {
    let mut client = IsnsClient {
        socket: link::connect(&server.resolve(options.source)?, options)?,
        deadline: options.deadline,
        transaction: 0,
    };
    let broken =
        |error| link::broken(error).advise("check that this is an iSNS server, and see its log");
    let name = [initiator.0.as_bytes(), &[0]].concat();
    let mut answer = client.query_targets(&name).map_err(broken)?;
    // A server answers only the nodes that it knows (section 5.6.1).
    if answer.0 == SOURCE_UNKNOWN {
        match client.register(&name).map_err(broken)? {
            0 => output::note(format!("registered {initiator} at {server}")),
            status => return Err(refused(status)),
        }
        answer = client.query_targets(&name).map_err(broken)?;
    }
    match answer {
        (0, attributes) => read_targets(&attributes, server).map_err(broken),
        (NO_SUCH_ENTRY, _) => Ok(Vec::new()),
        (status, _) => Err(refused(status)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tagged_tcp_portals_of_targets_are_listed() {
        let address = "::ffff:192.0.2.1".parse::<Ipv6Addr>().unwrap().octets();
        let (tcp, udp, tag) = (
            3260u32.to_be_bytes(),
            0x1_0cbcu32.to_be_bytes(),
            7u32.to_be_bytes(),
        );
        let mut attributes: Vec<Tlv<'_>> = vec![
            (DELIMITER, &[]),
            (ISCSI_NAME, b"iqn.a\0"),
            (ISCSI_NAME, b"iqn.b\0"),
        ];
        for (name, port, tag) in [
            (b"iqn.a\0", &tcp, &tag[..]),
            (b"iqn.a\0", &tcp, &tag),
            (b"iqn.b\0", &tcp, &[]),
            (b"iqn.b\0", &udp, &tag),
            (b"iqn.i\0", &tcp, &tag),
        ] {
            attributes.extend([
                (PG_ISCSI_NAME, &name[..]),
                (PG_PORTAL_ADDRESS, &address),
                (PG_PORTAL_PORT, port),
                (PG_TAG, tag),
            ]);
        }
        let (bytes, server) = (&encode(0, 0, &attributes)[12..], "san".parse().unwrap());
        let expected = Found::new("iqn.a", "192.0.2.1".parse().unwrap(), Some(7));
        assert_eq!(read_targets(bytes, &server).unwrap(), [expected]);
        assert!(read_targets(&bytes[..bytes.len() - 1], &server).is_err());
    }
}
