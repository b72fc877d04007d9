//! Comparing, hashing and searching strings.
//!
//! A string's leaves are `[entry, skip, cut]`: an entry of the run's text, and the bytes left out at its start and end.
//! Loops go through the text eight bytes at a time. They may read bytes past a string's end, which then decide nothing.

use gc_ir::{Binary, Compare, Op, Scalar, Unary, Var};
use gc_plan::heap;

use super::Coder;

/// The lowest and the highest bit of each byte.
pub(super) const ONES: i64 = 0x0101_0101_0101_0101;
pub(super) const HIGHS: i64 = ONES << 7;

/// The `i64` positions of some bytes in the text, or in the heap that follows it.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    pub start: Var,
    pub end: Var,
}

impl Coder<'_, '_> {
    pub(super) fn string(&mut self, literal: &str) -> Vec<Var> {
        [self.lowering.entry_of(literal) as u64, 0, 0].map(|leaf| self.ir.constant(Scalar::U32, leaf)).into()
    }

    pub(super) fn bytes(&mut self, string: &[Var]) -> Bytes {
        let ([offsets, _], [entry, skip, cut]) =
            (self.lowering.text_arrays(), [0, 1, 2].map(|leaf| self.as_i64(string[leaf])));
        let in_text = |coder: &mut Self| {
            [entry, coder.offset(entry, 1)].map(|at| coder.ir.op(Scalar::I64, Op::Read(offsets, vec![at]))).into()
        };
        let whole = self.in_text_or_heap(entry, heap::FIRST_ENTRY.into(), in_text, Self::built_bytes);
        Bytes { start: self.add(whole[0], skip), end: self.subtract(whole[1], cut) }
    }

    pub(super) fn aligned_word(&mut self, index: Var) -> Var {
        let [_, words] = self.lowering.text_arrays();
        self.of_word(words, index)
    }

    /// The eight bytes from a position on, the first in the lowest bits.
    pub(super) fn word_at(&mut self, position: Var) -> Var {
        let (index, within) = (self.with(Binary::Shr, position, 3), self.with(Binary::And, position, 7));
        let [first, second] = [index, self.offset(index, 1)].map(|index| self.aligned_word(index));
        let (early, differences) = (self.first_bytes(within), self.ir.binary(Binary::Xor, first, second));
        let changes = self.and(differences, early);
        let mixed = self.ir.binary(Binary::Xor, first, changes);
        self.rotated(mixed, within)
    }

    pub(super) fn byte_at(&mut self, position: Var) -> Var {
        let index = self.with(Binary::Shr, position, 3);
        let word = self.aligned_word(index);
        self.byte_of(word, position)
    }

    /// The byte of a word at an index that counts modulo 8.
    fn byte_of(&mut self, word: Var, index: Var) -> Var {
        let rotated = self.rotated(word, index);
        self.ir.cast(rotated, Scalar::U8)
    }

    /// A word rotated so that the byte with this index, modulo 8, is the lowest.
    fn rotated(&mut self, word: Var, bytes: Var) -> Var {
        let bits = self.with(Binary::Mul, bytes, 8);
        self.ir.binary(Binary::RotateRight, word, bits)
    }

    /// The mask of a word's first `count` bytes, which is not negative.
    pub(super) fn first_bytes(&mut self, count: Var) -> Var {
        let (all, bits) = (self.ir.constant(Scalar::U64, u64::MAX), self.with(Binary::Mul, count, 8));
        let later = self.ir.binary(Binary::Shl, all, bits);
        self.not(later)
    }

    /// How many bytes of a word come before the first that is not 0, as an `i64`.
    pub(super) fn zero_bytes(&mut self, word: Var) -> Var {
        let bits = self.ir.unary(Unary::TrailingZeros, word);
        let bytes = self.with(Binary::Shr, bits, 3);
        self.as_i64(bytes)
    }

    /// The bytes of the character that starts with this one, as an `i64`.
    pub(super) fn width(&mut self, first: Var) -> Var {
        let flipped = self.not(first);
        let ones = self.ir.unary(Unary::LeadingZeros, flipped);
        let width = self.with(Binary::Max, ones, 1);
        self.as_i64(width)
    }

    /// Folds the words of some bytes, the last of them padded with zeros. Even no bytes make one word.
    pub(super) fn fold_words(&mut self, bytes: Bytes, init: Var, step: impl FnOnce(&mut Self, Var, Var) -> Var) -> Var {
        let round = |coder: &mut Self, [position, total]: [Var; 2]| {
            let (word, left) = (coder.word_at(position), coder.subtract(bytes.end, position));
            let mask = coder.first_bytes(left);
            let word = coder.and(word, mask);
            let next = coder.offset(position, 8);
            (coder.ir.compare(Compare::Less, next, bytes.end), [next, step(coder, total, word)])
        };
        self.iterate([bytes.start, init], round)[1]
    }

    /// The `u64` hash of a string's bytes.
    pub fn hash_string(&mut self, string: &[Var]) -> Var {
        let bytes = self.bytes(string);
        let len = self.subtract(bytes.end, bytes.start);
        let (len, zero) = (self.ir.cast(len, Scalar::U64), self.ir.constant(Scalar::U64, 0));
        let init = self.mix(zero, len);
        self.fold_words(bytes, init, Self::mix)
    }

