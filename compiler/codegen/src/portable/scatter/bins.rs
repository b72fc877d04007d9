//! A block's private bins (a privatised histogram), which it adds to the result once, when it ends.
//!
//! If the result fits, there is a bin for each position. If not, each bin goes to the first position that hashes to it:
//! frequent positions tend to come early, and the rare ones bypass the bins. Each bin has as many adjacent copies as
//! fit, so that a warp's lanes collide neither on a slot nor on a bank. With a copy for each thread, no atomics are
//! needed.

use gc_ir::{Binary, Scalar};

use super::format::BinFormat;
use super::layout::{BANKS, BinLayout};
use super::wide::{Draws, flushed};
use crate::builder::{Leaves, Pointer, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;
use crate::portable::atomics::Atomicity;

const NO_POSITION: u32 = u32::MAX;
/// 2^32 over the golden ratio.
const SPREAD: u32 = 0x9e37_79b9;

/// The bins of one scatter. A *slot* is one copy of one bin, and all indices are `u32`.
pub struct Bins<'a> {
    layout: BinLayout<'a>,
    format: BinFormat<'a>,
    columns: Columns<'a>,
    /// Whether there is a bin for each position. If not, `tags` holds the position of each bin.
    pub fits: Value<'a>,
    tags: Option<Pointer<'a>>,
    count: Value<'a>,
    /// Each bin has `2^shift` copies.
    shift: Value<'a>,
    thread: Value<'a>,
    /// The random draws that flush a bin of float sums before it has too many terms.
    draws: Option<Draws<'a>>,
}

impl<'a> Bins<'a> {
    /// Empty bins for `len` positions. All threads must call it.
    pub fn new(frame: &Frame<'a, '_>, layout: BinLayout<'a>, len: Value<'a>, draws: Option<Draws<'a>>) -> Self {
        let format = if frame.is_gpu && layout.has_own_banks() && draws.is_none() {
            BinFormat::of(layout.combiner).with_halves()
        } else {
            BinFormat::of(layout.combiner)
        };
        let columns =
            Columns(format.stored_types().into_iter().map(|ty| frame.block_array(ty, layout.slots)).collect());
        let tags = (!layout.is_exact).then(|| frame.block_array(Scalar::U32, layout.hashed()));
        let fits = match layout.worth {
            _ if layout.is_exact => frame.boolean(true),
            Some(worth) => len.le(worth.max(layout.hashed()).min(layout.slots)),
            None => len.le(layout.slots),
        };
        let count = if layout.is_exact { len } else { fits.select(len, layout.hashed()) }.cast(Scalar::U32);
        let rows = count.le(BANKS).select(count, count.div_ceil(BANKS) * BANKS);
        let copies_fit = |shift: u32| {
            if layout.is_exact { frame.u32(1) } else { rows.le(layout.slots >> shift).cast(Scalar::U32) }
        };
        let shift = (1..=layout.most_copies.ilog2()).fold(frame.u32(0), |all, shift| all + copies_fit(shift));
        let thread = frame.member();

        let bins = Self { layout, format, columns, fits, tags, count, shift, thread, draws };
        bins.share(frame, rows << shift, |slot| bins.columns.at(slot).store(&bins.format.vacant(frame)));
        if let Some(tags) = tags {
            frame.when(!fits, || bins.share(frame, count, |bin| tags.at(bin).store(frame.u32(NO_POSITION))));
        }
        frame.synchronise();
        bins
    }

