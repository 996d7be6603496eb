// SPDX-License-Identifier: GPL-2.0

//! Names the network card that a session is bound to, by its interface or by its hardware address.

use crate::{
    error::{Error, Exit, Result},
    names::{as_text, Interface},
    sysfs::{children, Attributes},
};
use std::{fmt, str::FromStr};

const INTERFACES: &str = "/sys/class/net";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Card {
    Named(Interface),
    /// Unlike a name, this stays the same when cards are added or found in another order.
    WithAddress([u8; 6]),
}

impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.contains(':') {
            return text.parse().map(Self::Named);
        }
        hex::FromHex::from_hex(text.replace(':', ""))
            .map(Self::WithAddress)
            .map_err(|_| "a hardware address has the form 52:54:00:12:34:56".into())
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::WithAddress(bytes) => {
                f.write_str(&bytes.map(|byte| format!("{byte:02x}")).join(":"))
            }
        }
    }
}

as_text!(Card);

impl Card {
    /// The interface that it is now.
    ///
    /// A bond, a bridge or a VLAN has the address of its card. A port of a bond or a bridge takes no
    /// traffic of its own, so those come last. Otherwise the oldest interface is the card itself.
    pub fn interface(&self) -> Result<Interface> {
        if let Self::Named(name) = self {
            return Ok(name.clone());
        }
        let address = self.to_string();
        let rank = |files: &Attributes| (files.has("master"), files.number::<u32>("ifindex"));
        let found = children(INTERFACES)
            .map(|(name, folder)| (name, Attributes(folder)))
            .filter(|(_, files)| files.text("address").as_ref() == Some(&address))
            .min_by_key(|(_, files)| rank(files));
        found.map(|(name, _)| Interface(name)).ok_or_else(|| {
            let message = format!("no network interface has the address {address}");
            Error::new(Exit::Unreachable, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_a_name_or_an_address_in_any_letter_case() {
        let read = |text: &str| text.parse::<Card>().map(|card| card.to_string());
        assert_eq!(read("eth0.5"), Ok("eth0.5".into()));
        assert_eq!(read("52:54:00:AB:cd:0F"), Ok("52:54:00:ab:cd:0f".into()));
        assert!(read("52:54:00:ab:cd").is_err() && read("eth0:1").is_err());
    }
}
