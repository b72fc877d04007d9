//! The first launch of a sparse product whose entries are sorted by column within blocks, so that gathers are local. A
//! block adds each entry's product to its row's slot in shared memory, and stores the slots as partial totals.
//!
//! A warp takes a chunk at a time, and loads its next one before it gathers for this one.

use gc_ir::Scalar;
use gc_plan::Expr;
use gc_plan::cocktail::{CHUNK, HEADER_WORDS, NO_SLOT};

use super::tally::Tally;
use super::{Entry, Product, read_part};
use crate::builder::{Leaves, Space, Value};
use crate::frame::BlockShape;
use crate::host::Host;
use crate::primitives::warp::LANES;

/// One block fills a multiprocessor, so that it has shared memory for as many rows as possible.
const BLOCKS: BlockShape = BlockShape { threads: 1024, min_blocks_per_sm: 0 };
const ITEMS: usize = CHUNK / LANES;

pub fn launch<'a>(host: &Host<'a>, product: &mut Product<'a, '_>, arch: u32) {
    let (ragged, count) = (product.ragged, Expr::Get(product.storage.counts.sorted_blocks));
    host.launch(&format!("{}_sorted", ragged.kernel.name), BLOCKS, |frame| {
        let tally = Tally::new(frame, &ragged.monoid, if arch >= 80 { 96 << 10 } else { 64 << 10 });
        product.storage.slots = product.storage.slots.min(tally.slots as u32);

        let ([headers, keys, values], uniforms) = (read_part(frame, product.storage.rest), ragged.uniforms(frame));
        let header = headers.at(frame.block() * HEADER_WORDS).load_vector(HEADER_WORDS);
        let [first, end, first_partial, slots] = header[..] else { unreachable!("a header has four words") };
        let bases = headers.at(frame.blocks() * HEADER_WORDS);
        let load = |chunk: Value<'a>| -> Leaves<'a> {
            let chunk = chunk.min(end - 1).cast(Scalar::I64);
            let own = chunk * CHUNK + (frame.lane() * ITEMS).cast(Scalar::I64);
            [vec![bases.at(chunk).load()], keys.at(own).load_vector(ITEMS), values.at(own).load_vector(ITEMS)].concat()
        };

        let loaded = load(first + frame.warp());
        frame.for_range((frame.thread(), slots), frame.threads, |slot| tally.clear(frame, slot));
        frame.barrier();
        frame.fold_range((first + frame.warp(), end), frame.warps(), &loaded, |chunk, loaded| {
            let (next, base, (keys, values)) = (load(chunk + frame.warps()), loaded[0], loaded[1..].split_at(ITEMS));
            let multiply = |(&key, &value): (&Value<'a>, &Value<'a>)| {
                let (slot, col) = (key >> 16, (base + (key & 0xffff)).cast(Scalar::I32));
                (slot, product.multiply(frame, &uniforms, Entry { exists: slot.ne(NO_SLOT), col, value }))
            };
            for (slot, value) in keys.iter().zip(values).map(multiply).collect::<Vec<_>>() {
                frame.when(slot.ne(NO_SLOT), || tally.add(frame, slot, &value));
            }
            next
        });
        frame.barrier();
        let partials = product.partials(frame, Space::Global).at(first_partial);
        frame.for_range((frame.thread(), slots), frame.threads, |slot| partials.at(slot).store(&tally.total(slot)));
        count.clone()
    });
}
