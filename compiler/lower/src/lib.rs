//! Lowers a checked graph to the core graph, which is what fusion takes.
//!
//! Tuples and records become their leaves, extents become symbolic sizes, and every kind of node becomes a few core
//! nodes. A value that only passes through a node keeps its array.
//!
//! | module | its job |
//! |---|---|
//! | `nodes` | translates each kind of node |
//! | `physical` | chooses among the ways to compute one: hash tables, join methods, sparse layouts |
//! | `code` | translates scalar code |
//! | `analysis` | what is known at compile time of values and shapes |
//! | `emit`, `text` | add nodes, arrays, faults and strings to the core graph |

mod analysis;
mod code;
mod emit;
mod nodes;
mod physical;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use gc_frontend::checked::{self, Element, NodeId, Ref};
use gc_frontend::limits::STACK_BYTES;
use gc_frontend::regions::{RegionId, Regions};
use gc_ir::{ArrayId, Operator, Output, Size, SizeId};

use crate::analysis::host_sizes::HostSizes;
use crate::analysis::ranges::Ranges;
use crate::analysis::shapes::ShapeFacts;
use crate::code::side_leaves;
use crate::nodes::control::StateGuess;
use crate::physical::decisions::Decisions;
use crate::physical::pipelines::{Pipelines, Readers};

/// The core graph of what the outputs and the checks need. It may hold nodes and leaves that nothing reads.
pub fn lower(source: &checked::Graph) -> gc_ir::Graph {
    let mut lowering = Lowering {
        source,
        regions: &Regions::of(source),
        graph: gc_ir::Graph::default(),
        values: vec![None; source.nodes.len()],
        name: "",
        fault_prefix: String::new(),
        facts: ShapeFacts::default(),
        host_sizes: HostSizes::default(),
        ranges: Ranges::default(),
        guesses: HashMap::new(),
        matrix_sources: HashMap::new(),
        ranks_walked_whole: physical::lines::ranks_walked_whole(source),
        readers: Pipelines::readers(source),
        decisions: Decisions::default(),
        group_keys: Vec::new(),
        character_counts: None,
    };
    lowering.graph.symbols.text.is_built = code::builds_strings(source);
    lowering.inputs();
    lowering.count_characters();
    lowering.define_inputs();
    lowering.region(RegionId::TOP);
    let outputs = source.outputs.iter().map(|output| lowering.output(&output.source)).collect();
    let mut graph = lowering.graph;
    graph.symbols.outputs = outputs;
    graph.symbols.size_names = source.sizes.clone();
    graph.symbols.fast_math = source.fast_math;
    graph
}

/// The state of one graph's lowering. The other modules add their methods to it.
struct Lowering<'a> {
    source: &'a checked::Graph,
    regions: &'a Regions,
    /// Its `body` holds the nodes of the region that is being lowered.
    graph: gc_ir::Graph,
    /// The value of each checked node. A node that runs in several regions is lowered in each, and this is the latest.
    values: Vec<Option<Value>>,
    /// The name of the checked node that is being lowered.
    name: &'a str,
    /// What the message of each new fault begins with, such as "in node `sum`".
    fault_prefix: String,
    facts: ShapeFacts,
    host_sizes: HostSizes,
    ranges: Ranges,
    /// For each `Loop`, which parts of its state have been found to change.
    guesses: HashMap<NodeId, Vec<StateGuess>>,
    /// The unchecked arrays that each sparse matrix was made of. The key is the matrix's path `row`.
    matrix_sources: HashMap<ArrayId, nodes::sparse::MatrixSource>,
    /// See [`physical::lines::ranks_walked_whole`].
    ranks_walked_whole: HashSet<usize>,
    readers: Readers,
    decisions: Decisions,
    /// The leaves of the key of each `GroupBy`'s result, without the constant ones.
    group_keys: Vec<Vec<ArrayId>>,
    /// See [`Lowering::count_characters`].
    character_counts: Option<ArrayId>,
}

/// The arrays of the core graph that hold a checked node's value, one for each leaf of its element type. They all have
/// this shape, unless they are the paths of a sparse matrix.
#[derive(Clone)]
struct Value {
    shape: Vec<SizeId>,
    leaves: Vec<ArrayId>,
}

