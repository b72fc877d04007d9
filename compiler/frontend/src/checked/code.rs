//! Typed scalar code. It is made of expressions alone: one that has no value has the empty tuple's type.
//! Operands are evaluated from left to right. Patterns, spreads and `+=` are spelled out in simpler parts.
//!
//! So are the rules for null. Only [`ExprKind::Null`], `Optional`, `IsNull` and `Required` know of it, and the
//! comparison of tuples: `??` and the three-valued operators are `If`s around those, no other operator or built-in
//! meets an optional, and a condition is always a `bool`. Every conversion is written out, as an `Optional` or a `Cast`.
//! Arithmetic on a tuple or record is one operation only if all its leaves are numbers. A complex number is such a
//! record: its products, quotients and functions are calls, as are powers of integers.
//!
//! A decimal result of more than 38 digits is a run-time error, and so is a date outside the years 1 to 9999.

use super::{Element, Ref, Scalar};

/// An expression and its variables.
#[derive(Clone, Debug, PartialEq)]
pub struct Code {
    /// The type of each [`Local`].
    pub locals: Vec<Element>,
    pub body: Expr,
}

/// What a function-valued field holds. Its first `values` locals are the values, and the next `indices` the indices.
#[derive(Clone, Debug, PartialEq)]
pub struct Closure {
    pub values: usize,
    /// How many `i64` indices it takes: none, or one for each axis.
    pub indices: usize,
    pub code: Code,
    /// The operator or built-in, if only its name was written. `code` says the same, and for table values also how
    /// nulls and scales are treated.
    pub bare: Option<Bare>,
}

