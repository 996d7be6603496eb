// SPDX-License-Identifier: GPL-2.0

//! Turns JSON values into netlink attributes and back, by the tables of the generated `abi` module.

use crate::{
    abi::{self, Attribute, Kind, Operation},
    error::{Error, Exit, Result},
};
use netlink_packet_core::{
    parse_i32, parse_ip, parse_u32, parse_u64, DecodeError, DefaultNla, Emitable, NlasIterator,
    ParseableParametrized, NLA_F_NESTED,
};
use netlink_packet_generic::{GenlFamily, GenlHeader};
use serde::de::DeserializeOwned;
use serde_json::{json, Map, Value};
use std::{fmt, net::IpAddr};

type Decoded<T> = Result<T, DecodeError>;

/// The command and the attributes of a message.
pub struct GenlPayload {
    command: u8,
    bytes: Vec<u8>,
}

/// This leaves the attributes out, as they may hold secrets.
impl fmt::Debug for GenlPayload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command {}", self.command)
    }
}

fn encode_value(kind: Kind, value: &Value) -> Option<Vec<u8>> {
    let number = |number: u64| Some(u32::try_from(number).ok()?.to_ne_bytes().into());
    match (kind, value) {
        (Kind::Flag, Value::Bool(true)) => Some(Vec::new()),
        (Kind::U32(..), &Value::Bool(is_on)) => number(is_on.into()),
        (Kind::U32(..), _) => number(value.as_u64()?),
        (Kind::Uint, _) => Some(value.as_u64()?.to_ne_bytes().into()),
        (Kind::S32(..), _) => Some(i32::try_from(value.as_i64()?).ok()?.to_ne_bytes().into()),
        (Kind::Enum(first, names), _) => {
            let place = names.iter().position(|name| value == name)?;
            number(u64::from(first) + place as u64)
        }
        (Kind::Text(_), Value::String(text)) => Some([text.as_bytes(), &[0]].concat()),
        (Kind::Binary(..), Value::String(text)) => Some(text.clone().into()),
        (Kind::Binary(..), Value::Object(form)) => hex::decode(form.get("hex")?.as_str()?).ok(),
        (Kind::Binary(..), _) => serde_json::from_value(value.clone()).ok(),
        (Kind::Address(..), Value::String(text)) => Some(match text.parse().ok()? {
            IpAddr::V4(address) => address.octets().into(),
            IpAddr::V6(address) => address.octets().into(),
        }),
        (Kind::Nest(inner), _) => encode(inner, value),
        _ => None,
    }
}

fn encode(table: &[Attribute], value: &Value) -> Option<Vec<u8>> {
    let mut attributes = Vec::new();
    for (name, value) in value.as_object()? {
        let attribute = table.iter().find(|attribute| attribute.name == name)?;
        let items = match (attribute.kind, value) {
            (_, Value::Null) | (Kind::Flag, Value::Bool(false)) => &[],
            (_, Value::Array(items)) if attribute.is_list => &items[..],
            _ => std::slice::from_ref(value),
        };
        let id = match attribute.kind {
            Kind::Nest(_) => attribute.id | NLA_F_NESTED,
            _ => attribute.id,
        };
        for item in items {
            attributes.push(DefaultNla::new(id, encode_value(attribute.kind, item)?));
        }
    }
    let mut bytes = vec![0; attributes.as_slice().buffer_len()];
    attributes.as_slice().emit(&mut bytes);
    Some(bytes)
}

fn decode_value(kind: Kind, bytes: &[u8]) -> Decoded<Value> {
    Ok(match kind {
        Kind::Flag => json!(true),
        Kind::Uint if bytes.len() == 8 => json!(parse_u64(bytes)?),
        Kind::U32(..) | Kind::Uint => json!(parse_u32(bytes)?),
        Kind::S32(..) => json!(parse_i32(bytes)?),
        Kind::Enum(first, names) => json!(names
            .get(parse_u32(bytes)?.wrapping_sub(first) as usize)
            .unwrap_or(&"unknown")),
        Kind::Text(_) => json!(String::from_utf8_lossy(
            bytes.strip_suffix(&[0]).unwrap_or(bytes)
        )),
        Kind::Binary(..) => json!(hex::encode(bytes)),
        Kind::Address(..) => json!(parse_ip(bytes)?),
        Kind::Nest(inner) => decode(inner, bytes)?,
    })
}

/// Attributes that a later driver has added are passed over.
fn decode(table: &[Attribute], bytes: &[u8]) -> Decoded<Value> {
    let mut fields = Map::new();
    let found = NlasIterator::new(bytes).collect::<Decoded<Vec<_>>>()?;
    for attribute in table {
        let matching = found.iter().filter(|found| found.kind() == attribute.id);
        let mut values = matching
            .map(|found| decode_value(attribute.kind, found.value()))
            .collect::<Decoded<Vec<_>>>()?;
        let value = match attribute.kind {
            _ if attribute.is_list => values.into(),
            Kind::Flag => json!(!values.is_empty()),
            _ => values.pop().into(),
        };
        fields.insert(attribute.name.into(), value);
    }
    Ok(fields.into())
}

impl GenlPayload {
    pub fn new(operation: &Operation, request: &Value) -> Result<Self> {
        let bytes = encode(operation.request, request)
            .ok_or_else(|| Error::new(Exit::Other, "a request does not fit the netlink family"))?;
        Ok(Self {
            command: operation.command,
            bytes,
        })
    }

