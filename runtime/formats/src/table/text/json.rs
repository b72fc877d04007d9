//! Parses a table in JSON: an object on each line, as JSON Lines has it, or one list of objects.
//!
//! A key is a column, and a nested key is named `outer.inner`. A row that lacks a key has a null there.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use hashbrown::{HashMap, HashSet};
use memchr::memmem;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::chunks::{ParsedChunk, RecordParser, TextFile};
use super::{LineError, LocatedError, read_head};
use crate::cell::dates::DateOrder;
use crate::cell::{Cell, CellType};
use crate::encoding::Text;
use crate::names::{Name, NameError};
use crate::number::excerpt;
use crate::table::Projection;
use crate::window::TextScanner;
use crate::{ByteSource, Cause};

/// Where a file's rows start, and whether they are in one list.
#[derive(Clone, Copy)]
pub struct JsonLayout {
    start: usize,
    is_list: bool,
}

impl JsonLayout {
    pub fn find(source: &ByteSource) -> Result<Self, Cause> {
        let head = read_head(source)?.0.text;
        let text = head.trim_start_matches('\u{feff}');
        Ok(Self { start: head.len() - text.len(), is_list: text.trim_start().starts_with('[') })
    }

    /// Calls `visit` on the file's rows in turn, for as long as it gives `true`.
    pub fn scan(self, source: &ByteSource, mut visit: impl FnMut(Row) -> bool) -> Result<(), Cause> {
        let (mut scanner, mut consumed, mut goes_on) = (TextScanner::open(source, self.start)?, 0, true);
        while goes_on && !scanner.is_last() {
            let text = scanner.next(consumed)?;
            let rows = self.each_row(&text.text, scanner.is_last(), |row| {
                goes_on = visit(row);
                Ok(goes_on)
            });
            consumed = rows.map_err(|located| located.explain(&scanner.window, scanner.chunk.start))?;
        }
        Ok(())
    }

    /// Calls `visit` on the rows that end within the text, for as long as it gives `true`. Gives where they end.
    fn each_row(
        self,
        text: &str,
        ends_file: bool,
        visit: impl FnMut(Row) -> Result<bool, LocatedError>,
    ) -> Result<usize, LocatedError> {
        match self.is_list {
            true if !ends_file => Ok(0),
            true => Self::each_row_of(text, &masked(text), ends_file, |list: Vec<_>| list, visit),
            false => Self::each_row_of(text, &masked(text), ends_file, |object| [object], visit),
        }
    }

    /// The text is a series of values of type `V`, and `rows_of` gives the rows of each.
    fn each_row_of<'t, V: Deserialize<'t>, R: IntoIterator<Item = &'t RawValue>>(
        text: &'t str,
        masked: &'t str,
        ends_file: bool,
        rows_of: fn(V) -> R,
        mut visit: impl FnMut(Row) -> Result<bool, LocatedError>,
    ) -> Result<usize, LocatedError> {
        let mut values = serde_json::Deserializer::from_str(masked).into_iter();
        while let Some(value) = values.next() {
            let value = match value {
                Ok(value) => value,
                Err(cause) if cause.is_eof() && !ends_file => return Ok(values.byte_offset()),
                Err(cause) => {
                    let at = text.split_inclusive('\n').take(cause.line().saturating_sub(1)).map(str::len).sum();
                    let (column, cause) = (cause.column(), crate::json::without_position(&cause));
                    return Err(LocatedError { at, error: LineError::Json { column, cause } });
                }
            };
            for object in rows_of(value) {
                let row = Row { text, masked, object };
                if !object.get().starts_with('{') {
                    let error = LineError::NotAnObject(excerpt(row.text_of(object)));
                    return Err(LocatedError { at: row.offset(object), error });
                } else if !visit(row)? {
                    return Ok(values.byte_offset());
                }
            }
        }
        Ok(text.len())
    }
}

