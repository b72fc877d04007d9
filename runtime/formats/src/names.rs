//! Matches a declared field to one of the names of a file's columns, an object's keys or a frame's columns.
//!
//! An exact match beats one that differs by outer spaces, which beats one by letter case, which beats one by
//! punctuation, as `Body Mass (g)` is for `body_mass_g`.

use crate::number::shortened;

const MOST_NEAR_NAMES: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    /// `names` has every field with no column, and the message tells of the first.
    #[error("there is no column `{}` among `{known}`{near}", .names[0])]
    Missing { names: Vec<String>, known: String, near: String },
    #[error("two columns are named `{0}`")]
    Twice(String),
    #[error("`{name}` matches both `{}` and `{}`; spell one of them exactly, in backticks", .columns[0], .columns[1])]
    Tie { name: String, columns: [String; 2] },
}

/// A name's spellings, from the strictest to the loosest.
pub struct Name([String; 4]);

impl Name {
    pub fn new(name: &str) -> Self {
        let lowercase = name.trim().to_lowercase();
        let words: Vec<_> = lowercase.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let words = words.join("_");
        Self([name.to_owned(), name.trim().to_owned(), lowercase, words])
    }

    /// How loosely two names match, if they do. 0 is exactly.
    pub fn looseness(&self, other: &Self) -> Option<usize> {
        (0..self.0.len()).find(|&at| self.0[at] == other.0[at] && (at == 0 || !self.0[at].is_empty()))
    }

    /// Whether this could be the name of a field within `outer`.
    pub fn is_within(&self, outer: &Self) -> bool {
        self.words().starts_with(outer.words()) && self.0[0].len() > outer.0[0].len()
    }

    fn words(&self) -> &str {
        &self.0[3]
    }
}

/// The position of each field among the columns.
pub fn find_columns(fields: &[impl AsRef<str>], columns: &[impl AsRef<str>]) -> Result<Vec<usize>, NameError> {
    let columns: Vec<_> = columns.iter().map(|column| Name::new(column.as_ref())).collect();
    let (mut positions, mut missing) = (Vec::new(), Vec::new());
    for field in fields.iter().map(AsRef::as_ref) {
        let name = Name::new(field);
        let matches = columns.iter().enumerate().filter_map(|(at, column)| Some((name.looseness(column)?, at)));
        let mut matches: Vec<_> = matches.collect();
        matches.sort_unstable();
        match matches[..] {
            [] => missing.push(field.to_owned()),
            [(best, one), (next, other), ..] if best == next => {
                return Err(NameError::tie(field, [one, other].map(|at| &*columns[at].0[1])));
            }
            [(_, at), ..] => positions.push(at),
        }
    }
    if missing.is_empty() { Ok(positions) } else { Err(NameError::missing(missing, &columns)) }
}

impl NameError {
    pub fn tie(field: &str, [one, other]: [&str; 2]) -> Self {
        if one == other {
            return Self::Twice(one.to_owned());
        }
        Self::Tie { name: field.to_owned(), columns: [one.to_owned(), other.to_owned()] }
    }

    fn missing(names: Vec<String>, columns: &[Name]) -> Self {
        let wanted = Name::new(&names[0]);
        let wanted = wanted.words();
        let distance = |column: &Name| {
            let (words, most) = (column.words(), wanted.len().div_ceil(3));
            let is_part = words.len().min(wanted.len()) > 2 && (words.contains(wanted) || wanted.contains(words));
            let edits = (words.len().abs_diff(wanted.len()) <= most).then(|| strsim::osa_distance(wanted, words));
            edits.filter(|&edits| edits <= most && edits < wanted.len()).or(is_part.then_some(most + 1))
        };
        let mut near: Vec<_> = columns.iter().filter_map(|column| Some((distance(column)?, &column.0[1]))).collect();
        near.sort_by_key(|(distance, _)| *distance);
        let near: Vec<_> = near.iter().take(MOST_NEAR_NAMES).map(|(_, name)| shortened(name, 80)).collect();
        let near = if near.is_empty() { String::new() } else { format!(" (did you mean `{}`?)", near.join("` or `")) };
        let known: Vec<_> = columns.iter().map(|column| &*column.0[1]).collect();
        Self::Missing { names, known: shortened(&known.join("`, `"), 400), near }
    }
}
