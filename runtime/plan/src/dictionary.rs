//! The dictionary of a string column: the column stores entry numbers, and the dictionary the strings.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// Numbered strings, end to end. They may repeat, be unused and come in any order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Dictionary {
    offsets: Vec<usize>,
    text: String,
}

impl Dictionary {
    pub fn with_capacity(entries: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(entries + 1);
        offsets.push(0);
        Self { offsets, text: String::with_capacity(bytes) }
    }

    /// `None` unless the offsets go from 0 to the text's end, never fall, and lie between characters.
    pub fn from_parts(offsets: Vec<usize>, text: String) -> Option<Self> {
        let is_sound = (offsets.first(), offsets.last()) == (Some(&0), Some(&text.len()))
            && offsets.is_sorted()
            && offsets.iter().all(|&offset| text.is_char_boundary(offset));
        is_sound.then_some(Self { offsets, text })
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, entry: usize) -> &str {
        &self.text[self.offsets[entry]..self.offsets[entry + 1]]
    }

    /// Adds an entry, and gives its number.
    #[inline]
    pub fn push(&mut self, string: &str) -> usize {
        self.text.push_str(string);
        self.offsets.push(self.text.len());
        self.len() - 1
    }

    /// Adds all the entries of `other`, and gives the number of the first.
    pub fn append(&mut self, other: &Self) -> usize {
        let (first, start) = (self.len(), self.text.len());
        self.offsets.extend(other.offsets[1..].iter().map(|offset| start + offset));
        self.text.push_str(&other.text);
        first
    }

    /// A binary search of sorted entries: `Ok` with the one that is `string`, or `Err` with the first that comes after
    /// it.
    pub fn search(&self, string: &str) -> Result<usize, usize> {
        let mut range = 0..self.len();
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match self.get(middle).cmp(string) {
                Ordering::Less => range.start = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => range.end = middle,
            }
        }
        Err(range.start)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|entry| self.get(entry))
    }

    /// Where each entry starts in [`text`](Self::text), and where the last ends.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

impl Default for Dictionary {
    fn default() -> Self {
        Self::with_capacity(0, 0)
    }
}

impl<S: AsRef<str>> FromIterator<S> for Dictionary {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let mut dictionary = Self::default();
        strings.into_iter().for_each(|string| _ = dictionary.push(string.as_ref()));
        dictionary
    }
}

impl From<Vec<String>> for Dictionary {
    fn from(strings: Vec<String>) -> Self {
        strings.into_iter().collect()
    }
}

impl From<Dictionary> for Vec<String> {
    fn from(dictionary: Dictionary) -> Self {
        dictionary.iter().map(String::from).collect()
    }
}