/// Python and DuckDB write `NaN` and `Infinity` bare, which JSON forbids. So the parser is shown digits in their place.
fn masked(text: &str) -> Cow<'_, str> {
    let mut masked = Cow::from(text);
    for (word, digits) in [("NaN", "111"), ("Infinity", "11111111")] {
        for at in memmem::find_iter(text.as_bytes(), word) {
            masked.to_mut().replace_range(at..at + word.len(), digits);
        }
    }
    masked
}

#[derive(Clone, Copy)]
pub struct Row<'t> {
    text: &'t str,
    /// What the parser was shown of the text. `object` is a part of it.
    masked: &'t str,
    object: &'t RawValue,
}

impl<'t> Row<'t> {
    fn offset(self, value: &RawValue) -> usize {
        value.get().as_ptr().addr() - self.masked.as_ptr().addr()
    }

    fn text_of(self, value: &RawValue) -> &'t str {
        &self.text[self.offset(value)..][..value.get().len()]
    }

    /// Calls `visit` with the path and the text of each value. If it gives `true`, the values within that one follow.
    pub fn each_value(self, path: &mut Vec<Cow<'t, str>>, visit: &mut dyn FnMut(&[Cow<str>], &'t str) -> bool) {
        /// As deep as `serde_json` itself goes.
        const MOST_DEPTH: usize = 128;
        let json = self.object.get();
        let entries: Vec<(Cow<str>, &RawValue)> = if json.starts_with('{') {
            let key = |key: &'t str| match key.contains('\\') {
                false => Cow::from(&key[1..key.len() - 1]),
                true => serde_json::from_str::<String>(key).map_or(key.into(), Cow::from),
            };
            let entries = serde_json::from_str(json).map_or(Vec::new(), |Entries(entries)| entries);
            entries.into_iter().map(|(name, value)| (key(self.text_of(name)), value)).collect()
        } else {
            let items = serde_json::from_str::<Vec<_>>(json).unwrap_or_default();
            items.into_iter().enumerate().map(|(index, item)| (index.to_string().into(), item)).collect()
        };
        for (name, object) in entries {
            path.push(name);
            if visit(path, self.text_of(object)) && object.get().starts_with(['{', '[']) && path.len() < MOST_DEPTH {
                Self { object, ..self }.each_value(path, visit);
            }
            path.pop();
        }
    }
}

/// The keys and values of an object, in order.
struct Entries<'t>(Vec<(&'t RawValue, &'t RawValue)>);

impl<'t> Deserialize<'t> for Entries<'t> {
    fn deserialize<D: Deserializer<'t>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(Vec::new()))
    }
}

impl<'t> Visitor<'t> for Entries<'t> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "an object")
    }

    fn visit_map<A: MapAccess<'t>>(self, mut object: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

pub struct JsonParser<'a> {
    source: ByteSource<'a>,
    layout: JsonLayout,
    /// The name of each cell in use, as written and as matched.
    cells: Vec<(String, Name)>,
    /// The order of each one's dates, if one of them proves it.
    date_orders: Vec<OnceLock<Option<DateOrder>>>,
}

/// What a key stands for.
struct KeyMatch {
    /// The cells in use that it matches, and how loosely.
    cells: Vec<(usize, usize)>,
    has_cells_within: bool,
}

