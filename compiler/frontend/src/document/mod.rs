//! A graph file as RON gives it: the structure, with types and scalar code still as strings.

mod operand;
mod spanned;
pub mod vocabulary;

pub use operand::{Nested, Operand};
use ron::error::{Position, SpannedError};
use ron::extensions::Extensions;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
pub use spanned::{Entries, OneOrMore, Spanned, Text};

use crate::checked::{AggregateKind, JoinKind};
use crate::error::{Diagnostic, Result, invalid};
use crate::limits;
use crate::source::Span;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    #[serde(default)]
    pub r#use: Vec<Text>,
    #[serde(default)]
    pub inputs: Entries<Text>,
    #[serde(default)]
    pub functions: Entries<Text>,
    pub nodes: Entries<Node>,
    #[serde(default)]
    pub checks: Entries<Text>,
    pub outputs: Vec<Text>,
    #[serde(default)]
    pub fast_math: bool,
    version: Option<Spanned<i64>>,
}

/// What `use` takes from a file, which need have no nodes.
#[derive(Deserialize)]
#[serde(rename = "Graph")]
pub struct Library {
    #[serde(default)]
    pub r#use: Vec<Text>,
    #[serde(default)]
    pub inputs: Entries<Text>,
    pub functions: Entries<Text>,
}

pub type Axis = Spanned<i64>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Node {
    Value(Text),
    Generate {
        shape: Text,
        f: Text,
    },
    Map {
        over: OneOrMore<Operand>,
        f: Text,
    },
    ZipWith {
        over: OneOrMore<Operand>,
        f: Text,
    },
    Fold {
        over: Operand,
        f: Text,
        init: Option<Text>,
        axis: Option<OneOrMore<Axis>>,
        segments: Option<Operand>,
        #[serde(default)]
        commutative: bool,
        #[serde(default)]
        associative: bool,
    },
    Scan {
        over: Operand,
        f: Text,
        init: Option<Text>,
        axis: Option<Axis>,
        segments: Option<Operand>,
        #[serde(default)]
        exclusive: bool,
        #[serde(default)]
        reverse: bool,
        #[serde(default)]
        associative: bool,
    },
    Filter {
        over: Operand,
        keep: Text,
    },
    Expand {
        over: Operand,
        count: Text,
        f: Text,
    },
    Scatter {
        over: Operand,
        into: Operand,
        at: Text,
        value: Option<Text>,
        f: Option<Text>,
        #[serde(default)]
        associative: bool,
    },
    Stencil {
        over: OneOrMore<Operand>,
        boundary: Boundary,
        f: Text,
    },
    ReduceByKey {
        keys: Operand,
        values: Operand,
        f: Text,
        #[serde(default)]
        associative: bool,
    },
    Sort {
        over: Operand,
        by: Option<Vec<SortKey>>,
        axis: Option<Axis>,
    },
    Reshape {
        over: Operand,
        shape: Text,
    },
    Transpose {
        over: Operand,
        axes: Option<Spanned<Vec<Axis>>>,
    },
    Slice {
        over: Operand,
        from: Option<Text>,
        to: Option<Text>,
        step: Option<Text>,
        axis: Option<Axis>,
    },
    Concat {
        over: OneOrMore<Operand>,
        axis: Option<Axis>,
    },
    If {
        cond: Text,
        then: Operand,
        r#else: Operand,
    },
    Loop {
        state: Entries<Operand>,
        r#while: Text,
        #[serde(default)]
        nodes: Entries<Node>,
        next: Entries<Operand>,
    },
    Sparse {
        offsets: Option<Operand>,
        row: Option<Operand>,
        col: Operand,
        value: Operand,
        rows: Option<Text>,
        cols: Text,
    },
    Spmv {
        matrix: Operand,
        vector: Operand,
        #[serde(default)]
        transpose: bool,
        mul: Option<Text>,
        add: Option<Text>,
        init: Option<Text>,
        #[serde(default)]
        associative: bool,
    },
    GroupBy {
        over: Operand,
        key: Option<Text>,
        aggregates: Entries<Aggregate>,
    },
    Join {
        left: Operand,
        right: Operand,
        left_key: Text,
        right_key: Text,
        #[serde(default)]
        kind: JoinKind,
        r#where: Option<Text>,
        f: Option<Text>,
    },
    Call {
        graph: Text,
        #[serde(default)]
        inputs: Entries<Operand>,
    },
    Grad {
        of: Operand,
        wrt: OneOrMore<Text>,
    },
}

#[derive(Deserialize)]
pub enum Boundary {
    Clamp,
    Mirror,
    Wrap,
    Constant(Text),
}

