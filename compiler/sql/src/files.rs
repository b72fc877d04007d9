//! Finds a table's columns and statistics in its files.

use std::collections::HashSet;

use gc_formats::Report;
use gc_plan::{Element, Extent, Input, Value, decimal};
use gc_run::command::InputArguments;

use crate::algebra::Type;
use crate::catalog::{Statistics, Table, TableColumn};
use crate::error::{Result, refusal};

/// How many of a table's first rows its distinct counts are estimated from.
const SAMPLE_ROWS: usize = 8192;

/// Where the tables are, as a run would be told.
pub struct Files(pub InputArguments);

impl Files {
    pub(crate) fn columns(&self, name: &str) -> Result<Option<Vec<TableColumn>>> {
        let (unknown, report) = (input(name, &[]), Report::default());
        let request = self.0.request(&unknown, &[], &report);
        let found =
            self.0.path(name).and_then(|path| path.map(|path| gc_formats::input_type(&path, request)).transpose());
        let Some(found) = found.map_err(|cause| refusal!("cannot read table `{name}`: {cause}"))? else {
            return Ok(None);
        };
        let Element::Record(fields) = found.element else {
            return Err(refusal!("`{name}` is no table, since its file names no columns"));
        };
        let mut digits = found.digits.into_iter();
        let column = |(name, element): (String, Element)| {
            let decimals =
                element.cells().iter().filter(|(cell, _)| matches!(cell.required(), Element::Decimal(_))).count();
            TableColumn::new(name, &element, digits.by_ref().take(decimals).last())
        };
        Ok(Some(fields.into_iter().filter_map(column).collect()))
    }

    /// Fills in the statistics. A file that cannot be read gives none, and it is for the run to say why.
    pub(crate) fn measure(&self, table: &mut Table) -> Option<()> {
        let (input, report) = (input(&table.name, &table.columns), Report::default());
        let used = vec![true; input.element.leaves().len()];
        let request = self.0.request(&input, &used, &report);
        let mut batches = gc_formats::Batches::open(&self.0.path(&table.name).ok()??, request).ok()?;
        let stored = batches.statistics().ok()?;
        table.rows = batches.shape().ok()?[0].max(1) as f64;
        let sample = batches.next(SAMPLE_ROWS).ok()??.value;
        for (column, (_, leaves)) in table.columns.iter_mut().zip(input.element.cells()) {
            let cells = Cells { ty: column.ty, leaf: leaves.start + usize::from(column.is_nullable) };
            let is_null = |row: usize| column.is_nullable && sample.columns[leaves.start].get(row) != 0;
            let rows = Vec::from_iter((0..sample.len()).filter(|&row| !is_null(row)));
            let stored = stored.as_ref().filter(|stored| !stored.is_known[cells.leaf].contains(&false));
            let stored = stored.and_then(|stored| {
                let ends = [&stored.min, &stored.max].into_iter();
                bounds(ends.flat_map(|end| (0..end.len()).filter_map(|group| cells.number(end, group))))
            });
            let mut distinct = cells.distinct(&sample, &rows, table.rows / sample.len() as f64);
            if let (Some([least, most]), Type::Int(_) | Type::Date) = (stored, column.ty) {
                distinct = distinct.min(most - least + 1.0);
            }
            let bounds = stored.or_else(|| bounds(rows.iter().filter_map(|&row| cells.number(&sample, row))));
            column.statistics = Statistics { distinct: Some(distinct.max(1.0)), bounds };
        }
        Some(())
    }
}

fn input(name: &str, columns: &[TableColumn]) -> Input {
    Input {
        name: name.to_owned(),
        element: Element::Record(columns.iter().map(|column| (column.name.clone(), column.element())).collect()),
        digits: columns
            .iter()
            .filter(|column| matches!(column.ty, Type::Decimal(_)))
            .map(|column| column.digits)
            .collect(),
        extents: vec![Extent { size: Some(0), plus: 0 }],
        default: None,
    }
}

fn bounds(values: impl Iterator<Item = f64>) -> Option<[f64; 2]> {
    values.filter(|value| value.is_finite()).map(|value| [value; 2]).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// One column of a table's value.
struct Cells {
    ty: Type,
    leaf: usize,
}

impl Cells {
    fn number(&self, table: &Value, row: usize) -> Option<f64> {
        let (column, bits) = (&table.columns[self.leaf], |leaf: usize| table.columns[self.leaf + leaf].get(row));
        Some(match self.ty {
            Type::Str => return None,
            Type::Float(32) => f32::from_bits(bits(0) as u32).into(),
            Type::Float(_) => f64::from_bits(bits(0)),
            Type::Decimal(scale) => decimal::join([bits(0) as i64, bits(1) as i64]) as f64 / 10f64.powi(scale.into()),
            _ => column.scalar().extend(bits(0)) as f64,
        })
    }

    /// Assumes that new values go on appearing as often as in the sample's second half. That holds for keys, also
    /// clustered ones, and for columns of few values. The table is `times` as long as the sample.
    fn distinct(&self, sample: &Value, rows: &[usize], times: f64) -> f64 {
        let mut seen = HashSet::new();
        let mut count = |rows: &[usize]| {
            seen.extend(rows.iter().map(|&row| {
                self.number(sample, row).map(f64::to_bits).ok_or_else(|| sample.columns[self.leaf].string(row))
            }));
            seen.len() as f64
        };
        let (early, late) = rows.split_at(rows.len() / 2);
        let (half, all) = (count(early), count(late));
        all + 2.0 * (all - half) * (times - 1.0)
    }
}
