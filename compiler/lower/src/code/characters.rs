//! `len` and `substring`, which count the characters of UTF-8 text.
//!
//! Walking from a string's start is quickest for a short way, but taking every character like that takes quadratic
//! time. So a graph that may go far into its strings first counts the characters before each word of the text. A length
//! is then a difference of two counts, and a position is found by binary search, or at once in an ASCII string.

use gc_frontend::checked::{Builtin, Expr, ExprKind, Graph};
use gc_ir::{Binary, Combiner, Compare, Scalar, Scan, Unary, Var};

use super::Coder;
use super::strings::{Bytes, HIGHS};
use crate::Lowering;

/// A walk over a constant number of characters up to this needs no counts.
const SHORT_WALK: u64 = 256;

impl Lowering<'_> {
    /// If the graph may go far into a string: adds the number of characters before each word of the text, modulo 2^32.
    pub fn count_characters(&mut self) {
        if !goes_far_into_strings(self.source) {
            return;
        }
        self.name = "text";
        let [_, words] = self.text_arrays();
        let (words, combiner) = (self.single(words), Combiner::leafwise(&[(Scalar::U32, Binary::Add)]));
        let init = Some(self.function(&[], |coder| coder.ir.zeros(&[Scalar::U32])));
        let scan = Scan { axis: None, combiner, init, exclusive: true, reverse: false };
        let counts = self.running(vec![self.temporary_name("characters")], &words.shape, scan, |coder| {
            let (word, all) = (coder.current(&words)[0], coder.ir.int(8));
            let count = coder.characters_in(word, all);
            vec![coder.ir.cast(count, Scalar::U32)]
        });
        self.character_counts = Some(counts.leaves[0]);
    }
}

/// Whether a `substring` has an argument that is no small literal.
fn goes_far_into_strings(graph: &Graph) -> bool {
    let is_short = |count: &Expr| matches!(count.kind, ExprKind::Literal(..=SHORT_WALK));
    graph.has_code(
        |expr| matches!(&expr.kind, ExprKind::Builtin(Builtin::Substring, all) if !all[1..].iter().all(is_short)),
    )
}

impl Coder<'_, '_> {
    /// The number of characters.
    pub(super) fn characters(&mut self, string: &[Var]) -> Var {
        let bytes = self.bytes(string);
        if self.lowering.character_counts.is_some() {
            return self.characters_between(bytes);
        }
        let len = self.subtract(bytes.end, bytes.start);
        self.fold_words(bytes, len, |coder, count, word| {
            let continuing = coder.continuation_bytes(word);
            coder.subtract(count, continuing)
        })
    }

    pub(super) fn substring(&mut self, string: &[Var], from: Var, count: Var) -> Vec<Var> {
        let whole = self.bytes(string);
        let start = self.after_characters(whole, from);
        let end = self.after_characters(Bytes { start, ..whole }, count);
        let [skip, cut] = [(string[1], whole.start, start), (string[2], end, whole.end)].map(|(before, from, to)| {
            let more = self.subtract(to, from);
            let more = self.ir.cast(more, Scalar::U32);
            self.add(before, more)
        });
        vec![string[0], skip, cut]
    }

    /// The position after so many characters, or else the end. The count is of any integer type.
    fn after_characters(&mut self, bytes: Bytes, count: Var) -> Var {
        let constant = self.ir.as_integer(count);
        if constant.is_some_and(|count| count <= 0) {
            return bytes.start;
        }
        let count = self.saturated(count);
        let count = self.with(Binary::Max, count, 0);
        if self.lowering.character_counts.is_none() || constant.is_some_and(|count| count <= SHORT_WALK.into()) {
            return self.walk(bytes, count);
        }
        let (len, characters) = (self.subtract(bytes.end, bytes.start), self.characters_between(bytes));
        let (count, is_ascii) =
            (self.ir.binary(Binary::Min, count, characters), self.ir.compare(Compare::Equal, len, characters));
        self.choose(is_ascii, |coder| vec![coder.add(bytes.start, count)], |coder| vec![coder.search(bytes, count)])[0]
    }

    /// `after_characters`, by steps from the start. The count is an `i64` that is not negative.
    fn walk(&mut self, bytes: Bytes, count: Var) -> Var {
        let round = |coder: &mut Self, [position, left]: [Var; 2]| {
            // A run of ASCII is one step, and so is any other character.
            let word = coder.word_at(position);
            let (highs, first) = (coder.with(Binary::And, word, HIGHS), coder.ir.cast(word, Scalar::U8));
            let (run, width) = (coder.zero_bytes(highs), coder.width(first));
            let run = coder.with(Binary::Max, run, 1);
            let taken = coder.ir.binary(Binary::Min, run, left);
            let step = coder.ir.binary(Binary::Mul, taken, width);
            let (position, left) = (coder.add(position, step), coder.subtract(left, taken));
            let tests =
                [coder.compare_with(Compare::NotEqual, left, 0), coder.ir.compare(Compare::Less, position, bytes.end)];
            (coder.all(&tests), [position, left])
        };
        let [position, _] = self.iterate([bytes.start, count], round);
        self.ir.binary(Binary::Min, position, bytes.end)
    }

    /// `after_characters`, as the last position before which at most `count` characters start.
    fn search(&mut self, bytes: Bytes, count: Var) -> Var {
        let round = |coder: &mut Self, [first, last]: [Var; 2]| {
            let span = coder.subtract(last, first);
            let half = coder.with(Binary::Shr, span, 1);
            let middle = coder.subtract(last, half);
            let (started, below) = (coder.characters_between(Bytes { end: middle, ..bytes }), coder.offset(middle, -1));
            let is_early = coder.ir.compare(Compare::LessOrEqual, started, count);
            let next = [coder.select(is_early, middle, first), coder.select(is_early, last, below)];
            (coder.ir.compare(Compare::Less, next[0], next[1]), next)
        };
        self.iterate([bytes.start, bytes.end], round)[0]
    }

    /// How many characters start among some bytes, from the counts.
    fn characters_between(&mut self, bytes: Bytes) -> Var {
        let counts = self.lowering.character_counts.expect("the characters have been counted");
        let [before_start, before_end] = [bytes.start, bytes.end].map(|position| {
            let (index, within) = (self.with(Binary::Shr, position, 3), self.with(Binary::And, position, 7));
            let (before_word, word) = (self.of_word(counts, index), self.aligned_word(index));
            let in_word = self.characters_in(word, within);
            let in_word = self.ir.cast(in_word, Scalar::U32);
            self.add(before_word, in_word)
        });
        let count = self.subtract(before_end, before_start);
        self.as_i64(count)
    }

    /// How many characters start in the first `len` bytes of a word.
    pub(super) fn characters_in(&mut self, word: Var, len: Var) -> Var {
        let mask = self.first_bytes(len);
        let first = self.and(word, mask);
        let continuing = self.continuation_bytes(first);
        self.subtract(len, continuing)
    }

    /// How many bytes of a word continue a character, as an `i64`. Those are `0b10xx_xxxx`.
    fn continuation_bytes(&mut self, word: Var) -> Var {
        let (highs, seconds) = (self.with(Binary::And, word, HIGHS), self.with(Binary::Shl, word, 1));
        let no_seconds = self.not(seconds);
        let marks = self.and(highs, no_seconds);
        let count = self.ir.unary(Unary::CountOnes, marks);
        self.as_i64(count)
    }
}
