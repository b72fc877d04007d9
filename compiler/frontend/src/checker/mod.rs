//! Puts the checked graph together, one file and one node at a time. It applies the rules of each node, and has
//! [`typing`](crate::typing) type the strings in it.

mod analysis;
mod arguments;
mod calls;
mod combine;
mod control;
mod files;
mod gradient;
mod inner_outputs;
mod inputs;
mod nodes;
mod order;
mod slice;
mod sparse;
mod statistics;
mod tables;

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;

pub use self::analysis::{Analysis, Symbol, SymbolKind, analyse};
pub use self::files::Callable;
use self::files::{Exports, FilePath};
use self::inner_outputs::InnerOutputs;
use crate::checked::write::NO_VALUE;
use crate::checked::{Check, Element, Graph, Node, NodeId, NodeKind, Output, Ref};
use crate::document::{self, Entries, Nested, Operand, Text};
use crate::error::{Diagnostic, Result, invalid};
use crate::limits;
use crate::regions::{RegionId, Regions};
use crate::scope::{Meaning, Visibility};
use crate::shapes::Shapes;
use crate::source::{self, Sources, Span};
use crate::syntax::{self, Function, Parsed, TypeNames};
use crate::typing::{Definition, Expected, TypedValue, Typer};

struct Checker<'a> {
    typer: Typer,
    sources: &'a mut Sources,
    /// The files that have been called, by canonical path, with their lengths.
    called: HashMap<PathBuf, (Rc<document::Graph>, usize)>,
    /// The files that have been used, by canonical path.
    used: HashMap<PathBuf, Exports>,
    /// Where each node is written, and the outermost `Call` that leads there.
    places: Vec<(Span, Option<Span>)>,
    /// How many nodes that are written in place have each full name, before a number tells them apart.
    namesakes: HashMap<String, usize>,
    /// The bytes of text so far, which count towards [`limits::FILE_BYTES`].
    bytes: usize,
    /// The nodes of the innermost loop's body, or of the top level.
    level: Vec<NodeId>,
    context: Context,
    inner_outputs: InnerOutputs,
}

/// Where in the graph the checker is.
#[derive(Clone, Default)]
struct Context {
    /// The file, and before it those that call it.
    files: Vec<Rc<FilePath>>,
    /// The loops and calls around the current node, as the start of its name: `solve.step.`.
    prefix: String,
    /// The start of the name of a node that is written inside the current one: `dot.`.
    parent: String,
    nesting: usize,
    /// The outermost `Call` around the current node.
    call: Option<Span>,
    /// Whether the graph has an input of any rank, which may be a scalar.
    has_any_rank: bool,
    /// The checks that the nodes here wait for.
    after: Option<NodeId>,
    fast_math: bool,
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
    Checker::new(sources, path, text.len())?.graph(&file, extra_outputs)
}

impl<'a> Checker<'a> {
    /// For the file at `path`, which has so many bytes.
    fn new(sources: &'a mut Sources, path: &Path, bytes: usize) -> Result<Self> {
        let files = vec![Rc::new(FilePath { written: path.to_owned(), canonical: path.canonicalize().ok() })];
        let prelude = sources.add("the prelude".to_owned(), include_str!("../typing/prelude.ron"));
        let context = Context { files, ..Context::default() };
        let (typer, called, used, places, namesakes, level, inner_outputs) = Default::default();
        let mut checker =
            Self { typer, sources, called, used, places, namesakes, bytes, level, context, inner_outputs };
        checker.typer.functions.prelude = checker.library(&prelude)?.iter().cloned().collect();
        Ok(checker)
    }

