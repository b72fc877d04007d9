//! Decides, by the model in `cost`, which rows the slices hold, and whether the rest are stored as sorted blocks or as
//! pieces.

use gc_plan::Sparse;
use gc_plan::cocktail::{ROWS, STEPS};
use rayon::prelude::*;

use crate::cost::{BYTE, Gathers, LAUNCH, PARTIAL, PIECE, SCATTERED_STEP, SORTED_ENTRY};
use crate::encoding::Slice;
use crate::{DeviceLimits, SparseFormat, sorted};

/// One thread takes a row's entries in turn, so long rows are kept out of slices. This many steps last about as long as
/// a launch, and are always allowed.
const FEW_STEPS: usize = 96;
const USUAL_INDEX_BYTES: usize = 2;
/// The fewest slices that are worth a parallel task.
const GRAIN: usize = 256;

pub struct Choice {
    /// For each slice, the length of the longest row that it may hold.
    pub limits: Vec<usize>,
    /// The rows that are too long for their slices, in rising order.
    pub rest: Vec<u32>,
    pub format: SparseFormat,
}

/// The predicted times of one slice's rows.
struct Estimate {
    /// The time of the rows that the slice would hold.
    held: f64,
    /// The time of its longer rows, as pieces.
    in_pieces: f64,
    /// The least time that all its rows could take in sorted blocks.
    sorted: f64,
    steps: usize,
}

impl Estimate {
    fn gain_over_sorted(&self) -> f64 {
        self.sorted - self.held - self.in_pieces
    }
}

pub fn choose(matrix: Sparse, device: DeviceLimits, forced: Option<SparseFormat>) -> Choice {
    let choice = |limits: Vec<usize>, format| {
        let is_over = |&row: &u32| matrix.row(row as usize).len() > limits[row as usize / ROWS];
        Choice { rest: (0..matrix.rows() as u32).into_par_iter().filter(is_over).collect(), limits, format }
    };
    let unsorted = match forced {
        Some(format @ (SparseFormat::Sorted | SparseFormat::Pieces)) => {
            return choice(vec![0; matrix.rows().div_ceil(ROWS)], format);
        }
        Some(_) => return choice(limits(matrix, device), SparseFormat::Pieces),
        None => choice(limits(matrix, device), SparseFormat::Pieces),
    };
    let estimates = estimates(matrix, &unsorted.limits);
    // If slices would save less than a launch costs, all rows are sorted: a few slices would only keep the last launch
    // waiting.
    let are_few = estimates.iter().map(|estimate| estimate.gain_over_sorted().max(0.0)).sum::<f64>() < LAUNCH;
    let stays = |estimate: &Estimate| !are_few && estimate.gain_over_sorted() > 0.0;
    let limits =
        estimates.iter().zip(&unsorted.limits).map(|(estimate, &limit)| if stays(estimate) { limit } else { 0 });
    let sorted = choice(limits.collect(), SparseFormat::Sorted);

    let replaced =
        estimates.iter().map(|estimate| estimate.in_pieces + if stays(estimate) { 0.0 } else { estimate.held });
    let tail =
        estimates.iter().filter(|estimate| estimate.gain_over_sorted() < 0.0).map(|estimate| estimate.steps).max();
    let replaced = replaced.sum::<f64>()
        + tail.unwrap_or(0) as f64 * SCATTERED_STEP
        + if unsorted.rest.is_empty() { 0.0 } else { LAUNCH };
    if !sorted.rest.is_empty() && sorted::time(matrix, &sorted.rest, device) < replaced { sorted } else { unsorted }
}

fn estimates(matrix: Sparse, limits: &[usize]) -> Vec<Estimate> {
    let value_bytes = matrix.value.scalar().bytes();
    let estimate = |gathers: &mut Gathers, (number, &limit): (usize, &usize)| {
        let slice = Slice::new(matrix, number, limit);
        let held =
            gathers.by_rows(&slice).max((slice.longest * ROWS * (USUAL_INDEX_BYTES + value_bytes)) as f64 * BYTE);
        let rows = || {
            (slice.first..matrix.rows())
                .take(ROWS)
                .map(|row| &matrix.col[matrix.row(row)])
                .filter(|cols| !cols.is_empty())
        };
        let as_pieces =
            |cols: &[i32]| PIECE + gathers.in_order(cols).max((cols.len() * (4 + value_bytes)) as f64 * BYTE);
        let in_pieces = rows().filter(|cols| cols.len() > limit).map(as_pieces).sum();
        Estimate {
            held,
            in_pieces,
            steps: slice.longest,
            sorted: rows().map(|cols| PARTIAL + cols.len() as f64 * SORTED_ENTRY).sum(),
        }
    };
    limits
        .par_iter()
        .enumerate()
        .with_min_len(GRAIN)
        .map_init(|| Gathers::new(matrix.cols, value_bytes), estimate)
        .collect()
}

/// For each slice, the longest row to hold. A longer one would pad the others, or keep the device waiting for one thread.
fn limits(matrix: Sparse, device: DeviceLimits) -> Vec<usize> {
    let most = (matrix.col.len() / (device.slices * ROWS)).clamp(FEW_STEPS, STEPS.most as usize);
    let entry = (4 + matrix.value.scalar().bytes()) as f64 * BYTE;
    let best = |number: usize| {
        let mut lens: Vec<_> =
            (number * ROWS..matrix.rows()).take(ROWS).map(|row| matrix.row(row).len()).chain([0]).collect();
        lens.sort_unstable_by(|a, b| b.cmp(a));
        let times = lens.iter().scan(0.0, |longer, &len| {
            let time = *longer + (len * ROWS) as f64 * entry;
            *longer += PIECE + len as f64 * entry;
            Some((len, time))
        });
        let (limit, time) =
            times.filter(|&(len, _)| len <= most).min_by(|a, b| a.1.total_cmp(&b.1)).expect("0 is a limit");
        (limit, if lens[0] <= most { (lens[0] * ROWS) as f64 * entry - time } else { f64::INFINITY })
    };
    let (limits, gains): (Vec<_>, Vec<f64>) =
        (0..matrix.rows().div_ceil(ROWS)).into_par_iter().with_min_len(GRAIN).map(best).unzip();
    if gains.iter().sum::<f64>() > LAUNCH { limits } else { vec![most; limits.len()] }
}

#[cfg(test)]
mod tests {
    use gc_plan::{Column, Scalar};

    use super::*;

    /// On an H100, for 120,000 rows of 10 to 80 entries, most of them short, within 1,000 columns of the diagonal.
    #[test]
    fn a_small_uneven_matrix_is_sorted_whole() {
        let noise = |seed: usize| {
            (seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
                as usize
                >> 40
        };
        let (mut offsets, mut col) = (vec![0], Vec::new());
        for row in 0..120_000 {
            let len = 10 + noise(row) % if noise(!row) % 16 == 0 { 71 } else { 24 };
            col.extend((0..len).map(|k| (row + k * 1000 / len + noise(row << 8 | k) % 12) as i32));
            offsets.push(col.len() as i64);
        }
        let value = Column::zeroed(Scalar::F32, col.len()).unwrap();
        let matrix = Sparse { cols: 122_000, offsets: &offsets, col: &col, value: &value };
        let choice = choose(matrix, DeviceLimits { slots: 24_576, blocks: 132, slices: 6336 }, None);
        assert_eq!((choice.format, choice.rest.len()), (SparseFormat::Sorted, 120_000));
    }
}
