//! Interval analysis of a kernel's integers, with bounds that the host can compute before the launch.
//!
//! An index's range follows from the extents of the kernel's axes, from the counters of loops and from the conditions
//! of the branches around it. So the host can check once what every element would otherwise check for itself.

use std::collections::HashMap;

use gc_ir::*;

/// A query looks at no more operations than this, in chains of at most `DEEPEST`.
const MOST_STEPS: u32 = 400;
const DEEPEST: u32 = 20;
const MOST_RELATIONS: usize = 32;
/// Sizes and products are held below this, so that no chain of sums can overflow.
const LARGEST: i64 = 1 << 42;
/// The value that `is_plausible` gives every unknown size.
const TYPICAL_SIZE: i64 = 1000;

/// The least and the greatest value of an integer, where known. They are valid if `holds` is 1.
#[derive(Clone, Copy)]
struct Range {
    least: Option<SizeId>,
    most: Option<SizeId>,
    holds: SizeId,
}

impl Range {
    fn only(self) -> Option<SizeId> {
        self.least.filter(|_| self.least == self.most)
    }
}

pub struct Ranges<'a> {
    builder: &'a Builder,
    symbols: &'a mut Symbols,
    /// The extent of each index of the open spaces.
    axes: HashMap<Var, SizeId>,
    /// What the branches around the open block have tested.
    known: Vec<Relation>,
    steps: u32,
}

/// A division of a number that is not negative by a positive size, provided that `holds` is 1.
pub struct Division {
    /// The dividend, if it is a size too.
    pub dividend: Option<SizeId>,
    pub divisor: SizeId,
    pub holds: SizeId,
}

/// A comparison that is known to hold.
#[derive(Clone, Copy)]
enum Relation {
    /// The first is at most the second plus the constant.
    AtMost(Var, Var, i64),
    Differ(Var, Var),
    InRange(Var, SizeId),
}

impl<'a> Ranges<'a> {
    pub fn new(builder: &'a Builder, symbols: &'a mut Symbols, axes: Vec<(Var, SizeId)>) -> Self {
        let mut ranges = Self { builder, symbols, axes: axes.into_iter().collect(), known: Vec::new(), steps: 0 };
        let tested = |fact| if let Fact::Is(test, value) = fact { ranges.relations(test, value, false) } else { None };
        ranges.known = builder.facts().filter_map(tested).flatten().take(MOST_RELATIONS).collect();
        ranges
    }

    /// A condition on the sizes under which a `bool` is true for every element.
    pub fn proof(&mut self, condition: Var) -> Option<SizeId> {
        let relations = self.relations(condition, true, true)?;
        let proofs: Option<Vec<_>> = relations.into_iter().map(|relation| self.proof_of(relation)).collect();
        // Under a branch that varies among the elements, the index may be out of range for those that skip it, so the
        // proof is used only if it is plausible. Elsewhere every run without a fault must pass the check, so even a
        // condition that looks unlikely, such as `i + half < width`, is used.
        let is_unconditional =
            !self.builder.facts().any(|fact| matches!(fact, Fact::Is(test, _) if self.may_vary(test)));
        Some(self.all(&proofs?)).filter(|&proof| is_unconditional || self.is_plausible(proof))
    }

    /// Whether a condition may differ among the elements. A comparison of sizes and scalars, such as the entry test of
    /// a counted loop, does not.
    fn may_vary(&self, condition: Var) -> bool {
        let is_scalar = |var| matches!(self.builder.definition(var), Some(Op::Load(_, None)));
        let is_uniform = |var| {
            self.builder.ty(var) == Scalar::I64
                && Polynomial::of(self.builder, &self.symbols.sizes, var).vars().all(is_scalar)
        };
        !matches!(self.builder.definition(condition), Some(&Op::Compare(_, a, b)) if is_uniform(a) && is_uniform(b))
    }

