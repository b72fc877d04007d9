//! Sorts nodes so that each is checked after those that it names, and reports a cycle among nodes or functions.

use std::collections::{HashMap, HashSet};

use petgraph::algo::{astar, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use crate::document::{Entries, Field, Node, Text};
use crate::error::{Result, invalid, listed};
use crate::scope;
use crate::source::Span;
use crate::syntax::{self, Closure, Name, Parsed};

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
        let names = match field {
            Field::Path(text) => syntax::path(text)?.names,
            Field::Value(text) => syntax::value(text)?.names,
            Field::Function(text) => syntax::function(text)?.names,
        };
        all.extend(names.mentions);
    }
    if let Node::Loop { state, nodes, .. } = node {
        for (name, node) in nodes.iter() {
            all.extend(mentions(node).map_err(|error| error.within("node", name))?);
        }
        let own: HashSet<&str> = state.keys().chain(nodes.keys()).map(|name| &**name).collect();
        all.retain(|name| !own.contains(&*name.text));
    }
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
