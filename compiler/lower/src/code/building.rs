//! Builds strings in the [heap](gc_plan::heap), and reads them there.
//!
//! A string's bytes have positions wherever it lies: the heap's words are numbered from [`FIRST_HEAP_WORD`], far past
//! the text's. So only the load of one word tells the two apart, and only in a graph that builds strings.

use std::sync::OnceLock;

use gc_frontend::checked::{Builtin, Expr, ExprKind, Graph};
use gc_ir::{ArrayId, Binary, Compare, Op, Scalar, Unary, Var};
use gc_plan::heap;
use itertools::Itertools;

use super::Coder;
use super::strings::{Bytes, HIGHS, ONES};

const FIRST_HEAP_WORD: i64 = 1 << 50;

pub fn builds_strings(graph: &Graph) -> bool {
    use Builtin::{Ascii, Concat, Lower, Upper};
    graph.has_code(|expr| matches!(expr.kind, ExprKind::Builtin(Concat | Upper | Lower | Ascii, _)))
}

/// A string that is being built: its handle, the position of its next byte, the bytes before that in the same word, and
/// the characters that start before that word.
type Writer = [Var; 4];

impl Coder<'_, '_> {
    /// `in_text` if an entry or an index is below `first`, and else `in_heap` of its distance from that.
    pub(super) fn in_text_or_heap(
        &mut self,
        place: Var,
        first: i64,
        in_text: impl FnOnce(&mut Self) -> Vec<Var>,
        in_heap: impl FnOnce(&mut Self, Var) -> Vec<Var>,
    ) -> Vec<Var> {
        if !self.lowering.graph.symbols.text.is_built {
            return in_text(self);
        }
        let is_in_text = self.compare_with(Compare::Less, place, first);
        self.choose(is_in_text, in_text, |coder| {
            let index = coder.offset(place, -first);
            in_heap(coder, index)
        })
    }

    /// What an array has for a word of the text, or the heap has for one of its own: the word, or its count.
    pub(super) fn of_word(&mut self, array: ArrayId, index: Var) -> Var {
        let ty = self.lowering.array(array).ty;
        let in_text = |coder: &mut Self| vec![coder.ir.op(ty, Op::Read(array, vec![index]))];
        self.in_text_or_heap(index, FIRST_HEAP_WORD, in_text, |coder, index| vec![coder.ir.op(ty, Op::ReadHeap(index))])
            [0]
    }

    /// The start and the end of the string whose length is at this index of the heap.
    pub(super) fn built_bytes(&mut self, index: Var) -> Vec<Var> {
        let (len, first) = (self.ir.op(Scalar::U64, Op::ReadHeap(index)), self.offset(index, FIRST_HEAP_WORD + 1));
        let (len, start) = (self.as_i64(len), self.with(Binary::Mul, first, 8));
        vec![start, self.add(start, len)]
    }

    /// `concat`. Those among its arguments build no strings of their own.
    pub(super) fn concatenation(&mut self, whole: &Expr) -> Vec<Var> {
        let (mut pending, mut pieces, mut len) = (vec![whole], Vec::new(), self.ir.int(0));
        while let Some(piece) = pending.pop() {
            if let ExprKind::Builtin(Builtin::Concat, both) = &piece.kind {
                pending.extend(both.iter().rev());
                continue;
            }
            let string = self.expression(piece);
            let bytes = self.bytes(&string);
            let own = self.subtract(bytes.end, bytes.start);
            len = self.add(len, own);
            pieces.push(bytes);
        }
        self.build(len, |coder, writer| {
            let copy = |_: &mut Self, word, count| [word, count, count];
            pieces.into_iter().fold(writer, |writer, bytes| coder.translate(writer, bytes, copy))
        })
    }

