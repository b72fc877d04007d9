//! Tables: arrays of records, from one file or a folder of them. Threads read batches of rows, which are appended in order.

#[cfg(feature = "arrow")]
pub mod arrow;
mod files;
#[cfg(feature = "csv")]
pub mod text;

use gc_plan::{Input, Value};
use rayon::prelude::*;

pub use self::files::read;
use crate::Cause;
use crate::cell::{Cell, Piece, Store};
use crate::number::shortened;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("there is no column `{name}` among `{known}`")]
    Missing { name: String, known: String },
    #[error("two columns are named `{0}`")]
    Twice(String),
    #[error("the folder holds no .csv, .tsv, .tbl, .parquet or .arrow file")]
    EmptyFolder,
}

/// A table that is being read.
pub struct Table {
    cells: Vec<Cell>,
    /// The index of each cell that is in use, and what has been read of it.
    stores: Vec<(usize, Store)>,
    rows: usize,
}

/// Some rows, with a piece for each cell in use.
pub struct Batch {
    rows: usize,
    pieces: Vec<Piece>,
}

impl Table {
    fn new(input: &Input, used: &[bool]) -> Self {
        let cells = Cell::all(&input.element, &input.digits);
        let in_use = cells.iter().enumerate().filter(|(_, cell)| used[cell.leaves.clone()].contains(&true));
        Self { stores: in_use.map(|(index, cell)| (index, Store::new(cell))).collect(), cells, rows: 0 }
    }

    /// The place of each cell among a file's columns.
    fn places(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>, TableError> {
        self.cells.iter().map(|cell| place(&cell.name(), names)).collect()
    }

    /// `expected` is a guess at the final number of rows.
    fn append(&mut self, batches: Vec<Batch>, expected: usize) -> Result<(), Cause> {
        let mut columns: Vec<Vec<Piece>> = self.stores.iter().map(|_| Vec::new()).collect();
        for batch in batches {
            self.rows += batch.rows;
            columns.iter_mut().zip(batch.pieces).for_each(|(column, piece)| column.push(piece));
        }
        let columns = self.stores.par_iter_mut().zip(columns).with_max_len(1);
        columns
            .try_for_each(|((_, store), pieces)| pieces.into_iter().try_for_each(|piece| store.append(piece, expected)))
    }

    fn finish(self) -> Result<Value, Cause> {
        let (mut stores, mut columns) = (self.stores.into_iter().peekable(), Vec::new());
        for (index, cell) in self.cells.iter().enumerate() {
            let store = stores.next_if(|(used, _)| *used == index).map_or_else(|| Store::new(cell), |(_, store)| store);
            columns.extend(store.finish(self.rows)?);
        }
        Ok(Value { shape: vec![self.rows], columns })
    }
}

/// Letter case counts only where it tells two columns apart.
fn place(name: &str, names: &[impl AsRef<str>]) -> Result<usize, TableError> {
    let names: Vec<_> = names.iter().map(|name| name.as_ref().trim()).collect();
    let matches = |fold: fn(&str) -> String| (0..names.len()).filter(|&at| fold(names[at]) == fold(name)).collect();
    let [exact, loose]: [Vec<_>; 2] = [str::to_owned, str::to_lowercase].map(matches);
    match (&exact[..], &loose[..]) {
        (&[at], _) | (_, &[at]) => Ok(at),
        (_, []) => Err(TableError::Missing { name: name.to_owned(), known: shortened(&names.join("`, `"), 400) }),
        _ => Err(TableError::Twice(name.to_owned())),
    }
}
