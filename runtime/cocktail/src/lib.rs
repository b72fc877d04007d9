//! Lays out each part of a sparse matrix in the format that a GPU multiplies fastest, after Su and Keutzer, "clSpMV: A
//! Cross-Platform OpenCL SpMV Framework on GPUs" (2012). [`gc_plan::cocktail`] describes the result.
//!
//! Unlike the paper, it times nothing on the device: `cost` predicts from bytes, gathers and launches. It also cuts a
//! matrix by rows, and not into summands, so that one thread finishes each result.
//!
//! `choice` decides which rows go where. `slices` writes those that suit sliced ELL or one of its variants, and
//! `sorted` or `pieces` writes the rest.

mod choice;
mod cost;
mod encoding;
mod matrix;
mod pieces;
mod slices;
mod sorted;

use gc_plan::{CocktailCounts, Column, ColumnTooLong, Scalar};

pub use crate::matrix::Matrix;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumIter,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum SparseFormat {
    /// Compressed rows as they are given, with no layout.
    Csr,
    Diagonals,
    Blocks,
    /// Sliced ELL with 16-bit columns.
    Narrow,
    Ell,
    Sorted,
    Pieces,
}

/// The limits of the device and its kernels that a layout must suit.
#[derive(Clone, Copy, Debug)]
pub struct DeviceLimits {
    /// The most slots, or partial totals, in a block of sorted entries.
    pub slots: usize,
    /// How many blocks of sorted entries run at once.
    pub blocks: usize,
    /// How many slices run at once.
    pub slices: usize,
}

/// The part of a matrix that has one format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FormatShare {
    pub format: SparseFormat,
    pub rows: usize,
    pub entries: usize,
    /// How many stored values are padding.
    pub padding: usize,
    pub bytes: usize,
}

impl FormatShare {
    pub fn of_compressed_rows(columns: [&Column; 3]) -> Self {
        let (rows, entries) = (columns[0].len().saturating_sub(1), columns[1].len());
        Self {
            format: SparseFormat::Csr,
            rows,
            entries,
            padding: 0,
            bytes: columns.iter().map(|column| column.bytes().len()).sum(),
        }
    }
}

/// The contents of a plan's [`CocktailStorage`](gc_plan::CocktailStorage).
pub struct Cocktail {
    pub slices: [Column; 3],
    pub rest: [Column; 3],
    pub starts: Column,
    pub counts: CocktailCounts<usize>,
    pub shares: Vec<FormatShare>,
}

/// The rows that no slice holds, laid out.
struct Rest {
    columns: [Column; 3],
    /// How many blocks or pieces it has.
    units: usize,
    padding: usize,
    /// In rising order of the rows. A row that spans blocks comes once for each.
    partials: Vec<RowPartials>,
}

/// How many partial totals a row has.
struct RowPartials {
    row: u32,
    count: u32,
}

impl Cocktail {
    /// Lays a matrix out in the fastest mix of formats, or in a `forced` one. A forced format of slices still leaves
    /// out the rows and slices that it would have to pad many times over.
    pub fn mix(matrix: &Matrix, device: DeviceLimits, forced: Option<SparseFormat>) -> Result<Self, ColumnTooLong> {
        let matrix = matrix.view();
        let choice::Choice { limits, rest: rows, format } = choice::choose(matrix, device, forced);
        let (slices, mut shares) = slices::lay_out(matrix, &limits, forced)?;
        let is_sorted = format == SparseFormat::Sorted;
        let rest =
            if is_sorted { sorted::lay_out(matrix, &rows, device) } else { pieces::lay_out(matrix, &rows, device) }?;

        let mut starts = Column::zeroed(Scalar::U32, if rows.is_empty() { 0 } else { matrix.rows() + 1 })?;
        let words = starts.as_mut_slice::<u32>();
        rest.partials.iter().for_each(|&RowPartials { row, count }| words[row as usize + 1] += count);
        (1..words.len()).for_each(|row| words[row] += words[row - 1]);
        let partials = words.last().map_or(0, |&all| all as usize);

        let entries = matrix::entries_in(matrix, &rows);
        let bytes = rest.columns.iter().chain([&starts]).map(|column| column.bytes().len()).sum();
        let share = FormatShare { format, rows: rows.len(), entries, padding: rest.padding, bytes };
        shares.extend((entries > 0).then_some(share));
        let (sorted_blocks, pieces) = if is_sorted { (rest.units, 0) } else { (0, rest.units) };
        let counts = CocktailCounts { sorted_blocks, pieces, partial_totals: partials };
        Ok(Self { slices, rest: rest.columns, starts, counts, shares })
    }
}