    fn graph(&mut self, file: &document::Graph, extra_outputs: &[String]) -> Result<Graph> {
        (self.context.fast_math, self.inner_outputs) = (file.fast_math, InnerOutputs::new(extra_outputs));
        let extra_outputs: Vec<_> =
            extra_outputs.iter().map(|name| Text::whole(&self.sources.add("--output".to_owned(), name))).collect();
        self.open_scope(&file.r#use, None)?;
        let (inputs, sizes) = self.inputs(&file.inputs)?;
        self.declare(file)?;
        let first_checks = self.checks(&file.checks, false, Vec::new())?;
        self.nodes(&file.nodes)?;
        let last_checks = self.checks(&file.checks, true, Vec::new())?;
        let outputs = self.outputs(&file.outputs, &extra_outputs)?;
        let graph = Graph {
            fixed_inputs: Vec::new(),
            inputs,
            sizes,
            nodes: mem::take(&mut self.typer.nodes),
            functions: mem::take(&mut self.typer.instances),
            first_checks,
            last_checks,
            outputs: outputs.into_iter().map(|(name, source)| Output { name, source }).collect(),
            fast_math: file.fast_math,
        };
        refuse_mismatch(&graph, &self.places).map(|()| graph)
    }
}

/// Refuses extents that cannot agree, in the nodes that run whatever any `If` or `Loop` decides.
fn refuse_mismatch(graph: &Graph, places: &[(Span, Option<Span>)]) -> Result<()> {
    let Some(regions) = Regions::within(graph, limits::NODES) else { return Ok(()) };
    let shapes = Shapes::of(graph);
    let found = regions.steps(RegionId::TOP).find_map(|step| Some((step.node, shapes.mismatch(graph, step.node)?)));
    let Some((node, message)) = found else { return Ok(()) };
    let (Node { name, kind, .. }, (span, call)) = (&graph[node], places[node.index()]);
    let error = invalid!(span, "{message}");
    Err(match call {
        _ if matches!(kind, NodeKind::Checks(_)) => error,
        Some(call) => error.within("node", name).called_from(call),
        None => error.within("node", name),
    })
}

/// Refuses what only the closure of a node may take.
fn check_parameters(closure: &syntax::Closure) -> Result<()> {
    if !closure.indices.is_empty() || closure.values.iter().any(syntax::Pattern::is_rest) {
        return Err(invalid!(closure.head, "one of the `functions` takes no indices after a semicolon, and no `..`")
            .help("make them ordinary parameters, and pass them"));
    }
    Ok(())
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
        self.inner_outputs.note(&name, id, &element);
        self.typer.nodes.push(Node { name, element, rank, kind, reads, after: *after, fast_math: *fast_math });
        self.places.push((span, self.context.call));
        Ok(id)
    }

    /// Adds a node that the checker has written, as all or a part of the node `name`.
    fn derive(&mut self, name: &Text, mut made: NewNode) -> Result<Ref> {
        self.typer.reads = made.kind.reads(&self.typer.nodes, &self.typer.instances).into_iter().collect();
        let node = self.add(name, name.span(), made)?;
        Ok(Ref { name: name.to_string(), ..self.typer.nodes[node.index()].whole(node) })
    }

    /// Checks the node that is written in place of a name, if there is one.
    fn nested(&mut self, operand: &Operand) -> Result<Option<Ref>> {
        let node = match operand.nested()? {
            None => return Ok(None),
            Some(Nested::Node(node)) => node,
            Some(_) => return Err(invalid!(operand.span(), "only an input that is declared as `graph` takes a graph")),
        };
        let name = format!("{}{}", self.context.parent, &***operand);
        let count =
            self.namesakes.entry(format!("{}{name}", self.context.prefix)).and_modify(|count| *count += 1).or_insert(1);
        let name = Text::standing_for(if *count > 1 { format!("{name}{count}") } else { name }, operand.span());
        let reads = mem::take(&mut self.typer.reads);
        let node = match self.node(&name, node)? {
            Meaning::Node(node) => node,
            Meaning::Group(results) if results.len() == 1 => results[0],
            _ => {
                return Err(invalid!(operand.span(), "a node that is written in place needs exactly one result")
                    .help("give it a name of its own, and pick a result by its path"));
            }
        };
        self.typer.reads = reads;
        Ok(Some(self.whole(node)))
    }

    /// A name, a path or a node that is written in place.
    fn reference(&mut self, operand: &Operand) -> Result<Ref> {
        self.nested(operand)?.map_or_else(|| self.typer.reference(operand), Ok)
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
        self.context.parent.clear();
        self.context.nesting += 1;
        Ok(outer)
    }

