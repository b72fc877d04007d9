//! Indices as polynomials in variables and sizes: the one description of an access that the passes share.
//!
//! A position such as `(i * h + y) * w + x` is affine in the indices, with strides that are products of sizes. In this
//! form two positions can be subtracted, which tells whether they are neighbours, and a position that was taken apart
//! by a `Reshape` cancels back to what it was. Coefficients wrap as `i64`s do, so a polynomial is always exact.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Add, Mul, Neg, Sub};

use itertools::Itertools;

use crate::{Binary, Builder, Op, Operator, Scalar, Size, SizeId, Sizes, Unary, Var};

/// Index arithmetic is short. A larger polynomial than this is not kept, so that products cannot grow without limit.
const MOST_TERMS: usize = 24;
const MOST_FACTORS: usize = 8;
/// How deep a definition is followed.
const DEEPEST: u32 = 64;

/// A product of sizes and `i64` variables, each in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Monomial {
    pub vars: Vec<Var>,
    pub sizes: Vec<SizeId>,
}

/// Each monomial with its coefficient, which is never 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polynomial(BTreeMap<Monomial, i64>);

impl Polynomial {
    pub fn constant(value: i64) -> Self {
        Self::from_iter([(Monomial::default(), value)])
    }

    pub fn var(var: Var) -> Self {
        Self::from_iter([(Monomial { vars: vec![var], sizes: Vec::new() }, 1)])
    }

    /// A size, with its sums and products multiplied out. A saturating product is treated as a plain one, because a run
    /// in which it saturates fails before any kernel uses it.
    pub fn size(sizes: &Sizes, size: SizeId) -> Self {
        Self::size_within(sizes, size, MOST_FACTORS)
    }

    fn size_within(sizes: &Sizes, size: SizeId, depth: usize) -> Self {
        let expanded = match sizes[size] {
            Size::Const(value) => Some(Self::constant(value)),
            Size::Apply(operator, a, b) if depth > 0 => {
                let binary = match operator {
                    Operator::Add => Some(Binary::Add),
                    Operator::Sub => Some(Binary::Sub),
                    Operator::Mul | Operator::SaturatingMul => Some(Binary::Mul),
                    _ => None,
                };
                let operand = |size| Self::size_within(sizes, size, depth - 1);
                binary.and_then(|binary| operand(a).apply(binary, &operand(b)))
            }
            _ => None,
        };
        expanded.unwrap_or_else(|| Self::from_iter([(Monomial { vars: Vec::new(), sizes: vec![size] }, 1)]))
    }

    /// The number of elements in a shape.
    pub fn product(sizes: &Sizes, shape: &[SizeId]) -> Self {
        shape.iter().fold(Self::constant(1), |count, &extent| &count * &Self::size(sizes, extent))
    }

    /// The row-major position of `indices` in a shape.
    pub fn position(sizes: &Sizes, shape: &[SizeId], indices: &[Self]) -> Self {
        let next = |position: Self, (index, &extent)| &(&position * &Self::size(sizes, extent)) + index;
        indices.iter().zip(shape).fold(Self::default(), next)
    }

    /// The result of an `i64` operation, if that is a polynomial in its operands and not too large.
    pub fn of_op(sizes: &Sizes, op: &Op, mut operand: impl FnMut(Var) -> Self) -> Option<Self> {
        match *op {
            Op::Const(bits) => Some(Self::constant(bits as i64)),
            Op::Size(size) => Some(Self::size(sizes, size)),
            Op::Unary(Unary::Neg, a) => Some(-&operand(a)),
            Op::Binary(binary @ (Binary::Add | Binary::Sub | Binary::Mul), a, b) => {
                operand(a).apply(binary, &operand(b))
            }
            _ => None,
        }
    }

    /// Expands the `i64` variable `var` through the sums and products that define it. Other operations' results stay
    /// variables.
    pub fn of(builder: &Builder, sizes: &Sizes, var: Var) -> Self {
        Self::of_within(builder, sizes, var, DEEPEST, &mut HashMap::new())
    }

    fn of_within(builder: &Builder, sizes: &Sizes, var: Var, depth: u32, known: &mut HashMap<Var, Self>) -> Self {
        if !known.contains_key(&var) {
            let op = builder.definition(var).filter(|_| depth > 0);
            let operand = |var| Self::of_within(builder, sizes, var, depth - 1, known);
            let polynomial = op.and_then(|op| Self::of_op(sizes, op, operand));
            known.insert(var, polynomial.unwrap_or_else(|| Self::var(var)));
        }
        known[&var].clone()
    }

    fn apply(&self, binary: Binary, other: &Self) -> Option<Self> {
        let result = match binary {
            Binary::Add => self + other,
            Binary::Sub => self - other,
            _ => self * other,
        };
        let is_short = |monomial: &Monomial| monomial.vars.len() + monomial.sizes.len() <= MOST_FACTORS;
        (result.0.len() <= MOST_TERMS && result.0.keys().all(is_short)).then_some(result)
    }

    pub fn terms(&self) -> impl Iterator<Item = (&Monomial, i64)> {
        self.0.iter().map(|(monomial, &coefficient)| (monomial, coefficient))
    }

