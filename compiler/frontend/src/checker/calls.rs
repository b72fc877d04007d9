//! Inlines a `Call`: the nodes of the other file are put in its place, under names of their own.

use std::collections::HashMap;
use std::mem;
use std::path::Path;
use std::rc::Rc;

use gc_plan::name::quoted;
use indexmap::IndexMap;
use itertools::Itertools;

use super::inputs::Declared;
use super::nodes::like;
use super::{Checker, FilePath, NewNode};
use crate::checked::write::{I64, int};
use crate::checked::{BinaryOp, Check, Expr, NodeId, NodeKind, Value};
use crate::document::{self, Entries, Text};
use crate::error::{Diagnostic, Result, invalid, listed};
use crate::scope::{Group, Meaning};
use crate::source::{self, Span};
use crate::syntax::Name;

/// An input of a called graph, with the node that holds its value.
struct Argument<'a> {
    name: &'a Text,
    node: NodeId,
    shape: Vec<(Option<Name>, i64)>,
}

impl Checker<'_> {
    pub(super) fn call(&mut self, name: &Text, graph: &Text, given: &Entries<Text>) -> Result<Meaning> {
        let caller = self.context.files.last().expect("there is a current file");
        let path = caller.written.parent().unwrap_or(Path::new("")).join(&**graph);
        let canonical = path.canonicalize().map_err(|cause| source::unreadable(&path, Some(graph.span()), cause))?;
        let file = self.load(&path, &canonical, graph.span())?;
        let outer = self.enter(name)?;
        let arguments = self.arguments(graph, &file, given)?;

        self.context.files.push(Rc::new(FilePath { written: path, canonical: Some(canonical) }));
        self.context.fast_math |= file.fast_math;
        let (scope, functions) = (mem::take(&mut self.typer.scope), mem::take(&mut self.typer.functions));
        let results = self.inline(&file, arguments, graph.span()).map_err(|error| error.called_from(graph.span()))?;
        (self.typer.scope, self.typer.functions, self.context) = (scope, functions, outer);
        Ok(Meaning::Group(results))
    }

    fn load(&mut self, path: &Path, canonical: &Path, span: Span) -> Result<Rc<document::Graph>> {
        if let Some(first) = self.context.files.iter().position(|caller| caller.canonical.as_deref() == Some(canonical))
        {
            let files = self.context.files[first..].iter().map(|caller| &*caller.written).chain([path]);
            let files = files.map(|file| file.display().to_string()).collect_vec();
            let cycle = listed(&files.iter().map(String::as_str).collect_vec(), " → ");
            return Err(invalid!(span, "a `Call` cannot be recursive, but these graphs call each other: {cycle}"));
        }
        if !self.called.contains_key(canonical) {
            if !canonical.is_file() {
                return Err(source::unreadable(path, Some(span), "it is not a file"));
            }
            let text = self.sources.add(path.display().to_string(), &source::read(path, Some(span))?);
            let file = document::parse(&text).map_err(|error| error.called_from(span))?;
            self.called.insert(canonical.to_owned(), (Rc::new(file), text.len()));
        }
        let (file, bytes) = &self.called[canonical];
        self.bytes += bytes;
        source::check_length(path, self.bytes, Some(span))?;
        Ok(file.clone())
    }

    /// Makes a node for each input of `file`, among the caller's names.
    fn arguments<'f>(
        &mut self,
        graph: &Text,
        file: &'f document::Graph,
        given: &Entries<Text>,
    ) -> Result<Vec<Argument<'f>>> {
        let mut values: HashMap<&str, Option<&Text>> = file.inputs.keys().map(|name| (&**name, None)).collect();
        for (key, text) in given.iter() {
            let name: &str = key;
            let Some(value) = values.get_mut(name) else {
                let inputs = file.inputs.keys().map(|input| &**input);
                return Err(invalid!(key.span(), "`{}` has no input `{name}`", &**graph).choices(name, inputs));
            };
            if value.replace(text).is_some() {
                return Err(invalid!(key.span(), "the input `{name}` is given twice"));
            }
        }
        let mut arguments = Vec::new();
        for (name, text) in file.inputs.iter() {
            let declared = self.declared(name, text).map_err(|error: Diagnostic| error.called_from(graph.span()));
            let Declared { element, shape, default, .. } = declared?;
            let rank = shape.len();
            let made = match (values[&**name], default) {
                (Some(text), _) => {
                    self.typer.value(text, Some((&element, rank)), &format!("the input `{}`", &**name))?.into()
                }
                (None, Some(default)) => NewNode { kind: NodeKind::Value(default), element, rank },
                (None, None) => {
                    return Err(invalid!(
                        graph.span(),
                        "`{}` needs the input `{}`, which has no default",
                        &**graph,
                        &**name
                    ));
                }
            };
            arguments.push(Argument { name, node: self.add(name, graph.span(), made)?, shape });
        }
        Ok(arguments)
    }

    /// Checks `file` in a fresh scope, and gives its outputs.
    fn inline(&mut self, file: &document::Graph, arguments: Vec<Argument>, span: Span) -> Result<Group> {
        let shapes = self.bind_sizes(&arguments)?;
        self.declare(file)?;
        self.context.after = self.checks(&file.checks, false, shapes)?.or(self.context.after);
        self.nodes(&file.nodes)?;
        self.context.after = self.checks(&file.checks, true, Vec::new())?.or(self.context.after);
        let mut results = IndexMap::new();
        for (name, source) in self.outputs(&file.outputs, &[])? {
            self.typer.reads.insert(source.node);
            let node = self.add(&quoted(&name), span, like(source, |source| NodeKind::Value(Value::Alias(source))))?;
            results.insert(name, node);
        }
        Ok(Rc::new(results))
    }

    /// Declares the inputs, and each size from the first extent that has it. Gives the checks of the other extents.
    fn bind_sizes(&mut self, arguments: &[Argument]) -> Result<Vec<(Span, Check)>> {
        let mut conditions = Vec::new();
        for argument in arguments {
            self.typer.scope.declare(argument.name, argument.name.span(), Meaning::Input(argument.node))?;
            for (axis, (size, plus)) in argument.shape.iter().enumerate() {
                let mut bound = None;
                if let Some(size) = size {
                    if let Some(&Meaning::Size(node)) = self.typer.scope.get(&size.text) {
                        bound = Some(node);
                    } else {
                        let value = self.extent(argument, axis).op(BinaryOp::Sub, int(*plus)).code();
                        let made = NewNode { kind: NodeKind::Value(Value::Scalar(value)), element: I64, rank: 0 };
                        let node = self.add(&size.text, size.span, made)?;
                        self.typer.scope.declare(&size.text, size.span, Meaning::Size(node))?;
                    }
                }
                match (size, bound) {
                    (Some(_), None) if *plus <= 0 => {}
                    (Some(_), None) => conditions.push((argument, axis, BinaryOp::Ge, None)),
                    _ => conditions.push((argument, axis, BinaryOp::Eq, bound)),
                }
            }
        }
        Ok(conditions
            .into_iter()
            .map(|(argument, axis, op, size)| self.extent_check(argument, axis, op, size))
            .collect())
    }

    /// Compares an extent with what is declared for it, where the size is 0 if none is given.
    fn extent_check(&mut self, argument: &Argument, axis: usize, op: BinaryOp, size: Option<NodeId>) -> (Span, Check) {
        let (name, plus) = &argument.shape[axis];
        let (mut wanted, mut words) = (int(*plus), plus.to_string());
        if let Some((size, name)) = size.zip(name.as_ref()) {
            wanted = self.whole(size).at(&[]).op(BinaryOp::Add, wanted);
            let added = if *plus == 0 {
                String::new()
            } else {
                format!(" {} {}", if *plus < 0 { '-' } else { '+' }, plus.abs())
            };
            words = format!("`{}{added}`, as the extents before it give `{}`", name.text, name.text);
        }
        let least = if op == BinaryOp::Ge { "at least " } else { "" };
        let input = &self.typer.nodes[argument.node.index()].name;
        let message = format!("the extent of the input `{input}` along axis {axis} must be {least}{words}");
        let condition = self.extent(argument, axis).op(op, wanted).code();
        (argument.name.span(), Check { message, condition })
    }

    fn extent(&mut self, argument: &Argument, axis: usize) -> Expr {
        self.whole(argument.node).dim(axis)
    }
}