    /// Mixes another `u64` into a hash.
    pub fn mix(&mut self, hash: Var, word: Var) -> Var {
        let both = self.ir.binary(Binary::Xor, hash, word);
        let spread = self.with(Binary::Mul, both, 0x9e37_79b9_7f4a_7c15_u64 as i64);
        let high = self.with(Binary::Shr, spread, 32);
        self.ir.binary(Binary::Xor, spread, high)
    }

    /// It reads the bytes only of strings that have one length.
    pub fn equal_strings(&mut self, a: &[Var], b: &[Var]) -> Var {
        if let Some(is_equal) = self.searched_for(a, b).or_else(|| self.searched_for(b, a)) {
            return is_equal;
        }
        let is_empty = [a, b].iter().any(|string| self.ir.as_constant(string[0]) == Some(0));
        let [a, b] = [a, b].map(|string| self.bytes(string));
        let [a_len, b_len] = [a, b].map(|bytes| self.subtract(bytes.end, bytes.start));
        let may_be = self.ir.compare(Compare::Equal, a_len, b_len);
        let compare = |coder: &mut Self| {
            let order = coder.order_of_bytes(a, b);
            vec![coder.compare_with(Compare::Equal, order, 0)]
        };
        if is_empty { may_be } else { self.choose(may_be, compare, |coder| vec![coder.ir.boolean(false)])[0] }
    }

    /// An `i64` that is negative, 0 or positive as `a` is less than, equal to or greater than `b`.
    pub fn order_of_strings(&mut self, a: &[Var], b: &[Var]) -> Var {
        let is_same = self.equal(&a[..3], &b[..3]);
        let compare = |coder: &mut Self| {
            let [a, b] = [a, b].map(|string| coder.bytes(string));
            vec![coder.order_of_bytes(a, b)]
        };
        self.choose(is_same, |coder| vec![coder.ir.int(0)], compare)[0]
    }

    fn order_of_bytes(&mut self, a: Bytes, b: Bytes) -> Var {
        let [a_len, b_len] = [a, b].map(|bytes| self.subtract(bytes.end, bytes.start));
        let (shared, by_length) = (self.ir.binary(Binary::Min, a_len, b_len), self.subtract(a_len, b_len));
        let round = |coder: &mut Self, [done, _]: [Var; 2]| {
            let words = [a, b].map(|bytes| {
                let position = coder.add(bytes.start, done);
                coder.word_at(position)
            });
            let differences = coder.ir.binary(Binary::Xor, words[0], words[1]);
            let equal = coder.zero_bytes(differences);
            let [x, y] = words.map(|word| {
                let byte = coder.byte_of(word, equal);
                coder.as_i64(byte)
            });
            let (done, by_byte) = (coder.add(done, equal), coder.subtract(x, y));
            let (has_more, ties) =
                (coder.ir.compare(Compare::Less, done, shared), coder.compare_with(Compare::Equal, equal, 8));
            (coder.and(has_more, ties), [done, coder.select(has_more, by_byte, by_length)])
        };
        let zero = self.ir.int(0);
        self.iterate([zero, zero], round)[1]
    }

    /// The first position among some bytes at which two `wanted` ones may follow each other, or else the end. Each
    /// comes with whether it has to match.
    pub(super) fn seek(&mut self, bytes: Bytes, wanted: [(Var, Var); 2]) -> Var {
        let wanted = wanted.map(|(byte, matters)| {
            let [byte, matters] = [byte, matters].map(|value| self.ir.cast(value, Scalar::U64));
            (self.with(Binary::Mul, byte, ONES), self.ir.unary(Unary::Neg, matters))
        });
        let round = |coder: &mut Self, [position]: [Var; 1]| {
            let word = coder.word_at(position);
            let misses =
                [(word, wanted[0]), (coder.with(Binary::Shr, word, 8), wanted[1])].map(|(word, (bytes, mask))| {
                    let differences = coder.ir.binary(Binary::Xor, word, bytes);
                    coder.and(differences, mask)
                });
            // The first byte that is 0 is the first to have its high bit set by a borrow.
            let misses = coder.or(misses[0], misses[1]);
            let (lowered, flipped) = (coder.with(Binary::Sub, misses, ONES), coder.not(misses));
            let hits = coder.and(lowered, flipped);
            // The last byte's neighbour is in the next word.
            let hits = coder.with(Binary::And, hits, HIGHS & i64::MAX);
            let next = coder.offset(position, 7);
            let tests = [coder.compare_with(Compare::Equal, hits, 0), coder.ir.compare(Compare::Less, next, bytes.end)];
            let skipped = coder.zero_bytes(hits);
            let hit = coder.add(position, skipped);
            (coder.all(&tests), [coder.select(tests[0], next, hit)])
        };
        let [position] = self.iterate([bytes.start], round);
        self.ir.binary(Binary::Min, position, bytes.end)
    }
}
