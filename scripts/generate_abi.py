#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Writes rust/abi/family.rs from the netlink spec. With --check, fails if that is out of date."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parents[1]
SPEC = "Documentation/netlink/iscsi_rs.yaml"
OUTPUT = ROOT / "rust/abi/family.rs"

type Node = dict[str, Any]


def snake(name: str) -> str:
    return name.replace("-", "_")


def camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("-"))


def entries(enum: Node) -> list[tuple[int, str]]:
    names = [entry if isinstance(entry, str) else entry["name"] for entry in enum["entries"]]
    return list(enumerate(names, enum.get("value-start", 0)))


def enumeration(enum: Node) -> Iterator[str]:
    name = camel(enum["name"])
    yield f"#[derive(Clone, Copy, PartialEq, Eq)] pub enum {name} {{"
    yield from (f"{camel(entry)} = {value}," for value, entry in entries(enum))
    yield f"}}\n\nimpl {name} {{ pub fn new(value: u32) -> Option<Self> {{ Some(match value {{"
    yield from (f"{value} => Self::{camel(entry)}," for value, entry in entries(enum))
    yield "_ => return None, }) } }\n"


def kind(attribute: Node, enums: dict[str, Node]) -> str:
    checks = attribute.get("checks", {})
    match attribute:
        case {"type": "u32", "enum": enum}:
            values = entries(enums[enum])
            names = ", ".join(f'"{name}"' for _, name in values)
            return f"Enum({values[0][0]}, &[{names}])"
        case {"type": "u32"}:
            return f"U32({checks.get('min', 0)}, {checks.get('max', 'u32::MAX')})"
        case {"type": "s32"}:
            return f"S32({checks.get('min', 'i32::MIN')}, {checks['max']})"
        case {"type": "string"}:
            return f"Text({checks.get('max-len', 255)})"
        case {"type": "binary"}:
            low, high = (checks.get("exact-len") or checks[end] for end in ("min-len", "max-len"))
            variant = "Address" if attribute.get("display-hint") == "ipv4-or-v6" else "Binary"
            return f"{variant}({low}, {high})"
        case {"type": "nest"}:
            return f"Nest(super::{snake(attribute['nested-attributes'])}::ALL)"
        case {"type": "flag" | "uint" as name}:
            return str(name).capitalize()
    sys.exit(f"{SPEC}: {attribute['name']} has a type that this script does not know")


def constant(name: str) -> str:
    return snake(name).upper()


def attribute_set(group: Node, enums: dict[str, Node]) -> Iterator[str]:
    yield f"pub mod {snake(group['name'])} {{ use super::{{Attribute, Kind}};\n"
    for number, attribute in enumerate(group["attributes"], 1):
        name = attribute["name"]
        maker = "list" if attribute.get("multi-attr") else "one"
        value = f'Attribute::{maker}({number}, "{snake(name)}", Kind::{kind(attribute, enums)})'
        yield f"pub const {constant(name)}: Attribute = {value};"
    names = ", ".join(constant(attribute["name"]) for attribute in group["attributes"])
    yield f"pub const ALL: &[Attribute] = &[{names}]; }}\n"


def operation(number: int, node: Node) -> str:
    names = node.get("do", {}).get("request", {}).get("attributes", [])
    request = ", ".join(f"{snake(node['attribute-set'])}::{constant(name)}" for name in names)
    needs_admin = str("admin-perm" in node.get("flags", [])).lower()
    fields = f"command: {number}, needs_admin: {needs_admin}, request: &[{request}]"
    return f"pub const {constant(node['name'])}: Operation = Operation {{ {fields} }};"


def generate(spec: Node) -> Iterator[str]:
    enums = {enum["name"]: enum for enum in spec["definitions"]}
    (group,) = spec["mcast-groups"]["list"]
    yield "// SPDX-License-Identifier: GPL-2.0\n"
    yield f"//! Generated from `{SPEC}` by `scripts/generate_abi.py`.\n"
    yield "use super::{Attribute, Kind, Operation};\n"
    yield f'pub const NAME: &str = "{spec["name"]}";'
    yield f"pub const VERSION: u8 = {spec.get('version', 1)};"
    yield f'pub const GROUP: &str = "{group["name"]}";\n'
    for number, node in enumerate(spec["operations"]["list"], 1):
        yield operation(number, node)
    yield ""
    for enum in enums.values():
        yield from enumeration(enum)
    for node in spec["attribute-sets"]:
        yield from attribute_set(node, enums)


def main() -> None:
    source = "\n".join(generate(yaml.safe_load((ROOT / SPEC).read_text())))
    text = subprocess.check_output(["rustfmt"], input=source, text=True, cwd=ROOT)
    if sys.argv[1:] != ["--check"]:
        OUTPUT.write_text(text)
    elif OUTPUT.read_text() != text:
        sys.exit(f"{OUTPUT.name} does not match {SPEC}: run scripts/generate_abi.py")


if __name__ == "__main__":
    main()
