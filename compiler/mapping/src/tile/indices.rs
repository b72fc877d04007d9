//! Simplifies a tile's index arithmetic. A tile lies wholly within the index space, so most comparisons of its indices
//! with a boundary fold to constants. And its vectors start at multiples of their length, so the items of one vector
//! share any other comparison or division, given that the sizes in it are such multiples too.

use gc_ir::*;

use super::{Tile, Value};

/// An index is compared by subtraction only if its sizes and its coefficients are within these, so that nothing wraps.
const LARGEST_SIZE: i64 = 1 << 40;
const LARGEST_COEFFICIENT: i64 = 1 << 16;

/// `step` times a variable lies from 0 to `most`.
pub struct Range {
    pub step: i64,
    pub most: Polynomial,
}

impl Tile<'_> {
    /// `range.step` times a variable that counts from 0.
    pub(super) fn counter(&mut self, var: Var, range: Range) -> Polynomial {
        let Value::Index(count) = self.value(var) else { unreachable!("a counter is an `i64`") };
        let index = &count * &Polynomial::constant(range.step);
        self.ranges.insert(var, range);
        index
    }

    /// The result of an operation on indices, unless it is left to the kernel.
    pub(super) fn index_op(&mut self, item: usize, ty: Scalar, op: &Op) -> Option<Value> {
        if let Op::Select(condition, a, b) = *op {
            let condition = self.var(item, condition);
            return Some(self.get(item, if self.builder.as_constant(condition)? == 0 { b } else { a }).clone());
        }
        let widened = match *op {
            Op::Cast(narrow) if ty == Scalar::I64 => self.source.definition(narrow),
            _ => Some(op),
        };
        if let Some(size) = widened.filter(|_| ty == Scalar::I64).and_then(|op| self.symbols.size_loaded_by(op)) {
            return Some(Value::Index(Polynomial::size(&self.symbols.sizes, size)));
        }
        if op.operands().iter().any(|&operand| self.source.types[operand] != Scalar::I64) {
            return None;
        }
        let operands: Vec<_> = op.operands().into_iter().map(|operand| self.index(item, operand)).collect();
        let index = match (op, &operands[..]) {
            (&Op::Compare(compare, ..), [a, b]) => return self.compare(compare, a, b).map(Value::Other),
            (&Op::InRange(_, extent), [index]) => return self.in_range(index, extent).map(Value::Other),
            (&Op::Quotient(_, divisor), [index]) => self.quotient(index, divisor),
            (&Op::Binary(binary, ..), [a, b]) if let Some(size) = self.on_host(binary, a, b) => size,
            (&Op::Binary(binary @ (Binary::Min | Binary::Max), ..), [a, b]) => {
                let (least, most) = self.bounds(a, b)?;
                let is_first_less = if most.is_some_and(|most| most <= 0) {
                    true
                } else {
                    least.filter(|&least| least >= 0).map(|_| false)?
                };
                if is_first_less == (binary == Binary::Min) { a } else { b }.clone()
            }
            (Op::Binary(Binary::Shl, ..), [a, count]) => a * &Polynomial::constant(1 << small_count(count)?),
            (Op::Binary(Binary::Shr, ..), [a, count]) => self.shifted(a, small_count(count)?),
            (Op::Binary(Binary::And, ..), [a, mask]) => {
                let count = exact_log(mask.as_constant()?.checked_add(1)?)?;
                a - &(&self.shifted(a, count) * &Polynomial::constant(1 << count))
            }
            _ if ty == Scalar::I64 => Polynomial::of_op(&self.symbols.sizes, op, |var| self.index(item, var))?,
            _ => return None,
        };
        Some(Value::Index(index))
    }

    /// An operation that is no polynomial, left to the host if both operands are sizes.
    fn on_host(&mut self, binary: Binary, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        let operator = match binary {
            Binary::Div => Operator::Div,
            Binary::Rem => Operator::Rem,
            Binary::Min => Operator::Min,
            Binary::Max => Operator::Max,
            _ => return None,
        };
        let sizes = &mut self.symbols.sizes;
        let (a, b) = (a.as_size(sizes)?, b.as_size(sizes)?);
        let size = sizes.apply(operator, a, b);
        Some(Polynomial::size(sizes, size))
    }

    /// Whether an index is a small sum of counters and sizes. The kernel then relies on those sizes being small.
    pub(super) fn is_small(&mut self, index: &Polynomial) -> bool {
        let is_small = |(monomial, coefficient): (&Monomial, i64)| match (&monomial.vars[..], &monomial.sizes[..]) {
            ([], []) => coefficient.unsigned_abs() < LARGEST_SIZE as u64,
            ([var], []) if !self.ranges.contains_key(var) => false,
            ([_], []) | ([], [_]) => coefficient.unsigned_abs() < LARGEST_COEFFICIENT as u64,
            _ => false,
        };
        if !index.terms().all(is_small) {
            return false;
        }
        if self.mapping.has_tail {
            // Nothing else limits the counters of such a tile.
            let ends: Vec<_> =
                index.vars().filter_map(|var| self.ranges[&var].most.as_size(&mut self.symbols.sizes)).collect();
            ends.into_iter().for_each(|end| self.assume(Operator::Less, end, LARGEST_SIZE));
        }
        for &size in index.terms().flat_map(|(monomial, _)| &monomial.sizes) {
            self.assume(Operator::Less, size, LARGEST_SIZE);
            self.assume_at_least(size, -LARGEST_SIZE);
        }
        true
    }

    /// The least and the greatest value of `a - b`, each if it is a constant. `None` if the difference might wrap.
    fn bounds(&mut self, a: &Polynomial, b: &Polynomial) -> Option<(Option<i64>, Option<i64>)> {
        (self.is_small(a) && self.is_small(b)).then_some(())?;
        let difference = a - b;
        let end = |sign: i64| {
            let term =
                |(monomial, coefficient): (&Monomial, i64)| match monomial.vars.first().map(|var| &self.ranges[var]) {
                    None => Some(Polynomial::from_iter([(monomial.clone(), coefficient)])),
                    Some(_) if coefficient.signum() != sign => Some(Polynomial::default()),
                    Some(Range { step, most }) => {
                        (coefficient % step == 0).then(|| most * &Polynomial::constant(coefficient / step))
                    }
                };
            difference.terms().try_fold(Polynomial::default(), |sum, own| Some(&sum + &term(own)?))?.as_constant()
        };
        Some((end(-1), end(1)))
    }

    pub(super) fn compare(&mut self, compare: Compare, a: &Polynomial, b: &Polynomial) -> Option<Var> {
        let ((least, most), difference) = (self.bounds(a, b)?, a - b);
        let (least, most) = (least.unwrap_or(i64::MIN), most.unwrap_or(i64::MAX));
        let (compare, offset) = match compare {
            Compare::Less if most < 0 || least >= 0 => return Some(self.builder.boolean(most < 0)),
            Compare::LessOrEqual if most <= 0 || least > 0 => return Some(self.builder.boolean(most <= 0)),
            Compare::Less => (Compare::Less, self.rounded_down(&difference).offset()),
            Compare::LessOrEqual => {
                (Compare::Less, self.rounded_down(&(&difference - &Polynomial::constant(1))).offset())
            }
            _ if least > 0 || most < 0 || self.rounded_down(&difference) != difference => {
                return Some(self.builder.boolean(compare == Compare::NotEqual));
            }
            _ => (compare, difference.offset()),
        };
        let (base, limit) = (self.emit(&Value::Index(difference.with_offset(0))), self.builder.int(-offset));
        Some(self.builder.compare(compare, base, limit))
    }

    fn in_range(&mut self, index: &Polynomial, extent: SizeId) -> Option<Var> {
        let extent = Polynomial::size(&self.symbols.sizes, extent);
        let sides = [
            self.compare(Compare::LessOrEqual, &Polynomial::default(), index)?,
            self.compare(Compare::Less, index, &extent)?,
        ];
        Some(self.builder.binary(Binary::And, sides[0], sides[1]))
    }

    /// The largest power of two that an index, without its offset, can be taken to be a multiple of.
    pub(super) fn alignment(&self, index: &Polynomial) -> i64 {
        let term = |(monomial, coefficient): (&Monomial, i64)| {
            let known = 1 << coefficient.trailing_zeros().min(30);
            if monomial.sizes.is_empty() { known } else { known.max(self.mapping.vector() as i64) }
        };
        let base = index.with_offset(0);
        base.terms().map(term).min().unwrap_or(1 << 30)
    }

    /// Makes the kernel rely on an index, without its offset, being a multiple of at most its [`Self::alignment`].
    pub(super) fn assume_aligned(&mut self, index: &Polynomial, alignment: i64) {
        for (monomial, coefficient) in index.terms().filter(|(monomial, _)| !monomial.sizes.is_empty()) {
            let factor = Polynomial::from_iter([(Monomial { vars: Vec::new(), ..monomial.clone() }, coefficient)]);
            let factor = factor.as_size(&mut self.symbols.sizes).expect("it has no variables");
            self.assume_multiple(factor, alignment);
        }
    }

    /// Rounds the index down to a multiple of its alignment, capped at `most`, which changes only its constant term.
    /// Gives the result and that alignment.
    fn rounded_to(&mut self, index: &Polynomial, most: i64) -> (Polynomial, i64) {
        // Only the items of a vector can come to share an index by this, and it may add a condition on the sizes.
        let is_in_vector = index.vars().any(|var| self.ranges.get(&var).is_none_or(|range| range.step > 1));
        let alignment = if is_in_vector { self.alignment(index).min(most) } else { 1 };
        self.assume_aligned(index, alignment);
        (index.with_offset(index.offset() & -alignment), alignment)
    }

    fn rounded_down(&mut self, index: &Polynomial) -> Polynomial {
        self.rounded_to(index, i64::MAX).0
    }

    /// An arithmetic shift to the right.
    fn shifted(&mut self, index: &Polynomial, count: u32) -> Polynomial {
        let divisor = 1 << count;
        let is_exact = |(_, coefficient): (&Monomial, i64)| coefficient % divisor == 0;
        if index.with_offset(0).terms().all(is_exact) && self.is_small(index) {
            return index.terms().map(|(monomial, coefficient)| (monomial.clone(), coefficient >> count)).collect();
        }
        let rounded = Value::Index(self.rounded_to(index, divisor).0);
        let (rounded, count) = (self.emit(&rounded), self.builder.int(count.into()));
        Polynomial::var(self.builder.binary(Binary::Shr, rounded, count))
    }

    fn quotient(&mut self, index: &Polynomial, divisor: SizeId) -> Polynomial {
        let constant = self.symbols.sizes.as_constant(divisor);
        if let Some(count) = constant.and_then(exact_log) {
            return self.shifted(index, count);
        }
        if let Some((index, divisor @ 1..)) = index.as_constant().zip(constant) {
            return Polynomial::constant(index / divisor);
        }
        // For a periodic index such as `(i + 1) % n`, the bounds often prove that the quotient is 0 or 1.
        let whole = Polynomial::size(&self.symbols.sizes, divisor);
        for quotient in [0, 1] {
            let [from, to] = [quotient, quotient + 1].map(|times| &whole * &Polynomial::constant(times));
            let is_above = quotient == 0 || self.bounds(index, &from).is_some_and(|(least, _)| least >= Some(0));
            if is_above && self.bounds(index, &to).is_some_and(|(_, most)| most.is_some_and(|most| most < 0)) {
                return Polynomial::constant(quotient);
            }
        }
        let most = constant.map_or(self.mapping.vector() as i64, |divisor| 1 << divisor.trailing_zeros().min(30));
        let (rounded, alignment) = self.rounded_to(index, most);
        self.assume_multiple(divisor, alignment);
        let dividend = self.emit(&Value::Index(rounded));
        Polynomial::var(self.builder.op(Scalar::I64, Op::Quotient(dividend, divisor)))
    }
}

fn small_count(count: &Polynomial) -> Option<u32> {
    count.as_constant().filter(|count| (0..31).contains(count)).map(|count| count as u32)
}

fn exact_log(value: i64) -> Option<u32> {
    value.checked_ilog2().filter(|&count| count < 31 && value == 1 << count)
}