    pub fn vars(&self) -> impl Iterator<Item = Var> {
        self.0.keys().flat_map(|monomial| monomial.vars.iter().copied())
    }

    pub fn sizes(&self) -> impl Iterator<Item = SizeId> {
        self.0.keys().flat_map(|monomial| monomial.sizes.iter().copied())
    }

    /// The same polynomial in other variables.
    pub fn renamed(&self, rename: impl Fn(Var) -> Var) -> Self {
        let vars = |monomial: &Monomial| monomial.vars.iter().copied().map(&rename).sorted().collect();
        self.terms().map(|(term, factor)| (Monomial { vars: vars(term), sizes: term.sizes.clone() }, factor)).collect()
    }

    /// The constant term.
    pub fn offset(&self) -> i64 {
        self.0.get(&Monomial::default()).copied().unwrap_or(0)
    }

    /// The same polynomial with another constant term.
    pub fn with_offset(&self, offset: i64) -> Self {
        self + &Self::constant(offset.wrapping_sub(self.offset()))
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.0.keys().all(|monomial| *monomial == Monomial::default()).then(|| self.offset())
    }

    /// The exact quotient, if `divisor` is one term that divides each of these.
    pub fn divided_by(&self, divisor: &Self) -> Option<Self> {
        let (Monomial { vars, sizes: factors }, by) = divisor.terms().exactly_one().ok()?;
        let term = |(monomial, coefficient): (&Monomial, i64)| {
            let mut sizes = monomial.sizes.clone();
            for factor in factors {
                sizes.remove(sizes.binary_search(factor).ok()?);
            }
            let is_exact = vars.is_empty() && coefficient.checked_rem(by)? == 0;
            is_exact.then(|| (Monomial { vars: monomial.vars.clone(), sizes }, coefficient / by))
        };
        self.terms().map(term).collect()
    }

    /// The polynomial as a size that the host can evaluate, if it has no variables.
    pub fn as_size(&self, sizes: &mut Sizes) -> Option<SizeId> {
        let zero = sizes.constant(0);
        self.vars().next().is_none().then(|| {
            self.terms().fold(zero, |sum, (monomial, coefficient)| {
                let first = sizes.constant(coefficient);
                let term = monomial.sizes.iter().fold(first, |term, &size| sizes.apply(Operator::Mul, term, size));
                sizes.apply(Operator::Add, sum, term)
            })
        })
    }

    /// Builds the value in an integer type, in which it may wrap. The host computes the stride of each variable.
    pub fn emit(&self, builder: &mut Builder, sizes: &mut Sizes, ty: Scalar) -> Var {
        let mut strides: BTreeMap<&[Var], Vec<_>> = BTreeMap::new();
        let base = self.with_offset(0);
        for (Monomial { vars, sizes }, coefficient) in base.terms() {
            strides.entry(vars).or_default().push((Monomial { vars: Vec::new(), sizes: sizes.clone() }, coefficient));
        }
        // The terms that neighbouring elements have in common come first, so that they share the partial sums.
        let uniform = strides.remove(&[][..]).map(|stride| (&[][..], stride));
        let mut sum = builder.constant(ty, 0);
        for (vars, stride) in strides.into_iter().chain(uniform) {
            let stride = Self::from_iter(stride).as_size(sizes).expect("a stride has no variables");
            let stride = builder.size_or_constant(sizes, stride);
            let mut term = builder.cast(stride, ty);
            for &var in vars {
                let factor = builder.cast(var, ty);
                term = builder.binary(Binary::Mul, term, factor);
            }
            sum = builder.binary(Binary::Add, sum, term);
        }
        let offset = builder.constant(ty, self.offset() as u64);
        builder.binary(Binary::Add, sum, offset)
    }
}

impl FromIterator<(Monomial, i64)> for Polynomial {
    fn from_iter<T: IntoIterator<Item = (Monomial, i64)>>(terms: T) -> Self {
        let mut sum = BTreeMap::new();
        for (monomial, coefficient) in terms {
            let known: &mut i64 = sum.entry(monomial).or_default();
            *known = known.wrapping_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Self(sum)
    }
}

impl Add for &Polynomial {
    type Output = Polynomial;

    fn add(self, other: Self) -> Polynomial {
        self.0.clone().into_iter().chain(other.0.clone()).collect()
    }
}

impl Neg for &Polynomial {
    type Output = Polynomial;

    fn neg(self) -> Polynomial {
        self.terms().map(|(monomial, coefficient)| (monomial.clone(), coefficient.wrapping_neg())).collect()
    }
}

impl Sub for &Polynomial {
    type Output = Polynomial;

    fn sub(self, other: Self) -> Polynomial {
        self + &-other
    }
}

impl Mul for &Polynomial {
    type Output = Polynomial;

    fn mul(self, other: Self) -> Polynomial {
        fn merged<T: Copy + Ord>(a: &[T], b: &[T]) -> Vec<T> {
            itertools::merge(a, b).copied().collect()
        }
        let product = |((a, x), (b, y)): ((&Monomial, &i64), (&Monomial, &i64))| {
            (Monomial { vars: merged(&a.vars, &b.vars), sizes: merged(&a.sizes, &b.sizes) }, x.wrapping_mul(*y))
        };
        itertools::iproduct!(&self.0, &other.0).map(product).collect()
    }
}
