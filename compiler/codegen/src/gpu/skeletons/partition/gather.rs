//! The second kernel of a partitioned scatter. A block combines a share of one bucket's segments in shared memory.

use gc_ir::Scalar;

use super::{CURSORS, GROUP, Partition};
use crate::builder::{Leaves, Space, Value};
use crate::frame::{BlockShape, Frame};
use crate::host::{Arithmetic, Host};
use crate::portable::scatter::ScatterState;

const THREADS: u32 = 512;
/// The lanes that share a segment. They are few, since skewed positions leave most segments short.
const TEAM: u32 = 8;
/// Extra blocks for each bucket, up to `MOST_SPARE_BLOCKS` in all, so that large buckets can get several.
const SPARE_BLOCKS: i64 = 3;
const MOST_SPARE_BLOCKS: i64 = 1536;

pub fn launch<'a>(host: &Host<'a>, name: &str, partition: &Partition<'a, '_>) {
    host.launch(name, BlockShape { threads: THREADS, min_blocks_per_sm: 3 }, |frame| {
        partition.moves(frame);
        let [bucket, part, parts] = share_of_block(frame, partition)[..] else {
            unreachable!("a share has three parts")
        };
        frame.when(parts.gt(0), || {
            let (sent, tiles) = (partition.sent, frame.argument(&partition.tiles));
            let len = frame.i64(sent.layout.slots as i64);
            let scatter = ScatterState::into_part(frame, sent.destination, Some(sent.layout), bucket * len, len);
            // The parts interleave, which balances sorted positions, and start with the tiles that L2 may still hold.
            let (first, step) = ((frame.thread() / TEAM).cast(Scalar::I64) * parts + part, parts * (THREADS / TEAM));
            let segment_of = |turn: Value<'a>| {
                let index = (tiles - 1 - turn).max(0) * frame.argument(&partition.buckets) + bucket;
                vec![frame.buffer(partition.segments, Space::Constant).at(index).load()]
            };
            frame.fold_range((first, tiles), step, &segment_of(first), |turn, segment| {
                let next = segment_of(turn + step);
                send_segment(frame, partition, &scatter, tiles - 1 - turn, segment[0]);
                next
            });
            scatter.finish(frame, sent.kernel);
        });
        let spare = partition.buckets.clone().times(SPARE_BLOCKS).at_most(MOST_SPARE_BLOCKS);
        frame.resident().at_least(partition.buckets.clone().plus(spare))
    });
}

/// Gives this block's bucket, its index among that bucket's blocks, and the number of those blocks, which is 0 if this
/// block has nothing to do. Each bucket that has items gets one block, plus a share of the spare blocks by its size.
fn share_of_block<'a>(frame: &Frame<'a, '_>, partition: &Partition<'a, '_>) -> Leaves<'a> {
    let (each, buckets) = (CURSORS / THREADS as usize, frame.argument(&partition.buckets));
    let own: Vec<_> = (0..each).map(|bucket| (frame.thread() * each + bucket).cast(Scalar::I64)).collect();
    let share = frame.shared_columns(&[Scalar::I64; 3], 1);
    frame.when(frame.thread().eq(0), || share.store(&frame.zeros([Scalar::I64; 3])));
    let load = |bucket| vec![frame.buffer(partition.sizes, Space::Constant).at(bucket).load().cast(Scalar::I64)];
    let sizes: Vec<_> = own.iter().map(|&bucket| frame.or_zeros(bucket.lt(buckets), || load(bucket))[0]).collect();
    let scan = |values: &[Value<'a>]| frame.exclusive_sum(values.iter().fold(frame.i64(0), |sum, &value| sum + value));
    let total = scan(&sizes).all;
    let parts = |size: Value<'a>| frame.or_zeros(size.gt(0), || vec![size * (frame.blocks() - buckets) / total + 1]);
    let parts: Vec<_> = sizes.into_iter().flat_map(parts).collect();
    let mut part = frame.block() - scan(&parts).before;
    for (bucket, parts) in own.into_iter().zip(parts) {
        frame.when(part.is_within(parts), || share.store(&[bucket, part, parts]));
        part = part - parts;
    }
    frame.barrier();
    share.load()
}

/// Scatters one tile's segment of the bucket. Lanes load whole aligned groups, and mask what lies outside the segment.
fn send_segment<'a>(
    frame: &Frame<'a, '_>,
    partition: &Partition<'a, '_>,
    scatter: &ScatterState<'a>,
    tile: Value<'a>,
    segment: Value<'a>,
) {
    let (sent, start, end) = (partition.sent, segment >> 16, segment & 0xffff);
    let (stride, in_flight) = (TEAM as usize * GROUP, if partition.items.len() == 1 { 2 } else { 1 });
    let own = (start / GROUP + frame.thread() % TEAM) * GROUP;
    frame.for_range((own, end), stride * in_flight, |first| {
        let load = |first: Value<'a>| {
            let first = tile * partition.tile + first.min((end - 1) / GROUP * GROUP).cast(Scalar::I64);
            let column = |&buffer| frame.buffer(buffer, Space::Constant).at(first);
            // The 16-bit positions stay in pairs until they are sent, which saves registers.
            let pairs = column(&partition.items[0]).of(Scalar::U32).load_vector(GROUP / 2);
            let values = partition.items[1..].iter().map(|buffer| column(buffer).load_vector(GROUP));
            [pairs].into_iter().chain(values).collect::<Vec<_>>()
        };
        let groups: Vec<_> =
            (0..in_flight).map(|group| first + group * stride).map(|first| (first, load(first))).collect();
        for (first, columns) in groups {
            let send = |item: usize| {
                let mut varying = columns[1..].iter().map(|column| column[item]);
                let leaf = |(ty, bits): (Scalar, &Option<u64>)| {
                    bits.map(|bits| frame.constant(ty, bits)).or_else(|| varying.next())
                };
                let values: Vec<_> = sent.combiner.types().into_iter().zip(&sent.constants).filter_map(leaf).collect();
                let is_inside = (first - start + item).lt(end - start);
                let position = (columns[0][item / 2] >> (item % 2 * 16)) & 0xffff;
                scatter.send(frame, is_inside, position.cast(Scalar::I64), &values);
            };
            frame.when(first.lt(end), || (0..GROUP).for_each(send));
        }
    });
}
