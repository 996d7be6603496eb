// SPDX-License-Identifier: GPL-2.0

//! Runs proto's connection over a blocking socket, for a session that sends no SCSI commands.

use crate::{
    cli::{Origin, Patience},
    error::{login_error, unreachable_error, Error, Exit, Result},
    names::Interface,
    netlink::Driver,
    portal::Portal,
};
use proto::{
    connection::{Connection, Delivery, State},
    discovery::open_window,
    errno::ErrnoText,
    failure::Failure,
    framer::{serialize, Frame, Framer, Want},
    params::Params,
    pdu::{Bhs, Message, Payload},
    serial::CmdSn,
    window::{LocalNumbers, Window},
};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use std::{
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

/// How long to wait for the Logout Response. It is short, because we have the list by then.
const GOODBYE: Duration = Duration::from_secs(1);

const READ_LENGTH: u32 = 64 << 10;

#[derive(Clone)]
pub struct ConnectOptions {
    pub interface: Option<Interface>,
    pub source: Option<IpAddr>,
    pub deadline: Instant,
    pub requires_ipsec: bool,
}

impl ConnectOptions {
    /// What the flags ask for.
    pub fn new(
        portal: &Portal,
        origin: &Origin,
        patience: &Patience,
        requires_ipsec: bool,
    ) -> Result<Self> {
        Ok(Self {
            interface: portal.interface(origin.interface.as_ref())?,
            source: origin.source,
            deadline: patience.deadline(),
            requires_ipsec,
        })
    }
}

pub struct DiscoveryLink {
    socket: Socket,
    deadline: Instant,
    state: State,
    numbers: LocalNumbers,
    framer: Framer,
}

fn crc32c(state: u32, bytes: &[u8]) -> u32 {
    !crc32c::crc32c_append(!state, bytes)
}

pub fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    // A socket takes a timeout of zero for none.
    (left >= Duration::from_millis(1))
        .then_some(left)
        .ok_or(io::ErrorKind::TimedOut.into())
}

pub fn broken(error: io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            "the target did not answer in time".into()
        }
        io::ErrorKind::UnexpectedEof => "the connection was closed".into(),
        _ => error.to_string(),
    };
    login_error("closed", None, cause)
}

fn failed(failure: Failure) -> io::Error {
    io::Error::other(failure.to_string())
}

fn read(mut socket: &Socket, deadline: Instant, buffer: &mut [u8]) -> io::Result<u32> {
    socket.set_read_timeout(Some(time_left(deadline)?))?;
    match socket.read(buffer)? {
        0 => Err(failed(Failure::Closed)),
        count => Ok(proto::u32_from(count)),
    }
}

fn cannot_connect(error: io::Error) -> Error {
    let errno = error.raw_os_error();
    let words = errno.and_then(|errno| ErrnoText(errno).words());
    let why = words.map_or_else(|| error.to_string(), String::from);
    unreachable_error(errno, format!("cannot connect: {why}"))
}

fn open_socket(peer: SocketAddr, options: &ConnectOptions) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(peer), Type::STREAM, None)?;
    if let Some(name) = &options.interface {
        socket.bind_device(Some(name.0.as_bytes()))?;
    }
    if let Some(source) = options.source {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    socket.set_tcp_nodelay(true).map(|()| socket)
}

/// The first request has the key manager negotiate an association, which takes a moment.
fn protect(socket: &Socket, peer: SocketAddr, deadline: Instant) -> Result {
    let driver = Driver::open()?;
    loop {
        match driver.protect(socket, peer) {
            Err(error) if error.errno == Some(Errno::AGAIN) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(error) if error.exit == Exit::Other => {
                return Err(unreachable_error(
                    error.errno.map(Errno::raw_os_error),
                    error.message,
                ))
            }
            result => return result,
        }
    }
}

