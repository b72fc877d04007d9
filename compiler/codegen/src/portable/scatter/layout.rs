//! Decides how many bins, and how many copies of each, a scatter gets in a block's memory.

use gc_ir::{Binary, Combiner, Scalar};

use super::format::{BinFormat, widened};
use crate::builder::Value;
use crate::portable::atomics::{self, Atomicity};

pub const BANKS: usize = 32;
/// The most bins for a result that does not fit, and the copies that each should have.
const MOST_HASHED: usize = 1024;
const HASHED_COPIES: usize = 4;
const PROBES: u32 = 4;
const TAG_BYTES: usize = 4;

#[derive(Clone, Copy)]
pub struct BinLayout<'a> {
    pub combiner: &'a Combiner,
    pub slots: usize,
    /// The most copies of each bin, a power of two.
    pub most_copies: usize,
    /// Whether the result is sure to fit, and with `most_copies` of each bin.
    pub is_exact: bool,
    /// A result that is longer than this is not worth a bin for each position, even if it fits.
    pub worth: Option<Value<'a>>,
    /// How many bins a position tries, if the result does not fit.
    pub probes: u32,
}

impl<'a> BinLayout<'a> {
    /// As many slots as `bytes` hold or a known `len` needs, if that is enough to be of use.
    pub fn within(bytes: usize, combiner: &'a Combiner, len: Option<i64>, most_copies: usize) -> Option<Self> {
        let slot_bytes = Self::slot_bytes(combiner);
        let padded = |bins: usize| if bins <= BANKS { bins.max(1) } else { bins.next_multiple_of(BANKS) };
        if let Some(bins) = len.and_then(|len| usize::try_from(len).ok()).map(padded)
            && let Some(shift) = (bytes / slot_bytes / bins).checked_ilog2()
        {
            let most_copies = most_copies.min(1 << shift);
            return Some(Self {
                combiner,
                slots: bins * most_copies,
                most_copies,
                is_exact: true,
                worth: None,
                probes: PROBES,
            });
        }
        let tag_bytes = (TAG_BYTES * MOST_HASHED).min(bytes / (1 + slot_bytes));
        let slots = (bytes - tag_bytes) / slot_bytes / BANKS * BANKS;
        (slots > 0).then_some(Self { combiner, slots, most_copies, is_exact: false, worth: None, probes: PROBES })
    }

    /// A layout in which each bank has its own copy of every bin, with as many bins as then fit. The combiner must
    /// consist of plain operators.
    pub fn for_few(bytes: usize, combiner: &'a Combiner) -> Option<Self> {
        let bins = bytes / Self::slot_bytes(combiner) / BANKS;
        let bins = if bins <= BANKS { bins } else { bins / BANKS * BANKS };
        Self::within(bytes, combiner, Some(bins as i64), BANKS)
            .filter(|_| bins > 0 && combiner.function.operators().is_some())
    }

    pub fn slot_bytes(combiner: &Combiner) -> usize {
        BinFormat::of(combiner).stored_types().iter().map(|ty| ty.bytes()).sum()
    }

    pub fn bytes(self) -> usize {
        self.slots * Self::slot_bytes(self.combiner) + if self.is_exact { 0 } else { TAG_BYTES * self.hashed() }
    }

    /// Whether a GPU combines into a shared slot with no loop.
    pub fn is_native(combiner: &Combiner) -> bool {
        let is_native = |(operator, ty): (Binary, Scalar)| {
            !ty.is_float()
                && (ty.bits() <= 32 || operator == Binary::Add)
                && atomics::native(operator, widened(ty)).is_some()
        };
        combiner
            .function
            .operators()
            .is_some_and(|operators| operators.into_iter().zip(combiner.types()).all(is_native))
    }

    /// Whether each lane is sure to stay in its own bank.
    pub fn has_own_banks(self) -> bool {
        self.is_exact && self.most_copies >= BANKS
    }

    pub fn has_locks(self) -> bool {
        matches!(BinFormat::of(self.combiner).atomicity, Atomicity::Lock)
    }

    /// The number of bins for a result that does not fit. It is a power of two.
    pub fn hashed(self) -> usize {
        MOST_HASHED.min(1 << (self.slots / HASHED_COPIES).ilog2())
    }
}
