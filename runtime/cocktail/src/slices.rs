//! Writes the headers, indices and values of a cocktail's slices. Slices with equal indices share them, so a regular
//! grid needs little but its values.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use gc_plan::cocktail::{DIAGONALS, HAS_REST, HEADER_WORDS, KIND, ROWS, RUN, SPARE_STEPS, STEPS};
use gc_plan::{Column, ColumnTooLong, Scalar, Sparse};
use rayon::prelude::*;

use crate::encoding::Slice;
use crate::matrix::{Values, cut};
use crate::{FormatShare, SparseFormat};

/// The slices that one thread writes, and that may share indices.
const GROUP: usize = 1024;

/// The slices that one thread has encoded. Their headers count from the group's own first step and index word.
#[derive(Default)]
struct Group {
    headers: Vec<[u32; HEADER_WORDS]>,
    indices: Vec<u32>,
    steps: usize,
    shares: FormatShares,
}

#[derive(Default)]
struct FormatShares(BTreeMap<SparseFormat, FormatShare>);

impl FormatShares {
    fn add(&mut self, more: FormatShare) {
        self.0
            .entry(more.format)
            .and_modify(|share| {
                (share.rows, share.entries) = (share.rows + more.rows, share.entries + more.entries);
                (share.padding, share.bytes) = (share.padding + more.padding, share.bytes + more.bytes);
            })
            .or_insert(more);
    }
}

fn rows_of(matrix: Sparse, slice: usize) -> impl Iterator<Item = Range<usize>> {
    (slice * ROWS..matrix.rows()).take(ROWS).map(move |row| matrix.row(row))
}

impl Group {
    fn new(matrix: Sparse, first: usize, limits: &[usize], forced: Option<SparseFormat>) -> Self {
        let (mut group, mut starts, value_bytes) = (Self::default(), HashMap::new(), matrix.value.scalar().bytes());
        for (number, &limit) in (first..).zip(limits) {
            let slice = Slice::new(matrix, number, limit);
            let (encoding, before) = (slice.encode(value_bytes, forced), group.indices.len());
            let (format, steps) = (encoding.format(), encoding.steps);
            let start = *starts.entry(encoding.indices).or_insert_with_key(|indices| {
                group.indices.extend(indices);
                // Kernels load two words at once.
                group.indices.resize(group.indices.len().next_multiple_of(2), 0);
                before
            });
            let has_rest = rows_of(matrix, number).any(|row| row.len() > limit);
            let fields =
                [(STEPS, steps as u32), (KIND, encoding.kind), (HAS_REST, has_rest.into()), (RUN, encoding.run as u32)];
            let shape = fields.iter().map(|(field, value)| value << field.shift).sum();
            group.headers.push([group.steps as u32, (start / 2) as u32, encoding.leaders, shape]);
            group.steps += steps;
            if steps > 0 {
                let (rows, entries) = (
                    slice.rows.iter().filter(|row| !row.is_empty()).count(),
                    slice.rows.iter().map(|row| row.len()).sum(),
                );
                let bytes = 4 * (HEADER_WORDS + group.indices.len() - before) + steps * ROWS * value_bytes;
                group.shares.add(FormatShare { format, rows, entries, padding: steps * ROWS - entries, bytes });
            }
        }
        group
    }

    fn write_values(&self, matrix: Sparse, first: usize, limits: &[usize], values: &mut [u8]) {
        let source = Values::of(matrix);
        for ((number, &limit), &[first_step, pair, _, shape]) in (first..).zip(limits).zip(&self.headers) {
            let (indices, has_gaps) =
                (&self.indices[2 * pair as usize..], shape >> KIND.shift & KIND.most == DIAGONALS);
            for (lane, row) in rows_of(matrix, number).enumerate().filter(|(_, row)| row.len() <= limit) {
                let steps = (0..).filter(|step| !has_gaps || indices[2 * step + 1] >> lane & 1 == 1);
                row.zip(steps)
                    .for_each(|(entry, step)| source.copy(entry, values, (first_step as usize + step) * ROWS + lane));
            }
        }
    }
}

/// Returns the headers, the indices and the values, and each format's share. Each slice holds its rows of up to
/// `limits` entries.
pub fn lay_out(
    matrix: Sparse,
    limits: &[usize],
    forced: Option<SparseFormat>,
) -> Result<([Column; 3], Vec<FormatShare>), ColumnTooLong> {
    let encode = |(number, limits)| Group::new(matrix, number * GROUP, limits, forced);
    let groups: Vec<_> = limits.par_chunks(GROUP).enumerate().map(encode).collect();
    let (mut headers, mut shares, mut steps, mut words) =
        (Column::with_capacity(Scalar::U32, limits.len() * HEADER_WORDS), FormatShares::default(), 0, 0);
    for group in &groups {
        let moved = group
            .headers
            .iter()
            .flat_map(|&[step, pair, leaders, shape]| [step + steps as u32, pair + (words / 2) as u32, leaders, shape]);
        moved.for_each(|word| headers.push(word.into()));
        (steps, words) = (steps + group.steps, words + group.indices.len());
        group.shares.0.values().for_each(|&share| shares.add(share));
    }

    let scalar = matrix.value.scalar();
    let (mut indices, mut values) =
        (Column::zeroed(Scalar::U32, words + SPARE_STEPS * ROWS)?, Column::zeroed(scalar, steps * ROWS)?);
    let own_indices = cut(indices.as_mut_slice::<u32>(), groups.iter().map(|group| group.indices.len()));
    let own_values = cut(values.bytes_mut(), groups.iter().map(|group| group.steps * ROWS * scalar.bytes()));
    (groups, limits.par_chunks(GROUP), own_indices, own_values).into_par_iter().enumerate().for_each(
        |(number, (group, limits, indices, values))| {
            indices.copy_from_slice(&group.indices);
            group.write_values(matrix, number * GROUP, limits, values);
        },
    );
    Ok(([headers, indices, values], shares.0.into_values().collect()))
}
