//! The arithmetic of decimals. One has the leaves `[high, low]`, both signed, and its unscaled value is `high` · 2^64 +
//! `low`.
//!
//! What is known to fit an `i64` is computed in `low` alone, and only what could pass 38 digits is checked. The costly
//! operations on wide values first test whether `high` is 0, as it nearly always is.

use gc_ir::{Binary, Compare, Op, Scalar, Unary, Var};
use gc_plan::decimal::{MOST_DIGITS, largest, split};

use super::Coder;
use crate::analysis::ranges::ValueRange;
use crate::emit::text;

const LARGEST: i128 = largest(MOST_DIGITS);
const DECIMALS: ValueRange = ValueRange::between(-LARGEST, LARGEST);
const TOO_LONG: &str = "a decimal has overflowed: the result has more than 38 digits";

fn power_of_ten(power: u8) -> i128 {
    10i128.pow(power.into())
}

impl Coder<'_, '_> {
    pub(super) fn decimal(&mut self, unscaled: i128) -> Vec<Var> {
        split(unscaled).map(|leaf| self.ir.int(leaf)).into()
    }

    /// The range of the unscaled value.
    pub fn decimal_range(&mut self, a: &[Var]) -> ValueRange {
        let range = self.unchecked_range(a);
        // The factor 10^38 is the one constant that is no decimal.
        if range.constant().is_some() { range } else { range.and(DECIMALS) }
    }

    fn unchecked_range(&mut self, a: &[Var]) -> ValueRange {
        let (high, low) = (self.known(a[0]), self.known(a[1]));
        high.combine(low, |high, low| (high << 64).saturating_add(low))
    }

    fn narrow(&mut self, low: Var) -> Vec<Var> {
        vec![self.ir.int(0), low]
    }

    /// Whether all the decimals fit an `i64`.
    fn are_narrow(&mut self, decimals: &[&[Var]]) -> Var {
        let tests: Vec<_> = decimals.iter().map(|a| self.compare_with(Compare::Equal, a[0], 0)).collect();
        self.all(&tests)
    }

    /// Whether `a`, which is known to lie in `range`, is one of the `allowed`.
    fn is_among(&mut self, a: &[Var], range: ValueRange, allowed: ValueRange) -> Var {
        let (least, most, mut tests) = (self.decimal(allowed.least), self.decimal(allowed.most), Vec::new());
        tests.extend((range.least < allowed.least).then(|| self.ordered(Compare::LessOrEqual, &least, a)));
        tests.extend((range.most > allowed.most).then(|| self.ordered(Compare::LessOrEqual, a, &most)));
        self.all(&tests)
    }

    /// -1 for a negative `i64`, and else 0.
    fn sign_word(&mut self, a: Var) -> Var {
        self.with(Binary::Shr, a, 63)
    }

    /// `Add` or `Sub`, checked.
    pub fn add_decimals(&mut self, binary: Binary, a: &[Var], b: &[Var]) -> Vec<Var> {
        let operation = if binary == Binary::Add { i128::saturating_add } else { i128::saturating_sub };
        let range = self.decimal_range(a).combine(self.decimal_range(b), operation);
        let low = self.ir.binary(binary, a[1], b[1]);
        if range.lies_within(ValueRange::any(Scalar::I64)) {
            return self.narrow(low);
        }
        let [x, y, sum] = [a[1], b[1], low].map(|leaf| self.ir.cast(leaf, Scalar::U64));
        let (less, more) = if binary == Binary::Add { (sum, x) } else { (x, y) };
        let wraps = self.ir.compare(Compare::Less, less, more);
        let (wraps, first, second) = (self.as_i64(wraps), self.upper_word(a), self.upper_word(b));
        let upper = self.ir.binary(binary, first, second);
        let upper = self.ir.binary(binary, upper, wraps);
        // Past 2^127 this wraps, but only to another value that is too large.
        let result = self.with_upper_word(upper, low);
        let fits = self.is_among(&result, range, DECIMALS);
        self.or_fail(fits, [text(TOO_LONG)], &[], |_| result)
    }