    /// Shares out `0..count` among the block's threads.
    fn share(&self, frame: &Frame<'a, '_>, count: Value<'a>, work: impl FnOnce(Value<'a>)) {
        frame.for_range((self.thread, count), frame.threads, work);
    }

    /// One copy of a bin. Where bank conflicts are possible the index is swizzled, so that bins at a regular stride
    /// fall in different banks.
    fn slot(&self, frame: &Frame<'a, '_>, bin: Value<'a>, copy: Value<'a>) -> Columns<'a> {
        let swizzles = frame.is_gpu && !self.layout.has_own_banks();
        let row = if swizzles { bin ^ (((bin >> 5) ^ (bin >> 10)) % BANKS) } else { bin };
        self.columns.at((row << self.shift).advance(copy & ((frame.u32(1) << self.shift) - 1)))
    }

    /// Whether values can go straight to `add`, with no run before it: every position has a bin, and repeats of one
    /// position cause no contention.
    pub fn tolerate_repeats(&self, frame: &Frame<'a, '_>, values: &[Value<'a>]) -> Value<'a> {
        // A GPU has an instruction that adds 1 for all the lanes at one address.
        let is_count = matches!(&self.format.atomicity, Atomicity::Leafwise(operators) if operators[..] == [Binary::Add])
            && values[0].ty.bits() <= 32
            && values[0].as_constant() == Some(1);
        let copies = if let Atomicity::Leafwise(_) = self.format.atomicity {
            frame.threads.min(BANKS as u32)
        } else {
            frame.threads
        };
        if is_count { self.fits } else { self.fits & self.shift.ge(copies.ilog2()) }
    }

    /// Adds a value to its position's bin, or gives it to `bypass` if there is none.
    pub fn put(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>], bypass: impl Fn(&[Value<'a>])) {
        let own = || vec![position.cast(Scalar::U32), frame.boolean(true)];
        let found = frame.either(self.fits, own, || self.find(frame, position));
        frame.when_else(found[1], || self.add(frame, found[0], values, &bypass), || bypass(values));
    }

    /// A bin that has or can be given this position, and whether there is one.
    fn find(&self, frame: &Frame<'a, '_>, position: Value<'a>) -> Leaves<'a> {
        let (tags, tag) = (self.tags.expect("bins that may not fit have tags"), position.cast(Scalar::U32));
        let (first, none) = ((tag * SPREAD) >> (32 - self.layout.hashed().ilog2()), frame.u32(NO_POSITION));
        let probe = |number: u32| {
            let bin = (first + number) % self.layout.hashed();
            let claim = || {
                if frame.is_gpu {
                    let before = tags.at(bin).compare_and_swap(none, tag);
                    return vec![before.eq(none).select(tag, before)];
                }
                tags.at(bin).store(tag);
                vec![tag]
            };
            let seen = if frame.is_gpu { tags.at(bin).load_atomic() } else { tags.at(bin).load() };
            vec![bin, frame.either(seen.eq(none), claim, || vec![seen])[0].eq(tag)]
        };
        // The probes are unrolled, because a warp that splits in a loop of atomics may never join again.
        let unless_found = |last: Leaves<'a>, number| frame.either(last[1], || last.clone(), || probe(number));
        frame.or_zeros(position.lt(NO_POSITION), || (1..self.layout.probes).fold(probe(0), unless_found))
    }

    /// Adds a value to this thread's copy of a bin.
    pub fn add(&self, frame: &Frame<'a, '_>, bin: Value<'a>, values: &[Value<'a>], bypass: impl Fn(&[Value<'a>])) {
        let is_shared = self.shift.as_constant() != Some(frame.threads.ilog2().into());
        let slot = self.slot(frame, bin.cast(Scalar::U32), self.thread);
        frame.when_else(
            self.draws.map_or(frame.boolean(false), Draws::hit),
            || bypass(&flushed(self.layout.combiner, &slot, values)),
            || self.format.add(frame, &slot, is_shared, values, &bypass),
        );
    }

    /// Gives `put` the position and the total of each bin that would change the result.
    /// All threads must call it.
    pub fn drain(&self, frame: &Frame<'a, '_>, put: impl FnOnce(Value<'a>, &[Value<'a>])) {
        frame.synchronise();
        self.share(frame, self.count, |bin| {
            // Each thread starts with another copy, and so in another bank.
            let copy = |copy: Value<'a>| self.format.contents(&self.slot(frame, bin, copy + self.thread).load());
            let others = (frame.u32(1), frame.u32(1) << self.shift);
            let merge = |other, all: Leaves<'a>| self.format.merged(frame, &all, &copy(other));
            let (counts, total) = self.format.total(frame, &frame.fold_range(others, 1, &copy(frame.u32(0)), merge));
            frame.when(counts, || {
                let tag = || self.tags.iter().map(|tags| tags.at(bin).load()).collect();
                put(frame.either(self.fits, || vec![bin], tag)[0].cast(Scalar::I64), &total);
            });
        });
    }
}
