//! Lets `--output` reach a node that no path of the graph does: one in a `Call`, one that is written in place, or one in
//! a loop. The loop then gains a part of its state, which keeps that node's value from the last round.

use std::collections::BTreeMap;

use gc_plan::name::quoted;

use super::Checker;
use super::nodes::like;
use crate::checked::write::{NO_VALUE, zero};
use crate::checked::{Element, NodeId, NodeKind, Ref, State, Value};
use crate::document::Text;
use crate::error::Result;

#[derive(Default)]
pub struct InnerOutputs {
    wanted: Vec<String>,
    /// The latest node of each name that one of those starts with.
    found: BTreeMap<String, NodeId>,
}

/// The fields that a path names after a node's full name.
fn fields_after<'p>(path: &'p str, node: &str) -> Option<impl Iterator<Item = &'p str> + use<'p>> {
    let mut parts = path.strip_prefix(node)?.split('.');
    (parts.next() == Some("")).then_some(parts)
}

impl InnerOutputs {
    pub fn new(wanted: &[String]) -> Self {
        Self { wanted: wanted.to_vec(), found: BTreeMap::new() }
    }

    pub fn note(&mut self, name: &str, node: NodeId, element: &Element) {
        if *element != NO_VALUE && self.wanted.iter().any(|path| fields_after(path, name).is_some()) {
            self.found.insert(name.to_owned(), node);
        }
    }
}

impl Checker<'_> {
    pub(super) fn inner_output(&self, path: &str) -> Option<Ref> {
        self.inner_outputs.found.iter().rev().find_map(|(name, &node)| {
            let whole = self.typer.nodes[node.index()].whole(node);
            fields_after(path, name)?.try_fold(whole, |outer, field| {
                let position = match &outer.element {
                    Element::Record(fields) => fields.iter().position(|(own, _)| quoted(own) == field),
                    Element::Tuple(fields) => field.parse().ok().filter(|&position| position < fields.len()),
                    _ => None,
                };
                Some(outer.field(position?))
            })
        })
    }

    /// Adds a part to the state of the loop that has just been checked, for each wanted node from `first_inside` on.
    /// Gives the parts' names. Where no round runs, they are empty or zero.
    pub(super) fn keep_inner_outputs(
        &mut self,
        repeat: &Text,
        first_inside: usize,
        state: &mut Vec<State>,
    ) -> Result<Vec<String>> {
        let nodes = &self.typer.nodes;
        let is_own = |(name, node): &(&String, &NodeId)| {
            let is_state = state.iter().any(|part| nodes[part.node.index()].name == **name);
            node.index() >= first_inside && !is_state && !nodes[node.index()].element.is_sparse()
        };
        let wanted = self.inner_outputs.found.iter().filter(is_own);
        let wanted: Vec<_> = wanted.map(|(_, &node)| nodes[node.index()].whole(node)).collect();
        let mut names = Vec::new();
        for next in wanted {
            let name = next.name[self.context.prefix.len()..].to_owned();
            let value = match next.rank {
                0 => Value::Scalar(zero(&next.element).code()),
                rank => Value::Array { shape: vec![0; rank], elements: Vec::new() },
            };
            let made = like(next.clone(), |_| NodeKind::Value(value));
            let initial = self.derive(&Text::standing_for(name.clone(), repeat.span()), made)?;
            let node = self.add(&name, repeat.span(), like(next.clone(), |_| NodeKind::State))?;
            // `--trace` must find the node itself.
            [initial.node, node].iter().for_each(|kept| self.typer.nodes[kept.index()].name.push_str(" before"));
            state.push(State { node, initial, next: Some(next) });
            names.push(name);
        }
        Ok(names)
    }
}