    /// The upper `i64` of the two's complement.
    fn upper_word(&mut self, a: &[Var]) -> Var {
        let sign = self.sign_word(a[1]);
        self.add(a[0], sign)
    }

    fn with_upper_word(&mut self, upper: Var, low: Var) -> Vec<Var> {
        let sign = self.sign_word(low);
        vec![self.subtract(upper, sign), low]
    }

    /// The two's complement, in `len` words: 2 or more.
    pub fn decimal_words(&mut self, a: &[Var], len: usize) -> Vec<Var> {
        let upper = self.upper_word(a);
        let mut words = vec![a[1], upper];
        words.resize(len, self.sign_word(upper));
        words.into_iter().map(|word| self.ir.cast(word, Scalar::U64)).collect()
    }

    /// The inverse of `decimal_words`, checked.
    pub fn decimal_of_words(&mut self, words: &[Var]) -> Vec<Var> {
        let (is_negative, size) = self.sign_and_size_of(words);
        self.checked(is_negative, &size)
    }

    fn sign_and_size_of(&mut self, words: &[Var]) -> (Var, Vec<Var>) {
        let top = self.as_i64(words[words.len() - 1]);
        let is_negative = self.compare_with(Compare::Less, top, 0);
        (is_negative, self.negate_words_if(is_negative, words))
    }

    /// Whether it is negative, and its absolute value in two words.
    fn sign_and_size(&mut self, a: &[Var]) -> (Var, Vec<Var>) {
        let words = self.decimal_words(a, 2);
        self.sign_and_size_of(&words)
    }

    /// The decimal with this sign and absolute value.
    fn signed(&mut self, is_negative: Var, size: &[Var]) -> Vec<Var> {
        let words = self.negate_words_if(is_negative, &size[..2]);
        let (upper, low) = (self.as_i64(words[1]), self.as_i64(words[0]));
        self.with_upper_word(upper, low)
    }

    /// As `signed`, but it fails past 38 digits.
    fn checked(&mut self, is_negative: Var, size: &[Var]) -> Vec<Var> {
        let fits = self.words_at_most(size, LARGEST as u128);
        self.or_fail(fits, [text(TOO_LONG)], &[], |coder| coder.signed(is_negative, size))
    }

    pub(super) fn multiply_decimals(&mut self, a: &[Var], b: &[Var]) -> Vec<Var> {
        let range = self.decimal_range(a).combine(self.decimal_range(b), i128::saturating_mul);
        let low = self.ir.binary(Binary::Mul, a[1], b[1]);
        if range.lies_within(ValueRange::any(Scalar::I64)) {
            return self.narrow(low);
        }
        // No product of two `i64`s has more than 38 digits.
        let of_narrow = |coder: &mut Self| {
            let upper = coder.ir.binary(Binary::MulHigh, a[1], b[1]);
            coder.with_upper_word(upper, low)
        };
        let of_wide = |coder: &mut Self| {
            let [(a_is_negative, a), (b_is_negative, b)] = [a, b].map(|factor| coder.sign_and_size(factor));
            let (is_negative, size) =
                (coder.ir.binary(Binary::Xor, a_is_negative, b_is_negative), coder.multiply_words(&a, &b));
            if range.lies_within(DECIMALS) {
                coder.signed(is_negative, &size)
            } else {
                coder.checked(is_negative, &size)
            }
        };
        let are_narrow = self.are_narrow(&[a, b]);
        self.choose(are_narrow, of_narrow, of_wide)
    }

    /// As [`BinaryOp::Div`](gc_frontend::checked::BinaryOp::Div) defines it. Each operand comes with its scale.
    pub(super) fn divide_decimals(&mut self, a: (&[Var], u8), b: (&[Var], u8)) -> Var {
        let [a, b] = [(a, b.1), (b, a.1)].map(|((leaves, scale), other)| {
            let unscaled = self.decimal_to_float(leaves, 0, Scalar::F64);
            let factor = self.double(power_of_ten(other.saturating_sub(scale)) as f64);
            self.ir.binary(Binary::Mul, unscaled, factor)
        });
        self.ir.binary(Binary::Div, a, b)
    }

