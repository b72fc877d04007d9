//! Sorts nodes so that each is checked after those that it names, and reports a cycle among nodes or functions.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use petgraph::algo::{astar, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use crate::document::{Entries, Field, Graph, Nested, Node, Text};
use crate::error::{Result, invalid, listed};
use crate::scope;
use crate::source::Span;
use crate::syntax::{self, AnyTypes, Closure, Extents, Name, Parameter, Parsed};

/// The positions of the nodes, as they are written but each after those that it names.
pub fn of_nodes(nodes: &Entries<Node>) -> Result<Vec<usize>> {
    let named = nodes.iter().map(|(name, node)| {
        let mut mentions = mentions(node).map_err(|error| error.within("node", name))?;
        // `"pi": Value("pi")` means the constant.
        mentions.retain(|mention| mention.text != **name || scope::constant(name).is_none());
        Ok(mentions)
    });
    let named = named.collect::<Result<Vec<_>>>()?;
    sorted(nodes, named.iter()).map_err(|Cycle { names, span }| {
        invalid!(span, "nodes depend on themselves in a cycle: {}", listed(&names, " → "))
            .within("node", names[0])
            .help("to repeat a step, use a `Loop`")
    })
}

pub fn refuse_recursion(written: &Entries<Text>, functions: &[Parsed<Closure>]) -> Result<()> {
    sorted(written, functions.iter().map(|function| &function.names.calls)).map(drop).map_err(
        |Cycle { names, span }| {
            invalid!(span, "functions cannot be recursive, but these call each other: {}", listed(&names, " → "))
                .within("function", names[0])
                .help("to repeat a step, use `for` or `while`")
        },
    )
}

/// The names that a node takes from around it.
fn mentions(node: &Node) -> Result<Vec<Name>> {
    let mut all = Vec::new();
    for field in node.fields() {
        all.extend(match field {
            Field::Path(operand) | Field::Operand(operand) | Field::Argument(operand)
                if let Some(nested) = operand.nested()? =>
            {
                match nested {
                    Nested::Node(node) => mentions(node)?,
                    Nested::Graph(graph, _) => free_names(graph)?,
                    Nested::File(_) => Vec::new(),
                }
            }
            Field::Name(text) => syntax::path(text)?.names.mentions,
            Field::Path(text) => syntax::path(text)?.names.mentions,
            Field::Value(text) => syntax::value(text, &AnyTypes)?.names.mentions,
            Field::Operand(text) => syntax::value(text, &AnyTypes)?.names.mentions,
            Field::Code(text) => syntax::code(text, &AnyTypes)?.names.mentions,
            Field::Function(text) => syntax::function(text, &AnyTypes)?.names.mentions,
            // Only the called graph tells which of the two it should be, so an error waits until that is known.
            Field::Argument(text) => (syntax::value(text, &AnyTypes).map(|parsed| parsed.names))
                .or_else(|_| syntax::function(text, &AnyTypes).map(|parsed| parsed.names))
                .map_or(Vec::new(), |names| names.mentions),
        });
    }
    if let Node::Loop { state, nodes, .. } = node {
        all.extend(mentions_of_all(nodes)?);
        let own: HashSet<&str> = state.keys().chain(nodes.keys()).map(|name| &**name).collect();
        all.retain(|name| !own.contains(&*name.text));
    }
    Ok(all)
}

fn mentions_of_all(nodes: &Entries<Node>) -> Result<Vec<Name>> {
    nodes.iter().map(|(name, node)| mentions(node).map_err(|error| error.within("node", name))).flatten_ok().collect()
}

/// The names that a graph which is written in place takes from around it.
pub fn free_names(graph: &Graph) -> Result<Vec<Name>> {
    let mut all = mentions_of_all(&graph.nodes)?;
    for text in graph.checks.values().chain(&graph.outputs) {
        all.extend(syntax::code(text, &AnyTypes)?.names.mentions);
    }
    let mut own: HashSet<_> = graph.inputs.keys().chain(graph.nodes.keys()).map(|name| name.to_string()).collect();
    for text in graph.inputs.values() {
        let Parameter::Value(declaration) = syntax::parameter(text, &AnyTypes)?.root else { continue };
        for extents in declaration.shape {
            if let Extents::One(Some(name), _) | Extents::Rest(name) = extents {
                own.insert(name.text);
            }
        }
    }
    all.retain(|name| !own.contains(&name.text));
    Ok(all)
}

struct Cycle<'a> {
    /// The members of the cycle. Each names the next, and the last is the first again.
    names: Vec<&'a str>,
    /// Where the first names the second.
    span: Span,
}

/// Orders entries, given the names in each of them.
fn sorted<'a, 'n, V>(
    entries: &'a Entries<V>,
    named: impl Iterator<Item = &'n Vec<Name>>,
) -> std::result::Result<Vec<usize>, Cycle<'a>> {
    let mut needs = DiGraph::<&str, Span>::new();
    let vertices: HashMap<&str, NodeIndex> = entries.keys().map(|name| (&**name, needs.add_node(name))).collect();
    for (from, names) in named.enumerate() {
        for name in names {
            if let Some(&to) = vertices.get(&*name.text) {
                needs.add_edge(NodeIndex::new(from), to, name.span);
            }
        }
    }
    if let Err(cycle) = toposort(&needs, None) {
        let start = cycle.node_id();
        let closes: HashSet<_> = needs.neighbors_directed(start, petgraph::Incoming).collect();
        let (_, mut path) = astar(&needs, start, |at| closes.contains(&at), |_| 1, |_| 0).expect("it is in a cycle");
        let first_written = (0..path.len()).min_by_key(|&step| path[step]).unwrap_or(0);
        path.rotate_left(first_written);
        path.push(path[0]);
        let span = needs[needs.find_edge(path[0], path[1]).expect("the path follows edges")];
        return Err(Cycle { names: path.into_iter().map(|vertex| needs[vertex]).collect(), span });
    }
    let (mut search, mut order) = (DfsPostOrder::empty(&needs), Vec::new());
    for start in needs.node_indices() {
        search.move_to(start);
        order.extend(std::iter::from_fn(|| search.next(&needs)).map(NodeIndex::index));
    }
    Ok(order)
}
