//! The `pieces` format, for a few long rows: cuts each row into pieces, and one warp sums each piece to a partial
//! total.

use gc_plan::cocktail::ROWS;
use gc_plan::{Column, ColumnTooLong, Scalar, Sparse};
use rayon::prelude::*;

use crate::matrix::{Values, cut, entries_in};
use crate::{DeviceLimits, Rest, RowPartials};

/// A warp loads `SHORTEST` entries at once. A piece longer than `LONGEST` would only lengthen the launch's tail.
const SHORTEST: usize = 8 * ROWS;
const LONGEST: usize = 64 * ROWS;
/// The most pieces in a row, since a single warp folds all of its partial totals.
const MOST_IN_ROW: usize = 4096;

pub fn lay_out(matrix: Sparse, rows: &[u32], device: DeviceLimits) -> Result<Rest, ColumnTooLong> {
    let (entries, source) = (entries_in(matrix, rows), Values::of(matrix));
    let usual = (entries / (2 * device.slices)).clamp(SHORTEST, LONGEST);
    let (mut pieces, mut partials) = (Vec::new(), Vec::new());
    for &row in rows {
        let all = matrix.row(row as usize);
        let each = all.len().div_ceil(all.len().div_ceil(usual).min(MOST_IN_ROW)).next_multiple_of(SHORTEST);
        pieces.extend(all.clone().step_by(each).map(|start| start..all.end.min(start + each)));
        partials.push(RowPartials { row, count: all.len().div_ceil(each) as u32 });
    }
    let lens = || pieces.iter().map(|piece| piece.len());
    let ends = lens().scan(0, |end, len| {
        *end += len as u64;
        Some(*end)
    });
    let headers =
        Column::from_slice::<u32>(Scalar::U32, bytemuck::cast_slice(&[0].into_iter().chain(ends).collect::<Vec<_>>()));

    let (mut col, mut value) = (Column::zeroed(Scalar::U32, entries)?, Column::zeroed(matrix.value.scalar(), entries)?);
    let places =
        (&pieces, cut(col.as_mut_slice::<i32>(), lens()), cut(value.bytes_mut(), lens().map(|len| len * source.width)));
    places.into_par_iter().for_each(|(piece, col, value)| {
        col.copy_from_slice(&matrix.col[piece.clone()]);
        value.copy_from_slice(source.range(piece.clone()));
    });
    Ok(Rest { columns: [headers, col, value], units: pieces.len(), padding: 0, partials })
}
