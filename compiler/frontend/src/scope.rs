//! The one namespace of a graph file, which its inputs, sizes, functions and nodes share, and the errors for names that
//! it lacks.

use std::collections::HashMap;
use std::rc::Rc;

use gc_plan::name::is_identifier;
use indexmap::IndexMap;
use strum::VariantNames;

use crate::checked::{Builtin, NodeId};
use crate::error::{Diagnostic, Result, invalid};
use crate::limits;
use crate::source::Span;
use crate::syntax::{self, Name, Names};

#[derive(Default)]
pub struct Namespace(HashMap<String, Meaning>);

#[derive(Clone)]
pub enum Meaning {
    Input(NodeId),
    Size(NodeId),
    /// Its place among the file's `functions`.
    Function(usize),
    Node(NodeId),
    Group(Group),
    /// A node that is not checked yet.
    Pending,
}

/// The results of a `Loop` or a `Call`, by name.
pub type Group = Rc<IndexMap<String, NodeId>>;

/// How much of the namespace a string sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// An input's default.
    Nothing,
    /// One of the `functions`.
    NoNodes,
    All,
}

/// What a name stands for as a value.
pub enum Found {
    Node(NodeId),
    Group(Group),
    /// A float, as Rust parses it.
    Constant(&'static str),
}

pub enum Callee {
    Function(usize),
    Builtin(Builtin),
    Len,
    Dim,
    IsNull,
}

const CONSTANTS: [(&str, &str); 3] = [("pi", "3.14159265358979323846264338327950288"), ("inf", "inf"), ("nan", "nan")];

pub fn constant(name: &str) -> Option<&'static str> {
    CONSTANTS.iter().find(|(known, _)| *known == name).map(|(_, digits)| *digits)
}

impl Meaning {
    pub fn is_node(&self) -> bool {
        matches!(self, Self::Node(_) | Self::Group(_) | Self::Pending)
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::Input(_) => "an input",
            Self::Size(_) => "a size",
            Self::Function(_) => "a function",
            Self::Node(_) | Self::Group(_) | Self::Pending => "a node",
        }
    }

    fn is_seen_with(&self, visibility: Visibility) -> bool {
        visibility == Visibility::All || visibility == Visibility::NoNodes && !self.is_node()
    }
}

impl Namespace {
    pub fn get(&self, name: &str) -> Option<&Meaning> {
        self.0.get(name)
    }

    pub fn declare(&mut self, name: &str, span: Span, meaning: Meaning) -> Result<()> {
        if name.len() > limits::NAME_BYTES {
            return Err(Diagnostic::limit(span, "this name has too many bytes", limits::NAME_BYTES));
        }
        if !is_identifier(name) {
            return Err(invalid!(span, "`{}` is not a valid name", name.escape_debug())
                .help("a name is letters, digits and `_`, and does not start with a digit"));
        }
        match self.0.insert(name.to_owned(), meaning) {
            None => Ok(()),
            Some(first) => Err(invalid!(span, "`{name}` is already the name of {}", first.noun())
                .help("inputs, sizes, functions, nodes and loop state share one namespace")),
        }
    }

    /// Gives a declared name its final meaning.
    pub fn define(&mut self, name: &str, meaning: Meaning) {
        self.0.insert(name.to_owned(), meaning);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Resolves a name that is used as a value in a string with these `names`.
    pub fn value(&self, name: &Name, visibility: Visibility, names: &Names) -> Result<Found> {
        let Name { text, span } = name;
        let meaning = self.get(text);
        match meaning.filter(|meaning| meaning.is_seen_with(visibility)) {
            Some(Meaning::Input(id) | Meaning::Size(id) | Meaning::Node(id)) => return Ok(Found::Node(*id)),
            Some(Meaning::Group(group)) => return Ok(Found::Group(group.clone())),
            _ => {}
        }
        let error = match meaning {
            _ if let Some(digits) = constant(text) => return Ok(Found::Constant(digits)),
            _ if visibility == Visibility::Nothing => {
                invalid!(*span, "a default may name nothing, but this one names `{text}`")
            }
            Some(Meaning::Function(_)) => {
                invalid!(*span, "`{text}` is a function, not a value").help(format!("call it: `{text}(…)`"))
            }
            Some(_) if visibility == Visibility::NoNodes => {
                invalid!(*span, "a function cannot see the node `{text}`").help("pass the node as an argument")
            }
            Some(_) => invalid!(*span, "`{text}` is in the loop's body, which `while` does not see")
                .help("carry what `while` needs in the state"),
            None if names.variables.iter().any(|variable| variable.name == *text) => {
                invalid!(*span, "the variable `{text}` is not in scope here")
            }
            None => {
                let is_value =
                    |meaning: &Meaning| meaning.is_seen_with(visibility) && !matches!(meaning, Meaning::Function(_));
                let variables = names.variables.iter().map(|variable| &*variable.name);
                let fixed = CONSTANTS.iter().map(|(name, _)| *name).chain(["true", "false", "null"]);
                invalid!(*span, "unknown name `{text}`")
                    .suggest(text, self.names(is_value).chain(variables).chain(fixed))
            }
        };
        Err(error)
    }

    /// Resolves a name that is called.
    pub fn callee(&self, name: &Name, visibility: Visibility) -> Result<Callee> {
        let Name { text, span } = name;
        match (self.get(text).filter(|_| visibility != Visibility::Nothing), &**text) {
            (Some(Meaning::Function(index)), _) => Ok(Callee::Function(*index)),
            (_, "len") => Ok(Callee::Len),
            _ if let Ok(builtin) = text.parse() => Ok(Callee::Builtin(builtin)),
            (_, "dim") => Ok(Callee::Dim),
            (_, "is_null") => Ok(Callee::IsNull),
            (Some(other), _) => Err(invalid!(*span, "`{text}` is {}, not a function", other.noun())),
            _ if visibility == Visibility::Nothing => {
                Err(invalid!(*span, "a default may call only built-ins, and `{text}` is none")
                    .suggest(text, Builtin::VARIANTS.iter().copied()))
            }
            _ if syntax::SCALARS.iter().any(|(scalar, _)| scalar == text) => {
                Err(invalid!(*span, "`{text}` is a type, not a function").help(format!("write `x as {text}`")))
            }
            _ => {
                let functions = self.names(|meaning| matches!(meaning, Meaning::Function(_)));
                let builtins = Builtin::VARIANTS.iter().copied().chain(["dim", "is_null"]);
                Err(invalid!(*span, "unknown function `{text}`").suggest(text, functions.chain(builtins)))
            }
        }
    }

    fn names(&self, wanted: impl Fn(&Meaning) -> bool) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(_, meaning)| wanted(meaning)).map(|(name, _)| &**name)
    }
}
