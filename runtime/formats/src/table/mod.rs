//! Tables: arrays of records, from one file or a folder of them. Each file gives parts, whose cells threads
//! write straight into the final columns.

#[cfg(feature = "arrow")]
pub mod arrow;
mod files;
mod statistics;
#[cfg(feature = "csv")]
pub mod text;

use gc_plan::{Input, Value};
use rayon::prelude::*;

pub use self::files::Files;
use self::statistics::Bounds;
pub use self::statistics::Statistics;
use crate::Cause;
use crate::cell::{Cell, Fill, Stop, Store};
use crate::number::shortened;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("there is no column `{name}` among `{known}`")]
    Missing { name: String, known: String },
    #[error("two columns are named `{0}`")]
    Twice(String),
}

/// One of a table's files.
pub trait TableFile<'a>: Send {
    /// The next few, or none at the end, after which it is not asked again.
    fn parts(&mut self, table: &Table) -> Result<Vec<Part<'a>>, Cause>;

    /// All the rows.
    fn count(&self, table: &Table) -> Result<usize, Cause>;

    /// A guess at the rows of the parts to come.
    fn rows_to_come(&self) -> usize {
        0
    }

    /// Adds each row group to a cell's bounds, if the format has them.
    fn bound(&self, _cell: usize, _bounds: &mut Bounds) -> Option<()> {
        None
    }

    /// Takes a mark for each of its row groups.
    fn skip(&mut self, _marks: &mut dyn Iterator<Item = bool>) {}
}

/// Some rows of a file.
pub struct Part<'a> {
    rows: usize,
    /// Where those of each cell in use come from, unless they are skipped.
    cells: Option<Vec<Box<dyn Fill + 'a>>>,
    /// Whether its rows can go to several batches.
    is_divisible: bool,
}

/// A batch that is being read.
pub struct Table {
    cells: Vec<Cell>,
    stores: Vec<Store>,
    /// The indices of the cells in use.
    used: Vec<usize>,
    rows: usize,
}

impl Table {
    fn new(input: &Input, used: &[bool]) -> Self {
        let cells = Cell::all(&input.element, &input.digits);
        let used = (0..cells.len()).filter(|&cell| used[cells[cell].leaves.clone()].contains(&true)).collect();
        Self { stores: cells.iter().map(Store::new).collect(), cells, used, rows: 0 }
    }

    /// The place of each cell among a file's columns.
    fn places(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>, TableError> {
        self.cells.iter().map(|cell| place(&cell.name(), names)).collect()
    }

    /// Takes so many rows from each part, or gives the error of the earliest row. `expected` is a guess at the final
    /// number of rows.
    fn extend<'p, 'a: 'p>(
        &mut self,
        parts: impl Iterator<Item = (usize, &'p mut Part<'a>)>,
        expected: usize,
    ) -> Result<(), Stop> {
        let mut cells: Vec<Vec<_>> = self.cells.iter().map(|_| Vec::new()).collect();
        for (rows, part) in parts {
            (self.rows, part.rows) = (self.rows + rows, part.rows - rows);
            for (&cell, fill) in self.used.iter().zip(part.cells.iter_mut().flatten()) {
                cells[cell].push((rows, &mut **fill as &mut dyn Fill));
            }
        }
        let stores = self.stores.par_iter_mut().zip(cells).with_max_len(1);
        let stops: Vec<_> = stores.filter_map(|(store, parts)| store.extend(parts, expected).err()).collect();
        stops.into_iter().min_by_key(|stop| stop.place).map_or(Ok(()), Err)
    }

    /// Gives the batch, and starts the next.
    fn take(&mut self) -> Result<Value, Cause> {
        let mut value = Value { shape: vec![std::mem::take(&mut self.rows)], columns: Vec::new() };
        for store in &mut self.stores {
            value.columns.extend(store.take(value.len())?);
        }
        Ok(value)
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
