// SPDX-License-Identifier: GPL-2.0

//! Defines how a test drives the target and the relay: a line of JSON in, a line of JSON out.

use serde::{de::DeserializeOwned, Serialize};
use serde_json::json;
use std::{io, net::TcpListener};

/// Announces the port, then answers requests on standard input until it ends.
pub fn serve<Request: DeserializeOwned, Reply: Serialize>(
    listener: &TcpListener,
    mut answer: impl FnMut(Request) -> Result<Reply, serde_json::Error>,
) -> io::Result<()> {
    println!("{}", json!({ "port": listener.local_addr()?.port() }));
    for line in io::stdin().lines() {
        match serde_json::from_str(&line?).and_then(&mut answer) {
            Ok(reply) => println!("{}", json!(reply)),
            Err(error) => println!("{}", json!({ "error": error.to_string() })),
        }
    }
    Ok(())
}
