//! A radix sort for keys of up to 64 bits. Each block has one run of rows. In each pass it counts their digits, learns
//! from all blocks' counts where its rows of each digit go, and moves them there in order.

use gc_ir::Scalar;
use gc_plan::Expr;

use super::ONE_THREAD;
use crate::builder::{Cache, Value};
use crate::frame::Frame;
use crate::host::Arithmetic;
use crate::portable::sort::{DIGITS, Job, Radix, digit};

/// About this many rows are worth a block of their own.
const GRAIN: i64 = 1 << 15;
/// Each block reads the counts of all.
const MOST_BLOCKS: i64 = 128;
const LINE_BYTES: usize = 64;

pub fn sort(job: &Job) {
    let blocks = job.host.keep(job.len.clone().over(GRAIN).at_most(MOST_BLOCKS).at_least(1));
    let pass = |radix: &Radix, number: &Expr| {
        count(radix, number, &blocks);
        distribute(radix, number, &blocks);
    };
    Radix::sort(job, blocks.clone().times(DIGITS as i64), |radix| survey(radix, &blocks), pass);
}

/// Launches one kernel of the sort. `body` is given its block's range of rows.
fn launch<'a>(job: &Job<'a, '_>, part: &str, blocks: &Expr, body: impl FnOnce(&Frame<'a, '_>, (Value<'a>, Value<'a>))) {
    job.host.launch(&job.kernel_name(part), ONE_THREAD, |frame| {
        let each = frame.argument(&job.len.clone().over_up(blocks.clone()));
        body(frame, (frame.block() * each, ((frame.block() + 1) * each).min(frame.argument(&job.len))));
        blocks.clone()
    });
}

fn survey(radix: &Radix, blocks: &Expr) {
    launch(radix.job, "survey", blocks, |frame, rows| {
        let keys = radix.keys(frame);
        let first = radix.word(&keys);
        let bits = frame.fold_range(rows, 1, &frame.zeros([first.ty]), |row, bits| {
            vec![bits[0] | (radix.word(&keys.at(row)) ^ first)]
        });
        radix.record_differences(frame, bits[0]);
    });
}

fn count(radix: &Radix, number: &Expr, blocks: &Expr) {
    launch(radix.job, "count", blocks, |frame, rows| {
        radix.if_needed(frame, number, |pass| {
            let (counts, digits) = (frame.local(Scalar::U64, DIGITS), (frame.i64(0), frame.i64(DIGITS as i64)));
            frame.for_range(digits, 1, |digit| counts.at(digit).store(frame.constant(Scalar::U64, 0)));
            frame.for_range(rows, 1, |row| {
                let count = counts.at(digit(radix.word(&pass.from.at(row)), pass.number));
                count.store(count.load() + 1);
            });
            let workspace = radix.workspace(frame).at(frame.block() * DIGITS);
            frame.for_range(digits, 1, |digit| workspace.at(digit).store(counts.at(digit).load()));
        });
    });
}

fn distribute<'a>(radix: &Radix<'_, 'a, '_>, number: &Expr, blocks: &Expr) {
    launch(radix.job, "pass", blocks, |frame, rows| {
        radix.if_needed(frame, number, |pass| {
            let (cursors, counts) = (frame.local(Scalar::U64, DIGITS), radix.workspace(frame));
            frame.fold_range(
                (frame.i64(0), frame.i64(DIGITS as i64)),
                1,
                &frame.zeros([Scalar::U64]),
                |digit, start| {
                    let add = |block: Value<'a>, sum: Vec<_>| vec![counts.at(block * DIGITS + digit).load() + sum[0]];
                    let own = frame.fold_range((frame.i64(0), frame.block()), 1, &start, add);
                    cursors.at(digit).store(own[0]);
                    frame.fold_range((frame.block(), frame.blocks()), 1, &own, add)
                },
            );
            frame.for_range(rows, 1, |row| {
                let row = pass.from.at(row).load();
                let cursor = cursors.at(digit(radix.job.order.encode(&row)[0], pass.number));
                let destination = cursor.load();
                cursor.store(destination + 1);
                let to = pass.to.at(destination);
                to.store(&row);
                // The hardware prefetcher cannot follow one stream of writes for each digit.
                to.0.iter().for_each(|column| column.at(LINE_BYTES / column.ty.bytes()).prefetch(Cache::L1));
            });
        });
    });
}
