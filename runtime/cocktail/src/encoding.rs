//! Encodes the column indices of one slice: as diagonals, as 16-bit deltas, or as runs of adjacent columns, whichever
//! is smallest. [`gc_plan::cocktail`] defines the three.

use gc_plan::Sparse;
use gc_plan::cocktail::{DIAGONALS, NARROW, NO_COLUMN, NO_DELTA, ROWS, RUNS, STEPS};

use crate::SparseFormat;

/// The widest dense block that is looked for.
const LONGEST_RUN: usize = 8;

/// The column indices of a slice's rows. A row that is too long for the slice is empty here.
pub struct Slice<'a> {
    pub first: usize,
    pub rows: [&'a [i32]; ROWS],
    pub longest: usize,
}

struct Diagonal {
    /// The column less the row.
    offset: i32,
    /// A bit for each row of the slice that has an entry on it.
    rows: u32,
}

#[derive(Default)]
pub struct Encoding {
    pub kind: u32,
    pub steps: usize,
    pub run: usize,
    pub leaders: u32,
    pub indices: Vec<u32>,
}

impl Encoding {
    pub fn format(&self) -> SparseFormat {
        match self.kind {
            DIAGONALS => SparseFormat::Diagonals,
            NARROW => SparseFormat::Narrow,
            _ if self.run == 1 && self.leaders == u32::MAX => SparseFormat::Ell,
            _ => SparseFormat::Blocks,
        }
    }
}

impl<'a> Slice<'a> {
    /// Holds the rows of up to `limit` entries.
    pub fn new(matrix: Sparse<'a>, number: usize, limit: usize) -> Self {
        let first = number * ROWS;
        let row = |row| if row < matrix.rows() { &matrix.col[matrix.row(row)] } else { &[] };
        let rows =
            std::array::from_fn(|lane| Some(row(first + lane)).filter(|row| row.len() <= limit).unwrap_or_default());
        Self { first, rows, longest: rows.iter().map(|row| row.len()).max().unwrap_or(0) }
    }

    /// Encodes the slice in the `forced` format if that can hold it, and otherwise in the fewest bytes.
    pub fn encode(&self, value_bytes: usize, forced: Option<SparseFormat>) -> Encoding {
        let attempt = match forced {
            _ if self.longest == 0 => Some(Encoding::default()),
            Some(SparseFormat::Diagonals) => self.diagonals(4 * self.longest + 2 * ROWS),
            Some(SparseFormat::Narrow) => self.narrow(),
            Some(SparseFormat::Ell) => Some(self.runs(1, u32::MAX)),
            Some(_) => Some(self.runs(self.run(), self.leaders())),
            None => None,
        };
        attempt.unwrap_or_else(|| self.smallest(value_bytes))
    }

    fn smallest(&self, value_bytes: usize) -> Encoding {
        let (run, leaders, step_bytes) = (self.run(), self.leaders(), ROWS * value_bytes);
        let (as_runs, as_narrow) =
            (4 * self.longest / run * leaders.count_ones() as usize, self.longest * (4 + 2 * ROWS));
        let narrow = (as_narrow < as_runs).then(|| self.narrow()).flatten();
        let to_beat = self.longest * step_bytes + if narrow.is_some() { as_narrow } else { as_runs };
        self.diagonals(to_beat / (step_bytes + 8)).or(narrow).unwrap_or_else(|| self.runs(run, leaders))
    }

    /// `None` if there are more than `most` diagonals, or a row's columns do not rise.
    fn diagonals(&self, most: usize) -> Option<Encoding> {
        let mut diagonals: Vec<Diagonal> = Vec::new();
        for (lane, row) in self.rows.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
            let mut next = 0;
            if !row.is_sorted_by(|a, b| a < b) {
                return None;
            }
            for offset in row.iter().map(|col| col - (self.first + lane) as i32) {
                next += diagonals[next..].iter().take_while(|known| known.offset < offset).count();
                if diagonals.get(next).is_none_or(|known| known.offset != offset) {
                    diagonals.insert(next, Diagonal { offset, rows: 0 });
                }
                diagonals[next].rows |= 1 << lane;
                next += 1;
            }
            if diagonals.len() > most.min(STEPS.most as usize) {
                return None;
            }
        }
        let indices = diagonals.iter().flat_map(|&Diagonal { offset, rows }| [offset as u32, rows]).collect();
        Some(Encoding { kind: DIAGONALS, steps: diagonals.len(), indices, ..Encoding::default() })
    }

    /// `None` if a step's columns lie too far apart.
    fn narrow(&self) -> Option<Encoding> {
        let mut indices = vec![0; self.longest * (1 + ROWS / 2)];
        let (bases, deltas) = indices.split_at_mut(self.longest);
        for (step, deltas) in bytemuck::cast_slice_mut::<u32, u16>(deltas).chunks_mut(ROWS).enumerate() {
            let base = self.rows.iter().filter_map(|row| row.get(step)).min()?;
            bases[step] = (base - self.first as i32) as u32;
            for (delta, row) in deltas.iter_mut().zip(self.rows) {
                *delta = row
                    .get(step)
                    .map_or(Some(NO_DELTA), |col| u16::try_from(col - base).ok().filter(|&delta| delta != NO_DELTA))?;
            }
        }
        Some(Encoding { kind: NARROW, steps: self.longest, indices, ..Encoding::default() })
    }

    /// The greatest length such that every row consists of runs of that many adjacent columns.
    fn run(&self) -> usize {
        let is_whole = |row: &[i32], run| {
            row.len().is_multiple_of(run) && row.chunks(run).all(|cols| cols.is_sorted_by(|a, b| a + 1 == *b))
        };
        (2..=LONGEST_RUN).rev().find(|&run| self.rows.iter().all(|row| is_whole(row, run))).unwrap_or(1)
    }

    /// A mask of the rows whose columns differ from those of the row before.
    fn leaders(&self) -> u32 {
        (1..ROWS).fold(1, |leaders, lane| leaders | u32::from(self.rows[lane] != self.rows[lane - 1]) << lane)
    }

    fn runs(&self, run: usize, leaders: u32) -> Encoding {
        let leading: Vec<_> = (0..ROWS).filter(|lane| leaders >> lane & 1 == 1).map(|lane| self.rows[lane]).collect();
        let mut indices = Vec::with_capacity(self.longest / run * leading.len());
        for step in (0..self.longest).step_by(run) {
            indices.extend(
                leading.iter().map(|row| row.get(step).map_or(NO_COLUMN, |col| col - self.first as i32) as u32),
            );
        }
        Encoding { kind: RUNS, steps: self.longest, run, leaders, indices }
    }
}