    pub fn division(&mut self, a: Var, b: Var, is_own_index: bool) -> Option<Division> {
        let (a, b) = (self.of(a, 0), self.of(b, 0));
        let (divisor, b) = (b.only()?, self.at_least(b, 1)?);
        let holds = if is_own_index { b.holds } else { self.at_least(a, 0).map(|a| self.all(&[a.holds, b.holds]))? };
        Some(Division { dividend: a.only().filter(|_| !is_own_index), divisor, holds })
    }

    /// Whether a condition holds if all sizes are equal and large. One that does not is unlikely to hold in a run.
    fn is_plausible(&self, condition: SizeId) -> bool {
        let mut values = HashMap::new();
        for size in self.symbols.sizes.reached([condition], |_| true) {
            let value = match self.symbols.sizes[size] {
                Size::Const(value) => value,
                Size::Apply(operator, a, b) => operator.apply(values[&a], values[&b]),
                _ => TYPICAL_SIZE,
            };
            values.insert(size, value);
        }
        values[&condition] != 0
    }

    fn proof_of(&mut self, relation: Relation) -> Option<SizeId> {
        match relation {
            Relation::InRange(index, extent) => {
                let range = self.of(index, 0);
                let range = self.at_least(range, 0)?;
                let below = self.symbols.sizes.apply(Operator::Less, range.most?, extent);
                Some(self.all(&[range.holds, below]))
            }
            Relation::AtMost(a, b, plus) => {
                let (a, b) = (self.of(a, 0), self.of(b, 0));
                let end = self.symbols.sizes.apply_constant(Operator::Add, b.least?, plus + 1);
                let below = self.symbols.sizes.apply(Operator::Less, a.most?, end);
                Some(self.all(&[a.holds, b.holds, below])).filter(|&proof| self.is_plausible(proof))
            }
            // A divisor is tested against 0.
            Relation::Differ(a, b) => {
                let range = self.of(a, 0);
                Some(self.at_least(range, self.constant(b)? + 1)?.holds)
            }
        }
    }

    /// The comparisons that follow from `condition == value`. With `exact` they must also imply it, or the result is
    /// `None`.
    fn relations(&self, condition: Var, value: bool, exact: bool) -> Option<Vec<Relation>> {
        let (mut relations, mut pending) = (Vec::new(), vec![(condition, value)]);
        for _ in 0..MOST_STEPS {
            let Some((condition, value)) = pending.pop() else { return Some(relations) };
            let is_integer = |var| self.builder.ty(var).is_integer();
            match (self.builder.definition(condition), value) {
                (Some(&Op::Unary(Unary::Not, a)), _) => pending.push((a, !value)),
                (Some(&Op::Binary(Binary::And, a, b)), true) | (Some(&Op::Binary(Binary::Or, a, b)), false) => {
                    pending.extend([(a, value), (b, value)]);
                }
                (Some(&Op::InRange(index, extent)), true) => relations.push(Relation::InRange(index, extent)),
                (Some(&Op::Compare(compare, a, b)), _) if is_integer(a) => match (compare, value) {
                    (Compare::Less, true) => relations.push(Relation::AtMost(a, b, -1)),
                    (Compare::Less, false) => relations.push(Relation::AtMost(b, a, 0)),
                    (Compare::LessOrEqual, true) => relations.push(Relation::AtMost(a, b, 0)),
                    (Compare::LessOrEqual, false) => relations.push(Relation::AtMost(b, a, -1)),
                    (Compare::NotEqual, true) | (Compare::Equal, false) => relations.push(Relation::Differ(a, b)),
                    _ => relations.extend([Relation::AtMost(a, b, 0), Relation::AtMost(b, a, 0)]),
                },
                _ if exact => return None,
                _ => {}
            }
        }
        (!exact).then_some(relations)
    }

    fn of(&mut self, var: Var, depth: u32) -> Range {
        let range = self.by_definition(var, depth);
        self.known.clone().into_iter().fold(range, |range, relation| self.narrowed(var, range, relation, depth))
    }

