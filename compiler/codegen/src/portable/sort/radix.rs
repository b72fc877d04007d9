//! The passes of a radix sort, from the least significant digit to the most.
//!
//! A first kernel finds which digits differ between rows. The passes of the other digits return at once, so small
//! numbers in a wide type are cheap to sort. The host never waits to learn which those are: each pass works out for
//! itself which buffers it reads and writes, such that the first reads the sources and the last writes the results.

use gc_ir::Scalar;
use gc_plan::{BufferId, Expr, Step};
use inkwell::AtomicRMWBinOp;

use super::Job;
use crate::builder::{Pointer, Space, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;
use crate::host::Arithmetic;

pub const DIGIT_BITS: u32 = 8;
pub const DIGITS: usize = 1 << DIGIT_BITS;
/// The words before the target's part of the workspace. The first has a bit for each pass that is needed, and the rest
/// pad it to a cache line.
const HEADER: usize = 16;

pub struct Radix<'j, 'a, 'h> {
    pub job: &'j Job<'a, 'h>,
    pub passes: usize,
    workspace: BufferId,
    spare: Vec<BufferId>,
}

/// What a kernel knows of a pass that is needed.
pub struct RadixPass<'a> {
    /// From 0, as a `u32`.
    pub number: Value<'a>,
    pub is_last: Value<'a>,
    pub from: Columns<'a>,
    pub to: Columns<'a>,
}

/// The digit of a word that a pass sorts by, as a `u32`.
pub fn digit<'a>(word: Value<'a>, pass: Value<'a>) -> Value<'a> {
    (word >> (pass * DIGIT_BITS).cast(word.ty)).cast(Scalar::U32) & (DIGITS - 1)
}

impl<'j, 'a, 'h> Radix<'j, 'a, 'h> {
    /// `survey` launches a kernel that calls `record_differences`, and `pass` those of the pass whose number it is
    /// given. They share `workspace` words of 64 bits, which start as zeros.
    pub fn sort(job: &'j Job<'a, 'h>, workspace: Expr, survey: impl FnOnce(&Self), pass: impl FnOnce(&Self, &Expr)) {
        let (host, passes) = (job.host, job.order.passes().expect("the keys fit one word"));
        let spare = if passes > 1 { job.buffers("between passes") } else { job.results() };
        let radix = Self { job, passes, workspace: job.buffer("counts", Scalar::U64), spare };
        host.allocate(job.results(), &job.len);
        if passes > 1 {
            host.allocate(radix.spare.clone(), &job.len);
        }
        host.allocate([radix.workspace], &workspace.plus(HEADER as i64));
        host.push(Step::Fill { buffer: radix.workspace, byte: 0 });
        survey(&radix);
        let number = host.variable(0);
        host.repeat_while(number.below(passes as i64), || {
            pass(&radix, &number.into());
            host.set(number, number.plus(1));
        });
        host.free([radix.workspace]);
        if passes > 1 {
            host.free(radix.spare);
        }
    }

    pub fn workspace(&self, frame: &Frame<'a, '_>) -> Pointer<'a> {
        frame.buffer(self.workspace, Space::Global).at(HEADER)
    }

    /// The unsorted keys.
    pub fn keys(&self, frame: &Frame<'a, '_>) -> Columns<'a> {
        frame.reading(&self.job.key_sources(), &self.job.len)
    }

    /// The one word of a row that starts with its keys.
    pub fn word(&self, row: &Columns<'a>) -> Value<'a> {
        super::merge::words_of(&self.job.order, row)[0]
    }

    /// Records that the words of some two rows differ in these bits, so that the passes of those digits run.
    pub fn record_differences(&self, frame: &Frame<'a, '_>, bits: Value<'a>) {
        let needed = |pass: usize| digit(bits, frame.u32(pass as u32)).ne(0).cast(Scalar::U64) << pass;
        let mask = (0..self.passes).fold(frame.constant(Scalar::U64, 0), |mask, pass| mask | needed(pass));
        frame.buffer(self.workspace, Space::Global).fetch(AtomicRMWBinOp::Or, mask);
    }

    /// Runs `body` if the pass is needed. All threads of the launch agree on that.
    pub fn if_needed(&self, frame: &Frame<'a, '_>, number: &Expr, body: impl FnOnce(&RadixPass<'a>)) {
        let (job, number) = (self.job, frame.argument(number).cast(Scalar::U32));
        // At least one pass runs, because rows that are all equal must still be copied to the results.
        let needed = frame.buffer(self.workspace, Space::Global).load().cast(Scalar::U32).max(1);
        let remaining = needed >> number;
        frame.when((remaining & 1).ne(0), || {
            let (is_first, lands) = ((remaining << number).eq(needed), (remaining.count_ones() & 1).ne(0));
            let (sources, results) = (frame.reading(&job.sources(), &job.len), frame.writing(&job.results(), &job.len));
            let buffers = itertools::izip!(sources.0, results.0, &self.spare).map(|(source, result, &spare)| {
                let spare = frame.buffer(spare, Space::Global);
                (source.or(!is_first, result.or(lands, spare)), spare.or(lands, result))
            });
            let (from, to) = buffers.unzip();
            body(&RadixPass { number, is_last: remaining.eq(1), from: Columns(from), to: Columns(to) });
        });
    }
}
