//! Cuts rows into pieces, each for one warp.

use gc_plan::cocktail::ROWS;
use gc_plan::{Column, ColumnTooLong, Scalar, Sparse};
use rayon::prelude::*;

use crate::matrix::{Values, cut, entries_in};
use crate::{Capacity, Rest};

/// A warp loads the first at once. Past the second a piece only lengthens the launch's tail.
const SHORTEST: usize = 8 * ROWS;
const LONGEST: usize = 64 * ROWS;
/// One warp folds all the partial totals of a row.
const MOST_IN_ROW: usize = 4096;

pub fn lay_out(matrix: Sparse, rows: &[u32], capacity: Capacity) -> Result<Rest, ColumnTooLong> {
    let (entries, source) = (entries_in(matrix, rows), Values::of(matrix));
    let usual = (entries / (2 * capacity.slices)).clamp(SHORTEST, LONGEST);
    let lens = || rows.iter().map(|&row| matrix.row(row as usize).len());
    let (mut starts, mut partials, mut start) = (Vec::new(), Vec::new(), 0);
    for (&row, len) in rows.iter().zip(lens()) {
        let each = len.div_ceil(len.div_ceil(usual).min(MOST_IN_ROW)).next_multiple_of(SHORTEST);
        starts.extend((start..start + len).step_by(each).map(|start| start as u64));
        partials.push((row, len.div_ceil(each) as u32));
        start += len;
    }
    let units = starts.len();
    starts.push(entries as u64);

    let (mut col, mut value) = (Column::zeroed(Scalar::U32, entries)?, Column::zeroed(matrix.value.scalar(), entries)?);
    let places =
        (rows, cut(col.as_mut_slice::<i32>(), lens()), cut(value.bytes_mut(), lens().map(|len| len * source.width)));
    places.into_par_iter().for_each(|(&row, col, value)| {
        col.copy_from_slice(&matrix.col[matrix.row(row as usize)]);
        value.copy_from_slice(source.range(matrix.row(row as usize)));
    });
    let headers = Column::from_slice::<u32>(Scalar::U32, bytemuck::cast_slice(&starts));
    Ok(Rest { columns: [headers, col, value], units, partials })
}
