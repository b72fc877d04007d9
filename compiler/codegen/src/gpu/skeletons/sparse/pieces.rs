//! The first launch of a sparse product whose long rows are cut into pieces. A warp folds one piece into a partial
//! total.

use gc_ir::Scalar;
use gc_plan::Expr;

use super::{Entry, Product, read_part};
use crate::builder::Space;
use crate::frame::BlockShape;
use crate::host::{Arithmetic, Host};
use crate::primitives::warp::LANES;

const BLOCKS: BlockShape = BlockShape { threads: 128, min_blocks_per_sm: 0 };
const BATCH: usize = 8;

pub fn launch<'a>(host: &Host<'a>, product: &Product<'a, '_>) {
    let (ragged, count, batch) = (product.ragged, Expr::Get(product.storage.counts.pieces), product.batch(BATCH));
    host.launch(&format!("{}_pieces", ragged.kernel.name), BLOCKS, |frame| {
        let ([headers, cols, values], uniforms) = (read_part(frame, product.storage.rest), ragged.uniforms(frame));
        let piece = frame.block() * frame.warps() + frame.warp().cast(Scalar::I64);
        frame.when(piece.lt(frame.argument(&count)), || {
            let [start, end] = [piece, piece + 1].map(|piece| headers.of(Scalar::I64).at(piece).load());
            let (cols, values, len) =
                (cols.of(Scalar::I32).at(start), values.at(start), (end - start).cast(Scalar::U32));
            let total = frame.fold_range(
                (frame.lane(), len),
                batch * LANES,
                &frame.identity(&ragged.monoid),
                |first, total| {
                    let entry = |row: usize| {
                        let index = (first + row * LANES).min(len - 1);
                        Entry {
                            exists: (first + row * LANES).lt(len),
                            col: cols.at(index).load(),
                            value: values.at(index).load(),
                        }
                    };
                    product.add(frame, &uniforms, total, &(0..batch).map(entry).collect::<Vec<_>>())
                },
            );
            let total = frame.warp_fold(&ragged.monoid, total);
            frame.when(frame.lane().eq(0), || product.partials(frame, Space::Global).at(piece).store(&total));
        });
        count.clone().over_up(frame.warps() as i64)
    });
}
