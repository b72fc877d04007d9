//! Writes the slices. Those with equal indices share them, which on a regular grid leaves little but the values.

use std::collections::{BTreeMap, HashMap};

use gc_plan::cocktail::{HAS_REST, HEADER_WORDS, KIND, ROWS, RUN, SPARE_STEPS, STEPS};
use gc_plan::{Column, ColumnTooLong, Scalar, Sparse};
use rayon::prelude::*;

use crate::Share;
use crate::choice::Held;
use crate::matrix::{Values, cut};

/// The headers, indices and values, and what each format holds.
pub fn lay_out(matrix: Sparse, slices: &[Held]) -> Result<([Column; 3], Vec<Share>), ColumnTooLong> {
    let source = Values::of(matrix);
    let rows_of = |number: usize| (number * ROWS..matrix.rows()).take(ROWS).map(|row| matrix.row(row));
    let mut headers = Column::zeroed(Scalar::U32, slices.len() * HEADER_WORDS)?;
    let (mut lists, mut shares, mut words, mut steps) = (HashMap::new(), BTreeMap::new(), 0, 0);
    for (number, (Held { limit, encoding }, header)) in
        slices.iter().zip(headers.as_mut_slice::<u32>().chunks_mut(HEADER_WORDS)).enumerate()
    {
        let start = *lists.entry(&encoding.indices[..]).or_insert(words);
        // Kernels load two words at once.
        let added = if start == words { encoding.indices.len().next_multiple_of(2) } else { 0 };
        let has_rest = rows_of(number).any(|row| row.len() > *limit);
        let fields = [
            (STEPS, encoding.steps as u32),
            (KIND, encoding.kind),
            (HAS_REST, has_rest.into()),
            (RUN, encoding.run as u32),
        ];
        let shape = fields.iter().map(|(field, value)| value << field.shift).sum();
        header.copy_from_slice(&[steps as u32, (start / 2) as u32, encoding.leaders, shape]);
        (words, steps) = (words + added, steps + encoding.steps);

        if encoding.steps > 0 {
            let held = || rows_of(number).map(|row| row.len()).filter(|len| (1..=*limit).contains(len));
            let (format, entries) = (encoding.format(), held().sum::<usize>());
            let share = shares.entry(format).or_insert(Share { format, rows: 0, entries: 0, padding: 0, bytes: 0 });
            share.rows += held().count();
            share.entries += entries;
            share.padding += encoding.steps * ROWS - entries;
            share.bytes += 4 * (HEADER_WORDS + added) + encoding.steps * ROWS * source.width;
        }
    }

    let mut indices = Column::zeroed(Scalar::U32, words + SPARE_STEPS * ROWS)?;
    let mut lists: Vec<_> = lists.into_iter().filter(|(list, _)| !list.is_empty()).collect();
    lists.sort_unstable_by_key(|&(_, start)| start);
    let places = cut(indices.as_mut_slice::<u32>(), lists.iter().map(|(list, _)| list.len().next_multiple_of(2)));
    (places, lists).into_par_iter().for_each(|(place, (list, _))| place[..list.len()].copy_from_slice(list));

    let mut values = Column::zeroed(matrix.value.scalar(), steps * ROWS)?;
    let places = cut(values.bytes_mut(), slices.iter().map(|slice| slice.encoding.steps * ROWS * source.width));
    (places, slices).into_par_iter().enumerate().for_each(|(number, (place, Held { limit, encoding }))| {
        for (lane, row) in rows_of(number).enumerate().filter(|(_, row)| row.len() <= *limit) {
            row.zip(encoding.steps_of(lane)).for_each(|(entry, step)| source.copy(entry, place, step * ROWS + lane));
        }
    });
    Ok(([headers, indices, values], shares.into_values().collect()))
}
