//! Slices and concatenates dense arrays along their first axis, as a stream does with its batches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::{Column, ColumnTooLong, Dictionary, Element, MOST_ENTRIES, Value};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Memory(#[from] ColumnTooLong),
    #[error("a column has more than {MOST_ENTRIES} distinct strings")]
    TooManyStrings,
    #[error("rows of shape {new:?} cannot follow rows of shape {earlier:?}")]
    Shape { earlier: Vec<usize>, new: Vec<usize> },
}

impl Value {
    /// A copy of some rows. Its dictionaries are cut down, so that its size depends only on the number of rows.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        let width = self.len().checked_div(self.shape[0]).unwrap_or(0);
        let cut = |column: &Column| {
            let (mut part, bytes) =
                (Column::with_capacity(column.scalar(), rows.len() * width), column.scalar().bytes());
            part.resize(rows.len() * width).expect("it has the room");
            part.bytes_mut().copy_from_slice(&column.bytes()[rows.start * width * bytes..rows.end * width * bytes]);
            if let Some(dictionary) = column.dictionary() {
                let dictionary = shorten(dictionary, part.as_mut_slice());
                part.set_dictionary(dictionary);
            }
            part
        };
        Self { shape, columns: self.columns.iter().map(cut).collect() }
    }

    /// Adds the rows of another array. An array with no rows may have any other extents. After an error, this one
    /// is of no more use.
    pub fn append(&mut self, element: &Element, other: &Self) -> Result<(), AppendError> {
        let start = self.len();
        append_shape(&mut self.shape, &other.shape)?;
        for (column, more) in self.columns.iter_mut().zip(&other.columns) {
            column.resize(start + more.len())?;
            column.bytes_mut()[start * more.scalar().bytes()..].copy_from_slice(more.bytes());
        }
        for (leaf, is_optional) in element.strings() {
            let (before, from) = self.columns.split_at_mut(leaf);
            let mut dictionary = Arc::unwrap_or_clone(from[0].take_dictionary().unwrap_or_default());
            let entries = &mut from[0].as_mut_slice::<u32>()[start..];
            let more = shorten(&other.columns[leaf].dictionary().cloned().unwrap_or_default(), entries);
            // An empty dictionary stands for empty strings.
            if dictionary.is_empty() && start > 0 {
                dictionary.push("");
            }
            let first = if more.is_empty() { dictionary.push("") } else { dictionary.append(&more) };
            if dictionary.len() > MOST_ENTRIES {
                return Err(AppendError::TooManyStrings);
            }
            for (entry, row) in entries.iter_mut().zip(start..) {
                let is_null = is_optional && before[leaf - 1].bytes()[row] != 0;
                *entry = if is_null { 0 } else { *entry + first as u32 };
            }
            from[0].set_dictionary(dictionary);
        }
        Ok(())
    }
}

/// Updates `shape` for the rows of an array of shape `other` being appended.
pub fn append_shape(shape: &mut Vec<usize>, other: &[usize]) -> Result<(), AppendError> {
    match (&mut shape[..], other) {
        ([] | [0, ..], _) => *shape = other.to_vec(),
        (_, [0, ..]) => {}
        ([rows, earlier @ ..], [more, new @ ..]) if earlier == new => *rows += more,
        _ => {
            return Err(AppendError::Shape {
                earlier: shape[1..].to_vec(),
                new: other.iter().skip(1).copied().collect(),
            });
        }
    }
    Ok(())
}

/// Drops the strings that are not in use, if there are more strings than entries. The entry 0, which nulls have, stays.
fn shorten(dictionary: &Arc<Dictionary>, entries: &mut [u32]) -> Arc<Dictionary> {
    if dictionary.len() <= entries.len() {
        return dictionary.clone();
    }
    let (mut short, mut known) = (Dictionary::from_iter([dictionary.get(0)]), HashMap::from([(0, 0)]));
    for entry in entries {
        *entry = *known.entry(*entry).or_insert_with(|| short.push(dictionary.get(*entry as usize)) as u32);
    }
    short.into()
}
