//! The one namespace of each graph, which its inputs, sizes, functions and nodes share, and the errors for names that it
//! lacks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use gc_plan::name::is_identifier;
use indexmap::IndexMap;

use crate::checked::{Builtin, Element, NodeId};
use crate::checker::Callable;
use crate::error::{Diagnostic, Result, invalid};
use crate::limits;
use crate::source::Span;
use crate::syntax::{self, Name, Names, TypeNames};

/// All the scopes so far. They are kept, since a function is typed in the scope that it was written in.
pub struct Namespace {
    scopes: Vec<Scope>,
    pub current: ScopeId,
    /// Where each function is declared.
    function_places: HashMap<usize, Span>,
    /// For an editor: each name that has been declared or resolved.
    pub occurrences: Option<RefCell<Vec<Occurrence>>>,
}

pub struct Occurrence {
    pub name: Name,
    pub declared_at: Option<Span>,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, PartialEq)]
pub struct ScopeId(usize);

#[derive(Default)]
struct Scope {
    names: HashMap<String, Meaning>,
    places: HashMap<String, Span>,
    /// The names that its own hide: what `use` brings in, and beyond that those around a graph that is written in place.
    outer: Option<ScopeId>,
}

impl Default for Namespace {
    fn default() -> Self {
        Self { scopes: vec![Scope::default()], current: ScopeId(0), function_places: HashMap::new(), occurrences: None }
    }
}

impl TypeNames for Namespace {
    fn type_named(&self, name: &str) -> Option<Element> {
        if let Meaning::Type(element) = self.get(name)? { Some(element.clone()) } else { None }
    }
}

#[derive(Clone)]
pub enum Meaning {
    Input(NodeId),
    Size(NodeId),
    /// The sizes that `..name` stands for.
    Sizes(Rc<[NodeId]>),
    Type(Element),
    Graph(Rc<Callable>),
    /// Its place among the functions of all files.
    Function(usize),
    Node(NodeId),
    Group(Group),
    /// A node that is not checked yet.
    Pending,
}

/// The results of a `Loop`, a `Call` or a `Grad`, by name.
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
    Complex,
    Conj,
}

/// The built-ins that are no [`Builtin`].
pub const SPELLED_OUT: [&str; 4] = ["dim", "is_null", "complex", "conj"];

const CONSTANTS: [(&str, &str); 3] = [("pi", "3.14159265358979323846264338327950288"), ("inf", "inf"), ("nan", "nan")];

pub fn constant(name: &str) -> Option<&'static str> {
    CONSTANTS.iter().find(|(known, _)| *known == name).map(|(_, digits)| *digits)
}

impl Meaning {
    pub fn is_node(&self) -> bool {
        matches!(self, Self::Node(_) | Self::Group(_) | Self::Pending)
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self::Input(_) => "an input",
            Self::Size(_) => "a size",
            Self::Sizes(_) => "a list of sizes",
            Self::Type(_) => "a type",
            Self::Graph(_) => "a graph",
            Self::Function(_) => "a function",
            Self::Node(_) | Self::Group(_) | Self::Pending => "a node",
        }
    }

    fn is_seen_with(&self, visibility: Visibility) -> bool {
        visibility == Visibility::All || visibility == Visibility::NoNodes && !self.is_node()
    }
}

impl Namespace {
    /// Starts a scope, and makes it the current one.
    pub fn open(&mut self, outer: Option<ScopeId>) {
        self.current = ScopeId(self.scopes.len());
        self.scopes.push(Scope { outer, ..Scope::default() });
    }