    /// See [`Builtin::Ascii`].
    pub(super) fn ascii(&mut self, words: &[Var]) -> Vec<Var> {
        let count = |&word: &Var| {
            let zeros = self.ir.unary(Unary::LeadingZeros, word);
            let (zeros, all) = (self.with(Binary::Shr, zeros, 3), self.ir.int(8));
            let zeros = self.as_i64(zeros);
            self.subtract(all, zeros)
        };
        let counts: Vec<_> = words.iter().map(count).collect();
        let len = counts.iter().copied().reduce(|len, count| self.add(len, count)).expect("there are words");
        self.build(len, |coder, writer| {
            words.iter().zip(counts).fold(writer, |writer, (&word, count)| {
                let has_bytes = coder.compare_with(Compare::NotEqual, word, 0);
                let next = coder.choose(has_bytes, |coder| coder.append(writer, word, count).into(), |_| writer.into());
                std::array::from_fn(|part| next[part])
            })
        })
    }

    /// `upper`, or else `lower`. A run of ASCII is one step, and so is any other character.
    pub(super) fn with_case(&mut self, string: &[Var], is_upper: bool) -> Vec<Var> {
        let bytes = self.bytes(string);
        // At the worst, each character of two bytes becomes one of three.
        let len = self.subtract(bytes.end, bytes.start);
        let half = self.with(Binary::Shr, len, 1);
        let most = self.add(len, half);
        let step = |coder: &mut Self, word, count| {
            let highs = coder.with(Binary::And, word, HIGHS);
            let run = coder.zero_bytes(highs);
            let (run, is_ascii) =
                (coder.ir.binary(Binary::Min, run, count), coder.compare_with(Compare::NotEqual, run, 0));
            let ascii = |coder: &mut Self| vec![coder.ascii_with_case(word, is_upper), run, run];
            let step = coder.choose(is_ascii, ascii, |coder| coder.character_with_case(word, is_upper));
            [step[0], step[1], step[2]]
        };
        self.build(most, |coder, writer| coder.translate(writer, bytes, step))
    }

    /// The bytes from the first that is not ASCII on are arbitrary.
    fn ascii_with_case(&mut self, word: Var, is_upper: bool) -> Var {
        // Adding sets the high bit of each byte that is at least this one.
        let [from_first, past_last] = (if is_upper { [b'a', b'z' + 1] } else { [b'A', b'Z' + 1] })
            .map(|least| self.with(Binary::Add, word, i64::from(0x80 - least) * ONES));
        let letters = self.ir.binary(Binary::Xor, from_first, past_last);
        let letters = self.with(Binary::And, letters, HIGHS);
        let flips = self.with(Binary::Shr, letters, 2);
        self.ir.binary(Binary::Xor, word, flips)
    }

    /// For a word's first character: the bytes of its other case, and the widths of that and of itself.
    fn character_with_case(&mut self, word: Var, is_upper: bool) -> Vec<Var> {
        let width_of = |coder: &mut Self, word| {
            let first = coder.ir.cast(word, Scalar::U8);
            coder.width(first)
        };
        let (width, table) = (width_of(self, word), other_cases(is_upper));
        let mask = self.first_bytes(width);
        let own = self.and(word, mask);
        let other = self.binary_search(table.len(), own, |coder, middle| {
            let pair = coder.ir.op(Scalar::U64, Op::Lookup(table.into(), middle));
            let (from, to) = (coder.with(Binary::Shr, pair, 32), coder.with(Binary::And, pair, u32::MAX.into()));
            ([Compare::Less, Compare::Equal].map(|it| coder.ir.compare(it, own, from)), to)
        });
        vec![other, width_of(self, other), width]
    }

    /// Appends what `step` makes of some bytes. It takes the next word and how many of its bytes count. It gives a word,
    /// how many bytes of that to append, and how many it has used.
    fn translate(
        &mut self,
        writer: Writer,
        bytes: Bytes,
        step: impl FnOnce(&mut Self, Var, Var) -> [Var; 3],
    ) -> Writer {
        let [handle, position, pending, characters] = writer;
        let [_, writer @ ..] =
            self.iterate([bytes.start, handle, position, pending, characters], |coder, [at, writer @ ..]| {
                let (word, left) = (coder.word_at(at), coder.subtract(bytes.end, at));
                let count = coder.with(Binary::Min, left, 8);
                let mask = coder.first_bytes(count);
                let word = coder.and(word, mask);
                let [word, count, used] = step(coder, word, count);
                let ([handle, position, pending, characters], next) =
                    (coder.append(writer, word, count), coder.add(at, used));
                (coder.ir.compare(Compare::Less, next, bytes.end), [next, handle, position, pending, characters])
            });
        writer
    }

