//! A file that is open in the editor, and what the compiler makes of it. That is worked out when it is first asked for.

use std::path::{Path, PathBuf};

use gc::{Explanation, Fusion, Graph};
use gc_frontend::{Analysis, Brief, Symbol, SymbolKind};
use serde_json::{Value, json};

use super::positions::{path_of, range, uri_of};
use crate::{files, fmt};

/// The protocol's `DiagnosticSeverity`.
const ERROR: u8 = 1;
const INFORMATION: u8 = 3;

pub struct Document {
    uri: String,
    path: PathBuf,
    pub text: String,
    checked: Option<Checked>,
    /// Those of the last text that had any. Half-typed RON has none, and that is when names are completed.
    pub symbols: Vec<Symbol>,
}

struct Checked {
    graph: Result<Option<Graph>, Brief>,
    /// Whether the symbols are those of this text.
    has_symbols: bool,
    explanation: Option<Explanation>,
}

impl Document {
    pub fn new(uri: &str, text: &str) -> Self {
        let mut document =
            Self { uri: uri.into(), path: path_of(uri), text: String::new(), checked: None, symbols: Vec::new() };
        document.change(text);
        document.check();
        document
    }

    pub fn change(&mut self, text: &str) {
        self.text = text.trim_start_matches('\u{feff}').to_owned();
        self.forget();
    }

    pub fn forget(&mut self) {
        self.checked = None;
    }

    fn check(&mut self) -> &mut Checked {
        self.checked.get_or_insert_with(|| {
            let Analysis { graph, symbols } = gc_frontend::analyse(&self.path, &self.text);
            let has_symbols = !symbols.is_empty();
            if has_symbols {
                self.symbols = symbols;
            }
            let finish = |graph: Option<_>| graph.map(|graph| Graph::of(&self.path, graph)).transpose();
            let graph = graph.map_err(gc::Error::from).and_then(finish).map_err(|error| match error {
                gc::Error::Graph(error) => error.brief().clone(),
                other => Brief { text: other.to_string(), range: None },
            });
            Checked { graph, has_symbols, explanation: None }
        })
    }

    pub fn diagnostics(&mut self) -> Vec<Value> {
        let (severity, briefs) = match &self.check().graph {
            Err(brief) => (ERROR, vec![brief.clone()]),
            Ok(graph) => {
                let notes = graph.iter().flat_map(Graph::notes);
                (INFORMATION, notes.map(|text| Brief { text, range: None }).collect())
            }
        };
        let diagnostic = |Brief { text, range: own }| {
            // A message of a later pass has no place, but it names its node.
            let is_named = |it: &&Symbol| matches!(&it.kind, SymbolKind::Value { node, .. } if text.contains(&format!("`{node}`")));
            let named = || self.symbols.iter().find(is_named)?.declaration.clone().map(|(_, range)| range);
            let range = range(&self.text, &own.or_else(named).unwrap_or_default());
            json!({ "range": range, "severity": severity, "source": "gc", "message": text })
        };
        briefs.into_iter().map(diagnostic).collect()
    }

    fn symbol_at(&mut self, offset: usize) -> Option<usize> {
        self.check().has_symbols.then_some(())?;
        self.symbols.iter().position(|symbol| (symbol.range.start..=symbol.range.end).contains(&offset))
    }

    pub fn hover(&mut self, offset: usize) -> Option<Value> {
        let index = self.symbol_at(offset)?;
        let (Symbol { name, range: own, kind, .. }, checked) = (&self.symbols[index], self.checked.as_mut()?);
        let paragraphs = match kind {
            SymbolKind::Value { node, written, .. } => {
                if let (Ok(Some(graph)), None) = (&checked.graph, &checked.explanation) {
                    checked.explanation = graph.explain(Fusion::On).ok();
                }
                let kernels = checked.explanation.iter().flat_map(|explanation| explanation.of_node(node));
                [code(&[format!("{name}: {written}")])].into_iter().chain(kernels).collect()
            }
            SymbolKind::Results(results) => {
                vec![code(&Vec::from_iter(results.iter().map(|(result, ty)| format!("{name}.{result}: {ty}"))))]
            }
            SymbolKind::Function => vec![format!("`{name}` is a function.")],
            SymbolKind::Other(noun) => vec![format!("`{name}` is {noun}.")],
        };
        Some(
            json!({ "contents": { "kind": "markdown", "value": paragraphs.join("\n\n") }, "range": range(&self.text, own) }),
        )
    }

    pub fn definition(&mut self, offset: usize) -> Option<Value> {
        let Some(index) = self.symbol_at(offset) else { return self.named_file(offset) };
        match self.symbols[index].declaration.as_ref()? {
            (None, own) => Some(json!({ "uri": self.uri, "range": range(&self.text, own) })),
            (Some(path), own) => location(path, own),
        }
    }

    /// The start of the file that the string at an offset names, as that of a `Call` or a `use` does.
    fn named_file(&self, offset: usize) -> Option<Value> {
        let (before, after) = self.text.split_at(offset);
        let name = [before.rsplit_once('"')?.1, after.split_once('"')?.0].concat();
        location(&self.path.parent()?.join(name), &(0..0))
    }

    pub fn formatting(&self) -> Option<Value> {
        let text = fmt::formatted(&self.text).ok()?;
        Some(json!([{ "range": range(&self.text, &(0..self.text.len())), "newText": text }]))
    }

    pub fn completions(&mut self, offset: usize) -> Option<Value> {
        self.check();
        Some(super::completion::at(&self.text[..offset], &self.symbols).into())
    }
}

fn location(path: &Path, bytes: &std::ops::Range<usize>) -> Option<Value> {
    let text = files::read(Some(path).filter(|path| path.is_file())?).ok()?;
    Some(json!({ "uri": uri_of(path), "range": range(text.trim_start_matches('\u{feff}'), bytes) }))
}

/// An indented block of Markdown, in which a field's name stays text whatever it holds.
fn code(lines: &[String]) -> String {
    format!("    {}", lines.join("\n").replace('\n', "\n    "))
}
