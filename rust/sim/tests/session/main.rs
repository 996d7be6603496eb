// SPDX-License-Identifier: GPL-2.0

//! Tests when and where a session connects, and how it ends. The test plays the network and the
//! target.

mod changes;
mod fallback;
mod iscsid;
mod old_session;
mod reconnects;

use proto::{
    cid::Cid,
    failure::Failure,
    session::{Activity, Event, Options, Refusal, Route},
    time::{Instant, Millis},
    trouble::Trouble,
};
use sim::{
    initiator::{portal, Caller, Output, Settings},
    script::SessionScript,
    wire::{opcode, text, Pdu, FINAL, NO_TAG},
};

const REFUSED: Trouble = Trouble::Connect(111);
const CLOSED: Trouble = Trouble::Lost(Failure::Closed);

/// One connection at level 0, with the driver's time limits.
fn settings() -> Settings {
    let mut settings = SessionScript::settings(1);
    (settings.policy.level, settings.options) = (
        Some(0),
        Options {
            scans: false,
            ..Options::default()
        },
    );
    settings
}

/// A session whose connects hang until the test decides on them.
struct Bench {
    script: SessionScript,
    /// How many of the script's outputs the test has passed over.
    seen: usize,
    /// The connection of the latest connect, and who made it.
    cid: Cid,
    caller: Caller,
}

impl Bench {
    fn new(settings: Settings, keys: &[(&str, &str)]) -> Self {
        let mut script = SessionScript::unconnected(settings, keys);
        script.connect_result = None;
        Self {
            script,
            seen: 0,
            cid: Cid::LEADING,
            caller: Caller::KernelByTcp,
        }
    }

    fn online(settings: Settings, keys: &[(&str, &str)]) -> Self {
        let mut this = Self::new(settings, keys);
        this.connect();
        this.log_in();
        this
    }

    fn now(&self) -> u64 {
        self.script.initiator.now().0
    }

    /// The next output that `pick` takes, with the milliseconds until then.
    fn next<T>(&mut self, pick: impl Fn(Output) -> Option<T>) -> Option<(u64, T)> {
        let start = self.now();
        self.script.settle();
        loop {
            while let Some(&(time, output)) = self.script.outputs.get(self.seen) {
                self.seen += 1;
                if let Some(value) = pick(output) {
                    return Some((time.saturating_sub(start), value));
                }
            }
            if self.now() >= start + 200_000 {
                return None;
            }
            self.script.advance(Instant(start + 200_000));
        }
    }

    /// The milliseconds until the next connect, and its portal group.
    fn try_connect(&mut self) -> Option<(u64, u16)> {
        let (waited, port);
        (waited, (self.cid, port, self.caller)) = self.next(|output| match output {
            Output::Connect(cid, peer, caller) => Some((cid, peer.port(), caller)),
            _ => None,
        })?;
        Some((waited, port))
    }

    fn connect(&mut self) -> (u64, u16) {
        self.try_connect().expect("no connect follows")
    }

    /// The milliseconds until a socket is closed.
    fn close(&mut self) -> u64 {
        self.next(|output| matches!(output, Output::Close(_)).then_some(()))
            .unwrap()
            .0
    }

    fn end_connect(&mut self, result: Result<(), Trouble>) {
        if self.caller != Caller::Iscsid {
            self.script.initiator.handle_connect(self.cid, result);
        }
        self.script.initiator.hasten();
        self.script.settle();
    }

    fn fail(&mut self, trouble: Trouble) {
        self.end_connect(Err(trouble));
    }

    /// Lets the connect and the login succeed, and a second pass.
    fn log_in(&mut self) {
        self.end_connect(Ok(()));
        for _ in 0..10 {
            self.script.serve_login(self.cid.index());
            self.script.wait(100);
        }
    }

    /// Lets the connect succeed, and answers the first Login Request with this status and text.
    fn answer(&mut self, status: u16, pairs: &[(&str, String)]) -> Pdu {
        self.end_connect(Ok(()));
        let request = self.script.next_login_request(self.cid.index()).unwrap();
        let response = Pdu::new(opcode::LOGIN_RESPONSE, 0, request.itt())
            .with_bytes(36, &status.to_be_bytes());
        self.script
            .reply(self.cid.index(), response.with_data(text(pairs)));
        request
    }

    fn refuse(&mut self, status: u16) -> Pdu {
        self.answer(status, &[])
    }

    fn redirect(&mut self, group: u16, is_permanent: bool) {
        self.answer(
            0x0101 + u16::from(is_permanent),
            &[("TargetAddress", portal(group).to_string())],
        );
    }

    /// Sends an Asynchronous Message on the first connection.
    fn announce(&mut self, event: u8, [first, second, third]: [u8; 3]) {
        let message = Pdu::new(opcode::ASYNC_MESSAGE, FINAL, NO_TAG);
        self.script.reply(
            0,
            message.with_bytes(36, &[event, 0, 0, first, 0, second, 0, third]),
        );
    }

    fn activity(&self) -> Activity {
        self.script.initiator.session.activity()
    }

    fn handle(&mut self, event: Event<'_>) -> Result<(), Refusal> {
        self.script.initiator.handle(event)
    }

    fn is_destroyed(&self) -> bool {
        self.script
            .outputs
            .iter()
            .any(|(_, output)| *output == Output::Destroyed)
    }
}

fn with_connections(count: u8, mut settings: Settings) -> Settings {
    settings.policy.connections = Some(count);
    settings
}

/// Two connections, of which the second goes to this portal group.
fn with_route_to(group: u16, mut settings: Settings) -> Settings {
    settings.policy.routes[0] = Some(Route {
        portal: Some(portal(group)),
        source: None,
    });
    with_connections(2, settings)
}
