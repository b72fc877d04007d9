//! Warp-wide shuffles, folds and scans, on values of any type. All 32 lanes must call them together.

use gc_ir::{Monoid, Scalar};

use crate::builder::{Leaves, Operand, Value};
use crate::frame::Frame;

pub const LANES: usize = 32;
const DISTANCES: [u32; 5] = [1, 2, 4, 8, 16];

#[derive(Clone, Copy)]
pub enum Shuffle {
    /// From the lane so many below. The lowest lanes keep their own.
    Up,
    /// From the lane whose number differs in these bits.
    Across,
    /// From the lane with this number.
    From,
}

/// Packs leaves into 32-bit words. Narrow ones share a word.
pub fn pack<'a>(leaves: &[Value<'a>]) -> Leaves<'a> {
    let mut words = Leaves::new();
    for (leaf, (word, shift)) in leaves.iter().zip(offsets(leaves.iter().map(|leaf| leaf.ty))) {
        let low = leaf.bits().cast(Scalar::U32);
        match words.get_mut(word) {
            Some(shared) => *shared = *shared | (low << shift),
            None => words.push(low),
        }
        words.extend((leaf.ty.bits() == 64).then(|| (leaf.bits() >> 32).cast(Scalar::U32)));
    }
    words
}

pub fn unpack<'a>(words: &[Value<'a>], types: &[Scalar]) -> Leaves<'a> {
    let leaf = |(&ty, (word, shift)): (&Scalar, (usize, u32))| match ty.bits() {
        64 => (words[word].cast(Scalar::U64) | (words[word + 1].cast(Scalar::U64) << 32)).bitcast(ty),
        _ => (words[word] >> shift).low_bits_as(ty),
    };
    types.iter().zip(offsets(types.iter().copied())).map(leaf).collect()
}

/// The first word of each leaf, and its shift there.
fn offsets(types: impl Iterator<Item = Scalar>) -> Vec<(usize, u32)> {
    let (mut words, mut open) = (0, None);
    let offset = |ty: Scalar| {
        let (word, shift) = open.filter(|&(_, used)| used + ty.bits() <= 32).unwrap_or((words, 0));
        words = words.max(word + ty.bytes().div_ceil(4));
        if ty.bits() < 32 {
            open = Some((word, shift + ty.bits()));
        }
        (word, shift)
    };
    types.map(offset).collect()
}

impl<'a> Frame<'a, '_> {
    pub fn lane(&self) -> Value<'a> {
        self.thread() % LANES
    }

    pub fn warp(&self) -> Value<'a> {
        self.thread() / LANES
    }

    pub fn shuffle(&self, shuffle: Shuffle, leaves: &[Value<'a>], operand: impl Operand<'a>) -> Leaves<'a> {
        let (name, limit) = match shuffle {
            Shuffle::Up => ("llvm.nvvm.shfl.sync.up.i32", 0),
            Shuffle::Across => ("llvm.nvvm.shfl.sync.bfly.i32", 31),
            Shuffle::From => ("llvm.nvvm.shfl.sync.idx.i32", 31),
        };
        let all = self.u32(u32::MAX);
        let shuffled = |word| self.call(name, Scalar::U32, &[all, word, operand.beside(all), self.u32(limit)]);
        let words: Vec<_> = pack(leaves).into_iter().map(shuffled).collect();
        unpack(&words, &leaves.iter().map(|leaf| leaf.ty).collect::<Vec<_>>())
    }

    /// A bit for each lane in which `condition` holds.
    pub fn ballot(&self, condition: Value<'a>) -> Value<'a> {
        self.call("llvm.nvvm.vote.ballot.sync", Scalar::U32, &[self.u32(u32::MAX), condition])
    }

    /// Orders the lanes' accesses before it and after it.
    pub fn warp_barrier(&self) {
        self.call_raw("llvm.nvvm.bar.warp.sync", None, &[self.u32(u32::MAX).raw]);
    }

    /// Combines each lane's value with that of the lane `distance` away, the lower lane's on the left. Both hold the
    /// result.
    pub fn warp_merge(&self, monoid: &Monoid, own: &[Value<'a>], distance: impl Operand<'a>) -> Leaves<'a> {
        let other = self.shuffle(Shuffle::Across, own, distance);
        let is_lower = if monoid.commutative { self.boolean(true) } else { (self.lane() & distance).eq(0) };
        self.combine(monoid, &is_lower.choose(own, &other), &is_lower.choose(&other, own))
    }

    /// Combines one value from each lane, in lane order. Every lane holds the result.
    pub fn warp_fold(&self, monoid: &Monoid, value: Leaves<'a>) -> Leaves<'a> {
        DISTANCES.into_iter().fold(value, |value, distance| self.warp_merge(monoid, &value, distance))
    }

    /// The fold of the values of this lane and the lower ones of its group, in which it is number `lane`.
    pub fn warp_scan(&self, monoid: &Monoid, lane: Value<'a>, value: Leaves<'a>) -> Leaves<'a> {
        let step = |value: Leaves<'a>, distance| {
            self.combine(monoid, &self.lane_below(monoid, lane, &value, distance), &value)
        };
        DISTANCES.into_iter().fold(value, step)
    }

    /// The value of the lane `distance` below, or the identity if its group has none.
    pub fn lane_below(&self, monoid: &Monoid, lane: Value<'a>, value: &[Value<'a>], distance: u32) -> Leaves<'a> {
        self.masked(monoid, lane.ge(distance), &self.shuffle(Shuffle::Up, value, distance))
    }

    /// A word with each flag at its bit. Left to itself, LLVM would keep a predicate alive for each.
    pub fn bit_word(&self, flags: impl Iterator<Item = (usize, Value<'a>)>) -> Value<'a> {
        self.opaque(flags.fold(self.u32(0), |word, (bit, flag)| word | (flag.cast(Scalar::U32) << bit)))
    }
}
