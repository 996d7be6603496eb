// SPDX-License-Identifier: GPL-2.0

//! This module races the users of a slot against each other.

use crate::{
    bindings::{DID_ABORT, DID_OK, DID_REQUEUE, DID_TRANSPORT_DISRUPTED},
    bindings::{DMA_FROM_DEVICE as READ, DMA_TO_DEVICE as WRITE},
    cell::opening,
    midlayer::Host,
    Loan, ScsiResult, Ticket,
};
use interleavings::model;
use std::rc::Rc;

const GOOD: ScsiResult = ScsiResult::Status {
    status: 0,
    residual: 0,
};

/// Recording this one calls into C, so loom sees that write too.
const DISRUPTED: ScsiResult = ScsiResult::Disrupted { is_spared: true };

fn host_with(direction: u32) -> (Rc<Host>, Ticket) {
    let host = Host::new();
    let ticket = host.queue(0, direction).unwrap();
    (host, ticket)
}

fn copier(ticket: Ticket) -> impl FnOnce(&Host) -> bool {
    move |host| host.copy(ticket, 0, 7)
}

fn completer(ticket: Ticket) -> impl FnOnce(&Host) {
    move |host| host.commands.complete(ticket, DISRUPTED)
}

/// What a buffer holds after a [`copier`].
fn bytes_after(has_copied: bool) -> [u8; 2] {
    [if has_copied { 7 } else { 0 }, 0]
}

#[test]
fn a_command_ends_once_and_after_its_last_copy() {
    model(|race| {
        let (host, ticket) = host_with(READ);
        let (has_copied, ()) = race.run(&host, copier(ticket), completer(ticket));
        assert_eq!(host.requests[0].bytes.get(), bytes_after(has_copied));
        assert_eq!(host.requests[0].results(), [DID_TRANSPORT_DISRUPTED]);
    });
}

#[test]
fn two_leases_never_share_the_cursor() {
    model(|race| {
        let (host, ticket) = host_with(READ);
        race.run(&host, copier(ticket), move |host| host.copy(ticket, 1, 8));
        assert_eq!(host.requests[0].bytes.get(), [7, 8]);
    });
}

#[test]
fn the_error_handler_gets_a_command_back_only_when_the_driver_is_through() {
    model(|race| {
        let (host, ticket) = host_with(READ);
        let driver = move |host: &Host| {
            host.copy(ticket, 0, 7);
            host.commands.complete(ticket, GOOD);
        };
        let ((), results) = race.run(&host, driver, move |host| {
            host.commands.revoke(ticket, ScsiResult::Aborted);
            host.requests[0].trace.take_back();
            host.requests[0].results()
        });
        assert!(matches!(results[..], [DID_OK | DID_ABORT]));
        assert_eq!(host.requests[0].results(), results);
    });
}

#[test]
fn an_old_ticket_never_reaches_the_tags_next_command() {
    model(|race| {
        let (host, old) = host_with(READ);
        let driver = move |host: &Host| {
            host.commands.complete(old, GOOD);
            host.copy(old, 0, 7);
            host.commands.complete(old, DISRUPTED);
        };
        // The tag can come again while the first command's `scsi_done` has yet to return.
        let ((), new) = race.run(&host, driver, |host| host.queue(1, READ));
        let [first, second] = &host.requests;
        assert_eq!(first.results(), [DID_OK]);
        assert_eq!((second.bytes.get(), second.results()), ([0, 0], vec![]));
        if let Some(new) = new {
            host.commands.revoke(new, ScsiResult::Aborted);
            assert_eq!(second.results(), [DID_ABORT]);
        }
    });
}

/// The error handler and `hold_writes` get their tickets from the slot, and not under any lock.
#[test]
fn whoever_finds_a_slot_open_finds_it_filled() {
    model(|race| {
        let host = Host::new();
        let (has_copied, _) = race.run(
            &host,
            |host| host.copy(host.commands.ticket(0).unwrap(), 0, 7),
            |host| host.queue(0, READ).unwrap(),
        );
        assert_eq!(host.requests[0].bytes.get(), bytes_after(has_copied));
    });
}

/// A ticket can be made up, so no lock need come between the opening and its use.
#[test]
fn whoever_finds_an_internal_slot_open_finds_it_filled() {
    model(|race| {
        let guess = Ticket {
            tag: 1,
            generation: 1,
        };
        race.run(&Host::new(), copier(guess), move |host| {
            assert!(opening(|| host.commands.begin_internal(0, 1)) == Some(guess));
        });
    });
}

#[test]
fn a_refused_command_is_either_withdrawn_or_completed() {
    model(|race| {
        let (host, ticket) = host_with(READ);
        let (_, is_withdrawn) = race.run(&host, copier(ticket), move |host| {
            let is_withdrawn = host.commands.withdraw(ticket);
            if is_withdrawn {
                host.requests[0].trace.take_back();
            }
            is_withdrawn
        });
        let expected = Vec::from_iter((!is_withdrawn).then_some(DID_REQUEUE));
        assert_eq!(host.requests[0].results(), expected);
    });
}

#[test]
fn a_command_ends_only_after_its_loan() {
    model(|race| {
        let (host, ticket) = host_with(READ);
        race.run(&host, completer(ticket), move |host| {
            if let Some(_loan) = Loan::new(&host.commands, ticket) {
                host.requests[0].trace.use_buffer();
            }
        });
        assert_eq!(host.requests[0].results(), [DID_TRANSPORT_DISRUPTED]);
    });
}

#[test]
fn no_lease_walks_a_list_while_a_loan_maps_it() {
    model(|race| {
        let (host, ticket) = host_with(READ);
        let (has_copied, has_mapped) = race.run(&host, copier(ticket), move |host| {
            let map = |_loan: Loan| host.requests[0].trace.buffer.write();
            Loan::new(&host.commands, ticket).map(map).is_some()
        });
        assert!(has_copied || has_mapped);
    });
}

#[test]
fn a_held_write_ends_only_when_it_is_released() {
    model(|race| {
        let (host, ticket) = host_with(WRITE);
        race.run(&host, completer(ticket), |host| {
            if host.commands.hold_writes() {
                host.requests[0].trace.use_buffer();
            }
            host.commands.release_writes();
        });
        assert_eq!(host.requests[0].results(), [DID_TRANSPORT_DISRUPTED]);
    });
}

#[test]
fn an_internal_command_is_read_and_reused_only_after_its_end() {
    model(|race| {
        let host = Host::new();
        let begin = |host: &Host| opening(|| host.commands.begin_internal(0, 1));
        let first = begin(&host).unwrap();
        let driver = move |host: &Host| {
            assert!(host.copy(first, 0, 7));
            host.commands.complete(first, GOOD);
        };
        race.run(&host, driver, move |host| {
            let mut page = [0];
            if host.commands.read_internal(first, &mut page) {
                assert_eq!(page, [7]);
                assert!(begin(host).is_some());
            }
        });
    });
}
