// SPDX-License-Identifier: GPL-2.0

//! Has the driver remove sessions, and waits until they have gone.

use crate::{error::Result, netlink::Driver};
use std::{
    thread,
    time::{Duration, Instant},
};

/// Even by force, a target that answers gets this long to flush its cache.
const LAST_FLUSH: Duration = Duration::from_secs(3);

/// How long to wait for the next session to go. Flushing a disk can take a minute.
const PATIENCE: Duration = Duration::from_secs(80);

/// Begins a removal that is orderly if the session allows that, and otherwise forced.
pub fn begin_anyway(driver: &Driver, id: u32) -> Result {
    driver
        .remove(id, false)
        .or_else(|_| driver.remove(id, true))
}

/// Waits for the sessions to go. Returns those that are left once none has gone for `patience`.
fn wait(driver: &Driver, ids: Vec<u32>, patience: Duration) -> Result<Vec<u32>> {
    let (mut left, mut deadline) = (Vec::new(), Instant::now() + patience);
    for id in ids {
        while driver.session(id)?.is_some() {
            if Instant::now() >= deadline {
                left.push(id);
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
        if left.is_empty() {
            deadline = Instant::now() + patience;
        }
    }
    Ok(left)
}

/// Waits for removals that have begun, and returns the sessions that do not go.
pub fn finish(driver: &Driver, mut ids: Vec<u32>, is_forced: bool) -> Result<Vec<u32>> {
    if is_forced {
        ids = wait(driver, ids, LAST_FLUSH)?;
        ids.iter().try_for_each(|&id| driver.remove(id, true))?;
    }
    wait(driver, ids, PATIENCE)
}