#[derive(Deserialize)]
pub enum SortKey {
    Asc(Text),
    Desc(Text),
}

impl SortKey {
    pub fn key(&self) -> &Text {
        let (Self::Asc(key) | Self::Desc(key)) = self;
        key
    }
}

#[derive(Deserialize)]
pub enum Aggregate {
    Count,
    Sum(Text),
    Mean(Text),
    Min(Text),
    Max(Text),
    CountValues(Text),
    CountDistinct(Text),
    Variance(Text),
    StdDev(Text),
    Median(Text),
    /// With the fraction, which is a scalar expression.
    Quantile(Text, Text),
    Corr(Text, Text),
}

impl Aggregate {
    /// The kind, unless the checker builds it from other nodes.
    pub fn kind(&self) -> Option<AggregateKind> {
        Some(match self {
            Self::Count => AggregateKind::Count,
            Self::Sum(_) => AggregateKind::Sum,
            Self::Mean(_) => AggregateKind::Mean,
            Self::Min(_) => AggregateKind::Min,
            Self::Max(_) => AggregateKind::Max,
            Self::CountValues(_) => AggregateKind::CountValues,
            Self::CountDistinct(_) => AggregateKind::CountDistinct,
            Self::Variance(_) | Self::StdDev(_) | Self::Median(_) | Self::Quantile(..) | Self::Corr(..) => return None,
        })
    }

    /// Its functions of a row.
    pub fn functions(&self) -> Vec<&Text> {
        match self {
            Self::Count => Vec::new(),
            Self::Sum(f)
            | Self::Mean(f)
            | Self::Min(f)
            | Self::Max(f)
            | Self::CountValues(f)
            | Self::CountDistinct(f) => vec![f],
            Self::Variance(f) | Self::StdDev(f) | Self::Median(f) | Self::Quantile(f, _) => vec![f],
            Self::Corr(f, g) => vec![f, g],
        }
    }
}

