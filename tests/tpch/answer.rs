//! A query's result, and what it is held to.

use gc_plan::{Element, Scalar, Value, date, decimal};
use libtest_mimic::Failed;

#[derive(Debug)]
enum Cell {
    Float(f64),
    /// Anything else, with all its digits.
    Exact(String),
    Null,
}

pub struct Answer(Vec<Vec<Cell>>);

impl Answer {
    /// From a table, or from one record.
    pub fn new(element: &Element, value: &Value) -> Self {
        let cells = element.cells();
        let row = |row| cells.iter().map(|(ty, leaves)| Cell::new(ty, &value.columns[leaves.clone()], row)).collect();
        Self((0..value.len()).map(row).collect())
    }

    /// Whether it has rows, and a value in every cell.
    pub fn is_full(&self) -> bool {
        !self.0.is_empty() && !self.0.iter().flatten().any(|cell| matches!(cell, Cell::Null))
    }

    pub fn check(&self, expected: &Self) -> Result<(), Failed> {
        self.compare(&expected.0, |_, got, want| match (got, want) {
            (Cell::Float(got), Cell::Float(want)) => (got - want).abs() <= 1e-12 * want.abs(),
            (Cell::Exact(got), Cell::Exact(want)) => got == want,
            _ => false,
        })
    }

    /// The official answers are for scale factor 1. They are rounded to cents, and padded with spaces.
    pub fn check_official(&self, query: i32) -> Result<(), Failed> {
        let text = tpchgen::q_and_a::answers_sf1::answer(query).expect("every query has an answer");
        let expected: Vec<Vec<_>> =
            text.trim().lines().skip(1).map(|row| row.split('|').map(str::trim).collect()).collect();
        // The published answer to query 17 is itself 3 cents off.
        let is_near = |got: f64, want: f64| (got - want).abs() < if query == 17 { 0.04 } else { 0.0051 };
        self.compare(&expected, |column, got, want| match (got, want.parse()) {
            // The crate has lost these keys' last two digits.
            (Cell::Exact(key), _) if (query, column) == (11, 0) => key[..key.len().saturating_sub(2)] == **want,
            (Cell::Float(got), Ok(want)) => is_near(*got, want),
            (Cell::Exact(got), Ok(want)) => got.parse().is_ok_and(|got| is_near(got, want)),
            (Cell::Exact(got), Err(_)) => got.trim() == *want,
            _ => false,
        })
    }

    fn compare<T: std::fmt::Debug>(
        &self,
        expected: &[Vec<T>],
        agree: impl Fn(usize, &Cell, &T) -> bool,
    ) -> Result<(), Failed> {
        if self.0.len() != expected.len() {
            return Err(format!("expected {} rows, got {}", expected.len(), self.0.len()).into());
        }
        for (row, (got, want)) in self.0.iter().zip(expected).enumerate() {
            if got.len() != want.len() || !(0..got.len()).all(|column| agree(column, &got[column], &want[column])) {
                return Err(format!("row {row}: expected {want:?}, got {got:?}").into());
            }
        }
        Ok(())
    }
}

impl Cell {
    fn new(element: &Element, leaves: &[gc_plan::Column], row: usize) -> Self {
        let bits = |leaf: usize| leaves[leaf].get(row);
        Self::Exact(match element {
            Element::Optional(_) if bits(0) == 1 => return Self::Null,
            Element::Optional(value) => return Self::new(value, &leaves[1..], row),
            Element::Scalar(Scalar::F64) => return Self::Float(f64::from_bits(bits(0))),
            Element::Scalar(Scalar::I32) => (bits(0) as i32).to_string(),
            Element::Scalar(Scalar::I64) => (bits(0) as i64).to_string(),
            Element::Decimal(scale) => decimal::text(decimal::join([bits(0) as i64, bits(1) as i64]), *scale),
            Element::Date => date::text(bits(0) as i32),
            Element::Str => leaves[0].string(row).to_owned(),
            _ => panic!("no query gives `{element}`"),
        })
    }
}
