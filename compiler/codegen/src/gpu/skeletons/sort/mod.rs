//! A radix sort for keys of up to 64 bits.
//!
//! After Adinets and Merrill's Onesweep (2022): one read counts the digits of all passes, and then each pass reads and
//! writes every row once, and looks back for where its tile's rows of each digit go. Unlike the paper, a tile counts
//! before it ranks, so that later tiles wait less, and it writes one digit's run at a time, in whole lines. Counts have
//! 56 bits and carry their pass's number, so one launch serves any length and nothing is cleared between passes.

mod count;
mod pass;
mod runs;
mod status;

use gc_ir::{Binary, Monoid, Scalar};

use crate::builder::Value;
use crate::frame::Frame;
use crate::host::Arithmetic;
use crate::portable::sort::{DIGITS, Job, Radix};
use crate::primitives::warp::{LANES, Shuffle};

pub fn sort(job: &Job, arch: u32) {
    let shape = pass::PassShape::of(job, arch);
    let tiles = job.host.keep(job.len.clone().over_up(shape.tile() as i64));
    let workspace = tiles.clone().plus(status::MOST_PASSES as i64).times(DIGITS as i64);
    Radix::sort(
        job,
        workspace,
        |radix| count::launch(radix, arch),
        |radix, number| pass::launch(radix, number, shape, &tiles),
    );
}

/// Thread `d` has the count of digit `d`, and gets the sum of the lower digits' counts. All threads must call it.
fn sum_of_lower_digits<'a>(frame: &Frame<'a, '_>, count: Value<'a>) -> Value<'a> {
    let (sum, totals) = (Monoid::leafwise(&[(Scalar::U32, Binary::Add)]), frame.shared(Scalar::U32, DIGITS / LANES));
    let has_digit = frame.thread().lt(DIGITS);
    let in_warp = frame.or_zeros(has_digit, || {
        let through = frame.warp_scan(&sum, frame.lane(), vec![count]);
        let total = frame.shuffle(Shuffle::From, &through, LANES - 1)[0];
        frame.when(frame.lane().eq(0), || totals.at(frame.warp()).store(total));
        vec![through[0] - count]
    });
    frame.barrier();
    frame.or_zeros(has_digit, || {
        let add = |sum, warp: usize| sum + frame.warp().gt(warp).select(totals.at(warp).load(), 0);
        vec![(0..DIGITS / LANES).fold(in_warp[0], add)]
    })[0]
}
