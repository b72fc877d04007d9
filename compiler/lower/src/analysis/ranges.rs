//! Range analysis: the least and greatest value of each integer leaf, and the input that it is a copy of.
//!
//! A range is derived from the code that computes the leaf. It includes the zeros that stand in after a fault, so
//! addresses may rely on it. A leaf whose range is one value is never read or stored.

use std::collections::BTreeMap;

use gc_frontend::checked::{Element, Input};
use gc_ir::{ArrayId, Binary, Builder, Function, Inliner, Kind, NodeId, Op, Scalar, Scatter, SizeId, Unary, Var};
use gc_plan::{date, decimal, timestamp};

use crate::Lowering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueRange {
    pub least: i128,
    pub most: i128,
    pub origin: Option<Origin>,
}

/// Every value is an element of this leaf of an input, or else 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub leaf: ArrayId,
    /// Whether there may be a 0 that the leaf does not have, as for a missing row.
    pub or_zero: bool,
}

impl ValueRange {
    pub const ZERO: Self = Self::between(0, 0);

    pub const fn between(least: i128, most: i128) -> Self {
        Self { least, most, origin: None }
    }

    /// The whole range of a type. Nothing more is ever known of a float.
    pub fn any(ty: Scalar) -> Self {
        let count = 1 << ty.bits();
        if ty.is_signed() { Self::between(-count / 2, count / 2 - 1) } else { Self::between(0, count - 1) }
    }

    pub fn constant(self) -> Option<i128> {
        (self.least == self.most).then_some(self.least)
    }

    pub fn lies_within(self, other: Self) -> bool {
        other.least <= self.least && self.most <= other.most
    }

    /// The range of a value that is either of two.
    pub fn or(self, other: Self) -> Self {
        let origin = match (self.origin, other.origin) {
            (Some(a), Some(b)) if a.leaf == b.leaf => Some(Origin { or_zero: a.or_zero || b.or_zero, ..a }),
            (Some(origin), _) if other.constant() == Some(0) => Some(Origin { or_zero: true, ..origin }),
            (_, Some(origin)) if self.constant() == Some(0) => Some(Origin { or_zero: true, ..origin }),
            _ => None,
        };
        Self { least: self.least.min(other.least), most: self.most.max(other.most), origin }
    }

    /// The range of an operation's result, if that is greatest and least at the ends of its operands' ranges.
    pub fn combine(self, other: Self, operation: impl Fn(i128, i128) -> i128) -> Self {
        let [a, b] = [self.least, self.most].map(|a| [other.least, other.most].map(|b| operation(a, b)));
        Self::between(a[0].min(a[1]).min(b[0]).min(b[1]), a[0].max(a[1]).max(b[0]).max(b[1]))
    }

    /// The range of a value that is also known to lie within `other`.
    pub fn and(self, other: Self) -> Self {
        let clamp = |end: i128| end.clamp(other.least, other.most);
        Self { least: clamp(self.least), most: clamp(self.most), ..self }
    }
}

/// The ranges of the arrays and sizes so far.
#[derive(Default)]
pub struct Ranges {
    arrays: BTreeMap<ArrayId, ValueRange>,
    pub sizes: BTreeMap<SizeId, ValueRange>,
}

impl Ranges {
    /// Forgets the arrays and sizes from these ids on, when the lowering of a loop is undone.
    pub fn truncate(&mut self, arrays: usize, sizes: usize) {
        self.arrays.split_off(&ArrayId(arrays as u32));
        self.sizes.split_off(&SizeId(sizes as u32));
    }

    /// The range of a variable of `ir`. `vars` caches those of the variables in order, and is extended up to this one.
    pub fn of_var(&self, ir: &Builder, vars: &mut Vec<ValueRange>, var: Var) -> ValueRange {
        for next in (vars.len() as u32..=var.0).map(Var) {
            let any = ValueRange::any(ir.ty(next));
            let derived = match (ir.definition(next), ir.alternatives(next)) {
                _ if ir.ty(next).is_float() => None,
                (Some(op), _) => self.of_op(ir, vars, ir.ty(next), op),
                (_, alternatives) => alternatives.map(|[a, b]| vars[a.index()].or(vars[b.index()])),
            };
            vars.push(derived.filter(|known| known.lies_within(any)).unwrap_or(any));
        }
        vars[var.index()]
    }

    /// The range of an operation's exact result, before it wraps.
    fn of_op(&self, ir: &Builder, vars: &[ValueRange], ty: Scalar, op: &Op) -> Option<ValueRange> {
        let of = |var: Var| vars[var.index()];
        let exactly = |bits: u64| {
            let value = if ty.is_signed() { ty.extend(bits).into() } else { bits.into() };
            ValueRange::between(value, value)
        };
        Some(match *op {
            Op::Const(bits) => exactly(bits),
            Op::Lookup(ref table, _) => table.iter().copied().map(exactly).reduce(ValueRange::or)?,
            Op::Size(size) => *self.sizes.get(&size)?,
            Op::Current(array) | Op::Read(array, _) => *self.arrays.get(&array)?,
            Op::Select(_, a, b) => of(a).or(of(b)),
            Op::Cast(a) if !ir.ty(a).is_float() => of(a),
            Op::Unary(Unary::Neg, a) => ValueRange::between(-of(a).most, -of(a).least),
            Op::Unary(Unary::Abs, a) => ValueRange::between(0, of(a).most.max(-of(a).least)),
            Op::Binary(binary, a, b) => of_binary(binary, of(a), of(b))?,
            _ => return None,
        })
    }
}