/// A field of a node, by the grammar that its string is written in.
pub enum Field<'a> {
    Name(&'a Text),
    Path(&'a Operand),
    /// What a `Value` may hold.
    Value(&'a Text),
    Operand(&'a Operand),
    /// An input of a `Call`: a value, a function or a graph.
    Argument(&'a Operand),
    Code(&'a Text),
    Function(&'a Text),
}

impl Node {
    /// The fields that may name other nodes, without those of a loop's body.
    pub fn fields(&self) -> Vec<Field<'_>> {
        use Field::{Argument, Code, Function, Name, Operand, Path, Value};
        match self {
            Self::Value(value) => vec![Value(value)],
            Self::Generate { shape, f } => vec![Value(shape), Function(f)],
            Self::Map { over, f } | Self::ZipWith { over, f } => over.iter().map(Path).chain([Function(f)]).collect(),
            Self::Fold { over, f, init, segments, .. } | Self::Scan { over, f, init, segments, .. } => {
                let optional = init.iter().map(Code).chain(segments.iter().map(Path));
                [Path(over), Function(f)].into_iter().chain(optional).collect()
            }
            Self::Filter { over, keep } => vec![Path(over), Function(keep)],
            Self::Expand { over, count, f } => vec![Path(over), Function(count), Function(f)],
            Self::Scatter { over, into, at, value, f, .. } => {
                [Path(over), Path(into), Function(at)].into_iter().chain(value.iter().chain(f).map(Function)).collect()
            }
            Self::Stencil { over, boundary, f } => {
                let constant = if let Boundary::Constant(value) = boundary { Some(Code(value)) } else { None };
                over.iter().map(Path).chain(constant).chain([Function(f)]).collect()
            }
            Self::ReduceByKey { keys, values, f, .. } => vec![Path(keys), Path(values), Function(f)],
            Self::Sort { over, by, .. } => {
                let keys = by.iter().flatten().map(|by| Function(by.key()));
                [Path(over)].into_iter().chain(keys).collect()
            }
            Self::Reshape { over, shape } => vec![Path(over), Value(shape)],
            Self::Transpose { over, .. } => vec![Path(over)],
            Self::Slice { over, from, to, step, .. } => {
                [Path(over)].into_iter().chain(from.iter().chain(to).chain(step).map(Code)).collect()
            }
            Self::Concat { over, .. } => over.iter().map(Path).collect(),
            Self::If { cond, then, r#else } => vec![Code(cond), Operand(then), Operand(r#else)],
            Self::Loop { state, r#while, next, .. } => {
                state.values().map(Operand).chain([Code(r#while)]).chain(next.values().map(Operand)).collect()
            }
            Self::Sparse { offsets, row, col, value, rows, cols } => {
                let arrays = offsets.iter().chain(row).chain([col, value]).map(Path);
                arrays.chain(rows.iter().chain([cols]).map(Code)).collect()
            }
            Self::Spmv { matrix, vector, mul, add, init, .. } => {
                let optional = mul.iter().chain(add).map(Function).chain(init.iter().map(Code));
                [Path(matrix), Path(vector)].into_iter().chain(optional).collect()
            }
            Self::GroupBy { over, key, aggregates } => {
                let functions = key.iter().chain(aggregates.values().flat_map(Aggregate::functions));
                let fractions = aggregates.values().filter_map(|it| {
                    if let Aggregate::Quantile(_, fraction) = it { Some(Code(fraction)) } else { None }
                });
                [Path(over)].into_iter().chain(functions.map(Function)).chain(fractions).collect()
            }
            Self::Join { left, right, left_key, right_key, r#where, f, .. } => {
                let functions = [left_key, right_key].into_iter().chain(r#where).chain(f);
                [Path(left), Path(right)].into_iter().chain(functions.map(Function)).collect()
            }
            Self::Call { inputs, .. } => inputs.values().map(Argument).collect(),
            Self::Grad { of, wrt } => [Operand(of)].into_iter().chain(wrt.iter().map(Name)).collect(),
        }
    }
}

/// Reads one of the sources, or a part of one.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    // RON counts a few levels for each loop.
    let options = ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME)
        .with_recursion_limit(10 * limits::GRAPH_NESTING);
    options.from_str(text).map_err(|error| explain(text, error))
}

pub fn parse(text: &str) -> Result<Graph> {
    let graph: Graph = read(text).or_else(|error| {
        // A later version may hold what this one cannot read.
        check_version(read::<AnyVersion>(text).ok().and_then(|graph| graph.version).as_ref())?;
        Err(error)
    })?;
    check_version(graph.version.as_ref()).map(|()| graph)
}

/// Whether a file has functions, and neither nodes nor outputs.
pub fn is_library(text: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(rename = "Graph")]
    struct Fields {
        functions: Option<IgnoredAny>,
        nodes: Option<IgnoredAny>,
        outputs: Option<IgnoredAny>,
    }
    matches!(read(text), Ok(Fields { functions: Some(_), nodes: None, outputs: None }))
}

#[derive(Deserialize)]
#[serde(rename = "Graph")]
struct AnyVersion {
    version: Option<Spanned<i64>>,
}

fn check_version(version: Option<&Spanned<i64>>) -> Result<()> {
    match version {
        Some(version) if version.value != 1 => {
            Err(Diagnostic::unsupported(version.span, &format!("version {} of the graph format", version.value))
                .help("it reads `version: 1`"))
        }
        _ => Ok(()),
    }
}

fn explain(text: &str, error: SpannedError) -> Diagnostic {
    use ron::Error::*;
    let (start, end) = (offset(text, error.span.start), offset(text, error.span.end));
    let last_read = text[start.min(end)..end].trim();
    let span = Span::of(last_read);
    let of = |outer: Option<String>| outer.map(|outer| format!(" in `{outer}`")).unwrap_or_default();
    match error.code {
        NoSuchEnumVariant { expected, found, outer } => {
            let what = if outer.as_deref() == Some("Node") { "node kind" } else { "choice" };
            invalid!(span, "unknown {what} `{found}`").choices(&found, expected.iter().copied())
        }
        NoSuchStructField { expected, found, outer } => {
            invalid!(span, "unknown field `{found}`{}", of(outer)).choices(&found, expected.iter().copied())
        }
        MissingStructField { field, outer } => invalid!(span, "the field `{field}` is missing{}", of(outer)),
        DuplicateStructField { field, outer } => invalid!(span, "the field `{field}` is given twice{}", of(outer)),
        ExceededRecursionLimit => Diagnostic::limit(span, "the file is nested too deeply", limits::GRAPH_NESTING),
        Message(message) => invalid!(span, "{message}"),
        other => {
            let next = text[end..].chars().next().map_or(0, char::len_utf8);
            invalid!(Span::of(&text[end..end + next]), "cannot parse the RON here: {other}")
        }
    }
}

/// RON counts lines and characters, from 1.
fn offset(text: &str, position: Position) -> usize {
    let line: usize = text.split_inclusive('\n').take(position.line.saturating_sub(1)).map(str::len).sum();
    line + text[line..].chars().take(position.col.saturating_sub(1)).map(char::len_utf8).sum::<usize>()
}