    /// Declares a file's functions and nodes, and checks what can be known of a function before it is called.
    fn declare(&mut self, file: &document::Graph) -> Result<()> {
        self.declare_functions(&file.functions)?;
        self.declare_pending(file.nodes.keys())?;
        self.define_functions(&file.functions, None)
    }

    /// Gives the place that the first will have among the functions of all files.
    fn declare_functions(&mut self, functions: &Entries<Text>) -> Result<usize> {
        let first = self.typer.functions.written.len();
        for (name, index) in functions.keys().zip(first..) {
            self.typer.scope.declare(name, name.span(), Meaning::Function(index))?;
        }
        Ok(first)
    }

    /// With `types` in place of the scope's own, the names in the functions are not looked up until they are called.
    fn define_functions(&mut self, written: &Entries<Text>, types: Option<&dyn TypeNames>) -> Result<()> {
        let scripts =
            written.iter().map(|(name, text)| self.function(text, types).map_err(|e| e.within("function", name)));
        let scripts = scripts.collect::<Result<Vec<_>>>()?;
        order::refuse_recursion(written, &scripts)?;
        let (scope, visibility) = (self.typer.scope.current, Visibility::NoNodes);
        self.typer
            .functions
            .written
            .extend(scripts.into_iter().map(|script| Rc::new(Definition { script, scope, visibility })));
        Ok(())
    }

    fn declare_pending<'t>(&mut self, names: impl IntoIterator<Item = &'t Text>) -> Result<()> {
        names.into_iter().try_for_each(|name| self.typer.scope.declare(name, name.span(), Meaning::Pending))
    }

    fn function(&self, text: &Text, types: Option<&dyn TypeNames>) -> Result<Parsed<syntax::Closure>> {
        let Parsed { root: Function::Closure(root), names } =
            syntax::function(text, types.unwrap_or(&self.typer.scope))?
        else {
            return Err(invalid!(text.span(), "one of the `functions` must be a closure").help("write `|x| …`"));
        };
        check_parameters(&root)?;
        for name in names.mentions.iter().filter(|name| types.is_none() && name.text != syntax::CONTINUE) {
            self.typer.scope.value(name, Visibility::NoNodes, &names)?;
        }
        for name in names.calls.iter().filter(|_| types.is_none()) {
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
            let mentions = syntax::code(text, &self.typer.scope).map_err(blame)?.names.mentions;
            if mentions.iter().any(|name| self.typer.scope.get(&name.text).is_some_and(Meaning::is_node))
                == naming_a_node
            {
                let condition = self.typer.code(text, Expected::Condition, "a check").map_err(blame)?;
                all.push((message.span(), Check { message: message.to_string(), condition }));
            }
        }
        let Some(&(span, _)) = all.first() else { return Ok(None) };
        let kind = NodeKind::Checks(all.into_iter().map(|(_, check)| check).collect());
        Ok(Some(
            self.derive(&Text::standing_for("checks".into(), span), NewNode { kind, element: NO_VALUE, rank: 0 })?.node,
        ))
    }

    /// The outputs by name. An extra output may repeat one that is there already, and is called by its whole path if
    /// its name is taken.
    fn outputs(&mut self, written: &[Text], extra: &[Text]) -> Result<IndexMap<String, Ref>> {
        let mut outputs = IndexMap::<String, Ref>::new();
        for (position, text) in written.iter().chain(extra).enumerate() {
            let is_extra = position >= written.len();
            let found = self.typer.reference(text);
            let source = found.or_else(|error| match is_extra {
                true => (self.inner_output(text))
                    .ok_or_else(|| error.suggest(text, self.typer.nodes.iter().map(|node| &*node.name))),
                false => Err(error),
            })?;
            let name = syntax::last_name(text)?;
            match outputs.get(&name) {
                None => _ = outputs.insert(name, source),
                Some(first) if *first == source && is_extra => {}
                Some(_) if is_extra && name != **text => _ = outputs.insert(text.to_string(), source),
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
