//! The radix sort's histogram kernel. It counts the digits of all passes in one read, and finds where each digit
//! starts.
//!
//! Each counter has a copy for each lane, or for every few lanes, to avoid bank conflicts. So that those fit in shared
//! memory, two passes share a word.

use gc_ir::{Binary, Monoid, Scalar};
use inkwell::AtomicRMWBinOp;

use super::sum_of_lower_digits;
use crate::builder::Value;
use crate::frame::BlockShape;
use crate::host::Arithmetic;
use crate::portable::sort::{DIGITS, Radix, digit};
use crate::primitives::warp::LANES;

const COUNTER_BITS: usize = 16;
const VECTOR: usize = 4;
/// The bytes of keys that each thread loads at once.
const BYTES_IN_FLIGHT: usize = 64;

pub fn launch<'a>(radix: &Radix<'_, 'a, '_>, arch: u32) {
    let (job, pairs, threads) = (radix.job, radix.passes.div_ceil(2), 1024);
    let words = if arch >= 80 { 16 << 10 } else { 8 << 10 };
    let copies = 1 << (words / DIGITS / pairs).min(LANES).ilog2();
    let vectors = BYTES_IN_FLIGHT / VECTOR / job.order.word_types()[0].bytes();
    let tile = threads * vectors * VECTOR;
    let blocks = BlockShape { threads: threads as u32, min_blocks_per_sm: 0 };
    job.host.launch(&job.kernel_name("count"), blocks, |frame| {
        let (keys, len, thread) = (radix.keys(frame), frame.argument(&job.len), frame.thread());
        let counters = frame.shared(Scalar::U32, pairs * DIGITS * copies);
        let all = frame.u32((pairs * DIGITS * copies) as u32);
        frame.for_range((thread, all), threads, |word| counters.at(word).store(frame.u32(0)));
        frame.barrier();

        let (own, first) = (counters.at(thread % copies), radix.word(&keys));
        let add = |differences: Value<'a>, word: Value<'a>| {
            for pass in 0..radix.passes {
                let counter = own.at(pass / 2 * DIGITS * copies).at(digit(word, frame.u32(pass as u32)) * copies);
                counter.fetch(AtomicRMWBinOp::Add, frame.u32(1 << (pass % 2 * COUNTER_BITS)));
            }
            differences | (word ^ first)
        };
        let add_tile = |start: Value<'a>, differences: Vec<Value<'a>>| {
            let whole = || {
                let keys = keys.at(start).at(thread * VECTOR);
                let rows = (0..vectors).flat_map(|vector| keys.at(vector * threads * VECTOR).load_rows(VECTOR));
                let words: Vec<_> = rows.map(|row| job.order.encode(&row)[0]).collect();
                vec![words.into_iter().fold(differences[0], add)]
            };
            let part = || {
                let rows = (start + thread.cast(Scalar::I64), len);
                frame.fold_range(rows, threads, &differences, |row, bits| vec![add(bits[0], radix.word(&keys.at(row)))])
            };
            frame.either((start + tile).le(len), whole, part)
        };
        let differences =
            frame.fold_range((frame.block() * tile, len), frame.blocks() * tile, &frame.zeros([first.ty]), add_tile);
        let differences = frame.block_fold(&Monoid::leafwise(&[(first.ty, Binary::Or)]), differences)[0];
        frame.when(thread.eq(0), || radix.record_differences(frame, differences));

        // A prefix sum is linear, so each block scans its own counts and adds the results to the global starts.
        frame.for_range((frame.u32(0), frame.u32(radix.passes as u32)), 1, |pass| {
            let count = frame.or_zeros(thread.lt(DIGITS), || {
                let words = counters.at((pass / 2 * DIGITS + thread) * copies);
                let copy =
                    |copy: usize| (words.at((thread + copy) % copies).load() >> (pass % 2 * COUNTER_BITS)) & 0xffff;
                vec![(1..copies).fold(copy(0), |sum, index| sum + copy(index))]
            });
            let start = sum_of_lower_digits(frame, count[0]).cast(Scalar::U64);
            frame.when(thread.lt(DIGITS), || {
                radix.workspace(frame).at(pass * DIGITS + thread).fetch(AtomicRMWBinOp::Add, start);
            });
            frame.barrier();
        });

        let (tiles, most_each) = (job.len.clone().over_up(tile as i64), ((1 << COUNTER_BITS) - 1) / (tile / copies));
        let waves = tiles.clone().over_up(frame.resident().times(most_each as i64));
        tiles.at_most(waves.times(frame.resident()))
    });
}
