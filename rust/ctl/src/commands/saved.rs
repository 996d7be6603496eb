// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl saved` and `iscsictl forget`, which list and delete saved sessions.

use crate::{
    error::Result,
    globals::Globals,
    output::{self, Failures},
    settings,
    store::Saved,
};
use serde_json::{json, Value};

/// Everything but the secrets.
pub fn describe(saved: &Saved) -> Value {
    let definition = &saved.definition;
    json!({
        "name": saved.name,
        "url": definition.url().to_string(),
        "portal": definition.portal,
        "portals": definition.portals,
        "target": definition.target,
        "initiator": definition.initiator,
        "isid": saved.isid(),
        "interface": definition.interface,
        "source": definition.source,
        "at_boot": definition.at_boot,
        "chap": definition.chap.as_ref().map(|chap| json!({ "name": chap.name, "target_name": chap.target_name, "algorithms": chap.algorithms, "optional": chap.optional })),
        "settings": settings::given(&definition.settings),
    })
}

pub fn list(globals: &Globals) -> Result {
    let mut failures = Failures::default();
    let all = globals.store.readable(&mut failures)?;
    if globals.json {
        output::json(&all.iter().map(describe).collect::<Vec<_>>())?;
    } else {
        let row = |Saved { name, definition }: &Saved| {
            let chap = match &definition.chap {
                None => "no",
                Some(chap) if chap.target_name.is_some() => "mutual",
                Some(chap) if chap.optional => "optional",
                Some(_) => "one-way",
            };
            let (boot, url) = (output::yes_or_no(definition.at_boot), definition.url());
            [name.clone(), boot, chap.into(), url.to_string()]
        };
        output::table(Some(["NAME", "BOOT", "CHAP", "URL"]), all.iter().map(row))?;
    }
    failures.finish()
}

pub fn forget(globals: &Globals, name: &str) -> Result {
    if !globals.store.remove(name)? {
        output::note(format!("no session is saved as {name}"));
    }
    Ok(())
}
