// SPDX-License-Identifier: GPL-2.0

//! Runs the model target on a TCP socket.

use super::{Notice, Options, Report, Target};
use crate::{control, wire::Reader};
use serde::Deserialize;
use serde_json::{json, Map, Value};
use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{mpsc, Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

const TICK: Duration = Duration::from_millis(100);

/// Each is answered with the [`Report`].
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Changes some of the [`Options`].
    Set(Map<String, Value>),
    /// Sends an asynchronous message with this event code.
    Announce(u8),
    /// Sends one on the connections with this CID, with this event code.
    AnnounceOn(u16, u8),
    /// Closes every connection.
    Cut,
    /// Closes one logged-in connection, counted modulo their number, and drops what is queued for it.
    CutOne(usize),
    /// Makes a LUN lead to the volume with this number, or to none.
    Remap(u16, Option<u16>, Notice),
    /// Ends every session at once, with the commands that it has.
    Restart,
    /// Listens in one more portal group, on the next of [`Report::ports`].
    AddGroup,
    Report,
}

struct Connection {
    socket: Arc<TcpStream>,
    /// To the thread that writes. It closes the socket when this is dropped.
    bytes: mpsc::Sender<Vec<u8>>,
}

struct Server {
    target: Target,
    connections: BTreeMap<usize, Connection>,
    started: Instant,
}

impl Server {
    fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Hands what the target has queued to the writers.
    fn flush(&mut self) {
        while let Some(id) = self.target.stirred.pop_first() {
            let Some(connection) = self.connections.get(&id) else {
                continue;
            };
            while let Some((pdu, digests)) = self.target.poll_transmit(id) {
                // A writer that has gone means a dead socket, which the reader will notice.
                let _ = connection.bytes.send(pdu.encode(digests));
            }
            if self.target.is_closed(id) {
                self.connections.remove(&id);
            }
        }
    }

    fn tick(&mut self) {
        self.target.handle_timeout(self.now());
        self.flush();
    }

    fn close(&mut self, id: usize) -> Option<Connection> {
        self.target.close(id, self.now());
        self.connections.remove(&id)
    }

    fn answer(&mut self, request: Request) -> Result<Report, serde_json::Error> {
        match request {
            Request::Set(changes) => {
                let mut options = json!(self.target.options);
                changes
                    .into_iter()
                    .for_each(|(key, value)| options[key] = value);
                self.target.options = serde_json::from_value(options)?;
                self.tick();
            }
            Request::Announce(event) => self.target.announce(event),
            Request::AnnounceOn(cid, event) => {
                for (id, _) in self
                    .target
                    .logged_in()
                    .into_iter()
                    .filter(|&(_, other)| other == cid)
                {
                    self.target.announce_on(id, event);
                }
            }
            Request::Cut => {
                while let Some((&id, _)) = self.connections.first_key_value() {
                    self.close(id);
                }
            }
            Request::CutOne(index) => {
                let candidates = self.target.logged_in();
                if let Some(connection) = index
                    .checked_rem(candidates.len())
                    .and_then(|index| self.close(candidates[index].0))
                {
                    // It fails only if the peer has closed it already.
                    let _ = connection.socket.shutdown(Shutdown::Both);
                }
            }
            Request::Remap(lun, volume, notice) => self.target.remap(lun, volume, notice),
            Request::Restart => self.target.restart(self.now()),
            Request::AddGroup | Request::Report => {}
        }
        self.flush();
        Ok(self.target.report.clone())
    }
}

fn write_all(mut socket: &TcpStream, bytes: mpsc::Receiver<Vec<u8>>) {
    while let Ok(mut batch) = bytes.recv() {
        bytes
            .try_iter()
            .take(64)
            .for_each(|more| batch.extend(more));
        if socket.write_all(&batch).is_err() {
            break;
        }
    }
    let _ = socket.shutdown(Shutdown::Both);
}

fn serve_connection(server: &Mutex<Server>, socket: TcpStream, group: u16) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (bytes, queued) = mpsc::channel();
    let socket = Arc::new(socket);
    let (writer, source) = (socket.clone(), socket.clone());
    thread::spawn(move || write_all(&writer, queued));
    let mut reader = Reader::new(&*source);
    let id = {
        let mut server = server.lock().unwrap();
        let id = server.target.accept_in(group);
        server.connections.insert(id, Connection { socket, bytes });
        id
    };

    let mut digests = Default::default();
    while let Some(pdu) = reader.read(|| digests) {
        let mut server = server.lock().unwrap();
        let now = server.now();
        server.target.handle_pdu(id, now, pdu);
        digests = server.target.digests(id);
        server.flush();
    }
    server.lock().unwrap().close(id);
    Ok(())
}

fn serve_group(server: Arc<Mutex<Server>>, listener: TcpListener, group: u16) {
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let server = server.clone();
            thread::spawn(move || serve_connection(&server, socket, group));
        }
    });
}

/// Listens on another port of the first portal's address.
fn add_group(server: &Arc<Mutex<Server>>, first: &TcpListener) -> io::Result<()> {
    let listener = TcpListener::bind((first.local_addr()?.ip(), 0))?;
    let target = &mut server.lock().unwrap().target;
    target.options.declares_group = true;
    target.report.ports.push(listener.local_addr()?.port());
    serve_group(
        server.clone(),
        listener,
        target.report.ports.len() as u16 + 1,
    );
    Ok(())
}

/// Serves until standard input ends.
pub fn run(listener: TcpListener, seed: u64) -> io::Result<()> {
    let target = Target::new(Options::default(), seed);
    let server = Arc::new(Mutex::new(Server {
        target,
        connections: BTreeMap::new(),
        started: Instant::now(),
    }));
    serve_group(server.clone(), listener.try_clone()?, 1);
    let ticking = server.clone();
    thread::spawn(move || loop {
        thread::sleep(TICK);
        ticking.lock().unwrap().tick();
    });
    control::serve(&listener, |request| {
        if let Request::AddGroup = request {
            add_group(&server, &listener).map_err(serde_json::Error::io)?;
        }
        server.lock().unwrap().answer(request)
    })
}