    fn double(&mut self, value: f64) -> Var {
        self.ir.constant(Scalar::F64, value.to_bits())
    }

    pub(super) fn negate_decimal(&mut self, a: &[Var]) -> Vec<Var> {
        let zero = self.decimal(0);
        self.add_decimals(Binary::Sub, &zero, a)
    }

    pub(super) fn abs_of_decimal(&mut self, a: &[Var]) -> Vec<Var> {
        let zero = self.decimal(0);
        let is_negative = self.ordered(Compare::Less, a, &zero);
        self.choose(is_negative, |coder| coder.negate_decimal(a), |_| a.to_vec())
    }

    pub(super) fn sign_of_decimal(&mut self, a: &[Var], scale: u8) -> Vec<Var> {
        let is_narrow = self.are_narrow(&[a]);
        let deciding = self.select(is_narrow, a[1], a[0]);
        let sign = self.sign(deciding);
        let sign = self.narrow(sign);
        self.rescale(&sign, 0, scale)
    }

    /// Changes a decimal's scale. Halves round away from zero.
    pub(super) fn rescale(&mut self, a: &[Var], from: u8, to: u8) -> Vec<Var> {
        if to < from {
            return self.drop_digits(a, from - to, true);
        }
        let factor = self.decimal(power_of_ten(to - from));
        if to == from { a.to_vec() } else { self.multiply_decimals(a, &factor) }
    }

    /// Divides by 10^`digits`, and rounds halves away from zero or else truncates.
    fn drop_digits(&mut self, a: &[Var], digits: u8, rounds: bool) -> Vec<Var> {
        let divisor = power_of_ten(digits);
        let half = if rounds { divisor / 2 } else { 0 };
        let of_wide = |coder: &mut Self| {
            let ((is_negative, size), half) = (coder.sign_and_size(a), coder.words(half as u128));
            let raised = coder.add_words(&size, &half);
            let (size, _) = coder.divide_words(&raised, 10, digits.into());
            coder.signed(is_negative, &size)
        };
        let Ok(divisor) = i64::try_from(divisor) else { return of_wide(self) };
        let of_narrow = |coder: &mut Self| {
            let mut quotient = coder.with(Binary::Div, a[1], divisor);
            if rounds {
                let rest = coder.with(Binary::Rem, a[1], divisor);
                let step = coder.with(Binary::Div, rest, half as i64);
                quotient = coder.add(quotient, step);
            }
            coder.narrow(quotient)
        };
        let is_narrow = self.are_narrow(&[a]);
        self.choose(is_narrow, of_narrow, of_wide)
    }

    pub fn integer_to_decimal(&mut self, a: Var, scale: u8) -> Vec<Var> {
        let fits = self.known(a).lies_within(ValueRange::any(Scalar::I64));
        let high = if fits { self.ir.int(0) } else { self.with(Binary::Shr, a, 63) };
        let whole = [high, a].map(|leaf| self.as_i64(leaf));
        self.rescale(&whole, 0, scale)
    }

    pub(super) fn decimal_to_integer(&mut self, a: &[Var], scale: u8, to: Scalar) -> Var {
        let whole = if scale == 0 { a.to_vec() } else { self.drop_digits(a, scale, false) };
        let range = self.decimal_range(&whole);
        let fits = self.is_among(&whole, range, ValueRange::any(to));
        let message = [text(format!("a decimal does not fit `{to}`"))];
        self.or_fail(fits, message, &[], |coder| vec![coder.ir.cast(whole[1], to)])[0]
    }

    /// Rounds the exact value once.
    pub fn decimal_to_float(&mut self, a: &[Var], scale: u8, to: Scalar) -> Var {
        // A quotient of two exact `f64`s is rounded once. With few digits it cannot become a narrower float's tie.
        let short = match (scale, to) {
            (0, _) => ValueRange::any(Scalar::I64),
            (..=11, _) | (..=22, Scalar::F64) => ValueRange::between(-(1 << 52), 1 << 52),
            _ => return self.long_to_float(a, scale, to),
        };
        let of_short = |coder: &mut Self| {
            let (unscaled, divisor) = (coder.ir.cast(a[1], Scalar::F64), coder.double(power_of_ten(scale) as f64));
            let value = if scale == 0 { a[1] } else { coder.ir.binary(Binary::Div, unscaled, divisor) };
            vec![coder.ir.cast(value, to)]
        };
        let range = self.decimal_range(a);
        let is_short = self.is_among(a, range, short);
        self.choose(is_short, of_short, |coder| vec![coder.long_to_float(a, scale, to)])[0]
    }

