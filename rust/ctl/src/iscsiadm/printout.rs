// SPDX-License-Identifier: GPL-2.0

//! Collects lines that are indented by tabs, which is how iscsiadm prints its trees.

use super::failure::AdmResult;
use crate::{
    output::{self, escape},
    records::{DbRecord, Node, EMPTY},
};
use std::fmt::Display;

#[derive(Default)]
pub struct Printout {
    text: String,
    /// How many tabs each line begins with, besides its own.
    pub margin: usize,
}

pub fn or_empty(value: Option<impl Display>) -> String {
    value.map_or(EMPTY.into(), |value| value.to_string())
}

/// A node's portal with its tag.
pub fn tagged(node: &Node) -> String {
    format!("{},{}", node.portal, node.tag())
}

impl Printout {
    pub fn line(&mut self, depth: usize, text: impl Display) {
        self.cells(depth, &[&text]);
    }

    /// A line whose parts have tabs between them.
    pub fn cells(&mut self, depth: usize, cells: &[&dyn Display]) {
        let cells: Vec<_> = cells.iter().map(escape).collect();
        self.text += &format!("{}{}\n", "\t".repeat(self.margin + depth), cells.join("\t"));
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    pub fn fields(&mut self, depth: usize, fields: &[(&str, String)]) {
        for (name, value) in fields {
            self.line(depth, format_args!("{name}: {value}"));
        }
    }

    /// A title between two lines of this many stars.
    pub fn heading(&mut self, depth: usize, stars: usize, title: &str) {
        let rule = "*".repeat(stars);
        [&*rule, title, &rule]
            .into_iter()
            .for_each(|text| self.line(depth, text));
    }

    pub fn record(&mut self, record: &DbRecord) {
        record.listing().iter().for_each(|line| self.line(0, line));
    }

    /// The nodes under their targets. Each has its portal, and its iface if `has_ifaces`.
    pub fn node_tree<'a>(&mut self, nodes: impl IntoIterator<Item = &'a Node>, has_ifaces: bool) {
        let mut last_target = None;
        for node in nodes {
            if last_target.replace(&node.target) != Some(&node.target) {
                self.line(0, format_args!("Target: {}", node.target));
            }
            self.line(1, format_args!("Portal: {}", tagged(node)));
            if has_ifaces {
                self.line(2, format_args!("Iface Name: {}", node.iface));
            }
        }
    }

    /// The same with ifaces, but a portal that has several is named only once.
    pub fn discovery_tree<'a>(&mut self, nodes: impl IntoIterator<Item = &'a Node>) {
        let mut last: Option<&Node> = None;
        for node in nodes {
            match last.replace(node).filter(|last| last.target == node.target) {
                None => self.node_tree([node], false),
                Some(last) if tagged(last) == tagged(node) => {}
                Some(_) => self.line(1, format_args!("Portal: {}", tagged(node))),
            }
            self.line(2, format_args!("Iface Name: {}", node.iface));
        }
    }

    pub fn print(self) -> AdmResult {
        Ok(output::raw(self.text.as_bytes())?)
    }
}
