//! Typed scalar code. It is made of expressions alone: one that has no value has the empty tuple's type.
//! Operands are evaluated from left to right. Patterns, spreads and `+=` are spelled out in simpler parts.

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
    /// The short form that it was written in, if any. `code` says the same.
    pub bare: Option<Bare>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bare {
    Operator(BinaryOp),
    Builtin(Builtin),
    /// `".a.b"`. An empty path is the element itself, which is the default of `value` and `by`.
    Field(Vec<usize>),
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

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub ty: Element,
    pub kind: ExprKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    /// The bits of a scalar, zero-extended: `-1i8` is `0xff`, and `1.0f32` is `0x3f80_0000`.
    Literal(u64),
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
    /// From a number or a `bool` to the number `ty`, which may be the same type.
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
            Literal(_) | Local(_) | Read(_) | Len(_) | Dim(..) | Break => vec![],
            Index(_, all) | Neighbour { offsets: all, .. } | Fields(all) | Builtin(_, all) | Call(_, all) => {
                all.iter().collect()
            }
            Field(a, _) | Unary(_, a) | Cast(a) | Let(_, a) | Assign(_, _, a) => vec![a],
            Binary(_, a, b) | While(a, b) => vec![a, b],
            If(a, b, c) | For { from: a, to: b, body: c, .. } => vec![a, b, c],
            Block(statements, result) => statements.iter().chain([&**result]).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Of any number, unsigned too, or field by field.
    Neg,
    /// Of a `bool` or an integer.
    Not,
}

/// Both operands have one type, except where a variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// Of numbers, or field by field.
    Add,
    /// Of numbers, or field by field.
    Sub,
    /// Of numbers. Either operand may instead be a tuple or record whose leaves all have the other's type.
    Mul,
    /// Of numbers. The left operand may instead be a tuple or record whose leaves all have the right one's type.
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
    /// Of any type, as are the other comparisons. Tuples and records compare by their first differing leaf.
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
    Abs,
    Sign,
    /// Of any type, `bool`, tuples and records too, as are `Max` and `Clamp`.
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
}