    /// The number of the session that the message is about.
    pub fn session(&self) -> Option<u32> {
        let mut attributes = NlasIterator::new(&self.bytes[..]).map_while(Result::ok);
        let id = attributes.find(|found| found.kind() == abi::session::ID.id)?;
        parse_u32(id.value()).ok()
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let unreadable = |error: &dyn fmt::Display| {
            Error::new(Exit::Other, error).about("cannot read the driver's reply")
        };
        let value = decode(abi::session::ALL, &self.bytes).map_err(|error| unreadable(&error))?;
        serde_json::from_value(value).map_err(|error| unreadable(&error))
    }
}

impl GenlFamily for GenlPayload {
    fn family_name() -> &'static str {
        abi::NAME
    }

    fn command(&self) -> u8 {
        self.command
    }

    fn version(&self) -> u8 {
        abi::VERSION
    }
}

impl Emitable for GenlPayload {
    fn buffer_len(&self) -> usize {
        self.bytes.len()
    }

    fn emit(&self, buffer: &mut [u8]) {
        buffer[..self.bytes.len()].copy_from_slice(&self.bytes);
    }
}

impl ParseableParametrized<[u8], GenlHeader> for GenlPayload {
    fn parse_with_param(bytes: &[u8], header: GenlHeader) -> Decoded<Self> {
        Ok(Self {
            command: header.cmd,
            bytes: bytes.to_vec(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    #[test]
    fn the_settings_are_those_of_the_family() {
        let settings = json!(Settings::default());
        let mut names: Vec<_> = abi::settings::ALL
            .iter()
            .map(|attribute| attribute.name)
            .collect();
        names.sort();
        assert_eq!(
            settings.as_object().unwrap().keys().collect::<Vec<_>>(),
            names
        );
    }

    #[test]
    fn a_policy_reads_back() {
        let text = include_str!("../../tests/data/policy.toml");
        let policy = crate::policy::SavedPolicy::from_toml("f".as_ref(), text)
            .unwrap()
            .resolve()
            .unwrap();
        let payload = GenlPayload::new(&abi::POLICY_SET, &json!(policy)).unwrap();
        let read: crate::policy::LoadedPolicy = payload.read().unwrap();
        assert!(read.is_like(&policy));
        assert_eq!(
            json!(read.routes),
            json!([
                { "portal": { "address": "192.0.2.2", "port": 3260 }, "source": null },
                { "portal": { "address": "2001:db8::1", "port": 3261 }, "source": "2001:db8::2" },
            ])
        );
        assert_eq!(read.settings["placement"], "least-bytes");
    }

    #[test]
    fn a_mended_target_reads_back_as_the_file_has_it() {
        let policy = |value: bool| {
            let text =
                format!("version = 1\ntarget = 'iqn.a'\n[settings]\nmended_target = {value}");
            let policy = crate::policy::SavedPolicy::from_toml("f".as_ref(), &text);
            policy.unwrap().resolve().unwrap()
        };
        for value in [false, true] {
            let payload = GenlPayload::new(&abi::POLICY_SET, &json!(policy(value))).unwrap();
            let read: crate::policy::LoadedPolicy = payload.read().unwrap();
            assert_eq!(read.settings["mended_target"], u32::from(value));
            assert!(read.is_like(&policy(value)) && !read.is_like(&policy(!value)));
        }
    }

    #[test]
    fn the_transport_is_sent_only_if_it_is_given() {
        let sent = |text| {
            let settings: Settings = toml::from_str(text).unwrap();
            encode(abi::settings::ALL, &json!(settings)).unwrap()
        };
        assert!(sent("").is_empty());
        let header = [8, abi::settings::TRANSPORT.id]
            .map(u16::to_ne_bytes)
            .concat();
        assert_eq!(
            sent("transport = 'auto'"),
            [&header[..], &2u32.to_ne_bytes()].concat()
        );
    }

    #[test]
    fn a_sessions_findings_are_read_as_lists() {
        let sent = json!({
            "product": "LIO",
            "departures": [
                { "name": "stat_sn", "meaning": "a", "count": 1 },
                { "name": "flags", "meaning": "b", "count": u64::MAX },
            ],
            "withheld": [{ "name": "chap-order", "effect": "c", "reason": "d" }],
            "replaced_luns": [0, 1u64 << 40],
        });
        let table = abi::session::ALL;
        let read = decode(table, &encode(table, &sent).unwrap()).unwrap();
        for (key, value) in sent.as_object().unwrap() {
            assert_eq!(&read[key], value);
        }
    }

    #[test]
    fn a_request_reads_back() {
        let request = json!({
            "target": "iqn.a", "isid": [0x80, 0, 0, 0, 0, 1], "portals": [{ "address": "::1", "port": 1 }, { "address": "10.0.0.1", "port": 2 }],
            "settings": { "data_digest": "prefer", "recovery_timeout": -1, "scan": false },
        });
        let read: Value = GenlPayload::new(&abi::SESSION_NEW, &request)
            .unwrap()
            .read()
            .unwrap();
        assert_eq!(
            (&read["target"], &read["portals"]),
            (&request["target"], &request["portals"])
        );
        let settings = ["data_digest", "recovery_timeout", "scan", "max_burst"]
            .map(|name| read["settings"][name].clone());
        assert_eq!(json!(settings), json!(["prefer", -1, 0, null]));
        assert_eq!(read["isid"], "800000000001");
    }
}