    /// Divides by 5^scale to more bits than `to` has, and sets the last of them if any were lost.
    fn long_to_float(&mut self, a: &[Var], scale: u8, to: Scalar) -> Var {
        let (is_negative, size) = self.sign_and_size(a);
        let [low_zeros, high_zeros] = [0, 1].map(|word| self.ir.unary(Unary::LeadingZeros, size[word]));
        let (is_small, all_zeros) = (self.compare_with(Compare::Equal, size[1], 0), self.offset(low_zeros, 64));
        let zeros = self.select(is_small, all_zeros, high_zeros);
        let zeros = self.as_i64(zeros);
        let raise = self.offset(zeros, 64);
        let raised = self.shift_words(&size, raise, 3);
        let (quotient, divides) = self.divide_words(&raised, 5, scale.into());

        let (bits, kept) = (192 - i64::from(5u128.pow(scale.into()).ilog2()), if to == Scalar::F64 { 63 } else { 53 });
        let [down, up] = [kept - bits, bits - kept].map(|count| self.ir.int(count));
        let top = self.shift_words(&quotient, down, 1);
        let restored = self.shift_words(&top, up, 3);
        let keeps_all = self.equal(&restored, &quotient);
        let is_exact = self.and(divides, keeps_all);
        let odd = self.with(Binary::Or, top[0], 1);
        let top = self.select(is_exact, top[0], odd);

        let biased = self.ir.int(1023 + bits - kept - i64::from(scale));
        let exponent = self.subtract(biased, raise);
        let power = self.with(Binary::Shl, exponent, 52);
        let (top, power) = (self.ir.cast(top, Scalar::F64), self.ir.op(Scalar::F64, Op::Bitcast(power)));
        let size = self.ir.binary(Binary::Mul, top, power);
        let negated = self.ir.unary(Unary::Neg, size);
        let value = self.select(is_negative, negated, size);
        self.ir.cast(value, to)
    }

    /// Rounds the exact value, halves away from zero.
    pub(super) fn float_to_decimal(&mut self, a: Var, scale: u8) -> Vec<Var> {
        let a = self.ir.cast(a, Scalar::F64);
        let (absolute, zero) = (self.ir.unary(Unary::Abs, a), self.double(0.0));
        let bits = self.ir.op(Scalar::I64, Op::Bitcast(absolute));
        // A subnormal is taken to have the leading 1 too, and is still 0 at any scale.
        let (exponent, fraction) = (self.with(Binary::Shr, bits, 52), self.with(Binary::And, bits, (1 << 52) - 1));
        let mantissa = self.with(Binary::Or, fraction, 1 << 52);
        let (mantissa, factor) = (self.ir.cast(mantissa, Scalar::U64), self.words(power_of_ten(scale) as u128));
        let (product, count) = (self.multiply_words(&[mantissa], &factor), self.offset(exponent, -1074));
        let (twice, one, minus_one) = (self.shift_words(&product, count, 2), self.words(1), self.ir.int(-1));
        let raised = self.add_words(&twice, &one);
        let size = self.shift_words(&raised, minus_one, 2);

        let two_words = self.double(1.5 * power_of_ten(MOST_DIGITS - scale) as f64);
        let tests = [self.ir.compare(Compare::Less, absolute, two_words), self.words_at_most(&size, LARGEST as u128)];
        let (fits, is_negative) = (self.all(&tests), self.ir.compare(Compare::Less, a, zero));
        let message =
            [text(format!("a float does not fit `decimal({scale})`, which holds numbers of up to 38 digits"))];
        self.or_fail(fits, message, &[], |coder| coder.signed(is_negative, &size))
    }
}
