//! Sinks reshapes below maps and removes those at outputs, since a reshaped array has the same bytes as its source.
//!
//! A map of a reshape is turned into a reshape of a map, if the source uses a fold along one of its own axes, as `x -
//! mean(x)` does for each row. It can then join that fold's kernel, as the gain and bias of a group norm do. And a
//! reshape that leaves the graph, or a region, is replaced by its source, so that it is never copied.

use std::collections::{HashMap, HashSet};

use gc_ir::*;

use crate::access::{Access, reads};

pub fn sink(graph: &mut Graph) {
    if graph.reshapes.is_empty() {
        return;
    }
    let body = std::mem::take(&mut graph.body);
    graph.body = region(graph, body);
    for output in &mut graph.symbols.outputs {
        replace_by_sources(&graph.reshapes, &mut output.leaves);
    }
}

fn replace_by_sources(reshapes: &HashMap<ArrayId, ArrayId>, arrays: &mut [ArrayId]) {
    for array in arrays {
        while let Some(&source) = reshapes.get(array) {
            *array = source;
        }
    }
}

fn region(graph: &mut Graph, nodes: Vec<NodeId>) -> Vec<NodeId> {
    // `folded` holds the folds along an axis and the maps of them. `on_lines` holds the maps that broadcast one of
    // those back along its axis, and the maps of these.
    let (mut on_lines, mut folded, mut order) = (HashSet::new(), HashSet::new(), Vec::new());
    for mut id in nodes {
        for place in 0..graph.nodes[id].regions().len() {
            let mut inside = std::mem::take(graph.nodes[id].regions_mut()[place]);
            inside.nodes = crate::deeper(|| region(graph, inside.nodes));
            replace_by_sources(&graph.reshapes, &mut inside.gives.arrays);
            *graph.nodes[id].regions_mut()[place] = inside;
        }
        let is_map = matches!(graph.nodes[id].kind, Kind::Generate);
        let source = |op: &Op| if let Op::Current(array) = op { graph.reshapes.get(array) } else { None };
        let source =
            graph.nodes[id].element.body.ops().into_iter().filter_map(source).find(|&source| on_lines.contains(source));
        let reshape = source.copied().filter(|&source| is_map && has_whole(graph, id, source)).map(|source| {
            let reshape = id;
            id = swap_with_reshape(graph, id, source);
            reshape
        });
        let node = &graph.nodes[id];
        let has = |arrays: &HashSet<ArrayId>, wanted: fn(Access) -> bool| {
            reads(node, &graph.symbols).iter().any(|(array, access, _)| wanted(*access) && arrays.contains(array))
        };
        let is_current = |access| access == Access::Current;
        if is_map && (has(&on_lines, is_current) || has(&folded, |access| matches!(access, Access::Line(_)))) {
            on_lines.extend(&node.results);
        } else if matches!(node.kind, Kind::Fold { axis: Some(_), .. }) || is_map && has(&folded, is_current) {
            folded.extend(&node.results);
        }
        order.extend([id].into_iter().chain(reshape));
    }
    order
}

/// Whether a node ranges over the whole of a reshape of `source`. A `ZipWith` may cover only a part of it.
fn has_whole(graph: &Graph, id: NodeId, source: ArrayId) -> bool {
    let node = &graph.nodes[id];
    let is_whole = |op: &Op| match *op {
        Op::Current(array) => {
            graph.reshapes.get(&array) == Some(&source) && graph.symbols.arrays[array].shape == node.shape
        }
        _ => false,
    };
    node.element.body.ops().into_iter().any(is_whole)
}

/// Adds a node that computes a map in the shape of `source`, and makes the old node a reshape of it.
fn swap_with_reshape(graph: &mut Graph, id: NodeId, source: ArrayId) -> NodeId {
    let (node, shape) = (graph.nodes[id].clone(), graph.symbols.arrays[source].shape.clone());
    let mut builder = Builder::over(&shape);
    let indices = builder.reshaped_indices(&graph.symbols.sizes, &shape, &node.shape);
    let mut moved = Moved { graph, builder, shape: &shape, indices: &indices };
    let values = moved.inline(&node.element, &indices);
    let (element, new) = (moved.builder.finish(values), NodeId(graph.nodes.len() as u32));

    let mut builder = Builder::over(&node.shape);
    let indices = builder.reshaped_indices(&graph.symbols.sizes, &node.shape, &shape);
    let (mut results, mut values) = (Vec::new(), Vec::new());
    for &old in &node.results {
        let array = Array { shape: shape.clone(), node: Some(new), ..graph.symbols.arrays[old].clone() };
        let (ty, array) = (array.ty, graph.symbols.add_array(array));
        graph.reshapes.insert(old, array);
        values.push(builder.op(ty, Op::Read(array, indices.clone())));
        results.push(array);
    }
    graph.nodes[id].element = builder.finish(values);
    graph.nodes.push(Node { shape, element, results, ..node });
    new
}

/// Copies a map's code into a function over another shape.
struct Moved<'a> {
    graph: &'a Graph,
    builder: Builder,
    shape: &'a [SizeId],
    /// The element's indices in the old shape.
    indices: &'a [Var],
}

impl Inliner for Moved<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    fn emit(&mut self, ty: Scalar, op: Op) -> Var {
        let Op::Current(array) = op else { return self.builder.op(ty, op) };
        let source =
            self.graph.reshapes.get(&array).filter(|&&source| self.graph.symbols.arrays[source].shape == self.shape);
        let read = source.map_or_else(|| Op::Read(array, self.indices.to_vec()), |&source| Op::Current(source));
        // An element's own operands are read before any branch.
        let branches = self.builder.suspend(0);
        let value = self.builder.op(ty, read);
        self.builder.resume(branches);
        value
    }
}
