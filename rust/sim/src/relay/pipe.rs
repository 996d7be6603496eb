// SPDX-License-Identifier: GPL-2.0

//! Runs one relayed connection: a thread for each direction.

use super::{rule::Action, Relay, Shape};
use crate::wire::{at, opcode, Digests, Pdu, Reader};
use rand::{rngs::StdRng, Rng, SeedableRng};
use std::{
    collections::HashMap,
    io::{self, Write},
    net::{Shutdown, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

/// What the relay has learnt from the PDUs.
#[derive(Default)]
struct Seen {
    is_cut: bool,
    negotiated: Digests,
    /// Off until the login has ended.
    digests: Digests,
    /// The SCSI opcodes of unanswered commands, by tag.
    commands: HashMap<u32, u8>,
    /// The target's next StatSN.
    stat_sn: u32,
    /// How many StatSNs injected PDUs have used. The two ends count apart by that.
    injected: u32,
}

impl Seen {
    /// Returns the SCSI opcode of the PDU's command, if that was in flight.
    fn follow(&mut self, pdu: &mut Pdu) -> Option<u8> {
        if pdu.opcode() == opcode::SCSI_COMMAND {
            self.commands.insert(pdu.itt(), pdu.bhs[32]);
        }
        let command = self.commands.get(&pdu.itt()).copied();
        if pdu.opcode() < opcode::NOP_IN {
            pdu.set(
                at::EXP_STAT_SN,
                pdu.word(at::EXP_STAT_SN).wrapping_sub(self.injected),
            );
            return command;
        }
        if pdu.is_status() {
            self.commands.remove(&pdu.itt());
        }
        if pdu.opcode() == opcode::LOGIN_RESPONSE {
            for (key, value) in pdu.pairs() {
                match key.as_str() {
                    "HeaderDigest" => self.negotiated.header = value == "CRC32C",
                    "DataDigest" => self.negotiated.data = value == "CRC32C",
                    _ => {}
                }
            }
            self.digests = if pdu.ends_login() {
                self.negotiated
            } else {
                Digests::default()
            };
        }
        if pdu.is_numbered() || pdu.opcode() != opcode::DATA_IN {
            pdu.set(
                at::STAT_SN,
                pdu.word(at::STAT_SN).wrapping_add(self.injected),
            );
        }
        command
    }
}

pub struct Link {
    sockets: [TcpStream; 2],
    seen: Mutex<Seen>,
}

impl Link {
    pub(super) fn start(
        relay: &Arc<Relay>,
        initiator: TcpStream,
        target: TcpStream,
    ) -> io::Result<Arc<Self>> {
        initiator.set_nodelay(true)?;
        target.set_nodelay(true)?;
        let link = Arc::new(Self {
            sockets: [initiator, target],
            seen: Mutex::default(),
        });
        for from in 0..2 {
            let (relay, link) = (relay.clone(), link.clone());
            thread::spawn(move || {
                let rng = StdRng::seed_from_u64(relay.state.lock().unwrap().rng.gen());
                // Whichever way it ends, the other end is to see the connection close.
                let _ = Pipe {
                    relay: &relay,
                    link: &link,
                    from,
                    rng,
                    is_stalled: false,
                }
                .run();
                link.cut();
            });
        }
        Ok(link)
    }

    pub fn cut(&self) {
        self.seen.lock().unwrap().is_cut = true;
        self.sockets
            .iter()
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn is_open(&self) -> bool {
        !self.seen.lock().unwrap().is_cut
    }

    pub fn outstanding(&self) -> usize {
        self.seen.lock().unwrap().commands.len()
    }
}

struct Pipe<'a> {
    relay: &'a Relay,
    link: &'a Link,
    /// The index of the socket that it reads.
    from: usize,
    rng: StdRng,
    is_stalled: bool,
}

impl Pipe<'_> {
    fn run(&mut self) -> io::Result<()> {
        let link = self.link;
        let mut reader = Reader::new(&link.sockets[self.from]);
        while let Some(mut pdu) = reader.read(|| link.seen.lock().unwrap().digests) {
            let (digests, command) = {
                let mut seen = link.seen.lock().unwrap();
                (seen.digests, seen.follow(&mut pdu))
            };
            let state = self.relay.state.lock().unwrap();
            let mut state = self
                .relay
                .thawed
                .wait_while(state, |state| state.shape.is_frozen && link.is_open())
                .unwrap();
            let actions = state
                .rules
                .iter_mut()
                .find_map(|rule| rule.fire(&pdu, command, &mut self.rng));
            let shape = state.shape;
            drop(state);
            self.forward(pdu, &actions.unwrap_or_default(), digests, shape)?;
        }
        Ok(())
    }

    fn forward(
        &mut self,
        mut pdu: Pdu,
        actions: &[Action],
        digests: Digests,
        shape: Shape,
    ) -> io::Result<()> {
        let mut copies = 1;
        for action in actions {
            match action {
                Action::Set(offset, bytes) => pdu = pdu.with_bytes(*offset, bytes),
                Action::Add(offset, amount) => {
                    pdu.set(*offset, pdu.word(*offset).wrapping_add(*amount as u32))
                }
                Action::SetData(offset, bytes) => {
                    pdu.data[*offset..][..bytes.len()].copy_from_slice(bytes)
                }
                Action::Resize(length) => {
                    let mut data = std::mem::take(&mut pdu.data);
                    data.resize(*length, 0xee);
                    pdu = pdu.with_data(data);
                }
                Action::Replace(old, new) => {
                    let text = String::from_utf8_lossy(&pdu.data).replace(old, new);
                    pdu = pdu.with_data(text.into_bytes());
                }
                Action::CorruptData => pdu.is_data_intact = false,
                Action::CorruptHeader => pdu.is_header_intact = false,
                Action::Drop => copies = 0,
                Action::Repeat(times) => copies = *times,
                Action::Inject {
                    header,
                    data,
                    times,
                } => {
                    let forged = Pdu::from_header([0; 48])
                        .with_bytes(0, header)
                        .with_data(data.clone());
                    let bytes: Vec<_> = (0..*times)
                        .flat_map(|_| self.number(forged.clone(), &mut pdu).encode(digests))
                        .collect();
                    self.write(&bytes, shape)?;
                }
                Action::Delay(milliseconds) => thread::sleep(Duration::from_millis(*milliseconds)),
                Action::Stall(length) | Action::Cut(length) => {
                    let bytes = pdu.encode(digests);
                    self.write(&bytes[..bytes.len().min(*length)], shape)?;
                    self.is_stalled = true;
                    if matches!(action, Action::Cut(_)) {
                        self.link.cut();
                    }
                }
            }
        }
        if self.from == 1 && pdu.is_numbered() {
            self.link.seen.lock().unwrap().stat_sn = pdu.word(at::STAT_SN).wrapping_add(1);
        }
        self.write(&pdu.encode(digests).repeat(copies), shape)
    }

    /// Gives `forged` the numbers that it would have if the target had sent it before `next`.
    fn number(&self, forged: Pdu, next: &mut Pdu) -> Pdu {
        let mut seen = self.link.seen.lock().unwrap();
        let forged = forged
            .with(at::STAT_SN, seen.stat_sn)
            .with_bytes(at::EXP_CMD_SN, &next.bhs[at::EXP_CMD_SN..][..8]);
        if forged.is_numbered() {
            seen.stat_sn = seen.stat_sn.wrapping_add(1);
            seen.injected = seen.injected.wrapping_add(1);
            next.set(at::STAT_SN, next.word(at::STAT_SN).wrapping_add(1));
        }
        forged
    }

    fn write(&mut self, mut bytes: &[u8], shape: Shape) -> io::Result<()> {
        let mut socket = &self.link.sockets[1 - self.from];
        while !bytes.is_empty() && !self.is_stalled {
            let length = match (shape.max_segment.filter(|_| self.from == 1), shape.rate) {
                (Some(limit), _) => self.rng.gen_range(1..=limit),
                (None, Some(rate)) => (rate as usize / 20).max(1),
                (None, None) => bytes.len(),
            };
            let (segment, rest) = bytes.split_at(length.min(bytes.len()));
            socket.write_all(segment)?;
            if let Some(rate) = shape.rate {
                thread::sleep(Duration::from_secs_f64(segment.len() as f64 / rate as f64));
            }
            bytes = rest;
        }
        Ok(())
    }
}