    fn narrowed(&mut self, var: Var, range: Range, relation: Relation, depth: u32) -> Range {
        let plus = |this: &mut Self, bound: Option<SizeId>, by| {
            Some(this.symbols.sizes.apply_constant(Operator::Add, bound?, by))
        };
        let known = match relation {
            Relation::InRange(index, extent) if index == var => self.below(extent),
            Relation::AtMost(a, b, by) if a == var => {
                let other = self.by_definition(b, depth + 1);
                Range { least: None, most: plus(self, other.most, by), ..other }
            }
            Relation::AtMost(a, b, by) if b == var => {
                let other = self.by_definition(a, depth + 1);
                Range { least: plus(self, other.least, -by), most: None, ..other }
            }
            Relation::Differ(a, b) if a == var || b == var => {
                let other = self.by_definition(if a == var { b } else { a }, depth + 1);
                let excluded = other.only();
                let [least, most] = [range.least, range.most].map(|end| end.filter(|_| end == excluded));
                Range { least: plus(self, least, 1), most: plus(self, most, -1), ..other }
            }
            _ => return range,
        };
        if known.least.or(known.most).is_none() {
            return range;
        }
        let least = self.either_bound(Operator::Max, range.least, known.least);
        Range {
            least,
            most: self.either_bound(Operator::Min, range.most, known.most),
            holds: self.all(&[range.holds, known.holds]),
        }
    }

    /// The range that holds wherever the variable is visible.
    fn by_definition(&mut self, var: Var, depth: u32) -> Range {
        self.steps += 1;
        let ty = self.builder.ty(var);
        let range =
            (self.steps < MOST_STEPS && depth < DEEPEST && ty.is_integer()).then(|| self.derive(var, depth + 1));
        let range = range.flatten().and_then(|range| self.within_type(range, ty));
        let zero = self.symbols.sizes.constant(0);
        let unknown =
            Range { least: (!ty.is_signed()).then_some(zero), most: None, holds: self.symbols.sizes.constant(1) };
        range.filter(|range| self.is_plausible(range.holds)).unwrap_or(unknown)
    }

    fn derive(&mut self, var: Var, depth: u32) -> Option<Range> {
        if let Some(&extent) = self.axes.get(&var) {
            return Some(self.below(extent));
        }
        let counts = |fact| match fact {
            Fact::Counts { counter, from, to } if counter == var => Some((from, to)),
            _ => None,
        };
        if let Some((from, to)) = self.builder.facts().find_map(counts) {
            // The body runs once even if the range is empty.
            let (from, to) = (self.of(from, depth), self.of(to, depth));
            let last = self.symbols.sizes.apply_constant(Operator::Sub, to.most?, 1);
            let most = self.both_bounds(Operator::Max, from.most, Some(last));
            return Some(Range { least: from.least, most, holds: self.all(&[from.holds, to.holds]) });
        }
        match self.builder.definition(var) {
            None => self.builder.alternatives(var).map(|[a, b]| self.union(a, b, depth)),
            Some(&Op::Select(_, a, b)) => Some(self.union(a, b, depth)),
            Some(Op::Const(_)) => Some(self.constants(self.constant(var)?, self.constant(var)?)),
            Some(&Op::Size(size)) => Some(self.only(size)),
            Some(op) if let Some(size) = self.symbols.size_loaded_by(op) => Some(self.only(size)),
            Some(&Op::Cast(flag)) if self.builder.ty(flag) == Scalar::Bool => Some(self.constants(0, 1)),
            Some(&Op::Cast(a)) if self.builder.ty(a).is_integer() => {
                let range = self.of(a, depth);
                range.least.and(range.most).map(|_| range)
            }
            Some(Op::Lookup(table, _)) => {
                let entries = || table.iter().map(|&bits| self.builder.ty(var).extend(bits));
                let (least, most) = (entries().min()?, entries().max()?);
                let is_exact = -LARGEST < least && most < LARGEST && (least >= 0 || self.builder.ty(var).is_signed());
                is_exact.then(|| self.constants(least, most))
            }
            Some(&Op::Unary(Unary::Neg, a)) => {
                let (zero, a) = (self.constants(0, 0), self.of(a, depth));
                self.binary(Binary::Sub, zero, a)
            }
            Some(&Op::Quotient(a, divisor)) => {
                let a = self.of(a, depth);
                let [least, most] =
                    [a.least, a.most].map(|end| Some(self.symbols.sizes.apply(Operator::Div, end?, divisor)));
                Some(Range { least, most, ..a })
            }
            Some(&Op::Binary(Binary::Sub, a, b)) if let Some(divisor) = self.divisor_of_remainder(a, b) => {
                Some(self.below(divisor))
            }
            Some(&Op::Binary(binary, a, b)) => {
                let (a, b) = (self.of(a, depth), self.of(b, depth));
                self.binary(binary, a, b)
            }
            Some(_) => None,
        }
    }

