//! What is wrong with a graph, and how that is shown: in rustc's style, with the place marked and a line of help.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use itertools::Itertools;

use crate::checked::Element;
use crate::source::{Sources, Span};

/// Why a graph was refused. It displays in rustc's style, from `error:` on, with the place marked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{report}")]
pub struct Error {
    kind: ErrorKind,
    report: String,
    brief: Box<Brief>,
}

/// An error without its excerpt, for an editor.
#[derive(Clone, Debug)]
pub struct Brief {
    /// The message, the place if that is in another file, and any help.
    pub text: String,
    /// The bytes of the outermost file that are at fault, or that call what is.
    pub range: Option<Range<usize>>,
}

impl Error {
    /// For a later pass, which refuses a graph without a place in its text.
    pub fn invalid(message: String, help: Option<&str>) -> Self {
        let help = help.map(|help| Help::Text(help.to_owned()));
        Diagnostic { help, ..Diagnostic::new(ErrorKind::Invalid, None, message) }.render(&Sources::default())
    }

    /// As [`invalid`](Self::invalid), with the nearest of the choices or else all of them as help.
    pub fn unknown_name<'a>(message: String, written: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        Diagnostic::new(ErrorKind::Invalid, None, message).choices(written, choices).render(&Sources::default())
    }

    /// For a pass that finds the whole graph to be past a limit.
    pub fn limit(what: &str, limit: usize) -> Self {
        Diagnostic::limit(None, what, limit).render(&Sources::default())
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn brief(&self) -> &Brief {
        &self.brief
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The graph breaks a rule of the format.
    Invalid,
    /// The graph is past one of the [`limits`](crate::limits).
    Limit,
    /// The graph uses a part of the format that this version lacks.
    Unsupported,
    /// A file could not be read.
    Unreadable,
}

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

/// An error on its way up, gathering the places that led to it.
#[derive(Clone, Debug)]
pub(crate) struct Diagnostic {
    kind: ErrorKind,
    message: String,
    /// The fault itself, and then the calls that reached it.
    places: Vec<Label>,
    help: Option<Help>,
}

#[derive(Clone, Debug)]
struct Label {
    span: Span,
    owner: Option<String>,
}

#[derive(Clone, Debug)]
enum Help {
    Text(String),
    Cast { operand: Span, needs_brackets: bool, to: Box<Element> },
}

/// A [`Diagnostic`] of an invalid graph, from a span and a format string.
macro_rules! invalid {
    ($span:expr, $($message:tt)+) => {
        $crate::error::Diagnostic::new($crate::error::ErrorKind::Invalid, Some($span), format!($($message)+))
    };
}
pub(crate) use invalid;

impl Diagnostic {
    pub fn new(kind: ErrorKind, span: Option<Span>, message: String) -> Self {
        let places = span.map(|span| Label { span, owner: None }).into_iter().collect();
        Self { kind, message, places, help: None }
    }

    pub fn limit(span: impl Into<Option<Span>>, what: &str, limit: usize) -> Self {
        Self::new(ErrorKind::Limit, span.into(), format!("{what}: the limit is {limit}"))
    }

    pub fn unsupported(span: Span, what: &str) -> Self {
        Self::new(ErrorKind::Unsupported, Some(span), format!("this version of gc does not have {what}"))
    }

    pub fn help(self, text: impl Into<String>) -> Self {
        Self { help: Some(Help::Text(text.into())), ..self }
    }

    pub fn help_cast(self, operand: Span, needs_brackets: bool, to: Element) -> Self {
        Self { help: Some(Help::Cast { operand, needs_brackets, to: to.into() }), ..self }
    }

    /// Suggests the candidate that `written` may be a slip for, if there is one.
    pub fn suggest<'a>(self, written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let lowercase = written.to_lowercase();
        let furthest = (written.chars().count() / 3).max(1);
        let nearest = candidates
            .into_iter()
            .filter(|candidate| *candidate != written && candidate.len().abs_diff(written.len()) <= 4 * furthest)
            .map(|candidate| (strsim::osa_distance(&lowercase, &candidate.to_lowercase()), candidate))
            // Changing every letter of a short name is no slip.
            .filter(|(distance, candidate)| *distance <= furthest && *distance < candidate.len().max(written.len()))
            .min();
        match nearest {
            Some((_, name)) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// Suggests the nearest choice, or else lists them.
    pub fn choices<'a>(self, written: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        let choices = choices.into_iter().collect_vec();
        if choices.is_empty() {
            return self;
        }
        self.help(format!("the choices are {}", listed(&choices, ", "))).suggest(written, choices)
    }

    /// Names the node, function or check that the places so far lie in, where they have no such name yet.
    pub fn within(mut self, what: &str, name: &str) -> Self {
        for place in self.places.iter_mut().rev().take_while(|place| place.owner.is_none()) {
            place.owner = Some(format!("in {what} `{name}`"));
        }
        self
    }

    pub fn called_from(mut self, span: Span) -> Self {
        self.places.iter_mut().for_each(|place| _ = place.owner.get_or_insert_default());
        // The first and the last call tell enough about a long chain.
        self.places.truncate(2);
        self.places.push(Label { span, owner: None });
        self
    }

    pub fn render(self, sources: &Sources) -> Error {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.message));
        let places = self.places.iter().enumerate().map(|(depth, place)| (depth, place, sources.locate(place.span)));
        for (_, places) in &places.chunk_by(|(_, _, (file, _))| &file.name) {
            let mut snippet = None;
            for (depth, place, (file, range)) in places {
                let owner = place.owner.as_deref().unwrap_or_default();
                let annotation = match depth {
                    0 => AnnotationKind::Primary.span(range).label((!owner.is_empty()).then_some(owner)),
                    _ => {
                        AnnotationKind::Context.span(range).label(format!("called here {owner}").trim_end().to_owned())
                    }
                };
                let started = snippet.unwrap_or_else(|| Snippet::source(&*file.text).path(&file.name));
                snippet = Some(started.annotation(annotation));
            }
            group = group.elements(snippet);
        }
        let help = self.help.as_ref().map(|help| help.text(sources));
        let elsewhere = self.places.first().filter(|place| sources.in_outermost(place.span).is_none());
        let elsewhere = elsewhere.map(|place| format!(" ({})", sources.line(place.span))).unwrap_or_default();
        let text = format!("{}{elsewhere}", self.message);
        let brief = Brief {
            text: [text].into_iter().chain(help.iter().map(|help| format!("help: {help}"))).join("\n"),
            range: self.places.iter().find_map(|place| sources.in_outermost(place.span)),
        };
        let report = Renderer::plain().render(&[group.elements(help.map(|help| Level::HELP.message(help)))]);
        Error { kind: self.kind, report, brief: brief.into() }
    }
}

impl Help {
    fn text(&self, sources: &Sources) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Cast { operand, needs_brackets, to } => {
                let (file, range) = sources.locate(*operand);
                match &file.text[range] {
                    long if long.len() > 40 || long.contains('\n') => format!("convert it with `as {to}`"),
                    operand if *needs_brackets => format!("write `({operand}) as {to}`"),
                    operand => format!("write `{operand} as {to}`"),
                }
            }
        }
    }
}

/// Names in backticks. A very long list is cut short.
pub(crate) fn listed(names: &[&str], separator: &str) -> String {
    const MOST: usize = 100;
    let shown = names.iter().take(MOST).map(|name| format!("`{name}`")).join(separator);
    if names.len() > MOST { format!("{shown} and {} more", names.len() - MOST) } else { shown }
}

/// `1 index`, `2 indices`.
pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
