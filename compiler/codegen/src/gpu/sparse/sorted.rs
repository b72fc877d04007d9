//! A block multiplies entries that are sorted by column, and adds each product to its slot in shared memory.
//!
//! A warp takes a chunk at a time, and loads its next one before it gathers for this one.

use gc_ir::Scalar;
use gc_plan::Expr;
use gc_plan::cocktail::{CHUNK, HEADER_WORDS, NO_SLOT};

use super::tally::Tally;
use super::{Entry, Product, read_part};
use crate::builder::{Leaves, Space, Value};
use crate::frame::Blocks;
use crate::gpu::warp::LANES;
use crate::host::Host;

/// One block on each multiprocessor leaves the most rows to each.
const BLOCKS: Blocks = Blocks { threads: 1024, together: 1 };
const ITEMS: usize = CHUNK / LANES;

pub fn launch<'a>(host: &Host<'a>, product: &mut Product<'a, '_>, arch: u32) {
    let (ragged, count) = (product.ragged, Expr::Get(product.places.counts[0]));
    host.launch(&format!("{}_sorted", ragged.kernel.name), BLOCKS, |frame| {
        let tally =
            Tally::new(frame, &ragged.monoid, if arch >= 80 { super::knob("SMEM", 96) << 10 } else { 64 << 10 });
        product.places.slots = product.places.slots.min(tally.slots as u32);
        product.places.resident_blocks = frame.resident();

        let ([headers, keys, values], uniforms) = (read_part(frame, product.places.rest), ragged.uniforms(frame));
        let header = headers.at(frame.block() * HEADER_WORDS).load_vector(HEADER_WORDS);
        let [first, end, first_partial, slots] = header[..] else { unreachable!("a header has four words") };
        let bases = headers.at(frame.blocks() * HEADER_WORDS);
        let together = super::knob("CHUNKS", 1);
        let load = |chunk: Value<'a>| -> Leaves<'a> {
            (0..together)
                .flat_map(|k| {
                    let chunk = (chunk + k * frame.warps()).min(end - 1).cast(Scalar::I64);
                    let own = chunk * CHUNK + (frame.lane() * ITEMS).cast(Scalar::I64);
                    [vec![bases.at(chunk).load()], keys.at(own).load_vector(ITEMS), values.at(own).load_vector(ITEMS)]
                        .concat()
                })
                .collect()
        };

        let loaded = load(first + frame.warp());
        frame.for_range((frame.thread(), slots), frame.threads, |slot| tally.clear(frame, slot));
        frame.barrier();
        frame.fold_range((first + frame.warp(), end), together * frame.warps(), &loaded, |chunk, loaded| {
            let next = load(chunk + together * frame.warps());
            let mut products = Vec::new();
            for (k, loaded) in loaded.chunks(1 + 2 * ITEMS).enumerate() {
                let (base, (keys, values)) = (loaded[0], loaded[1..].split_at(ITEMS));
                for (&key, &value) in keys.iter().zip(values) {
                    let entry = Entry {
                        exists: (key >> 16).ne(NO_SLOT) & (chunk + k * frame.warps()).lt(end),
                        col: (base + (key & 0xffff)).cast(Scalar::I32),
                        value,
                    };
                    products.push((entry.exists, key >> 16, product.multiply(frame, &uniforms, entry)));
                }
            }
            for (exists, slot, value) in products {
                frame.when(exists, || tally.add(frame, slot, &value));
            }
            next
        });
        frame.barrier();
        let partials = product.partials(frame, Space::Global).at(first_partial);
        frame.for_range((frame.thread(), slots), frame.threads, |slot| partials.at(slot).store(&tally.total(slot)));
        count.clone()
    });
}
