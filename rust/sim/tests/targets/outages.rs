// SPDX-License-Identifier: GPL-2.0

//! Tests what lost connections may cost a command.

use super::{bench::Fate, *};
use sim::wire::opcode;

#[test]
fn a_link_that_flaps_fails_no_command_before_the_recovery_timeout() {
    let mut bench = Bench::new(settings(), with_habits(&[Habit::NoTimeToWait]));
    assert_eq!(bench.write(0, 1), GOOD);
    let mut cuts = 0..300;
    bench.tap = Box::new(move |pdu| {
        let is_read = pdu.opcode() == opcode::SCSI_COMMAND && pdu.bhs[32] == READ;
        match is_read && cuts.next().is_some() {
            true => Fate::Cut,
            false => Fate::Pass,
        }
    });
    assert_eq!(bench.read(0), Ok(1));
    assert_eq!(bench.target.report.logins, 301);
}

#[test]
fn a_command_that_kills_every_connection_still_ends() {
    for recovery_timeout in [Some(Millis::from_secs(20)), None] {
        let settings = Settings {
            recovery_timeout,
            ..settings()
        };
        let mut bench = Bench::new(settings, with_habits(&[Habit::NoTimeToWait]));
        bench.target.options.fatal = vec![WRITE];
        assert_eq!(bench.write(0, 1), Outcome::Disrupted);
        assert!((20_000..60_000).contains(&bench.now), "{}", bench.now);
        assert_eq!(bench.read(0), Ok(0));
    }
}
