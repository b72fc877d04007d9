//! Lets a scatter in a loop change the loop's state in place, so that a round costs what it scatters and not a copy.
//!
//! A scatter takes over the memory of its `into` only if nothing loads that afterwards, its own kernel included. So
//! this pass splits a scatter that reads state into a node that computes the positions and values, and one that stores
//! them. It then orders every reader of `into` before the scatter, and fusion stores those readers.

use std::collections::{BTreeSet, HashSet};

use gc_ir::*;

use crate::dataflow::Dataflow;

/// An array of up to this many elements is copied in the time that another launch would take.
const SHORT_ARRAY: i64 = 4096;

/// An anti-dependence: `reader` must be done with an array before `writer` changes it.
#[derive(Clone, Copy)]
pub struct WriteAfterRead {
    pub reader: NodeId,
    pub writer: NodeId,
}

pub fn order_updates(graph: &mut Graph) -> Vec<WriteAfterRead> {
    let mut pass = Updates { graph, order: Vec::new() };
    for node in pass.graph.body.clone() {
        pass.visit(node, false);
    }
    pass.order
}

struct Updates<'a> {
    graph: &'a mut Graph,
    order: Vec<WriteAfterRead>,
}

impl Updates<'_> {
    fn visit(&mut self, owner: NodeId, in_loop: bool) {
        let in_loop = in_loop || matches!(self.graph.nodes[owner].kind, Kind::Loop { .. });
        for number in 0..self.graph.nodes[owner].regions().len() {
            let mut region = self.graph.nodes[owner].regions()[number].clone();
            region.nodes.iter().for_each(|&node| crate::deeper(|| self.visit(node, in_loop)));
            if in_loop {
                self.split_scatters(&mut region);
                for writer in region.nodes.clone() {
                    self.order_readers(&mut region, writer);
                }
                *self.graph.nodes[owner].regions_mut()[number] = region;
            }
        }
    }

    /// The long arrays that a node, or any within it, scatters into, and that come from an earlier round or update.
    fn updated(&self, id: NodeId) -> BTreeSet<ArrayId> {
        let Graph { symbols, nodes, .. } = &*self.graph;
        let is_state = |&array: &ArrayId| {
            let Array { node, shape, .. } = &symbols.arrays[array];
            let len = shape.iter().try_fold(1i64, |len, &extent| len.checked_mul(symbols.sizes.as_constant(extent)?));
            len.is_none_or(|len| len > SHORT_ARRAY)
                && node.is_some_and(|node| {
                    matches!(nodes[node].kind, Kind::Loop { .. } | Kind::If { .. } | Kind::Scatter(_))
                })
        };
        let scatters = self.nested(id).into_iter().filter(|node| matches!(node.kind, Kind::Scatter(_)));
        scatters.flat_map(Node::stored_operands).copied().filter(is_state).collect()
    }

    /// A node and all within it.
    fn nested(&self, id: NodeId) -> Vec<&Node> {
        let (mut all, mut pending) = (Vec::new(), vec![id]);
        while let Some(node) = pending.pop().map(|id| &self.graph.nodes[id]) {
            pending.extend(node.regions().into_iter().flat_map(|region| &region.nodes));
            all.push(node);
        }
        all
    }

    fn reads(&self, id: NodeId, arrays: &BTreeSet<ArrayId>) -> bool {
        let functions = self.nested(id).into_iter().flat_map(Node::functions);
        functions.flat_map(|function| function.body.ops()).filter_map(Op::array).any(|array| arrays.contains(&array))
    }

    /// Whether storing a node's elements is likely to cost less than copying `arrays`. A space of the arrays' own shape
    /// costs as much as the copy anyway, and one with two long axes may be too large to store.
    fn is_small(&self, id: NodeId, arrays: &BTreeSet<ArrayId>) -> bool {
        let (shape, symbols) = (&self.graph.nodes[id].shape, &self.graph.symbols);
        let is_long = |&&extent: &&SizeId| symbols.sizes.as_constant(extent).is_none_or(|extent| extent > SHORT_ARRAY);
        shape.iter().filter(is_long).count() <= 1 && arrays.iter().all(|&array| symbols.arrays[array].shape != *shape)
    }

    fn split_scatters(&mut self, region: &mut Region) {
        let updated: BTreeSet<_> = region.nodes.iter().flat_map(|&node| self.updated(node)).collect();
        for id in std::mem::take(&mut region.nodes) {
            let (node, own) = (&self.graph.nodes[id], self.updated(id));
            let is_plain_scatter = matches!(node.kind, Kind::Scatter(Scatter { keys: None, .. })) && !own.is_empty();
            if is_plain_scatter && self.reads(id, &updated) && self.is_small(id, &own) {
                region.nodes.push(self.split_off_element(id));
            }
            region.nodes.push(id);
        }
    }

    /// Gives a new node that computes a scatter's element, which the scatter then only reads.
    fn split_off_element(&mut self, scatter: NodeId) -> NodeId {
        let Graph { symbols, nodes, .. } = &mut *self.graph;
        let (id, Node { name, shape, element, .. }) = (NodeId(nodes.len() as u32), nodes[scatter].clone());
        let mut builder = Builder::over(&shape);
        let (mut results, mut values) = (Vec::new(), Vec::new());
        for ty in element.result_types() {
            let array =
                symbols.add_array(Array { name: format!("{name}.updates"), ty, shape: shape.clone(), node: Some(id) });
            values.push(builder.op(ty, Op::Current(array)));
            results.push(array);
        }
        nodes[scatter].element = builder.finish(values);
        nodes.push(Node { name, shape, element, results, kind: Kind::Generate });
        id
    }

    /// Moves `writer` after all readers of what it updates, unless one of them makes a copy necessary or just as cheap.
    fn order_readers(&mut self, region: &mut Region, writer: NodeId) {
        let arrays = self.updated(writer);
        if arrays.is_empty() {
            return;
        }
        let others = region.nodes.iter().copied().filter(|&node| node != writer);
        let readers: Vec<_> = others.filter(|&node| self.reads(node, &arrays)).collect();
        if readers.is_empty() || !readers.iter().all(|&reader| self.is_small(reader, &arrays)) {
            return;
        }
        let dependents = self.dependents(region, writer);
        if !readers.iter().any(|reader| dependents.contains(reader)) {
            region.nodes.sort_by_key(|node| dependents.contains(node));
            self.order.extend(readers.into_iter().map(|reader| WriteAfterRead { reader, writer }));
        }
    }

    /// A node and those of its region that must come after it. All nodes that follow a dependent `Require` count too.
    fn dependents(&self, region: &Region, first: NodeId) -> HashSet<NodeId> {
        let dataflow = Dataflow::new(self.graph, &region.nodes, &self.order);
        let (mut dependents, mut is_behind_check) = (HashSet::from([first]), false);
        for &node in &region.nodes {
            if is_behind_check || dataflow.producers(node).any(|(producer, _)| dependents.contains(&producer)) {
                dependents.insert(node);
                is_behind_check |= matches!(self.graph.nodes[node].kind, Kind::Require { .. });
            }
        }
        dependents
    }
}