    /// The current scope, and those around it.
    fn visible_scopes(&self) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(self.current), |id| self.scopes[id.0].outer).map(|id| &self.scopes[id.0])
    }

    fn visible(&self) -> impl Iterator<Item = &HashMap<String, Meaning>> {
        self.visible_scopes().map(|scope| &scope.names)
    }

    /// Notes what a name means at a place, or without one at its declaration.
    fn note(&self, text: &str, span: Option<Span>, meaning: &Meaning) {
        let Some(occurrences) = &self.occurrences else { return };
        let declared_at = match meaning {
            Meaning::Function(index) => self.function_places.get(index).copied(),
            _ => self.visible_scopes().find_map(|scope| scope.places.get(text).copied()),
        };
        let name = span.or(declared_at).map(|span| Name { text: text.to_owned(), span });
        occurrences.borrow_mut().extend(name.map(|name| Occurrence { name, declared_at, meaning: meaning.clone() }));
    }

    pub fn get(&self, name: &str) -> Option<&Meaning> {
        self.visible().find_map(|names| names.get(name))
    }

    /// What a name means in the current scope itself.
    pub fn own(&self, name: &str) -> Option<&Meaning> {
        self.scopes[self.current.0].names.get(name)
    }

    fn own_names(&mut self) -> &mut HashMap<String, Meaning> {
        &mut self.scopes[self.current.0].names
    }

    pub fn declare(&mut self, name: &str, span: Span, meaning: Meaning) -> Result<()> {
        if name.len() > limits::NAME_BYTES {
            return Err(Diagnostic::limit(span, "this name has too many bytes", limits::NAME_BYTES));
        }
        if !is_identifier(name) {
            return Err(invalid!(span, "`{}` is not a valid name", name.escape_debug())
                .help("a name is letters, digits and `_`, and does not start with a digit"));
        }
        self.scopes[self.current.0].places.insert(name.to_owned(), span);
        if let Meaning::Function(index) = meaning {
            self.function_places.insert(index, span);
        }
        self.note(name, None, &meaning);
        match self.own_names().insert(name.to_owned(), meaning) {
            None => Ok(()),
            Some(first) => Err(invalid!(span, "`{name}` is already the name of {}", first.noun())
                .help("inputs, sizes, functions, nodes and loop state share one namespace")),
        }
    }

    /// Gives a declared name its final meaning.
    pub fn define(&mut self, name: &str, meaning: Meaning) {
        self.note(name, None, &meaning);
        self.own_names().insert(name.to_owned(), meaning);
    }

    pub fn remove(&mut self, name: &str) {
        self.own_names().remove(name);
        self.scopes[self.current.0].places.remove(name);
    }

    /// Resolves a name that is used as a value in a string with these `names`.
    pub fn value(&self, name: &Name, visibility: Visibility, names: &Names) -> Result<Found> {
        let Name { text, span } = name;
        let meaning = self.get(text).inspect(|meaning| self.note(text, Some(*span), meaning));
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
            Some(other @ (Meaning::Sizes(_) | Meaning::Type(_) | Meaning::Graph(_))) => {
                invalid!(*span, "`{text}` is {}, not a value", other.noun())
            }
            None if text == syntax::CONTINUE => invalid!(*span, "`continue` is outside the body of a loop"),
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
        let function = self.visible().filter_map(|names| names.get(text)).find(|it| matches!(it, Meaning::Function(_)));
        function.inspect(|meaning| self.note(text, Some(*span), meaning));
        match (function.or(self.get(text)).filter(|_| visibility != Visibility::Nothing), &**text) {
            (Some(Meaning::Function(index)), _) => Ok(Callee::Function(*index)),
            (_, "len") => Ok(Callee::Len),
            _ if let Ok(builtin) = text.parse() => Ok(Callee::Builtin(builtin)),
            (_, "dim") => Ok(Callee::Dim),
            (_, "is_null") => Ok(Callee::IsNull),
            (_, "complex") => Ok(Callee::Complex),
            (_, "conj") => Ok(Callee::Conj),
            (Some(other), _) => Err(invalid!(*span, "`{text}` is {}, not a function", other.noun())),
            _ if visibility == Visibility::Nothing => {
                Err(invalid!(*span, "a default may call only built-ins, and `{text}` is none")
                    .suggest(text, Builtin::names()))
            }
            _ if syntax::SCALARS.iter().any(|(scalar, _)| scalar == text) => {
                Err(invalid!(*span, "`{text}` is a type, not a function").help(format!("write `x as {text}`")))
            }
            _ => {
                let functions = self.names(|meaning| matches!(meaning, Meaning::Function(_)));
                let builtins = Builtin::names().chain(SPELLED_OUT);
                Err(invalid!(*span, "unknown function `{text}`").suggest(text, functions.chain(builtins)))
            }
        }
    }

    fn names(&self, wanted: impl Fn(&Meaning) -> bool) -> impl Iterator<Item = &str> {
        self.visible().flatten().filter(move |(_, meaning)| wanted(meaning)).map(|(name, _)| &**name)
    }
}
