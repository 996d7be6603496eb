// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl secret`, which makes a random CHAP secret.

use crate::{
    cli::SecretArgs,
    error::{Error, Result},
    globals::Globals,
    output,
};
use rand::{distributions::Alphanumeric, rngs::OsRng, Rng};
use serde_json::json;
use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

/// LIO takes a secret that begins with this for no secret.
const UNSET: &str = "NULL";

/// Letters and digits pass through every target's forms and files unharmed.
fn text(length: usize) -> String {
    loop {
        let text: String = OsRng
            .sample_iter(Alphanumeric)
            .take(length)
            .map(char::from)
            .collect();
        if !text.starts_with(UNSET) {
            return text;
        }
    }
}

fn write_new(path: &Path, secret: &str) -> std::io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    writeln!(file, "{secret}")?;
    file.sync_all()
}

pub fn run(globals: &Globals, arguments: &SecretArgs) -> Result {
    let length = arguments.length.into();
    let secret = match arguments.hex {
        true => hex::encode(Vec::from_iter((0..length).map(|_| OsRng.gen::<u8>()))),
        false => text(length),
    };
    if let Some(path) = &arguments.output {
        write_new(path, &secret).map_err(|error| Error::io(path.display(), error))?;
    }
    let shown = arguments.output.is_none().then_some(secret);
    match globals.json {
        true => output::json(&json!({ "secret": shown, "hex": arguments.hex })),
        false => shown.map_or(Ok(()), output::line),
    }
}
