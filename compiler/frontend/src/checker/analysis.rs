//! Checks a file for an editor, which also wants to know what each name means, even if the check fails.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gc_plan::array_type;

use super::{Checker, order};
use crate::checked::{Element, Graph, Node, NodeId};
use crate::document::{self, Text};
use crate::error::{Error, Result};
use crate::limits;
use crate::regions::Regions;
use crate::scope::{Meaning, Occurrence};
use crate::shapes::Shapes;
use crate::source::{self, Sources};
use crate::syntax::{self, AnyTypes, Declaration, Extents, Parameter};

pub struct Analysis {
    /// `None` for a library of functions or a generic graph. Only a call gives those their types.
    pub graph: std::result::Result<Option<Graph>, Error>,
    /// The names in the file, as far as the check got, in written order.
    pub symbols: Vec<Symbol>,
}

pub struct Symbol {
    pub name: String,
    pub range: Range<usize>,
    /// The file that declares it, or `None` for this one, and the bytes there.
    pub declaration: Option<(Option<PathBuf>, Range<usize>)>,
    pub kind: SymbolKind,
}

pub enum SymbolKind {
    /// An input, a size or a node, with its full name and its type as a graph writes it.
    Value {
        node: String,
        written: String,
        element: Element,
    },
    /// A `Loop`, a `Call` or a `Grad`, with the name and the type of each result.
    Results(Vec<(String, String)>),
    Function,
    /// What else it is, such as "a type".
    Other(&'static str),
}

pub fn analyse(path: &Path, text: &str) -> Analysis {
    let (mut sources, mut symbols) = (Sources::default(), Vec::new());
    let graph = stacker::grow(limits::STACK_BYTES, || {
        source::check_length(path, text.len(), None)?;
        let text = sources.add(path.display().to_string(), text);
        let mut checker = Checker::new(&mut sources, path, text.len())?;
        checker.typer.scope.occurrences = Some(RefCell::default());
        let graph = checker.any_file(&text);
        symbols = checker.symbols(graph.as_ref().ok().and_then(Option::as_ref));
        graph
    });
    let graph = graph.map_err(|error| error.render(&sources));
    Analysis {
        graph: graph.and_then(|graph| graph.iter().try_for_each(Regions::check_limits).map(|()| graph)),
        symbols,
    }
}

/// Whether an input needs a caller. A type variable starts with a capital letter, and any other unknown type is a slip.
fn is_generic(input: &Text) -> bool {
    struct NoTypes;
    impl syntax::TypeNames for NoTypes {
        fn type_named(&self, _: &str) -> Option<Element> {
            None
        }
    }
    syntax::parameter(input, &NoTypes).is_ok_and(|parsed| match parsed.root {
        Parameter::Value(Declaration { unbound, shape, .. }) => {
            // Such as `F32`.
            let is_slip = |name: &str| syntax::scalar_named(&name.to_lowercase()).is_some();
            unbound.iter().any(|(name, _)| name.text.starts_with(char::is_uppercase) && !is_slip(&name.text))
                || shape.iter().any(|extents| matches!(extents, Extents::Rest(_)))
        }
        _ => true,
    })
}

impl Checker<'_> {
    fn any_file(&mut self, text: &str) -> Result<Option<Graph>> {
        if document::is_library(text) {
            return self.library(text).map(|_| None);
        }
        let file = document::parse(text)?;
        if !file.inputs.values().any(is_generic) {
            return self.graph(&file, &[]).map(Some);
        }
        self.open_scope(&file.r#use, None)?;
        self.declare_pending(file.inputs.keys().chain(file.nodes.keys()))?;
        self.declare_functions(&file.functions)?;
        self.define_functions(&file.functions, Some(&AnyTypes))?;
        order::of_nodes(&file.nodes).and_then(|_| order::free_names(&file)).map(|_| None)
    }

    fn symbols(&self, graph: Option<&Graph>) -> Vec<Symbol> {
        let (nodes, shapes) = (graph.map_or(&self.typer.nodes, |graph| &graph.nodes), graph.map(Shapes::of));
        let written = |id: NodeId| match (&nodes[id.index()], graph.zip(shapes.as_ref())) {
            (node, Some((graph, shapes))) => shapes.written(graph, &node.whole(id)),
            (Node { element, rank, .. }, None) => array_type(element, vec!["_".into(); *rank]),
        };
        let occurrences = self.typer.scope.occurrences.as_ref().map(RefCell::take).unwrap_or_default();
        // A name is met several times, and the last knows most.
        let in_file = |it: Occurrence| Some((self.sources.in_outermost(it.name.span)?, it));
        let last: BTreeMap<_, _> = occurrences.into_iter().filter_map(in_file).map(|it| (it.0.start, it)).collect();
        let symbol = |(range, Occurrence { name, declared_at, meaning })| {
            let kind = match meaning {
                // The nodes are gone if the finished graph was refused.
                Meaning::Input(id) | Meaning::Size(id) | Meaning::Node(id)
                    if let Some(node) = nodes.get(id.index()) =>
                {
                    SymbolKind::Value { node: node.name.clone(), written: written(id), element: node.element.clone() }
                }
                Meaning::Group(results) if !nodes.is_empty() => {
                    SymbolKind::Results(results.iter().map(|(name, &id)| (name.clone(), written(id))).collect())
                }
                Meaning::Function(_) => SymbolKind::Function,
                Meaning::Pending => SymbolKind::Other("an input or a node"),
                other => SymbolKind::Other(other.noun()),
            };
            let declaration = declared_at.map(|span| {
                let (file, range) = self.sources.locate(span);
                (self.sources.in_outermost(span).is_none().then(|| file.name.clone().into()), range)
            });
            Symbol { name: name.text, range, declaration, kind }
        };
        last.into_values().map(symbol).collect()
    }
}