impl<'a> Lowering<'a> {
    /// Adds an array for each leaf of each input.
    fn inputs(&mut self) {
        for size in 0..self.source.sizes.len() {
            let size = self.sizes().intern(Size::Input(size));
            self.assume_shape(&[size]);
        }
        for input in &self.source.inputs {
            let shape = self.declared_shape(input);
            let leaves = match input.element {
                ref matrix if matrix.is_sparse() => self.sparse_leaves(&input.name, matrix, shape[0]),
                ref element => {
                    let leaves = element.leaf_paths().into_iter().zip(element.leaves());
                    let leaves: Vec<_> =
                        leaves.map(|(path, ty)| self.given(format!("{}{path}", input.name), ty, &shape)).collect();
                    self.learn_input(input, &leaves);
                    leaves
                }
            };
            if matches!((&input.element, &shape[..]), (Element::Record(_), [_])) {
                self.graph.symbols.columns.extend(&leaves);
            }
            self.graph.symbols.inputs.push(leaves);
        }
    }

    /// Gives the inputs' nodes their values.
    fn define_inputs(&mut self) {
        for (input, leaves) in self.source.inputs.iter().zip(self.graph.symbols.inputs.clone()) {
            self.name_after(input.node);
            let shape = self.declared_shape(input);
            self.values[input.node.index()] = Some(match input.element.is_sparse() {
                true => self.sparse_input(shape, leaves),
                false => Value { shape, leaves },
            });
        }
    }

    fn declared_shape(&mut self, input: &checked::Input) -> Vec<SizeId> {
        input.shape.iter().map(|extent| self.declared_extent(extent)).collect()
    }

    fn declared_extent(&mut self, extent: &checked::Extent) -> SizeId {
        let size = self.sizes().intern(extent.size.map_or(Size::Const(0), Size::Input));
        self.sizes().apply_constant(Operator::Add, size, extent.plus)
    }

    /// Lowers the nodes of a region, and appends them to the core graph's open region.
    fn region(&mut self, region: RegionId) {
        stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || self.pipelines(region));
    }

    /// A decimal's high word, or the bytes cut from a string, are not stored if they are 0 throughout.
    fn output(&mut self, source: &Ref) -> Output {
        let Value { shape, mut leaves } = self.value(source);
        leaves.truncate(source.element.leaves().len());
        for side in side_leaves(&source.element) {
            if self.known(leaves[side]).constant() == Some(0) {
                let gc_ir::Array { name, ty, .. } = self.array(leaves[side]).clone();
                leaves[side] = self.given(name, ty, &[]);
            }
        }
        Output { shape, leaves }
    }

    /// Makes new arrays and faults take their names from this node.
    fn name_after(&mut self, node: NodeId) {
        self.name = &self.source[node].name;
        self.fault_prefix = format!("in node `{}`", self.name);
    }

    fn whole(&self, node: NodeId) -> &Value {
        self.values[node.index()].as_ref().expect("a node is lowered before its readers")
    }

    /// The leaves that a reference picks, of a node that has been lowered.
    fn value(&self, source: &Ref) -> Value {
        let whole = self.whole(source.node);
        match (&self.source[source.node].element, &source.path[..]) {
            (_, []) => whole.clone(),
            (matrix, [path, rest @ ..]) if let Some(entry) = matrix.entry() => {
                self.sparse_path(whole, &entry, *path, rest)
            }
            (element, path) => {
                Value { shape: whole.shape.clone(), leaves: whole.leaves[leaf_range(element, path)].to_vec() }
            }
        }
    }

    /// One leaf, as a value of its own.
    fn single(&self, leaf: ArrayId) -> Value {
        Value { shape: self.array(leaf).shape.clone(), leaves: vec![leaf] }
    }
}

/// Where the leaves of the field at `path` are among those of `element`.
fn leaf_range(mut element: &Element, path: &[usize]) -> Range<usize> {
    let mut start = 0;
    for &position in path {
        let fields = element.fields();
        start += fields[..position].iter().map(|field| field.leaves().len()).sum::<usize>();
        element = fields[position];
    }
    start..start + element.leaves().len()
}
