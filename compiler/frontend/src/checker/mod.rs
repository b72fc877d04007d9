//! Puts the checked graph together, one file and one node at a time. It applies the rules of each node, and has
//! [`typing`](crate::typing) type the strings in it.

mod calls;
mod control;
mod inputs;
mod nodes;
mod order;
mod sparse;
mod tables;

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;

use crate::checked::write::NO_VALUE;
use crate::checked::{Check, Element, Graph, Node, NodeId, NodeKind, Output, Ref};
use crate::document::{self, Entries, Text};
use crate::error::{Diagnostic, Result, invalid};
use crate::limits;
use crate::regions::Regions;
use crate::scope::{Meaning, Visibility};
use crate::source::{self, Sources, Span};
use crate::syntax::{self, ExprKind, Function, Name, Parsed};
use crate::typing::{Expected, Functions, TypedValue, Typer};

struct Checker<'a> {
    typer: Typer,
    sources: &'a mut Sources,
    /// The files that have been called, by canonical path, with their lengths.
    called: HashMap<PathBuf, (Rc<document::Graph>, usize)>,
    /// The bytes of text so far, which count towards [`limits::FILE_BYTES`].
    bytes: usize,
    /// The nodes of the innermost loop's body, or of the top level.
    level: Vec<NodeId>,
    context: Context,
}

/// Where in the graph the checker is.
#[derive(Clone)]
struct Context {
    /// The file, and before it those that call it.
    files: Vec<Rc<FilePath>>,
    /// The loops and calls around the current node, as the start of its name: `solve.step.`.
    prefix: String,
    nesting: usize,
    /// The checks that the nodes here wait for.
    after: Option<NodeId>,
    fast_math: bool,
}

struct FilePath {
    /// As messages show it.
    written: PathBuf,
    /// None for a graph that is in no file.
    canonical: Option<PathBuf>,
}

/// A node, but for its name and its dependencies.
struct NewNode {
    kind: NodeKind,
    element: Element,
    rank: usize,
}

impl From<TypedValue> for NewNode {
    fn from(TypedValue { value, element, rank }: TypedValue) -> Self {
        Self { kind: NodeKind::Value(value), element, rank }
    }
}

pub fn check(sources: &mut Sources, path: &Path, text: &str, extra_outputs: &[String]) -> Result<Graph> {
    source::check_length(path, text.len(), None)?;
    let file = document::parse(&sources.add(path.display().to_string(), text))?;
    let extra_outputs: Vec<_> =
        extra_outputs.iter().map(|name| Text::whole(&sources.add("--output".to_owned(), name))).collect();
    let files = vec![Rc::new(FilePath { written: path.to_owned(), canonical: path.canonicalize().ok() })];
    let context = Context { files, prefix: String::new(), nesting: 0, after: None, fast_math: file.fast_math };
    let (typer, called, level) = Default::default();
    let mut checker = Checker { typer, sources, called, bytes: text.len(), level, context };

    let (inputs, sizes) = checker.inputs(&file.inputs)?;
    checker.declare(&file)?;
    let first_checks = checker.checks(&file.checks, false, Vec::new())?;
    checker.nodes(&file.nodes)?;
    let last_checks = checker.checks(&file.checks, true, Vec::new())?;
    let outputs = checker.outputs(&file.outputs, &extra_outputs)?;
    let graph = Graph {
        inputs,
        sizes,
        nodes: checker.typer.nodes,
        functions: checker.typer.instances,
        first_checks,
        last_checks,
        outputs: outputs.into_iter().map(|(name, source)| Output { name, source }).collect(),
        fast_math: file.fast_math,
    };
    let crowded = "the graph has too many nodes, counting each once for every branch of an `If` that it runs in";
    let deep = "too many `If`s and `Loop`s run only inside one another";
    match Regions::within(&graph, limits::NODES).map(|regions| regions.depth()) {
        None => Err(Diagnostic::limit(None, crowded, limits::NODES)),
        Some(depth) if depth > limits::BRANCH_NESTING => Err(Diagnostic::limit(None, deep, limits::BRANCH_NESTING)),
        Some(_) => Ok(graph),
    }
}

