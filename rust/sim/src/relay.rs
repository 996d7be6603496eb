// SPDX-License-Identifier: GPL-2.0

//! Implements a TCP relay that knows PDUs, and damages, drops or forges those that its rules pick.

mod pipe;
mod rule;

use crate::control;
use pipe::Link;
use rand::{rngs::StdRng, Rng, SeedableRng};
use rule::Rule;
use serde::{Deserialize, Serialize};
use std::{
    io,
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

/// How the relay treats connections as a whole.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Shape {
    /// Nothing passes, and nothing is read.
    is_frozen: bool,
    /// Each new connection is closed after a random time of up to this many milliseconds, unless
    /// the shape has been set again by then.
    close_within_ms: Option<u64>,
    /// What goes to the initiator is cut into TCP segments of random length up to this.
    max_segment: Option<usize>,
    /// Bytes per second in each direction.
    rate: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Replaces the rules, and starts their counts anew.
    Rules(Vec<Rule>),
    Shape(Shape),
    /// Closes every connection.
    Cut,
    Report,
}

#[derive(Serialize)]
struct Report {
    connections: u32,
    /// The commands that are unanswered, or were when the request came.
    outstanding: usize,
    /// For each rule, how often it has fired, and how often that was on a command in flight.
    hits: Vec<u64>,
    live_hits: Vec<u64>,
}

struct State {
    rules: Vec<Rule>,
    shape: Shape,
    /// How often the shape has been set.
    shapes: u32,
    links: Vec<Arc<Link>>,
    connections: u32,
    rng: StdRng,
}

struct Relay {
    state: Mutex<State>,
    thawed: Condvar,
}

impl Relay {
    fn answer(&self, request: Request) -> Report {
        let mut state = self.state.lock().unwrap();
        state.links.retain(|link| link.is_open());
        let outstanding = state.links.iter().map(|link| link.outstanding()).sum();
        match request {
            Request::Rules(rules) => state.rules = rules,
            Request::Shape(shape) => (state.shape, state.shapes) = (shape, state.shapes + 1),
            Request::Cut => state.links.iter().for_each(|link| link.cut()),
            Request::Report => {}
        }
        self.thawed.notify_all();
        let (hits, live_hits) = state
            .rules
            .iter()
            .map(|rule| (rule.hits, rule.live_hits))
            .unzip();
        Report {
            connections: state.connections,
            outstanding,
            hits,
            live_hits,
        }
    }

    fn connect(self: &Arc<Self>, initiator: TcpStream, target: SocketAddr) -> io::Result<()> {
        let link = Link::start(self, initiator, TcpStream::connect(target)?)?;
        let mut state = self.state.lock().unwrap();
        state.connections += 1;
        state.links.push(link.clone());
        if let Some(limit) = state.shape.close_within_ms {
            let delay = Duration::from_millis(state.rng.gen_range(0..=limit));
            let (relay, shapes) = (self.clone(), state.shapes);
            thread::spawn(move || {
                thread::sleep(delay);
                let state = relay.state.lock().unwrap();
                if state.shapes == shapes {
                    link.cut();
                }
            });
        }
        Ok(())
    }
}

/// Relays to `target` until standard input ends.
pub fn run(listener: TcpListener, target: SocketAddr, seed: u64) -> io::Result<()> {
    let state = State {
        rules: Vec::new(),
        shape: Shape::default(),
        shapes: 0,
        links: Vec::new(),
        connections: 0,
        rng: StdRng::seed_from_u64(seed),
    };
    let relay = Arc::new(Relay {
        state: Mutex::new(state),
        thawed: Condvar::new(),
    });
    let (acceptor, accepting) = (listener.try_clone()?, relay.clone());
    thread::spawn(move || {
        for initiator in acceptor.incoming().flatten() {
            // The target may be down. The initiator then sees its connection close.
            let _ = accepting.connect(initiator, target);
        }
    });
    control::serve(&listener, |request| Ok(relay.answer(request)))
}
