// SPDX-License-Identifier: GPL-2.0

//! Reads `iscsid.conf`, which has the values that new records start with.

use super::{
    keys::{self, Schema},
    record::DbRecord,
};
use crate::{error::Result, input, output};
use std::path::{Path, PathBuf};

const FILE: &str = "/etc/iscsi/iscsid.conf";

pub struct IscsidConf {
    path: PathBuf,
    text: String,
}

impl IscsidConf {
    /// A machine without open-iscsi need not have the file.
    pub fn read() -> Result<Self> {
        let path = Path::new(FILE);
        let is_there = path.try_exists().unwrap_or(true);
        Ok(Self {
            path: path.into(),
            text: is_there
                .then(|| input::read(path))
                .transpose()?
                .unwrap_or_default(),
        })
    }

    /// A bad line is an error if it bears on safety, and otherwise costs only a warning.
    pub fn record(&self, schema: Schema) -> Result<DbRecord> {
        let mut record = DbRecord::new(schema);
        for (number, line) in input::statements(&self.text) {
            let take = |(name, value): (&str, &str)| match record.key(name) {
                Some(_) if !value.is_empty() => (record.update(name, value))
                    .map_err(|cause| input::at_line(&self.path, number, cause)),
                _ => Ok(()),
            };
            match input::assignment(&self.path, number, line).and_then(take) {
                Err(error) if keys::bears_on_safety(line) => return Err(error),
                Err(error) => output::report(&error),
                Ok(()) => {}
            }
        }
        Ok(record)
    }

    /// Whether a session must not be logged out from under a filesystem. In doubt it must not.
    pub fn wants_safe_logout(&self) -> bool {
        let values = input::statements(&self.text)
            .filter_map(|(_, line)| line.strip_prefix("iscsid.safe_logout"));
        let is_no = |value: &str| {
            value
                .trim_start_matches([' ', '\t', '='])
                .eq_ignore_ascii_case("No")
        };
        values.last().is_some_and(|value| !is_no(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::keys::{NODE, STARTUP};

    fn defaults(text: &str) -> IscsidConf {
        IscsidConf {
            path: "f".into(),
            text: text.into(),
        }
    }

    #[test]
    fn only_a_bad_line_that_bears_on_safety_is_an_error() {
        let text = "a stray line\nnode.startup=automatic\nnode.session.cmds_max = many\n";
        let record = defaults(text).record(NODE).unwrap();
        assert_eq!(
            [STARTUP, "node.session.cmds_max"].map(|key| record.get(key)),
            ["automatic", "128"]
        );
        for line in [
            "node.session.auth.authmethod = SRP",
            "node.conn[0].iscsi.DataDigest = on",
            "node.session.auth.username me",
        ] {
            let error = defaults(&format!("{text}{line}"))
                .record(NODE)
                .err()
                .unwrap();
            assert!(
                error.message.starts_with("f, line 4: "),
                "{}",
                error.message
            );
        }
    }

    #[test]
    fn a_logout_is_safe_unless_the_file_says_no_or_nothing() {
        let is_safe = |text| defaults(text).wants_safe_logout();
        assert!(is_safe("iscsid.safe_logout = Yes") && is_safe("iscsid.safe_logout = true"));
        assert!(!is_safe("iscsid.safe_logout = No") && !is_safe("# iscsid.safe_logout = Yes"));
    }
}