impl Checker<'_> {
    /// Adds a node that reads what the strings have named since the last one.
    fn add(&mut self, name: &str, span: Span, NewNode { kind, element, rank }: NewNode) -> Result<NodeId> {
        if self.typer.nodes.len() == limits::NODES {
            return Err(Diagnostic::limit(span, "the graph has too many nodes", limits::NODES));
        }
        let id = NodeId(self.typer.nodes.len() as u32);
        if !matches!(kind, NodeKind::State) {
            self.level.push(id);
        }
        let reads = mem::take(&mut self.typer.reads).into_iter().collect();
        let Context { prefix, after, fast_math, .. } = &self.context;
        let name = format!("{prefix}{name}");
        self.typer.nodes.push(Node { name, element, rank, kind, reads, after: *after, fast_math: *fast_math });
        Ok(id)
    }

    /// The whole of a node, as if a string had named it.
    fn whole(&mut self, node: NodeId) -> Ref {
        self.typer.reads.insert(node);
        self.typer.nodes[node.index()].whole(node)
    }

    /// Goes into the loop or call `name`, and gives the context to return to.
    fn enter(&mut self, name: &Text) -> Result<Context> {
        if self.context.nesting == limits::GRAPH_NESTING {
            return Err(Diagnostic::limit(name.span(), "loops and calls are nested too deeply", limits::GRAPH_NESTING));
        }
        let outer = self.context.clone();
        self.context.prefix = format!("{}{}.", outer.prefix, &**name);
        self.context.nesting += 1;
        Ok(outer)
    }

    /// Declares a file's functions and nodes, and checks what can be known of a function before it is called.
    fn declare(&mut self, file: &document::Graph) -> Result<()> {
        for (index, name) in file.functions.keys().enumerate() {
            self.typer.scope.declare(name, name.span(), Meaning::Function(index))?;
        }
        self.declare_pending(file.nodes.keys())?;
        let functions =
            file.functions.iter().map(|(name, text)| self.function(text).map_err(|e| e.within("function", name)));
        let functions = functions.collect::<Result<Vec<_>>>()?;
        order::refuse_recursion(&file.functions, &functions)?;
        self.typer.functions = Functions::new(functions);
        Ok(())
    }

    fn declare_pending<'t>(&mut self, names: impl IntoIterator<Item = &'t Text>) -> Result<()> {
        names.into_iter().try_for_each(|name| self.typer.scope.declare(name, name.span(), Meaning::Pending))
    }

    fn function(&self, text: &Text) -> Result<Parsed<syntax::Closure>> {
        let Parsed { root: Function::Closure(root), names } = syntax::function(text)? else {
            return Err(invalid!(text.span(), "one of the `functions` must be a closure").help("write `|x| …`"));
        };
        if !root.indices.is_empty() {
            return Err(invalid!(root.head, "one of the `functions` takes no indices after a semicolon")
                .help("make them ordinary parameters, and pass them"));
        }
        for name in &names.mentions {
            self.typer.scope.value(name, Visibility::NoNodes, &names)?;
        }
        for name in &names.calls {
            self.typer.scope.callee(name, Visibility::NoNodes)?;
        }
        Ok(Parsed { root, names })
    }

    /// Checks nodes that are already declared, each after those that it names.
    fn nodes(&mut self, nodes: &Entries<document::Node>) -> Result<()> {
        for index in order::of_nodes(nodes)? {
            let (name, node) = &nodes[index];
            let meaning = self.node(name, node).map_err(|error| error.within("node", name))?;
            self.typer.scope.define(name, meaning);
        }
        Ok(())
    }

    /// Adds a node of checks, unless there are none. It holds `all`, and then those of `checks` that name a node or,
    /// without `naming_a_node`, those that do not.
    fn checks(
        &mut self,
        checks: &Entries<Text>,
        naming_a_node: bool,
        mut all: Vec<(Span, Check)>,
    ) -> Result<Option<NodeId>> {
        for (message, text) in checks.iter() {
            let blame = |error: Diagnostic| error.within("check", message);
            let mentions = syntax::value(text).map_err(blame)?.names.mentions;
            if mentions.iter().any(|name| self.typer.scope.get(&name.text).is_some_and(Meaning::is_node))
                == naming_a_node
            {
                let condition = self.typer.code(text, Expected::Condition, "a check").map_err(blame)?;
                all.push((message.span(), Check { message: message.to_string(), condition }));
            }
        }
        let Some(&(span, _)) = all.first() else { return Ok(None) };
        let kind = NodeKind::Checks(all.into_iter().map(|(_, check)| check).collect());
        self.add("checks", span, NewNode { kind, element: NO_VALUE, rank: 0 }).map(Some)
    }

    /// The outputs by name. An extra output may repeat one that is there already.
    fn outputs(&mut self, written: &[Text], extra: &[Text]) -> Result<IndexMap<String, Ref>> {
        let mut outputs = IndexMap::<String, Ref>::new();
        for (position, text) in written.iter().chain(extra).enumerate() {
            let source = self.typer.reference(text)?;
            let (ExprKind::Field(_, Name { text: name, .. }) | ExprKind::Name(Name { text: name, .. })) =
                syntax::path(text)?.root.kind
            else {
                unreachable!("a path ends in a name")
            };
            match outputs.get(&name) {
                None => _ = outputs.insert(name, source),
                Some(first) if *first == source && position >= written.len() => {}
                Some(_) => {
                    return Err(invalid!(text.span(), "two outputs are called `{name}`").help(
                        "an output is called by the last part of its path, and a `Value` gives it another name",
                    ));
                }
            }
        }
        self.typer.reads.clear();
        Ok(outputs)
    }
}
