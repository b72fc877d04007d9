//! One element of an array, and the three orders of elements.

use std::cmp::Ordering;
use std::rc::Rc;

use gc_plan::Scalar;

use crate::number::Number;

#[derive(Clone, Debug)]
pub enum Item {
    Number(Number),
    /// A tuple or a record.
    Fields(Rc<[Item]>),
}

impl Item {
    pub fn index(index: usize) -> Self {
        Number::wrapped(Scalar::I64, index as i128).into()
    }

    pub fn number(&self) -> Number {
        match self {
            Self::Number(number) => *number,
            Self::Fields(_) => unreachable!("the graph was checked: this is a number"),
        }
    }

    pub fn int(&self) -> i128 {
        self.number().int()
    }

    pub fn is_true(&self) -> bool {
        self.number().bits == 1
    }

    /// The fields of a tuple or record. A number is its own one field.
    pub fn fields(&self) -> &[Item] {
        match self {
            Self::Number(_) => std::slice::from_ref(self),
            Self::Fields(fields) => fields,
        }
    }

    pub fn field_mut(&mut self, path: &[usize]) -> &mut Item {
        path.iter().fold(self, |item, &field| match item {
            Self::Fields(fields) => &mut Rc::make_mut(fields)[field],
            Self::Number(_) => unreachable!("the graph was checked: this has fields"),
        })
    }

    /// `f` of each leaf.
    pub fn map(&self, f: &impl Fn(Number) -> Number) -> Self {
        match self {
            Self::Number(number) => f(*number).into(),
            Self::Fields(fields) => Self::Fields(fields.iter().map(|field| field.map(f)).collect()),
        }
    }

    /// `f` of the leaves at each place. A number beside a tuple or record meets every leaf of that.
    pub fn zip<E>(&self, other: &Self, f: &impl Fn(Number, Number) -> Result<Number, E>) -> Result<Self, E> {
        let fields: Result<_, E> = match (self, other) {
            (Self::Number(a), Self::Number(b)) => return f(*a, *b).map(Self::Number),
            (Self::Fields(a), Self::Fields(b)) => a.iter().zip(&**b).map(|(a, b)| a.zip(b, f)).collect(),
            (Self::Fields(a), b) => a.iter().map(|a| a.zip(b, f)).collect(),
            (a, Self::Fields(b)) => b.iter().map(|b| a.zip(b, f)).collect(),
        };
        fields.map(Self::Fields)
    }

    /// The order of `<` and `==`: none if a NaN comes before the first difference.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        self.order(other, &|a, b| a.partial_cmp(&b))
    }

    /// The order of keys: the zeros are equal, and so are all NaNs, which are greatest.
    pub fn compare_as_key(&self, other: &Self) -> Ordering {
        let floats = |a: f64, b: f64| a.partial_cmp(&b).or(Some(a.is_nan().cmp(&b.is_nan())));
        self.order(other, &floats).expect("all floats are ordered")
    }

    pub fn min(self, other: Self) -> Self {
        self.extreme(other, Ordering::Less)
    }

    pub fn max(self, other: Self) -> Self {
        self.extreme(other, Ordering::Greater)
    }

    /// The one that lies further to the `winning` side. A NaN loses to any number, and `-0.0` is below `0.0`.
    fn extreme(self, other: Self, winning: Ordering) -> Self {
        let floats = |a: f64, b: f64| {
            Some(match (a.is_nan(), b.is_nan()) {
                (false, false) => a.total_cmp(&b),
                (false, true) => winning,
                (true, false) => winning.reverse(),
                (true, true) => Ordering::Equal,
            })
        };
        if other.order(&self, &floats) == Some(winning) { other } else { self }
    }

    /// The order of the first leaves that differ.
    fn order(&self, other: &Self, floats: &impl Fn(f64, f64) -> Option<Ordering>) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) if a.ty.is_float() => floats(a.float(), b.float()),
            (Self::Number(a), Self::Number(b)) => Some(a.int().cmp(&b.int())),
            _ => (self.fields().iter().zip(other.fields()))
                .map(|(a, b)| a.order(b, floats))
                .find(|order| *order != Some(Ordering::Equal))
                .unwrap_or(Some(Ordering::Equal)),
        }
    }
}

impl From<Number> for Item {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Item {
    fn from(truth: bool) -> Self {
        Self::Number(truth.into())
    }
}
