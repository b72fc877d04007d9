//! Recognises the header `0,1,2` that pandas writes for columns with no names, and that looks like a row of numbers.

use super::spelling;

/// How a column is written is judged from this many rows.
const SAMPLE_ROWS: usize = 1000;

pub enum Verdict {
    Header,
    Row,
    /// The line counts from 0, but the rows below are written no differently.
    Doubtful,
}

/// pandas writes every float with a point or an exponent, so bare integers above floats are no row of the same columns.
pub fn judge(first: &[impl AsRef<str>], later_rows: impl Iterator<Item = Vec<String>>) -> Verdict {
    if !first.iter().zip(0..).all(|(field, index)| field.as_ref() == index.to_string()) {
        return Verdict::Row;
    }
    let rows: Vec<_> = later_rows.take(SAMPLE_ROWS).collect();
    let column = |index: usize| rows.iter().filter_map(move |row| row.get(index)).filter(|field| !field.is_empty());
    let has_no_integers = |index: usize| !column(index).any(|field| field.parse::<i128>().is_ok());
    // Other programs write 0.0 as `0` among floats. But they would not then write `2.0`.
    let excludes_integer =
        |field: &String| field.ends_with(".0") || field.parse::<f64>().is_err() && !spelling::resembles_value(field);
    let is_proved = (0..first.len()).any(|index| has_no_integers(index) && column(index).any(excludes_integer));
    if rows.is_empty() {
        Verdict::Row
    } else if is_proved || first.len() > 1 && (0..first.len()).all(has_no_integers) {
        Verdict::Header
    } else {
        Verdict::Doubtful
    }
}
