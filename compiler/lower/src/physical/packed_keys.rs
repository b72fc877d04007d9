//! Packs the parts of a key into `u64` words that are never 0. Each part takes only the bits that its range needs.

use gc_ir::{Binary, Scalar, Var};

use super::keys::Part;
use crate::code::Coder;

/// The highest bit of each word is set.
const ROOM: u32 = 63;

pub struct Words {
    parts: Vec<Part>,
    fields: Vec<Field>,
}

/// Some bits of a part less its least value, from the one at `from` up.
struct Field {
    part: usize,
    from: u32,
    bits: u32,
    word: usize,
    shift: u32,
}

impl Words {
    pub fn of(parts: &[Part]) -> Self {
        let (mut fields, mut word, mut used) = (Vec::new(), 0, 0);
        for (part, Part { known, .. }) in parts.iter().enumerate() {
            let all = 128 - (known.most - known.least).leading_zeros();
            for from in (0..all).step_by(ROOM as usize) {
                let bits = ROOM.min(all - from);
                if used + bits > ROOM {
                    (word, used) = (word + 1, 0);
                }
                fields.push(Field { part, from, bits, word, shift: used });
                used += bits;
            }
        }
        Self { parts: parts.to_vec(), fields }
    }

    pub fn count(&self) -> usize {
        self.fields.last().map_or(1, |field| field.word + 1)
    }

    pub fn pack(&self, coder: &mut Coder, parts: &[Var]) -> Vec<Var> {
        let mut words = vec![coder.ir.constant(Scalar::U64, 1 << ROOM); self.count()];
        for field in &self.fields {
            let part = coder.ir.cast(parts[field.part], Scalar::U64);
            let offset = coder.with(Binary::Sub, part, self.parts[field.part].known.least as i64);
            let bits = moved(coder, offset, field.from, field.bits, field.shift);
            words[field.word] = coder.or(words[field.word], bits);
        }
        words
    }

    pub fn unpack(&self, coder: &mut Coder, words: &[Var]) -> Vec<Var> {
        let mut parts: Vec<_> =
            self.parts.iter().map(|part| coder.ir.constant(Scalar::U64, part.known.least as u64)).collect();
        for field in &self.fields {
            let bits = moved(coder, words[field.word], field.shift, field.bits, field.from);
            parts[field.part] = coder.add(parts[field.part], bits);
        }
        parts.into_iter().zip(&self.parts).map(|(value, part)| coder.ir.cast(value, part.ty)).collect()
    }
}

/// So many bits of a word, moved from one place to another.
fn moved(coder: &mut Coder, word: Var, from: u32, bits: u32, to: u32) -> Var {
    let lowered = coder.with(Binary::Shr, word, from.into());
    let masked = coder.with(Binary::And, lowered, i64::MAX >> (ROOM - bits));
    coder.with(Binary::Shl, masked, to.into())
}
