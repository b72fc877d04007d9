//! What the graph asks of the runtime's [`Text`](gc_ir::Text), which holds all the strings of a run. A string is an
//! entry of it.
//!
//! Comparing bytes is slow. So the runtime is asked to sort an input's dictionary where that lets entries stand for
//! their strings in comparisons.

use gc_ir::{ArrayId, Rank, Scalar, Size};
use gc_plan::FixedString;

use crate::Lowering;
use crate::analysis::ranges::{Origin, ValueRange};

impl Lowering<'_> {
    /// The entry of a string literal. The empty string is entry 0.
    pub fn entry_of(&mut self, literal: &str) -> usize {
        if literal.is_empty() { 0 } else { 1 + self.graph.symbols.text.literals.insert_full(literal.to_owned()).0 }
    }

    /// The arrays through which kernels read the text: the offset of each entry, and the bytes in `u64` words.
    pub fn text_arrays(&mut self) -> [ArrayId; 2] {
        let arrays = self.graph.symbols.text.arrays.unwrap_or_else(|| {
            [("text.offsets", Scalar::I64), ("text", Scalar::U64)].map(|(name, ty)| {
                let len = self.given(format!("len({name})"), Scalar::I64, &[]);
                let len = self.sizes().intern(Size::Scalar(len));
                self.given(name.to_owned(), ty, &[len])
            })
        });
        *self.graph.symbols.text.arrays.insert(arrays)
    }

    /// Whether strings with such leaves can be compared by their entries. They can if they are whole entries of one
    /// input, whose dictionary this then has sorted.
    pub fn orders_entries(&mut self, leaves: &[ValueRange]) -> bool {
        let origin = plain(leaves);
        self.graph.symbols.text.sorted.extend(origin.map(|origin| origin.leaf));
        origin.is_some()
    }

    /// The scalar of a [`Rank`], if `among` is whole entries of one input and `of` is a literal or a scalar input.
    pub fn rank(&mut self, among: &[ValueRange], of: &[ValueRange]) -> Option<ArrayId> {
        let of = match (plain(of), of[0].constant()) {
            (Some(Origin { leaf, or_zero: false }), _) if self.array(leaf).shape.is_empty() => FixedString::Input(leaf),
            (_, Some(entry)) if is_whole(of) => FixedString::Literal(entry as u32),
            _ => return None,
        };
        let leaf = plain(among).filter(|_| self.orders_entries(among))?.leaf;
        if let Some(known) = self.graph.symbols.text.ranks.iter().find(|rank| (rank.among, rank.of) == (leaf, of)) {
            return Some(known.rank);
        }
        let rank = self.given(format!("rank in {}", self.array(leaf).name), Scalar::U32, &[]);
        self.graph.symbols.text.ranks.push(Rank { among: leaf, of, rank });
        Some(rank)
    }
}

/// Whether no bytes are cut from either end of the strings.
fn is_whole(leaves: &[ValueRange]) -> bool {
    leaves[1..3].iter().all(|bytes| bytes.constant() == Some(0))
}

/// The input whose whole entries the strings are, if there is one.
fn plain(leaves: &[ValueRange]) -> Option<Origin> {
    leaves[0].origin.filter(|_| is_whole(leaves))
}
