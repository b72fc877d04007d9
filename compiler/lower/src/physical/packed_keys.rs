//! Packs the columns of a key into the words that a hashed slot holds. Each column takes only the bits that its range
//! needs. A key that fits a `u32` is one, so that more of its table stays in the cache, and any other is `u64`s.
//!
//! 0 marks an empty slot, so each word has its highest bit set, unless the key needs all the bits of its `u32`.

use gc_ir::{Binary, Scalar, Var};

use super::keys::{KeyColumn, KeyLayout};
use crate::code::Coder;

/// The bits of a `u64` that hold columns.
const PAYLOAD_BITS: u32 = 63;

#[derive(Clone)]
pub struct KeyPacking {
    columns: Vec<KeyColumn>,
    fields: Vec<Field>,
    /// The type of a word.
    pub ty: Scalar,
    /// Whether one key has the word 0.
    pub may_be_zero: bool,
}

/// Where some bits of a column lie: `bits` of them, from bit `from` of the column less its least value, at `shift` in
/// `word`.
#[derive(Clone)]
struct Field {
    column: usize,
    from: u32,
    bits: u32,
    word: usize,
    shift: u32,
}

impl KeyPacking {
    pub fn of(layout: &KeyLayout) -> Self {
        let (mut fields, mut word, mut used) = (Vec::new(), 0, 0);
        for (column, KeyColumn { known, .. }) in layout.columns.iter().enumerate() {
            let all = 128 - (known.most - known.least).leading_zeros();
            for from in (0..all).step_by(PAYLOAD_BITS as usize) {
                let bits = PAYLOAD_BITS.min(all - from);
                if used + bits > PAYLOAD_BITS {
                    (word, used) = (word + 1, 0);
                }
                fields.push(Field { column, from, bits, word, shift: used });
                used += bits;
            }
        }
        // The word 0 gets a slot of its own, so no other word may stand for the same key.
        let narrow_bits = if layout.is_exact() { u32::BITS } else { u32::BITS - 1 };
        let ty = if word == 0 && used <= narrow_bits { Scalar::U32 } else { Scalar::U64 };
        Self { columns: layout.columns.clone(), fields, ty, may_be_zero: used == ty.bits() }
    }

    pub fn count(&self) -> usize {
        self.fields.last().map_or(1, |field| field.word + 1)
    }

    pub fn pack(&self, coder: &mut Coder, columns: &[Var]) -> Vec<Var> {
        let mark = if self.may_be_zero { 0 } else { 1 << (self.ty.bits() - 1) };
        let mut words = vec![coder.ir.constant(Scalar::U64, mark); self.count()];
        for field in &self.fields {
            let column = coder.ir.cast(columns[field.column], Scalar::U64);
            let offset = coder.with(Binary::Sub, column, self.columns[field.column].known.least as i64);
            let bits = moved(coder, offset, field.from, field.bits, field.shift);
            words[field.word] = coder.or(words[field.word], bits);
        }
        words.into_iter().map(|word| coder.ir.cast(word, self.ty)).collect()
    }

    pub fn unpack(&self, coder: &mut Coder, words: &[Var]) -> Vec<Var> {
        let mut columns: Vec<_> =
            self.columns.iter().map(|column| coder.ir.constant(Scalar::U64, column.known.least as u64)).collect();
        for field in &self.fields {
            let word = coder.ir.cast(words[field.word], Scalar::U64);
            let bits = moved(coder, word, field.shift, field.bits, field.from);
            columns[field.column] = coder.add(columns[field.column], bits);
        }
        columns.into_iter().zip(&self.columns).map(|(value, column)| coder.ir.cast(value, column.ty)).collect()
    }
}

/// So many bits of a word, moved from one place to another.
fn moved(coder: &mut Coder, word: Var, from: u32, bits: u32, to: u32) -> Var {
    let lowered = coder.with(Binary::Shr, word, from.into());
    let masked = coder.with(Binary::And, lowered, i64::MAX >> (PAYLOAD_BITS - bits));
    coder.with(Binary::Shl, masked, to.into())
}