impl<'a> JsonParser<'a> {
    /// Reads as far as it takes to meet each declared column. That is the first row, unless nulls are left out. Gives
    /// `None` for a file with no rows, which has no columns either.
    pub fn open(source: ByteSource<'a>, table: &Projection) -> Result<Option<TextFile<'a>>, Cause> {
        let named = |cell: &Cell| (cell.name(), Name::new(&cell.name()));
        let (layout, mut unmet) = (JsonLayout::find(&source)?, Vec::from_iter(table.cells.iter().map(named)));
        let (mut keys, mut seen, mut has_rows) = (Vec::new(), HashSet::new(), false);
        layout.scan(&source, |row| {
            row.each_value(&mut Vec::new(), &mut |path, _| {
                let (key, name) = (path.join("."), Name::new(&path.join(".")));
                unmet.retain(|(_, cell)| cell.looseness(&name).is_none());
                keys.extend(seen.insert(key.clone()).then_some(key));
                unmet.iter().any(|(_, cell)| cell.is_within(&name))
            });
            has_rows = true;
            !unmet.is_empty()
        })?;
        if !has_rows {
            return Ok(None);
        }
        crate::find_columns(&Vec::from_iter(unmet.iter().map(|(name, _)| name)), &keys)?;
        let cells = table.used.iter().map(|&cell| named(&table.cells[cell])).collect();
        let date_orders = vec![OnceLock::new(); table.used.len()];
        Ok(Some(TextFile::new(source.clone(), layout.start, Self { source, layout, cells, date_orders })))
    }

    /// Reads the file from its top to the first date that proves the order. A fault in it is left to the reader.
    fn date_order(&self, cell: usize) -> Option<DateOrder> {
        *self.date_orders[cell].get_or_init(|| {
            let (name, mut order) = (&self.cells[cell].1, None);
            _ = self.layout.scan(&self.source, |row| {
                row.each_value(&mut Vec::new(), &mut |path, value| {
                    let key = Name::new(&path.join("."));
                    if order.is_none() && name.looseness(&key).is_some() {
                        order = serde_json::from_str::<String>(value).ok().as_deref().and_then(DateOrder::proved_by);
                    }
                    name.is_within(&key)
                });
                order.is_none()
            });
            order
        })
    }

    fn match_key(&self, key: &str) -> KeyMatch {
        let (key, names) = (Name::new(key), self.cells.iter().map(|(_, name)| name));
        let cells = names.clone().enumerate().filter_map(|(cell, name)| Some((cell, name.looseness(&key)?))).collect();
        KeyMatch { cells, has_cells_within: names.into_iter().any(|name| name.is_within(&key)) }
    }
}

impl RecordParser for JsonParser<'_> {
    fn parse(&self, text: Text, ends_file: bool, chunk: &mut ParsedChunk) -> Result<usize, LocatedError> {
        let mut keys = HashMap::<String, KeyMatch>::new();
        self.layout.each_row(&text.text, ends_file, |row| {
            // For each cell, the looseness of its best key, that key's value, and whether another key is as good.
            let mut found = vec![(usize::MAX, "null", false); self.cells.len()];
            row.each_value(&mut Vec::new(), &mut |path, value| {
                let key = if let [key] = path { Cow::from(&**key) } else { path.join(".").into() };
                let KeyMatch { cells, has_cells_within } =
                    keys.entry_ref(&*key).or_insert_with(|| self.match_key(&key));
                for &(cell, looseness) in &*cells {
                    if looseness <= found[cell].0 {
                        found[cell] = (looseness, value, looseness == found[cell].0);
                    }
                }
                *has_cells_within
            });
            for (cell, (buffer, (looseness, value, is_tie))) in chunk.buffers.iter_mut().zip(found).enumerate() {
                let name = &self.cells[cell].0;
                let pushed = match text.check(value) {
                    Err(cause) => Err(LineError::from(cause)),
                    Ok(()) if is_tie => Err(LineError::Key(NameError::Twice(name.clone()))),
                    Ok(()) if looseness == usize::MAX && !buffer.is_optional => Err(LineError::NoKey(buffer.cell_type)),
                    // Python writes pandas' missing strings and integers so.
                    Ok(()) if value == "NaN" && !buffer.cell_type.is_float() => {
                        buffer.push_null().map_err(LineError::from)
                    }
                    // A column may mix strings with numbers, and only `str` holds both.
                    Ok(()) if buffer.cell_type == CellType::Str && !value.starts_with(['"', 'n', '{', '[']) => {
                        buffer.push_text(value).map_err(LineError::from)
                    }
                    Ok(()) => crate::json::push(buffer, value, &|| self.date_order(cell)).map_err(LineError::from),
                };
                pushed.map_err(|cause| {
                    let element = self.layout.is_list.then_some(chunk.rows);
                    let error = LineError::Value { element, name: name.clone(), cause: cause.into() };
                    LocatedError { at: row.offset(row.object), error }
                })?;
            }
            chunk.rows += 1;
            Ok(true)
        })
    }
}
