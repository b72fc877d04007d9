//! Integers of several `u64` words, the least significant first, on which decimals are built.

use gc_ir::{Binary, Compare, Scalar, Var};

use super::Coder;

impl Coder<'_, '_> {
    fn word(&mut self, value: u64) -> Var {
        self.ir.constant(Scalar::U64, value)
    }

    pub(super) fn words(&mut self, value: u128) -> Vec<Var> {
        vec![self.word(value as u64), self.word((value >> 64) as u64)]
    }

    /// The sum, which wraps at the length of `a`. `b` may be shorter.
    pub fn add_words(&mut self, a: &[Var], b: &[Var]) -> Vec<Var> {
        let zero = self.word(0);
        let mut carry = zero;
        let word = |(&a, &b): (&Var, &Var)| {
            let sum = self.add(a, b);
            let total = self.add(sum, carry);
            let wraps = [(sum, a), (total, sum)].map(|(after, before)| self.ir.compare(Compare::Less, after, before));
            let wraps = self.or(wraps[0], wraps[1]);
            carry = self.ir.cast(wraps, Scalar::U64);
            total
        };
        a.iter().zip(b.iter().chain(std::iter::repeat(&zero))).map(word).collect()
    }

    /// The two's complement if `condition` holds.
    pub(super) fn negate_words_if(&mut self, condition: Var, a: &[Var]) -> Vec<Var> {
        let (zero, one) = (self.word(0), self.ir.cast(condition, Scalar::U64));
        let mask = self.subtract(zero, one);
        let flipped: Vec<_> = a.iter().map(|&word| self.ir.binary(Binary::Xor, word, mask)).collect();
        self.add_words(&flipped, &[one])
    }

    /// The whole unsigned product.
    pub(super) fn multiply_words(&mut self, a: &[Var], b: &[Var]) -> Vec<Var> {
        let mut product = vec![self.word(0); a.len() + b.len()];
        for ((i, &a), (j, &b)) in itertools::iproduct!(a.iter().enumerate(), b.iter().enumerate()) {
            let halves = [Binary::Mul, Binary::MulHigh].map(|half| self.ir.binary(half, a, b));
            let sum = self.add_words(&product[i + j..], &halves);
            product.splice(i + j.., sum);
        }
        product
    }

    /// `len` words of `a` times 2^`count`, rounded down. The count is an `i64` of either sign.
    pub(super) fn shift_words(&mut self, a: &[Var], count: Var, len: usize) -> Vec<Var> {
        let zero = self.word(0);
        let word = |to: usize| {
            a.iter().enumerate().fold(zero, |word, (from, &part)| {
                // A shift by a negative count, or by 64 or more, gives 0.
                let left = self.offset(count, 64 * (from as i64 - to as i64));
                let right = self.ir.unary(gc_ir::Unary::Neg, left);
                let moved =
                    [(Binary::Shl, left), (Binary::Shr, right)].map(|(shift, by)| self.ir.binary(shift, part, by));
                let moved = self.or(moved[0], moved[1]);
                self.or(word, moved)
            })
        };
        (0..len).map(word).collect()
    }

    /// `a` over `base`^`power`, rounded down, and whether that is exact. It divides by constants of 32 bits.
    pub(super) fn divide_words(&mut self, a: &[Var], base: u32, power: u32) -> (Vec<Var>, Var) {
        let (mut quotient, mut is_exact, at_once) = (a.to_vec(), self.ir.boolean(true), u32::MAX.ilog(base));
        for done in (0..power).step_by(at_once as usize) {
            let (divisor, mut rest) = (i64::from(base.pow(at_once.min(power - done))), self.word(0));
            for word in quotient.iter_mut().rev() {
                let halves = [self.with(Binary::Shr, *word, 32), self.with(Binary::And, *word, u32::MAX.into())];
                let [high, low] = halves.map(|half| {
                    let dividend = self.join_halves(rest, half);
                    rest = self.with(Binary::Rem, dividend, divisor);
                    self.with(Binary::Div, dividend, divisor)
                });
                *word = self.join_halves(high, low);
            }
            let leaves_nothing = self.compare_with(Compare::Equal, rest, 0);
            is_exact = self.and(is_exact, leaves_nothing);
        }
        (quotient, is_exact)
    }

    fn join_halves(&mut self, high: Var, low: Var) -> Var {
        let high = self.with(Binary::Shl, high, 32);
        self.or(high, low)
    }

    /// Whether an unsigned integer of two words or more is no greater than `limit`.
    pub(super) fn words_at_most(&mut self, a: &[Var], limit: u128) -> Var {
        let mut limit = self.words(limit);
        limit.resize(a.len(), self.word(0));
        let [a, limit] = [a, &limit].map(|words| words.iter().rev().copied().collect::<Vec<_>>());
        self.ordered(Compare::LessOrEqual, &a, &limit)
    }
}
