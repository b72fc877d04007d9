//! Loads a table's columns for the rows of a tile. All the loads are issued before any is unpacked, and each of the two
//! steps branches on a column's width once for the whole tile.

use gc_ir::Scalar;

use super::Tile;
use super::lazy_loads::LazyColumn;
use crate::builder::{Leaves, Value};
use crate::element::body::Item;
use crate::element::source::Source;
use crate::frame::Frame;
use crate::primitives::warp::pack;

/// This many consecutive elements fill whole 32-bit words at any width. Shorter rows are loaded element by element.
pub const VECTOR: usize = 4;
const WORD_BYTES: usize = 4;

impl<'a> Tile<'a> {
    pub fn load_columns(&mut self, frame: &Frame<'a, '_>, columns: &[LazyColumn]) {
        let parts: Vec<_> = columns.iter().map(|column| self.load_of(frame, column)).collect();
        let Some((last, others)) = parts.split_last() else { return };
        let issued: Vec<_> = others.iter().map(|part| part.by_width(|width| part.load(width))).collect();
        let last = last.by_width(|width| last.unpack(width, &last.load(width)));
        let others = others.iter().zip(issued).map(|(part, words)| part.by_width(|width| part.unpack(width, &words)));
        for (column, values) in columns.iter().zip(others.chain([last])) {
            for (index, values) in values.chunks(self.rows[0].items.len()).enumerate() {
                let values = self.in_memory_order(values.to_vec());
                self.rows[index].set(&[column.var], values.chunks(1));
            }
        }
    }

    fn load_of<'f>(&self, frame: &'f Frame<'a, 'f>, column: &LazyColumn) -> ColumnLoad<'a, 'f> {
        let is_wanted = |item: &Item<'a>| {
            item.get_all(&column.conditions).into_iter().reduce(|a, b| a & b).unwrap_or(frame.boolean(true))
        };
        let rows = self.rows.iter().map(|row| {
            let any = row.items.iter().map(is_wanted).reduce(|a, b| a | b).expect("a row has items");
            // A row that is not wanted loads the start of the column, which is cached. That costs less than a branch.
            (any.select(row.first, 0), row.runs)
        });
        ColumnLoad { frame, source: frame.source(column.array), rows: rows.collect(), count: self.rows[0].items.len() }
    }
}

/// What a thread takes of one column.
struct ColumnLoad<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    source: Source<'a>,
    /// Where each row starts, and whether it exists.
    rows: Vec<(Value<'a>, Value<'a>)>,
    /// The elements in a row.
    count: usize,
}

impl<'a> ColumnLoad<'a, '_> {
    /// Branches on the bytes that an element takes. Single elements need no branch, and get `None`.
    fn by_width(&self, emit: impl Fn(Option<usize>) -> Leaves<'a>) -> Leaves<'a> {
        if self.count < VECTOR { emit(None) } else { self.up_to(self.source.words.ty.bytes(), &emit) }
    }

    fn up_to(&self, most: usize, emit: &dyn Fn(Option<usize>) -> Leaves<'a>) -> Leaves<'a> {
        let is_most = self.source.log_width().eq(most.ilog2());
        if most == 1 {
            emit(Some(1))
        } else {
            self.frame.either(is_most, || emit(Some(most)), || self.up_to(most / 2, emit))
        }
    }

    /// Loads the words of each row in turn. They are padded to the same number at every width.
    fn load(&self, width: Option<usize>) -> Leaves<'a> {
        let Self { frame, source, count, .. } = *self;
        let row = |first: Value<'a>| {
            let Some(width) = width else { return (0..count).map(|item| source.word(first + item).load()).collect() };
            // If all widths were loaded as one type, LLVM would split the vectors so that the branches share their
            // first words.
            let ty = if count * width == WORD_BYTES { Scalar::U32 } else { Scalar::U64 };
            // The address does not depend on the branch either, or each branch would keep its own in registers.
            let start = source.words.of(Scalar::U8).at(first << source.log_width().cast(first.ty));
            let mut words = pack(&start.of(ty).load_vector(count * width / ty.bytes()));
            words.resize(count * source.words.ty.bytes() / WORD_BYTES, frame.u32(0));
            words
        };
        self.rows.iter().flat_map(|&(first, exists)| frame.or_zeros(exists, || row(first))).collect()
    }

    /// The elements of each row in turn.
    fn unpack(&self, width: Option<usize>, words: &[Value<'a>]) -> Leaves<'a> {
        let (source, ty) = (self.source, self.source.words.ty);
        let element = |((words, &(first, _)), item): ((&[Value<'a>], &(Value<'a>, _)), usize)| {
            let Some(width) = width else { return source.element_of(words[item], first + item) };
            let (word, shift) = (item * width / WORD_BYTES, item * width % WORD_BYTES * 8);
            let bits = match width {
                8 => words[word].cast(Scalar::U64) | (words[word + 1].cast(Scalar::U64) << 32),
                _ => (words[word] >> shift) & (u32::MAX >> (32 - 8 * width)),
            };
            if width == ty.bytes() { bits } else { bits.cast(source.base.ty) + source.base }.low_bits_as(ty)
        };
        let rows = words.chunks(words.len() / self.rows.len()).zip(&self.rows);
        itertools::iproduct!(rows, 0..self.count).map(element).collect()
    }
}