    /// The divisor, if `a - b` is `a - a / divisor * divisor`.
    fn divisor_of_remainder(&self, a: Var, b: Var) -> Option<SizeId> {
        let &Op::Binary(Binary::Mul, x, y) = self.builder.definition(b)? else { return None };
        [(x, y), (y, x)].into_iter().find_map(|(quotient, factor)| {
            let &Op::Quotient(dividend, divisor) = self.builder.definition(quotient)? else { return None };
            let is_divisor = Polynomial::of(self.builder, &self.symbols.sizes, factor)
                == Polynomial::size(&self.symbols.sizes, divisor);
            (dividend == a && is_divisor).then_some(divisor)
        })
    }

    fn binary(&mut self, binary: Binary, a: Range, b: Range) -> Option<Range> {
        let (zero, apply) =
            (self.symbols.sizes.constant(0), |this: &mut Self, op, a, b| Some(this.symbols.sizes.apply(op, a, b)));
        let constant = |this: &Self, range: Range| this.symbols.sizes.as_constant(range.only()?);
        let (a, b, least, most) = match binary {
            Binary::Add => {
                (a, b, apply(self, Operator::Add, a.least?, b.least?), apply(self, Operator::Add, a.most?, b.most?))
            }
            Binary::Sub => {
                (a, b, apply(self, Operator::Sub, a.least?, b.most?), apply(self, Operator::Sub, a.most?, b.least?))
            }
            Binary::Min => (
                a,
                b,
                self.both_bounds(Operator::Min, a.least, b.least),
                self.either_bound(Operator::Min, a.most, b.most),
            ),
            Binary::Max => (
                a,
                b,
                self.either_bound(Operator::Max, a.least, b.least),
                self.both_bounds(Operator::Max, a.most, b.most),
            ),
            Binary::Shl | Binary::Shr => {
                let factor = 1 << constant(self, b).filter(|count| (0..31).contains(count))?;
                let by = self.constants(factor, factor);
                return self.binary(
                    if binary == Binary::Shl { Binary::Mul } else { Binary::Div },
                    a,
                    Range { holds: b.holds, ..by },
                );
            }
            Binary::Mul => {
                let factor = constant(self, b);
                let (a, b) = if factor.is_some() { (a, b) } else { (self.at_least(a, 0)?, self.at_least(b, 0)?) };
                let (low, high) = (
                    apply(self, Operator::SaturatingMul, a.least?, b.least?)?,
                    apply(self, Operator::SaturatingMul, a.most?, b.most?)?,
                );
                let (least, most) = if factor.is_some_and(|factor| factor < 0) { (high, low) } else { (low, high) };
                let conditions = [a.holds, b.holds, self.is_small(least), self.is_small(most)];
                return Some(Range { least: Some(least), most: Some(most), holds: self.all(&conditions) });
            }
            Binary::Div => {
                let (a, b) = (self.at_least(a, 0)?, self.at_least(b, 1)?);
                (a, b, apply(self, Operator::Div, a.least?, b.most?), apply(self, Operator::Div, a.most?, b.least?))
            }
            Binary::Rem => {
                let (a, b) = (self.at_least(a, 0)?, self.at_least(b, 1)?);
                let last = self.symbols.sizes.apply_constant(Operator::Sub, b.most?, 1);
                (a, b, Some(zero), self.either_bound(Operator::Min, a.most, Some(last)))
            }
            Binary::And => {
                let mask = self.at_least(b, 0).or_else(|| self.at_least(a, 0))?;
                (mask, mask, Some(zero), mask.most)
            }
            _ => return None,
        };
        Some(Range { least, most, holds: self.all(&[a.holds, b.holds]) })
    }

