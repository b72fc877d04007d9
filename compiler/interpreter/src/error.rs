//! What can go wrong while a graph runs.

/// A run-time error.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("in node `{node}`: {fault}")]
    Node { node: String, fault: Fault },
    #[error("in the check \"{message}\": {fault}")]
    InCheck { message: String, fault: Fault },
    #[error("check failed: {message}")]
    FalseCheck { message: String },
    #[error("in {rounds}, {cause}")]
    InLoop { rounds: String, cause: Box<Error> },
    #[error("in the default of input `{input}`: {fault}")]
    Default { input: String, fault: Fault },
}

/// The cause of a run-time error, without its place.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("index {index} is out of range for `{array}`, whose axis {axis} has extent {extent}")]
    OutOfRange { array: String, axis: usize, index: i128, extent: usize },
    #[error("{0}")]
    Required(String),
    /// `source_note` says which input the NaN may have come from.
    #[error("{0}")]
    Nan(Box<str>),
    #[error("integer division by zero")]
    DivisionByZero,
    #[error("a built string is too long: the limit is 4 GiB")]
    LongString,
    #[error("a decimal has more than 38 digits")]
    DecimalOverflow,
    #[error("a `Sum` has overflowed: the total does not fit `{0}`")]
    SumOverflow(gc_plan::Scalar),
    #[error("{value} does not fit `{to}`")]
    Misfit { value: String, to: String },
    #[error("a {0} is out of range: the years are 1 to 9999")]
    TimeOverflow(gc_plan::Element),
    #[error("date({year}, {month}, {day}) is no day of the years 1 to 9999")]
    NoSuchDate { year: i128, month: i128, day: i128 },
    #[error("the extent {0} is negative")]
    NegativeExtent(i128),
    #[error("the count {0} is negative")]
    NegativeCount(i128),
    #[error("the shapes do not agree: `{first}` has {expected:?}, but `{other}` has {found:?}")]
    Shapes { first: Box<str>, expected: Box<[usize]>, other: Box<str>, found: Box<[usize]> },
    #[error("cannot reshape {count} elements to the shape {shape:?}")]
    Reshape { count: usize, shape: Vec<usize> },
    #[error("there is nothing to fold, and no `init`")]
    EmptyFold,
    #[error("the offsets `{offsets}` must start at 0, never fall and end at {len}, but offset {index} is {offset}")]
    Segments { offsets: String, len: usize, index: usize, offset: i128 },
    #[error("the offsets `{0}` must start at 0, never fall and end at the length, but there are none")]
    NoOffsets(String),
    #[error("a sparse matrix has from 0 to 2147483647 rows and columns, but this has {rows} and {cols}")]
    SparseShape { rows: usize, cols: i128 },
    #[error("entry {entry} has column {col}, which is out of range for a matrix of {cols} columns")]
    Column { entry: usize, col: i128, cols: usize },
    #[error("`{vector}` has {found}, but `{matrix}` has {wanted}")]
    VectorLength { vector: Box<str>, found: Box<str>, matrix: Box<str>, wanted: Box<str> },
    #[error("out of memory for `{element}{shape:?}`: the interpreter stores every array whole")]
    OutOfMemory { element: String, shape: Vec<usize> },
    #[error("the extent {0} does not fit an `i64`")]
    HugeExtent(i128),
    #[error("its loops run too many rounds: the limit is {}", gc_frontend::limits::DEFAULT_ROUNDS)]
    Rounds,
}
