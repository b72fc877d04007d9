//! Decides which rows the slices hold, and in which format the rest lie.

use gc_plan::Sparse;
use gc_plan::cocktail::{ROWS, STEPS};
use rayon::prelude::*;

use crate::cost::{BYTE, Gathers, LAUNCH, PARTIAL, PIECE, SORTED_ENTRY};
use crate::encoding::{Encoding, Slice};
use crate::{Capacity, SparseFormat, sorted};

/// A thread takes a slice's steps one after another. It may always take this many, which last about as long as a launch.
const FEW_STEPS: usize = 96;
/// Slices that are worth a task of their own.
const GRAIN: usize = 256;

pub struct Choice {
    pub slices: Vec<Held>,
    /// The rows that have entries and that no slice holds, rising.
    pub rest: Vec<u32>,
    pub format: SparseFormat,
}

/// A slice that holds its rows of up to `limit` entries.
#[derive(Default)]
pub struct Held {
    pub limit: usize,
    pub encoding: Encoding,
}

/// What a slice's rows take if the long ones lie in pieces.
struct Estimate {
    held: f64,
    in_pieces: f64,
    /// Whether it might be faster sorted.
    is_scattered: bool,
}

pub fn choose(matrix: Sparse, capacity: Capacity, forced: Option<SparseFormat>) -> Choice {
    let (count, value_bytes) = (matrix.rows().div_ceil(ROWS), matrix.value.scalar().bytes());
    if let Some(format @ (SparseFormat::Sorted | SparseFormat::Pieces)) = forced {
        return Choice {
            slices: (0..count).map(|_| Held::default()).collect(),
            rest: rows_over(matrix, |_| 0),
            format,
        };
    }
    let limits = limits(matrix, capacity);
    let assess = |gathers: &mut Gathers, (number, &limit): (usize, &usize)| {
        let slice = Slice::new(matrix, number, limit);
        let encoding = slice.encode(value_bytes, forced);
        let held = gathers.by_rows(&slice).max(encoding.bytes(value_bytes) as f64 * BYTE);
        let rows = || (slice.first..matrix.rows()).take(ROWS).map(|row| &matrix.col[matrix.row(row)]);
        let as_pieces =
            |cols: &[i32]| PIECE + gathers.in_order(cols).max((cols.len() * (4 + value_bytes)) as f64 * BYTE);
        let in_pieces = rows().filter(|cols| cols.len() > limit).map(as_pieces).sum();
        let least_sorted: f64 = rows().map(|cols| PARTIAL + cols.len() as f64 * SORTED_ENTRY).sum();
        (Held { limit, encoding }, Estimate { held, in_pieces, is_scattered: held + in_pieces > least_sorted })
    };
    let tasks = limits.par_iter().enumerate().with_min_len(GRAIN);
    let (mut slices, estimates): (Vec<_>, Vec<_>) =
        tasks.map_init(|| Gathers::new(matrix.cols, value_bytes), assess).unzip();

    let long = rows_over(matrix, |slice| limits[slice]);
    let scattered = rows_over(matrix, |slice| if estimates[slice].is_scattered { 0 } else { limits[slice] });
    let saved = |estimate: &Estimate| estimate.in_pieces + if estimate.is_scattered { estimate.held } else { 0.0 };
    let unsorted = estimates.iter().map(saved).sum::<f64>() + if long.is_empty() { 0.0 } else { LAUNCH };
    if forced.is_some() || scattered.is_empty() || unsorted <= sorted::time(matrix, &scattered, capacity) {
        return Choice { slices, rest: long, format: SparseFormat::Pieces };
    }
    slices
        .iter_mut()
        .zip(&estimates)
        .filter(|(_, estimate)| estimate.is_scattered)
        .for_each(|(slice, _)| *slice = Held::default());
    Choice { slices, rest: scattered, format: SparseFormat::Sorted }
}

/// The rows that are longer than their slice's limit.
fn rows_over(matrix: Sparse, limit: impl Fn(usize) -> usize) -> Vec<u32> {
    (0..matrix.rows()).filter(|&row| matrix.row(row).len() > limit(row / ROWS)).map(|row| row as u32).collect()
}

/// For each slice, the longest row to hold. A longer one would pad the others, or keep the device waiting for one thread.
fn limits(matrix: Sparse, capacity: Capacity) -> Vec<usize> {
    let most = (matrix.col.len() / (capacity.slices * ROWS)).clamp(FEW_STEPS, STEPS.most as usize);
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
