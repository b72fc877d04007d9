//! `GroupBy` and `Join` in the checked graph. They take arrays of rank 1, and give their results in any order.

use serde::Deserialize;

use super::{Closure, Element, Ref};

/// The node's element is a record: the key's fields (or the whole key, if that is no record), then the aggregates.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupBy {
    pub over: Ref,
    /// Takes the element. Without it there is exactly one group, even of no rows, and the node has rank 0.
    pub key: Option<Closure>,
    pub aggregates: Vec<Aggregate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    pub kind: AggregateKind,
    /// Takes the element. Only `Count` has none. If it gives an optional, the rows where that is null are skipped. A
    /// tuple or record is never null itself.
    pub value: Option<Closure>,
    /// The result's type. Unless it is a count, it is [`Element::optional`] if `value` gives an optional or there is no
    /// key, and is then null if the group has no value.
    pub element: Element,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum AggregateKind {
    /// The rows, as an `i64`.
    Count,
    /// Of a decimal, a float, an `i64` or a `u64`, and of that type: `value` has widened a narrower integer.
    Sum,
    /// Of a number or a decimal, as an `f64`. The sum behind it does not wrap.
    Mean,
    /// As the built-in, of any type but a tuple or record with optional fields.
    Min,
    Max,
    /// Of any type, as an `i64`.
    CountValues,
    /// Of any type, as an `i64`. Values differ as keys do.
    CountDistinct,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub left: Ref,
    pub right: Ref,
    /// Each takes its side's element, and both give one type. A key with a null in it matches nothing.
    pub left_key: Closure,
    pub right_key: Closure,
    pub kind: JoinKind,
    /// `where`. It takes the elements of a pair with equal keys, as they are, and gives a `bool`.
    pub condition: Option<Closure>,
    /// Takes both elements, and gives the node's. A side that [may be missing](JoinKind::may_miss) is
    /// [`Element::optional`]. For a kind that gives [one side's rows](JoinKind::only_side), it gives that parameter.
    pub f: Closure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, strum::Display)]
pub enum JoinKind {
    #[default]
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    RightSemi,
    RightAnti,
}

/// The positions of a join's sides, in arrays that hold something of each.
pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

impl JoinKind {
    /// Whether a result may lack its left row, and its right row.
    pub fn may_miss(self) -> [bool; 2] {
        [matches!(self, Self::Right | Self::Full), matches!(self, Self::Left | Self::Full)]
    }

    /// The side whose rows the results are, for a semi or anti join.
    pub fn only_side(self) -> Option<usize> {
        match self {
            Self::Semi | Self::Anti => Some(LEFT),
            Self::RightSemi | Self::RightAnti => Some(RIGHT),
            _ => None,
        }
    }
}