/// Tries the addresses in turn, each with its share of the time.
pub fn connect(addresses: &[SocketAddr], options: &ConnectOptions) -> Result<Socket> {
    let attempt = |address: SocketAddr, share: u32| {
        let socket = open_socket(address, options).map_err(cannot_connect)?;
        let deadline =
            Instant::now() + time_left(options.deadline).map_err(cannot_connect)? / share;
        if options.requires_ipsec {
            protect(&socket, address, deadline)?;
        }
        let connected =
            time_left(deadline).and_then(|left| socket.connect_timeout(&address.into(), left));
        connected.map(|()| socket).map_err(cannot_connect)
    };
    let mut socket = Err(cannot_connect(io::ErrorKind::AddrNotAvailable.into()));
    let shares = (1..=proto::u32_from(addresses.len())).rev();
    for (&address, share) in addresses.iter().zip(shares) {
        socket = socket.or_else(|_| attempt(address, share));
    }
    socket
}

impl DiscoveryLink {
    pub fn connect(addresses: &[SocketAddr], options: &ConnectOptions) -> Result<Self> {
        let socket = connect(addresses, options)?;
        let mut this = Self {
            socket,
            deadline: options.deadline,
            state: State::default(),
            numbers: LocalNumbers::default(),
            framer: Framer::new(crc32c),
        };
        Window(&this.numbers).close_at(CmdSn(1));
        this.connection().handle_bind(Default::default());
        Ok(this)
    }

    fn connection(&mut self) -> Connection<'_> {
        Connection::new(&mut self.state, Window(&self.numbers), &mut [], &mut [])
    }

    pub fn start(&mut self, params: Params) {
        self.connection().handle_start(Default::default(), params);
    }

    /// Sends a request, and returns its response.
    pub fn exchange(&mut self, request: &Bhs, text: &[u8]) -> Result<(Message, Vec<u8>)> {
        open_window(Window(&self.numbers));
        let taken = self
            .connection()
            .handle_request(Default::default(), request);
        taken.map_err(|_| broken(failed(Failure::Closed)))?;
        loop {
            self.flush(text).map_err(broken)?;
            match self.receive().map_err(broken)? {
                (Delivery::Message(Message::Async(_)), _) => {}
                (Delivery::Message(message), data) => return Ok((message, data)),
                _ => {}
            }
        }
    }

    pub fn say_goodbye(mut self, request: &Bhs) {
        self.deadline = Instant::now() + GOODBYE;
        let _ = self.exchange(request, &[]);
    }

    fn flush(&mut self, text: &[u8]) -> io::Result<()> {
        while let Some(pdu) = self.connection().poll_transmit() {
            let data = if pdu.payload == Payload::Request {
                text
            } else {
                &[]
            };
            let mut bytes = Vec::new();
            serialize(&pdu.bhs, data, pdu.digests, crc32c, |part| {
                bytes.extend_from_slice(part)
            });
            self.socket
                .set_write_timeout(Some(time_left(self.deadline)?))?;
            self.socket.write_all(&bytes)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<(Delivery, Vec<u8>)> {
        let digests = self
            .connection()
            .digests()
            .ok_or_else(|| failed(Failure::Closed))?;
        self.framer.set_digests(digests);
        let mut data = Vec::new();
        let is_intact = loop {
            let frame = match self.framer.want() {
                Want::Bytes(buffer) => {
                    let count = read(&self.socket, self.deadline, buffer)?;
                    self.framer.handle_bytes(count).map_err(failed)?
                }
                Want::Data { remaining, crc, .. } => {
                    let mut piece = vec![0; proto::usize_from(remaining.min(READ_LENGTH))];
                    let count = read(&self.socket, self.deadline, &mut piece)?;
                    piece.truncate(proto::usize_from(count));
                    data.extend(&piece);
                    self.framer
                        .handle_data(count, crc.map(|state| crc32c(state, &piece)))
                }
            };
            match frame {
                None => {}
                Some(Frame::End { is_intact }) => break is_intact,
                Some(Frame::Header { is_whole }) => {
                    let bhs = *self.framer.header();
                    self.connection().handle_header(&bhs);
                    if is_whole || self.state.failure().is_some() {
                        break true;
                    }
                }
            }
        };
        let bhs = *self.framer.header();
        let delivery = self.connection().handle_pdu(&bhs, &data, is_intact);
        self.state
            .failure()
            .map_or(Ok((delivery, data)), |failure| Err(failed(failure)))
    }
}