    fn union(&mut self, a: Var, b: Var, depth: u32) -> Range {
        let (a, b) = (self.of(a, depth), self.of(b, depth));
        let least = self.both_bounds(Operator::Min, a.least, b.least);
        Range { least, most: self.both_bounds(Operator::Max, a.most, b.most), holds: self.all(&[a.holds, b.holds]) }
    }

    /// The same range, valid only if arithmetic in the type has not wrapped.
    fn within_type(&mut self, mut range: Range, ty: Scalar) -> Option<Range> {
        let values = 1i64 << (ty.bits() - u32::from(ty.is_signed())).min(62);
        if ty != Scalar::I64 && range.least.is_some() {
            range = self.at_least(range, if ty.is_signed() { -values } else { 0 })?;
        }
        if let Some(most) = range.most.filter(|_| ty.bits() < 64) {
            let fits = self.symbols.sizes.apply_constant(Operator::Less, most, values);
            range.holds = self.all(&[range.holds, fits]);
        }
        Some(range)
    }

    /// The same range, valid only if it starts at `least` or above, provided that is plausible.
    fn at_least(&mut self, range: Range, least: i64) -> Option<Range> {
        let before = self.symbols.sizes.constant(least - 1);
        let is_above = self.symbols.sizes.apply(Operator::Less, before, range.least?);
        self.is_plausible(is_above).then(|| Range { holds: self.all(&[range.holds, is_above]), ..range })
    }

    fn only(&mut self, size: SizeId) -> Range {
        Range { least: Some(size), most: Some(size), holds: self.is_small(size) }
    }

    fn below(&mut self, extent: SizeId) -> Range {
        let most = Some(self.symbols.sizes.apply_constant(Operator::Sub, extent, 1));
        Range { most, holds: self.is_small(extent), ..self.constants(0, 0) }
    }

    fn constants(&mut self, least: i64, most: i64) -> Range {
        let [least, most, holds] = [least, most, 1].map(|value| self.symbols.sizes.constant(value));
        Range { least: Some(least), most: Some(most), holds }
    }

    fn constant(&self, var: Var) -> Option<i64> {
        self.builder.as_integer(var).filter(|value| value.abs() < LARGEST.into()).map(|value| value as i64)
    }

    fn is_small(&mut self, size: SizeId) -> SizeId {
        let lowest = self.symbols.sizes.constant(-LARGEST);
        let sides = [
            self.symbols.sizes.apply(Operator::Less, lowest, size),
            self.symbols.sizes.apply_constant(Operator::Less, size, LARGEST),
        ];
        self.all(&sides)
    }

    fn both_bounds(&mut self, operator: Operator, a: Option<SizeId>, b: Option<SizeId>) -> Option<SizeId> {
        Some(self.symbols.sizes.apply(operator, a?, b?))
    }

    fn either_bound(&mut self, operator: Operator, a: Option<SizeId>, b: Option<SizeId>) -> Option<SizeId> {
        self.both_bounds(operator, a, b).or(a).or(b)
    }

    fn all(&mut self, conditions: &[SizeId]) -> SizeId {
        self.symbols.sizes.all(conditions.iter().copied())
    }
}
