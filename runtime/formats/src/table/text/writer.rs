//! Writes a table as `.csv`, `.tsv` or `.tbl`, quoting only the fields that need it.

use std::io::{self, Write};

use gc_plan::{Element, Value};

use super::{BARS, formulas};
use crate::cell::{Cell, CellFormatter, CellText};

/// The settings for one file, and counts of what its notes must tell.
#[derive(Default)]
pub struct TextWriter {
    pub keeps_formulas: bool,
    escaped_formulas: usize,
    /// Empty strings of a lone `str?` column, which are written as its nulls are.
    lost_empty_strings: usize,
}

impl TextWriter {
    /// With `|`, there is no header, and a separator ends each line.
    pub fn write(
        &mut self,
        out: &mut impl Write,
        separator: u8,
        element: &Element,
        value: &Value,
        is_first: bool,
    ) -> io::Result<()> {
        let (cells, mut formatter) = (Cell::all(element, &[]), CellFormatter::new(&value.columns));
        let (is_lone, escapes_formulas) = (cells.len() == 1, !self.keeps_formulas && separator != BARS);
        let mut put = |index: usize, text: &str, must_quote: bool| {
            let is_special = |byte| byte == separator || matches!(byte, b'"' | b'\n' | b'\r');
            // Many readers skip a line with nothing on it.
            let is_blank_line = is_lone && text.trim().is_empty();
            if must_quote || is_blank_line || text.bytes().any(is_special) || text.starts_with('\u{feff}') {
                write!(out, "\"{}\"", text.replace('"', "\"\""))?;
            } else {
                out.write_all(text.as_bytes())?;
            }
            match separator {
                _ if index + 1 < cells.len() => out.write_all(&[separator]),
                BARS => out.write_all(b"|\n"),
                _ => out.write_all(b"\n"),
            }
        };
        if is_first && separator != BARS {
            cells.iter().enumerate().try_for_each(|(index, cell)| put(index, &cell.name(), false))?;
        }
        for row in 0..value.len() {
            for (index, cell) in cells.iter().enumerate() {
                match formatter.format(cell, row) {
                    CellText::Null => put(index, "", false)?,
                    CellText::Str("") => {
                        self.lost_empty_strings += usize::from(is_lone && cell.is_optional);
                        put(index, "", true)?;
                    }
                    CellText::Str(text) if escapes_formulas && formulas::needs_escape(text) => {
                        self.escaped_formulas += 1;
                        put(index, &format!("'{text}"), true)?;
                    }
                    CellText::Bare(text) | CellText::Word(text) | CellText::Str(text) => put(index, text, false)?,
                }
            }
        }
        Ok(())
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let Self { escaped_formulas: escaped, lost_empty_strings: lost, .. } = *self;
        let escaped = (escaped > 0).then(|| {
            format!(
                "put `'` before {escaped} string(s) that a spreadsheet would run as a formula; \
                 `--no-formula-escape` turns this off"
            )
        });
        let lost = (lost > 0).then(|| {
            format!("{lost} empty string(s) will read back as null, since there is one column; `.parquet` keeps them")
        });
        escaped.into_iter().chain(lost)
    }
}