    /// Appends a word's first `count` bytes. It stores the word that they start in, whether or not they fill it.
    fn append(&mut self, [handle, position, pending, characters]: Writer, word: Var, count: Var) -> Writer {
        let (mask, within, all) = (self.first_bytes(count), self.with(Binary::And, position, 7), self.ir.int(8));
        let (word, room) = (self.and(word, mask), self.subtract(all, within));
        let [head, tail] = [(Binary::Shl, within), (Binary::Shr, room)].map(|(shift, bytes)| {
            let bits = self.with(Binary::Mul, bytes, 8);
            self.ir.binary(shift, word, bits)
        });
        let (merged, is_short) = (self.or(pending, head), self.ir.compare(Compare::Less, count, room));
        let (handle, started) = (self.store([handle, position, merged, characters]), self.characters_in(merged, all));
        let through = self.add(characters, started);
        [
            handle,
            self.add(position, count),
            self.select(is_short, merged, tail),
            self.select(is_short, characters, through),
        ]
    }

    /// Stores a writer's current word, and gives the handle.
    fn store(&mut self, [handle, position, word, characters]: Writer) -> Var {
        let (index, count) = (self.with(Binary::Shr, position, 3), self.ir.cast(characters, Scalar::U32));
        let values = [word].into_iter().chain(self.lowering.character_counts.map(|_| count));
        values.fold(handle, |handle, value| self.ir.op(Scalar::I64, Op::WriteHeap(handle, index, value)))
    }

    /// A string of at most so many bytes, which `fill` appends. It is empty if the heap is full.
    fn build(&mut self, most: Var, fill: impl FnOnce(&mut Self, Writer) -> Writer) -> Vec<Var> {
        // It has a word for its length, and the one that its end lies in. One that is too long asks for more than any
        // heap has.
        let (whole, endless) = (self.with(Binary::Shr, most, 3), self.ir.int(heap::MOST_WORDS + 1));
        let (words, fits) = (self.offset(whole, 2), self.compare_with(Compare::LessOrEqual, most, u32::MAX.into()));
        let words = self.select(fits, words, endless);
        let (first, none) = (self.ir.op(Scalar::I64, Op::Reserve(words)), self.ir.constant(Scalar::U32, 0));
        let built = |coder: &mut Self| {
            let next = coder.offset(first, 1);
            let start = coder.with(Binary::Mul, next, 8);
            let writer = [first, start, coder.ir.constant(Scalar::U64, 0), coder.ir.int(0)];
            let writer = fill(coder, writer);
            let (handle, len) = (coder.store(writer), coder.subtract(writer[1], start));
            let len = coder.ir.cast(len, Scalar::U64);
            let handle = coder.ir.op(Scalar::I64, Op::WriteHeap(handle, first, len));
            let index = coder.ir.op(Scalar::I64, Op::Publish(handle));
            let entry = coder.offset(index, heap::FIRST_ENTRY.into());
            vec![coder.ir.cast(entry, Scalar::U32)]
        };
        let has_room = self.compare_with(Compare::NotEqual, first, 0);
        vec![self.choose(has_room, built, |_| vec![none])[0], none, none]
    }
}

/// Each character beyond ASCII whose other case is one character: its UTF-8 in the high half and that of the other in
/// the low half, in rising order.
fn other_cases(is_upper: bool) -> &'static [u64] {
    static TABLES: [OnceLock<Vec<u64>>; 2] = [const { OnceLock::new() }; 2];
    let utf8 = |character: char| {
        let mut bytes = [0; 4];
        character.encode_utf8(&mut bytes);
        u64::from(u32::from_le_bytes(bytes))
    };
    let pair = |own: char| {
        let other =
            if is_upper { own.to_uppercase().exactly_one().ok() } else { own.to_lowercase().exactly_one().ok() };
        other.filter(|&other| other != own).map(|other| utf8(own) << 32 | utf8(other))
    };
    TABLES[usize::from(is_upper)].get_or_init(|| ('\u{80}'..=char::MAX).filter_map(pair).sorted().collect())
}
