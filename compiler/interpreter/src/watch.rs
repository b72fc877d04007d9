//! What a run shows of itself, for debugging: the values of some nodes, and the first NaN.

use gc_frontend::checked::{Graph, Loop, Node, NodeId, NodeKind, Value};
use itertools::Itertools;

use crate::Fault;
use crate::array::{Array, Column};
use crate::item::Item;

/// Takes the rounds of the loops around a node, which are empty outside any, and that node and its value.
pub type Tracer<'a> = dyn Fn(&str, &Node, gc_plan::Value) + 'a;

#[derive(Clone, Copy)]
pub struct Watch<'a> {
    /// These nodes run even if nothing needs them.
    pub traced: &'a [NodeId],
    pub trace: &'a Tracer<'a>,
    pub traps_nan: bool,
}

impl Watch<'_> {
    pub const NOTHING: Self = Self { traced: &[], trace: &|_, _, _| (), traps_nan: false };
}

/// The node to trace for a name. Several may have it: a loop's state comes after its first value, and the last of a
/// node's parts is the node itself. But the loops that a `Grad` adds come after the one that the user wrote.
pub fn node_named(graph: &Graph, name: &str) -> Option<NodeId> {
    let namesakes = || (0..).map(NodeId).zip(&graph.nodes).filter(|(_, node)| node.name == name);
    let owner = |id: NodeId| {
        let holds = |repeat: &Loop| repeat.body.contains(&id) || repeat.state.iter().any(|part| part.node == id);
        graph.nodes.iter().position(|node| matches!(&node.kind, NodeKind::Loop(repeat) if holds(repeat)))
    };
    if namesakes().any(|(_, node)| !has_value(node)) {
        return None;
    }
    let first_loop = namesakes().filter_map(|(id, _)| owner(id)).min();
    let own = namesakes().filter(|&(id, _)| owner(id) == first_loop);
    own.max_by_key(|(_, node)| node.kind == NodeKind::State).map(|(id, _)| id)
}

pub fn has_value(node: &Node) -> bool {
    !matches!(node.kind, NodeKind::Loop(_) | NodeKind::Checks(_))
}

/// Fails if a node that has just been computed has a NaN. No other has, so it either made that or read it from an input.
pub fn trap_nan(graph: &Graph, values: &[Option<Array>], node: &Node, array: &Array) -> Result<(), Fault> {
    let is_alias = matches!(node.kind, NodeKind::Value(Value::Alias(_)));
    let Some(mut position) = (!is_alias && !node.element.is_sparse()).then(|| first_nan(array)).flatten() else {
        return Ok(());
    };
    let mut index = array.shape.clone();
    for extent in index.iter_mut().rev() {
        (*extent, position) = (position % *extent, position / *extent);
    }
    let place = if index.is_empty() { String::new() } else { format!(" at index [{}]", index.iter().join(", ")) };
    let source = node.reads.iter().find(|read| values[read.index()].as_ref().and_then(first_nan).is_some());
    Err(Fault::Nan(match source {
        Some(&source) => format!("it has a NaN{place}, and so has `{}`, which it reads", graph[source].name).into(),
        None => format!("it makes a NaN{place}").into(),
    }))
}

fn first_nan(array: &Array) -> Option<usize> {
    let has_nan = |item: Item| item.cells().into_iter().any(|cell| cell.as_float().is_some_and(f64::is_nan));
    match &array.column {
        Column::Sparse(paths) => paths.iter().find_map(first_nan),
        column => (0..array.len()).find(|&position| has_nan(column.get(position))),
    }
}