fn of_binary(binary: Binary, a: ValueRange, b: ValueRange) -> Option<ValueRange> {
    let shifts = b.lies_within(ValueRange::between(0, 63));
    Some(match binary {
        Binary::Add => a.combine(b, |a, b| a + b),
        Binary::Sub => a.combine(b, |a, b| a - b),
        Binary::Mul => a.combine(b, i128::saturating_mul),
        Binary::MulHigh if a.most.checked_mul(b.most).is_some() => a.combine(b, |a, b| (a * b) >> 64),
        Binary::Div if b.least > 0 => a.combine(b, |a, b| a / b),
        Binary::Rem if b.least > 0 => ValueRange::between(a.least.clamp(1 - b.most, 0), a.most.clamp(0, b.most - 1)),
        Binary::Min => ValueRange { origin: a.or(b).origin, ..a.combine(b, i128::min) },
        Binary::Max => ValueRange { origin: a.or(b).origin, ..a.combine(b, i128::max) },
        Binary::And => {
            ValueRange::between(0, [a, b].iter().filter(|side| side.least >= 0).map(|side| side.most).min()?)
        }
        Binary::Shl if shifts => a.combine(b, |a, b| a << b),
        Binary::Shr if shifts => a.combine(b, |a, b| a >> b),
        _ => return None,
    })
}

impl Lowering<'_> {
    pub fn known(&self, array: ArrayId) -> ValueRange {
        self.ranges.arrays.get(&array).copied().unwrap_or_else(|| ValueRange::any(self.array(array).ty))
    }

    pub fn known_of_all(&self, arrays: &[ArrayId]) -> Vec<ValueRange> {
        arrays.iter().map(|&array| self.known(array)).collect()
    }

    /// Records the ranges of a value's leaves. If all are constants it records nothing, so that they are still read and
    /// the code that makes them can still fail.
    pub fn set_known(&mut self, arrays: &[ArrayId], known: &[ValueRange]) {
        if known.iter().any(|known| known.constant().is_none()) {
            self.ranges.arrays.extend(itertools::zip_eq(arrays.iter().copied(), known.iter().copied()));
        }
    }

    /// The ranges of a function's results. Only a literal counts as a constant, since any other result may come from
    /// code that can fail.
    pub fn known_results(&self, function: &Function) -> Vec<ValueRange> {
        let mut ir = Builder::new(&function.parameters.iter().map(|&var| function.types[var]).collect::<Vec<_>>());
        let (results, mut vars) = (ir.inline(function, &ir.parameters()), Vec::new());
        let of = |result| match self.ranges.of_var(&ir, &mut vars, result) {
            known if known.constant().is_some() && ir.as_constant(result).is_none() => ValueRange::any(ir.ty(result)),
            known => known,
        };
        results.into_iter().map(of).collect()
    }

    /// Derives what it can of all the results of a node.
    pub fn learn(&mut self, node: NodeId) {
        let gc_ir::Node { element, results, kind, .. } = &self.graph.nodes[node];
        let results = results.clone();
        let known = match kind {
            Kind::Generate => self.known_results(element),
            Kind::Filter { .. } => self.known_results(element).split_off(1),
            Kind::Sort(sort) => self.known_of_all(&sort.columns),
            Kind::Scatter(Scatter { into: Some(into), combiner: None, .. }) => {
                let known = either(&self.known_results(element)[2..], &self.known_of_all(into));
                return self.set_known(&results, &known);
            }
            _ => return,
        };
        self.ranges.arrays.extend(results.into_iter().zip(known));
    }

    /// Notes what the type of an input, which is no sparse matrix, says of its leaves.
    pub fn learn_input(&mut self, input: &Input, leaves: &[ArrayId]) {
        let (mut known, mut digits) = (Vec::new(), input.digits.iter());
        for (cell, _) in input.element.cells() {
            known.extend(cell.is_optional().then(|| ValueRange::any(Scalar::Bool)));
            match cell.required() {
                Element::Date => known.push(DATES),
                Element::Timestamp => known.push(TIMESTAMPS),
                Element::Decimal(_) => {
                    let largest = decimal::largest(*digits.next().expect("each decimal has its digits"));
                    let high = i128::from(decimal::split(largest)[0]);
                    known.extend([
                        ValueRange::between(-high, high),
                        ValueRange::between(-largest, largest).and(ValueRange::any(Scalar::I64)),
                    ]);
                }
                Element::Str => known.extend([
                    ValueRange::between(0, gc_plan::MOST_ENTRIES as i128),
                    ValueRange::ZERO,
                    ValueRange::ZERO,
                ]),
                other => known.extend(other.leaves().into_iter().map(ValueRange::any)),
            }
        }
        for (&leaf, known) in itertools::zip_eq(leaves, known) {
            let is_copied = known.constant().is_none() && !self.array(leaf).ty.is_float();
            self.ranges
                .arrays
                .insert(leaf, ValueRange { origin: is_copied.then_some(Origin { leaf, or_zero: false }), ..known });
        }
    }
}

pub const DATES: ValueRange = ValueRange::between(*date::RANGE.start() as i128, *date::RANGE.end() as i128);
pub const TIMESTAMPS: ValueRange =
    ValueRange::between(*timestamp::RANGE.start() as i128, *timestamp::RANGE.end() as i128);

/// The ranges of the leaves of a value that is either of two.
pub fn either(a: &[ValueRange], b: &[ValueRange]) -> Vec<ValueRange> {
    itertools::zip_eq(a, b).map(|(a, &b)| a.or(b)).collect()
}
