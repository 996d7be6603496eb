// SPDX-License-Identifier: GPL-2.0

//! Checks the words that a session's connections share: the CmdSN window, and the two sets that say
//! which connection has to send. A connection's `Sender` needs no model, because a lock guards it.

#![forbid(unsafe_code)]

extern crate interleavings as kernel;
extern crate interleavings as sys;

#[allow(dead_code)]
#[path = "../../driver/state/dispatch.rs"]
mod dispatch;

use dispatch::Dispatch;
use interleavings::model;
use loom::sync::Mutex;
use proto::{
    cid::Cid,
    serial::CmdSn,
    window::{Number, Numbers},
};
use std::rc::Rc;

/// The first number, so that the others lie beyond the wrap.
const FIRST: u32 = u32::MAX;
const QUEUE: u32 = 0;

fn number(offset: u32) -> CmdSn {
    CmdSn(FIRST.wrapping_add(offset))
}

fn cid(number: u32) -> Cid {
    Cid::new(number).unwrap()
}

/// A session of two connections, each of which is only a lock and a count of parked commands.
struct Session {
    dispatch: Dispatch,
    parked: [Mutex<u32>; 2],
}

impl Session {
    fn with_room_for(commands: u32) -> Rc<Self> {
        let session = Self {
            dispatch: Dispatch::default(),
            parked: [0, 0].map(Mutex::new),
        };
        session.dispatch.window().close_at(number(0));
        session.admit(commands);
        Rc::new(session)
    }

    fn numbers(&self) -> &dyn Numbers {
        self.dispatch.window().0
    }

    fn offset_of(&self, word: Number) -> u32 {
        self.numbers().load(word).wrapping_sub(FIRST)
    }

    fn take(&self) -> Option<u32> {
        Some(self.numbers().take()?.since(number(0)))
    }

    /// The target allows this many commands in all.
    fn admit(&self, commands: u32) {
        assert!(self
            .numbers()
            .update(number(0), number(commands).previous()));
    }

    /// Parks `new` commands, and then asks for numbers as the driver's `transmit` does.
    fn send(&self, cid: Cid, new: u32) {
        let mut parked = self.parked[cid.index()].lock().unwrap();
        *parked += new;
        let mut is_drained = || {
            while *parked > 0 && self.take().is_some() {
                *parked -= 1;
            }
            *parked == 0
        };
        if !is_drained() {
            self.dispatch.await_window(cid);
            is_drained();
        }
    }

    /// A PDU arrives. The caller runs the work items of the connections that it wakes.
    fn receive(&self, admitted: u32) {
        self.admit(admitted);
        let woken = self.dispatch.poll_woken().into_iter().flatten();
        woken.for_each(|cid| self.send(cid, 0));
    }

    /// Parks a command, and then ends its batch as the driver's `commit` does.
    fn submit_batch(&self, cid: Cid) {
        let mut parked = self.parked[cid.index()].lock().unwrap();
        *parked += 1;
        self.dispatch.note_unflushed(QUEUE, cid);
        drop(parked);
        for cid in self.dispatch.take_unflushed(QUEUE) {
            *self.parked[cid.index()].lock().unwrap() = 0;
        }
    }

    fn left_parked(&self) -> [u32; 2] {
        self.parked.each_ref().map(|count| *count.lock().unwrap())
    }
}

#[test]
fn each_number_of_the_window_is_taken_once_and_none_beyond_it() {
    model(|race| {
        let take_two = |session: &Session| [session.take(), session.take()];
        let (left, right) = race.run(&Session::with_room_for(3), take_two, take_two);
        let mut taken = [left, right].concat();
        taken.sort();
        assert_eq!(taken, [None, Some(0), Some(1), Some(2)]);
    });
}

#[test]
fn the_latest_of_two_updates_wins() {
    model(|race| {
        let session = Session::with_room_for(2);
        assert_eq!([session.take(), session.take()], [Some(0), Some(1)]);
        race.run(
            &session,
            |session| assert!(session.numbers().update(number(1), number(4))),
            |session| assert!(session.numbers().update(number(2), number(5))),
        );
        let words = [Number::Expected, Number::Max].map(|word| session.offset_of(word));
        assert_eq!(words, [2, 5]);
    });
}

/// With a fresh ExpCmdSN and a stale CmdSN, almost every number would seem to have been sent.
#[test]
fn a_command_that_was_never_sent_is_never_acknowledged() {
    model(|race| {
        let session = Session::with_room_for(1);
        let honest = |session: &Session| {
            assert_eq!(session.take(), Some(0));
            assert!(session.numbers().update(number(1), number(1)));
        };
        race.run(&session, honest, |session| {
            assert!(!session.numbers().update(number(9), number(9)));
        });
        assert_eq!(session.offset_of(Number::Expected), 1);
    });
}

/// Each side stores to one word and then loads the other's, so both need a full barrier.
#[test]
fn a_connection_sees_the_window_open_or_is_woken() {
    model(|race| {
        let session = Session::with_room_for(0);
        race.run(
            &session,
            |session| session.send(cid(1), 1),
            |session| session.receive(1),
        );
        assert_eq!(session.left_parked(), [0, 0]);
    });
}

/// A connection that is in the set already passes no barrier when it joins again.
#[test]
fn a_connection_that_was_waiting_before_is_woken_too() {
    model(|race| {
        let session = Session::with_room_for(0);
        session.send(cid(1), 1);
        race.run(
            &session,
            |session| session.send(cid(1), 1),
            |session| (1..=2).for_each(|count| session.receive(count)),
        );
        assert_eq!(session.left_parked(), [0, 0]);
    });
}

#[test]
fn no_command_stays_parked_when_two_batches_end_at_once() {
    for other in [cid(0), cid(1)] {
        model(move |race| {
            let session = Session::with_room_for(0);
            race.run(
                &session,
                |session| session.submit_batch(cid(0)),
                move |session| session.submit_batch(other),
            );
            assert_eq!(session.left_parked(), [0, 0]);
        });
    }
}
