// SPDX-License-Identifier: GPL-2.0

//! The model target on a TCP socket.

use super::{Options, Report, Session, Target};
use crate::{control, wire::Reader};
use serde::Deserialize;
use serde_json::{json, Map, Value};
use std::{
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
    /// Closes every connection.
    Cut,
    Report,
}

struct Connection {
    id: usize,
    session: Session,
    /// To the thread that writes. It closes the socket when this is dropped.
    bytes: mpsc::Sender<Vec<u8>>,
}

struct Server {
    target: Target,
    connections: Vec<Connection>,
    started: Instant,
}

impl Server {
    /// Lets `action` work on each session, and then sends what came of it.
    fn each(&mut self, mut action: impl FnMut(usize, &mut Session, &mut Target, u64)) {
        let now = self.started.elapsed().as_millis() as u64;
        self.connections
            .retain_mut(|Connection { id, session, bytes }| {
                action(*id, session, &mut self.target, now);
                while let Some((pdu, digests)) = session.poll_transmit() {
                    // A writer that has gone means a dead socket, which the reader will notice.
                    let _ = bytes.send(pdu.encode(digests));
                }
                !session.is_closed
            });
    }

    fn with(&mut self, id: usize, action: impl FnOnce(&mut Session, &mut Target, u64)) {
        let mut action = Some(action);
        self.each(|other, session, target, now| {
            if let Some(action) = action.take_if(|_| other == id) {
                action(session, target, now);
            }
        });
    }

    fn session(&self, id: usize) -> Option<&Session> {
        self.connections
            .iter()
            .find(|connection| connection.id == id)
            .map(|connection| &connection.session)
    }

    /// Section 6.3.5: a new login with the same ISID ends the old session.
    fn reinstate(&mut self, id: usize) {
        let isid = self.session(id).map(|session| session.isid);
        self.each(|other, session, target, _| {
            if other != id && Some(session.isid) == isid {
                session.close(target);
            }
        });
    }

    fn answer(&mut self, request: Request) -> Result<Report, serde_json::Error> {
        match request {
            Request::Set(changes) => {
                let mut options = json!(self.target.options);
                changes
                    .into_iter()
                    .for_each(|(key, value)| options[key] = value);
                self.target.options = serde_json::from_value(options)?;
                self.each(|_, session, target, now| session.handle_timeout(target, now));
            }
            Request::Announce(event) => {
                self.each(|_, session, target, _| session.announce(target, event))
            }
            Request::Cut => self.each(|_, session, target, _| session.close(target)),
            Request::Report => {}
        }
        Ok(self.target.report.clone())
    }
}

fn write_all(mut socket: TcpStream, bytes: mpsc::Receiver<Vec<u8>>) {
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

fn serve_connection(server: &Mutex<Server>, id: usize, socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (bytes, queued) = mpsc::channel();
    let writer = socket.try_clone()?;
    thread::spawn(move || write_all(writer, queued));
    server.lock().unwrap().connections.push(Connection {
        id,
        session: Session::default(),
        bytes,
    });

    let (mut reader, mut digests) = (Reader::new(socket), Default::default());
    while let Some(pdu) = reader.read(|| digests) {
        let mut server = server.lock().unwrap();
        let is_login = server
            .session(id)
            .is_some_and(|session| !session.is_logged_in());
        server.with(id, |session, target, now| {
            session.handle_pdu(target, now, pdu);
            digests = session.digests();
        });
        if is_login {
            server.reinstate(id);
        }
    }
    server
        .lock()
        .unwrap()
        .with(id, |session, target, _| session.close(target));
    Ok(())
}

/// Serves until standard input ends.
pub fn run(listener: TcpListener, seed: u64) -> io::Result<()> {
    let target = Target::new(Options::default(), seed);
    let server = Arc::new(Mutex::new(Server {
        target,
        connections: Vec::new(),
        started: Instant::now(),
    }));
    let (acceptor, accepting, ticking) = (listener.try_clone()?, server.clone(), server.clone());
    thread::spawn(move || {
        for (id, socket) in acceptor.incoming().flatten().enumerate() {
            let server = accepting.clone();
            thread::spawn(move || serve_connection(&server, id, socket));
        }
    });
    thread::spawn(move || loop {
        thread::sleep(TICK);
        ticking
            .lock()
            .unwrap()
            .each(|_, session, target, now| session.handle_timeout(target, now));
    });
    control::serve(&listener, |request| server.lock().unwrap().answer(request))
}
