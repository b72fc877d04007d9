//! Reads a table from one file or a folder of files.
//!
//! Each format implements [`TableFile`], which cuts its file into *morsels*: runs of rows that threads can decode
//! independently, such as a Parquet row group or a chunk of text. [`TableReader`] picks the morsels of a batch, and
//! [`TableBuilder`] decodes each cell of each morsel straight into the batch's columns.

#[cfg(feature = "arrow")]
pub mod arrow;
mod files;
mod statistics;
#[cfg(feature = "csv")]
pub mod text;

use gc_plan::{Input, Value};
use rayon::prelude::*;

pub use self::files::TableReader;
use self::statistics::CellBounds;
pub use self::statistics::Statistics;
use crate::Cause;
use crate::cell::{Cell, CellBuilder, CellSource, FillError};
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
    /// The next few morsels. It gives none at the end, and is then not called again.
    fn morsels(&mut self, table: &TableBuilder) -> Result<Vec<Morsel<'a>>, Cause>;

    /// The number of rows in the whole file.
    fn count(&self, table: &TableBuilder) -> Result<usize, Cause>;

    /// An estimate of the rows in the morsels still to come, to reserve memory for.
    fn rows_to_come(&self) -> usize {
        0
    }

    /// Adds the bounds of a cell in each row group. Gives `None` if the format has no statistics.
    fn bound(&self, _cell: usize, _bounds: &mut CellBounds) -> Option<()> {
        None
    }

    /// Takes a flag for each of its row groups, and prunes those whose flag is set.
    fn skip(&mut self, _marks: &mut dyn Iterator<Item = bool>) {}
}

/// Adjacent rows of one file.
pub struct Morsel<'a> {
    rows: usize,
    /// The source of each cell in use, or `None` if these rows are pruned.
    cells: Option<Vec<Box<dyn CellSource + 'a>>>,
    /// Whether its rows can go to several batches.
    is_divisible: bool,
}

/// The columns of the batch that is being read.
pub struct TableBuilder {
    cells: Vec<Cell>,
    builders: Vec<CellBuilder>,
    /// The indices of the cells in use.
    used: Vec<usize>,
    rows: usize,
}

impl TableBuilder {
    fn new(input: &Input, used: &[bool]) -> Self {
        let cells = Cell::all(&input.element, &input.digits);
        let used = (0..cells.len()).filter(|&cell| used[cells[cell].leaves.clone()].contains(&true)).collect();
        Self { builders: cells.iter().map(CellBuilder::new).collect(), cells, used, rows: 0 }
    }

    /// The position of each cell among a file's columns.
    fn positions(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>, TableError> {
        self.cells.iter().map(|cell| find_column(&cell.name(), names)).collect()
    }

    /// Appends the given number of rows from each morsel, or gives the error of the earliest row. `expected` estimates
    /// the final number of rows.
    fn extend<'p, 'a: 'p>(
        &mut self,
        morsels: impl Iterator<Item = (usize, &'p mut Morsel<'a>)>,
        expected: usize,
    ) -> Result<(), FillError> {
        let mut cells: Vec<Vec<_>> = self.cells.iter().map(|_| Vec::new()).collect();
        for (rows, morsel) in morsels {
            (self.rows, morsel.rows) = (self.rows + rows, morsel.rows - rows);
            for (&cell, source) in self.used.iter().zip(morsel.cells.iter_mut().flatten()) {
                cells[cell].push((rows, &mut **source as &mut dyn CellSource));
            }
        }
        let builders = self.builders.par_iter_mut().zip(cells).with_max_len(1);
        let errors: Vec<_> =
            builders.filter_map(|(builder, morsels)| builder.extend(morsels, expected).err()).collect();
        errors.into_iter().min_by_key(|error| (error.morsel, error.row)).map_or(Ok(()), Err)
    }

    /// Gives the batch, and starts the next.
    fn take(&mut self) -> Result<Value, Cause> {
        let mut value = Value { shape: vec![std::mem::take(&mut self.rows)], columns: Vec::new() };
        for builder in &mut self.builders {
            value.columns.extend(builder.take(value.len())?);
        }
        Ok(value)
    }
}

/// The position of a column among the names. An exact match wins, and otherwise letter case is ignored.
fn find_column(name: &str, names: &[impl AsRef<str>]) -> Result<usize, TableError> {
    let names: Vec<_> = names.iter().map(|name| name.as_ref().trim()).collect();
    let matches = |fold: fn(&str) -> String| (0..names.len()).filter(|&at| fold(names[at]) == fold(name)).collect();
    let [exact, loose]: [Vec<_>; 2] = [str::to_owned, str::to_lowercase].map(matches);
    match (&exact[..], &loose[..]) {
        (&[at], _) | (_, &[at]) => Ok(at),
        (_, []) => Err(TableError::Missing { name: name.to_owned(), known: shortened(&names.join("`, `"), 400) }),
        _ => Err(TableError::Twice(name.to_owned())),
    }
}