impl Closure {
    pub fn gives(&self) -> &Element {
        &self.code.body.ty
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bare {
    Operator(BinaryOp),
    Builtin(Builtin),
}

/// One of the graph's `functions`, for one choice of types and of array arguments. The arrays are written into its
/// code, so its parameters are the scalar arguments alone: the first `parameters` locals.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    pub parameters: usize,
    pub code: Code,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A variable. Each has one declaration (a parameter, a `Let` or a `For`), which comes before every use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Local(pub u32);

impl Local {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr {
    pub ty: Element,
    pub kind: ExprKind,
}

/// A part of a variable that indices pick. A local array is a tuple whose fields have one type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub local: Local,
    pub steps: Vec<Step>,
    /// For messages.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Field(usize),
    /// Of any integer type. One that is out of range is a run-time error.
    Index(Expr),
}

impl Place {
    pub fn indices(&self) -> impl Iterator<Item = &Expr> {
        self.steps.iter().filter_map(|step| if let Step::Index(index) = step { Some(index) } else { None })
    }

    pub fn indices_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.steps.iter_mut().filter_map(|step| if let Step::Index(index) = step { Some(index) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExprKind {
    /// The bits of a scalar, zero-extended: `-1i8` is `0xff`, and `1.0f32` is `0x3f80_0000`. A date's or a timestamp's
    /// are those of its leaf.
    Literal(u64),
    /// The unscaled value.
    Decimal(i128),
    Str(String),
    /// Of an optional type.
    Null,
    /// From `T` to `T?`.
    Optional(Box<Expr>),
    /// From `T?` to `bool`.
    IsNull(Box<Expr>),
    /// From `T?` to `T`. It is given null only if `T` is `bool`, and then gives `false`.
    Required(Box<Expr>),
    Local(Local),
    /// A node of rank 0, or a field of one.
    Read(Box<Ref>),
    /// An array's element. There is one index for each axis, each of any integer type.
    Index(Box<Ref>, Vec<Expr>),
    /// An element of the enclosing `Stencil`'s array `over[array]`, counted from the current index. There is one offset
    /// for each axis, each of any integer type. A [`Function`] that the stencil calls may hold this too.
    Neighbour {
        array: usize,
        offsets: Vec<Expr>,
    },
    /// The number of an array's elements, as an `i64`.
    Len(Box<Ref>),
    /// An array's extent along an axis, as an `i64`.
    Dim(Box<Ref>, usize),
    /// A tuple or a record, as `ty` says. With no fields it stands for no value.
    Fields(Vec<Expr>),
    Field(Box<Expr>, usize),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// From a number or a `bool` to the number `ty`, which may be the same type. Or between a decimal and a number or
    /// decimal, starting from the exact value: to a decimal, halves round away from zero; to an integer it truncates;
    /// to a float it rounds once. What does not fit an integer or 38 digits is then a run-time error, as NaN is.
    Cast(Box<Expr>),
    Builtin(Builtin, Vec<Expr>),
    Call(FunctionId, Vec<Expr>),
    /// The condition and both branches. A missing `else` is an empty `Fields`.
    If(Box<Expr>, Box<Expr>, Box<Expr>),
    /// Statements, whose values are dropped, and then the result.
    Block(Vec<Expr>, Box<Expr>),
    /// Declares a variable. It is always a statement of a `Block`, and lasts to the end of that.
    Let(Local, Box<Expr>),
    /// Changes a variable, or the field of it at a path.
    Assign(Local, Vec<usize>, Box<Expr>),
    /// The variable is read after the indices have been evaluated.
    Load(Box<Place>),
    /// The value is evaluated before the indices.
    Store(Box<Place>, Box<Expr>),
    /// Both bounds have the variable's integer type and are evaluated once. The body never assigns the variable.
    For {
        variable: Local,
        from: Box<Expr>,
        to: Box<Expr>,
        body: Box<Expr>,
    },
    /// The condition and the body.
    While(Box<Expr>, Box<Expr>),
    /// Leaves the innermost `For` or `While`, from any depth within its body.
    Break,
}

impl Expr {
    /// The type of an expression that is known to be no tuple or record.
    pub fn scalar(&self) -> Scalar {
        match self.ty {
            Element::Scalar(scalar) => scalar,
            _ => unreachable!("`{}` is not a scalar type", self.ty),
        }
    }

    /// The expressions directly inside this one, in written order.
    pub fn operands(&self) -> Vec<&Expr> {
        use ExprKind::*;
        match &self.kind {
            Literal(_) | Decimal(_) | Str(_) | Null | Local(_) | Read(_) | Len(_) | Dim(..) | Break => vec![],
            Index(_, all) | Neighbour { offsets: all, .. } | Fields(all) | Builtin(_, all) | Call(_, all) => {
                all.iter().collect()
            }
            Field(a, _) | Unary(_, a) | Cast(a) | Let(_, a) | Assign(_, _, a) => vec![a],
            Optional(a) | IsNull(a) | Required(a) => vec![a],
            Load(place) => place.indices().collect(),
            Store(place, value) => [&**value].into_iter().chain(place.indices()).collect(),
            Binary(_, a, b) | While(a, b) => vec![a, b],
            If(a, b, c) | For { from: a, to: b, body: c, .. } => vec![a, b, c],
            Block(statements, result) => statements.iter().chain([&**result]).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Of any number, unsigned too, of a decimal, or field by field.
    Neg,
    /// Of a `bool` or an integer.
    Not,
}

/// Both operands have one type, except where a variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// Of numbers, of decimals, or field by field. Or of a date and days, or a timestamp and microseconds, of any
    /// integer type.
    Add,
    /// As `Add`. Or of two dates or two timestamps, which gives an `i64`.
    Sub,
    /// Of numbers. Either operand may instead be a tuple or record whose leaves all have the other's type.
    /// Or of two decimals of any scales, which add up.
    Mul,
    /// Of numbers. The left operand may instead be a tuple or record whose leaves all have the right one's type.
    /// Or of two decimals of any scales, which gives an `f64`: each unscaled value is rounded to an `f64`, that of the
    /// smaller scale is multiplied by the `f64` nearest to 10^(the difference of the scales), and these are divided.
    Div,
    Rem,
    /// The count is of any integer type.
    Shl,
    /// The count is of any integer type.
    Shr,
    /// Of integers or `bool`s, as are `BitXor` and `BitOr`.
    BitAnd,
    BitXor,
    BitOr,
    /// Of any type, as are the other comparisons. Tuples and records compare by their first differing leaf. If
    /// they have optional fields the result is a `bool?`: null, if either has a null before the first difference.
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// `&&`: the right operand is evaluated only if it is needed.
    And,
    /// `||`: the right operand is evaluated only if it is needed.
    Or,
}

impl BinaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::BitAnd => "&",
            Self::BitXor => "^",
            Self::BitOr => "|",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::And => "&&",
            Self::Or => "||",
        }
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}

/// The arguments and the result have one scalar type, except where a variant says otherwise. It displays as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Builtin {
    /// Of a decimal too, as is `Sign`.
    Abs,
    Sign,
    /// Of any type without an optional in it, as are `Max` and `Clamp`.
    Min,
    Max,
    Clamp,
    Sqrt,
    Rsqrt,
    Cbrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Pow,
    Hypot,
    Fma,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Sinh,
    Cosh,
    Tanh,
    Erf,
    Erfc,
    Lgamma,
    Asinh,
    Acosh,
    Atanh,
    Copysign,
    Floor,
    Ceil,
    Round,
    Trunc,
    /// Gives a `bool`.
    IsNan,
    /// Gives a `bool`.
    IsInf,
    DivFloor,
    ModFloor,
    CountOnes,
    LeadingZeros,
    TrailingZeros,
    /// The count is of any integer type.
    RotateLeft,
    /// The count is of any integer type.
    RotateRight,
    /// From `f32` to `u32`, or from `f64` to `u64`.
    ToBits,
    /// From `u32` to `f32`, or from `u64` to `f64`.
    FromBits,
    /// Takes two integers, each of any type, and gives an `f64`.
    Random,
    /// Takes a `str` and a pattern, and gives a `bool`. `%` stands for any characters, and `_` for one.
    Like,
    /// The characters of a `str`, as an `i64`.
    Len,
    /// Takes a `str`, and the first character and their count, each of any integer type. A negative one is 0.
    Substring,
    /// Of two `str`s.
    Concat,
    /// Of a `str`, as is `Lower`. A character whose other case has several characters stays as it is.
    Upper,
    Lower,
    /// Takes a tuple of `u64`s, and gives the `str` of their bytes, from the lowest of the first. Those are ASCII, and
    /// then zeros, which are left out. No graph can name it, or `Unscaled`.
    #[strum(serialize = "(ascii)")]
    Ascii,
    /// A decimal's digits, as a `decimal(0)`.
    #[strum(serialize = "(unscaled)")]
    Unscaled,
    /// Of a date, as an `i64`, as are `Month` and `Day`.
    Year,
    Month,
    Day,
    /// Of a date, as an `i64` from 0 for Monday.
    Weekday,
    /// Of a timestamp, as an `i64`, as are `Minute` and `Second`.
    Hour,
    Minute,
    Second,
    /// A timestamp's date. Or that of a year, a month and a day, each of any integer type, which can fail.
    Date,
    /// A date's midnight.
    Timestamp,
    /// Takes a date or a timestamp, and a count of any integer type. A day past the month's end becomes its last.
    AddMonths,
    /// The start of the unit that a date or a timestamp lies in, in the same type.
    DateTrunc(TimeUnit),
    /// Takes a value that is no tuple or record, a `bool` and a string literal. It gives the value, and if the `bool` is
    /// false fails with the string as its message.
    Require,
    /// This and those below become calls of the prelude, so no later pass meets them.
    CheckedAdd,
    CheckedSub,
    CheckedMul,
    StartsWith,
    Position,
    Trim,
}

impl Builtin {
    /// Those that a graph can name.
    pub fn names<'a>() -> impl Iterator<Item = &'a str> {
        <Self as strum::VariantNames>::VARIANTS.iter().copied().filter(|name| gc_plan::name::is_identifier(name))
    }
}

/// A week starts on a Monday.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum TimeUnit {
    Year,
    Quarter,
    Month,
    Week,
    #[default]
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
}

impl TimeUnit {
    /// The length of a unit that is whole months.
    pub fn months(self) -> Option<u32> {
        match self {
            Self::Year => Some(12),
            Self::Quarter => Some(3),
            Self::Month => Some(1),
            _ => None,
        }
    }

    /// The length of any other unit.
    pub fn microseconds(self) -> Option<i64> {
        use gc_plan::timestamp::{DAY, HOUR, MINUTE, SECOND};
        match self {
            Self::Year | Self::Quarter | Self::Month => None,
            Self::Week => Some(7 * DAY),
            Self::Day => Some(DAY),
            Self::Hour => Some(HOUR),
            Self::Minute => Some(MINUTE),
            Self::Second => Some(SECOND),
            Self::Millisecond => Some(SECOND / 1_000),
        }
    }
}
