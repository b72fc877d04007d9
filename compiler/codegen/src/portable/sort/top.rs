//! Top-k: finds the first `limit` rows with one read of the keys, whatever their values.
//!
//! After Gaihre and others' Dr. Top-k (2021). The rows are cut into chunks, and each chunk is represented by its least
//! row. The least `limit` rows all lie in the least `limit` chunks, or in the few rows at the end that fill no chunk.
//! So two short sorts are enough: one of the chunks, and one of those candidate rows. Both sort encoded keys, and break
//! ties by the row's number.

use gc_ir::Scalar;
use gc_plan::Expr;

use super::merge::words_of;
use super::rows::NUMBER;
use super::{Job, KeyFormat, Order, merge, rows};
use crate::builder::{Leaves, Space, Value};
use crate::host::Arithmetic;
use crate::primitives::warp::Shuffle;

/// On a GPU, this many lanes share a chunk, and each loads `VECTOR` consecutive rows at once.
const LANES: usize = 4;
const VECTOR: usize = 4;
/// Chunks have a power of two of rows.
const LEAST_CHUNK: i64 = (LANES * VECTOR) as i64;
const MOST_CHUNK: i64 = 1024;
/// If the candidates are more than one row in this many, sorting all rows is faster than sorting them by comparisons.
const LARGEST_PART: i64 = 16;

pub fn pays(job: &Job) -> Expr {
    let is_short = job.limit.clone().below(job.len.clone().over(LARGEST_PART * LEAST_CHUNK));
    is_short.and(merge::fits_one_tile(job).equals(0))
}

pub fn sort(job: &Job) {
    let host = job.host;
    // Both sorts are equally long when a chunk has √(len / limit) rows.
    let chunk = host.variable(LEAST_CHUNK);
    let should_grow = chunk.times(chunk).times(4).below(job.len.clone().over(job.limit.clone()));
    host.repeat_while(should_grow.and(chunk.below(MOST_CHUNK)), || host.set(chunk, chunk.times(2)));

    let (types, len) = ([job.order.word_types(), vec![NUMBER]].concat(), host.variable(job.len.clone().over(chunk)));
    let entries = Job {
        order: Order { keys: types.iter().map(|&ty| KeyFormat { ty, descending: false }).collect(), comparison: None },
        columns: types.iter().map(|&ty| job.own_column("candidates", ty, true)).collect(),
        len: len.into(),
        ..job.clone()
    };
    let numbers = entries.columns[types.len() - 1].result;
    let steps = host.capture(|| merge::sort(&entries));
    let sort_entries = || steps.iter().for_each(|step| host.push(step.clone()));

    host.allocate(entries.sources(), &entries.len);
    find_first_of_chunks(job, &chunk.into(), &entries);
    sort_entries();

    let chosen = host.keep(job.limit.clone().times(chunk));
    host.set(len, chosen.clone().plus(job.len.clone().modulo(chunk)));
    host.allocate(entries.sources(), &entries.len);
    job.generate("candidates", (&job.key_sources(), &entries.sources()), &entries.len, |frame, keys, index| {
        let [all, count, chosen, chunk] =
            [&job.len, &entries.len, &chosen, &chunk.into()].map(|value| frame.argument(value));
        let in_chunk = || vec![frame.buffer(numbers, Space::Constant).at(index / chunk).load() + (index & (chunk - 1))];
        let row = frame.either(index.lt(chosen), in_chunk, || vec![all - count + index])[0];
        [words_of(&job.order, &keys.at(row)), vec![row]].concat()
    });
    sort_entries();

    rows::gather(job, &job.columns, numbers);
    host.free([entries.sources(), entries.results()].concat());
}

/// Sets each entry to the least encoded keys of its chunk, and the number of the row that starts the chunk.
fn find_first_of_chunks<'a>(job: &Job<'a, '_>, chunk: &Expr, entries: &Job) {
    let (order, is_gpu) = (&job.order, job.host.code.is_gpu);
    let (lanes, vector, per_block) =
        if is_gpu { (LANES, VECTOR, job.block_shape().threads as usize / LANES) } else { (1, 1, 64) };
    job.host.launch(&job.kernel_name("chunks"), job.block_shape(), |frame| {
        let first_of = |a: Leaves<'a>, b: Leaves<'a>| order.precedes(frame, &b, &a).choose(&b, &a);
        let keys = frame.reading(&job.key_sources(), &job.len);
        let to = frame.writing(&entries.sources(), &entries.len);
        let (chunk, chunks) = (frame.argument(chunk), frame.argument(&entries.len));
        frame.each(frame.u32((per_block * lanes) as u32), |member| {
            let (own, lane) = (frame.block() * per_block + (member / lanes).cast(Scalar::I64), member % lanes);
            // Lanes past the last chunk repeat it, since all must shuffle.
            let start = own.min(chunks - 1) * chunk;
            let keys = keys.at(start).at(lane * vector);
            let extend = |offset: Value<'a>, first| {
                let rows = if is_gpu { keys.at(offset).load_rows(vector) } else { vec![keys.at(offset).load()] };
                rows.iter().map(|row| order.encode(row)).fold(first, first_of)
            };
            let mut first = frame.fold_range((frame.i64(0), chunk), lanes * vector, &words_of(order, &keys), extend);
            for distance in (0..lanes.ilog2()).map(|bit| 1u32 << bit) {
                first = first_of(frame.shuffle(Shuffle::Across, &first, distance), first);
            }
            frame.when(own.lt(chunks) & lane.eq(0), || to.at(own).store(&[first, vec![start]].concat()));
        });
        entries.len.clone().over_up(per_block as i64)
    });
}
