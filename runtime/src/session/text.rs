//! Maintains a session's *text*: the one string table on the device that holds the graph's literals and every input's
//! dictionary. Binding renumbers an input's entries into it, and fetching an output turns entries back into strings.
//!
//! Each dictionary is a segment of the text that never moves, so that inputs can be bound and unbound one by one. A new
//! segment takes the first gap that holds it.

use std::collections::HashMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use gc_plan::{
    BufferId, Column, ColumnTooLong, Dictionary, DictionaryPlace, Element, LeafId, MOST_ENTRIES, Scalar, THREAD_CHUNK,
    TextLayout, Value, heap,
};
use rayon::prelude::*;

use super::RunError;
use super::heap::HeapReader;
use super::machine::Machine;
use super::pool;
use crate::Address;

/// The host finds the equal strings of a dictionary up to this length. Kernels find those of a longer one.
const SHORT_DICTIONARY: usize = 1 << 16;

/// The dictionaries that make up a [`TextLayout`].
#[derive(Clone)]
pub struct Text {
    /// Sorted by their first entry, and so also by their first byte.
    segments: Vec<TextSegment>,
}

#[derive(Clone)]
struct TextSegment {
    /// The input's leaf whose dictionary this is, or `None` for the literals.
    leaf: Option<LeafId>,
    first: usize,
    first_byte: usize,
    dictionary: Arc<Dictionary>,
    /// See [`DictionaryPlace::is_distinct`].
    is_distinct: bool,
    /// Whether it has been uploaded.
    is_stored: bool,
}

impl TextSegment {
    fn end(&self) -> usize {
        self.first + self.dictionary.len()
    }

    fn end_byte(&self) -> usize {
        self.first_byte + self.dictionary.text().len()
    }
}

impl Machine {
    /// Sets the dictionaries' registers, and uploads the segments that the device lacks.
    pub fn store_text(&mut self, text: &mut Text) -> Result<(), RunError> {
        let program = self.program.clone();
        for &DictionaryPlace { of, first, len, is_distinct } in &program.text.dictionaries {
            let segment = text.segments.iter().find(|segment| segment.leaf == Some(of));
            self.set(first, segment.map_or(1, |segment| segment.first) as i64);
            self.set(len, segment.map_or(0, |segment| segment.dictionary.len()) as i64);
            if let Some(is_distinct) = is_distinct {
                self.set(is_distinct, segment.is_none_or(|segment| segment.is_distinct).into());
            }
        }
        let Some([(offsets, offsets_len), (words, words_len)]) = program.text.buffers else { return Ok(()) };
        let last = &text.segments[text.segments.len() - 1];
        let (entries, bytes) = (last.end(), last.end_byte());
        let lens = [entries + 1, bytes / 8 + 2];
        self.set(offsets_len, lens[0] as i64);
        self.set(words_len, lens[1] as i64);
        if text.segments.iter().all(|segment| segment.is_stored) {
            return Ok(());
        }
        let (offsets, words) = (self.make_room(offsets, lens[0])?, self.make_room(words, lens[1])?);
        for (index, segment) in text.segments.iter().enumerate().filter(|(_, segment)| !segment.is_stored) {
            // The unused entries of any gap after the segment get its end as their offset, so that offsets never fall.
            let end = text.segments.get(index + 1).map_or(0, |next| next.first).max(segment.end() + 1);
            let mut starts = Column::zeroed(Scalar::I64, end - segment.first).map_err(no_room)?;
            let (own, gap) = starts.as_mut_slice::<i64>().split_at_mut(segment.dictionary.len());
            let pairs = own.par_iter_mut().zip(segment.dictionary.offsets()).with_min_len(THREAD_CHUNK);
            pairs.for_each(|(start, offset)| *start = (segment.first_byte + offset) as i64);
            gap.fill(segment.end_byte() as i64);
            self.device.upload(offsets + 8 * segment.first as u64, starts.bytes())?;
            if segment.end_byte() > segment.first_byte {
                self.device.upload(words + segment.first_byte as u64, segment.dictionary.text().as_bytes())?;
            }
        }
        self.device.fill(words + bytes as u64, 0, 8 * lens[1] - bytes)?;
        text.segments.iter_mut().for_each(|segment| segment.is_stored = true);
        Ok(())
    }

    /// Makes a buffer of 64-bit words at least so long and safe to change, and keeps what it holds.
    fn make_room(&mut self, buffer: BufferId, len: usize) -> Result<Address, RunError> {
        let held = self.variables.buffers[buffer.0 as usize].as_ref();
        if held.is_none_or(|held| held.bytes < 8 * len || pool::is_shared(&held.block)) {
            let old = held.cloned();
            // A text that has changed once is likely to change again, so it gets room to grow.
            let spare = if old.is_some() { len / 8 } else { 0 };
            let allocated = self.allocate(buffer, (len + spare) as i64);
            allocated.inspect_err(|_| self.variables.buffers[buffer.0 as usize] = old.clone())?;
            if let Some(old) = old {
                let to = self.address(buffer, len)?;
                self.device.copy(old.block.address, to, old.bytes.min(8 * len))?;
            }
            self.pool.release_idle(&mut **self.device, |block| block.made_for == buffer)?;
        }
        self.address(buffer, len)
    }
}

pub fn no_room(cause: ColumnTooLong) -> RunError {
    RunError::Layout { name: "text".into(), cause }
}

/// Replaces each entry by `new(row, entry)`, on all cores. A shared column, such as a stream's batch, is copied in the
/// same pass.
fn renumber(entries: &mut Arc<Column>, new: impl Fn(usize, u32) -> u32 + Sync) -> Result<(), RunError> {
    let mut shared = None;
    if Arc::get_mut(entries).is_none() {
        let own = Column::zeroed(Scalar::U32, entries.len()).map_err(no_room)?;
        shared = Some(mem::replace(entries, own.into()));
    }
    let old = shared.as_deref().map(Column::as_slice);
    let own = Arc::make_mut(entries).as_mut_slice().par_iter_mut().enumerate().with_min_len(THREAD_CHUNK);
    own.for_each(|(row, entry)| *entry = new(row, old.map_or(*entry, |old| old[row])));
    Ok(())
}

/// The distinct strings that are not empty, and each old entry's new number. Those count from `first`, and the empty
/// string gets 0.
fn distinct(dictionary: &Dictionary, first: u32) -> (Dictionary, Vec<u32>) {
    let (mut distinct, mut known) = (Dictionary::default(), HashMap::from([("", 0)]));
    let number = |string| *known.entry(string).or_insert_with(|| first + distinct.push(string) as u32);
    let numbers = dictionary.iter().map(number).collect();
    (distinct, numbers)
}

/// The leaves of one `str` of an input.
pub struct StringLeaves<'a> {
    pub leaf: LeafId,
    pub nulls: Option<&'a Column>,
    pub columns: &'a mut [Arc<Column>; 3],
}

impl<'a> StringLeaves<'a> {
    /// The strings of an input whose first leaf has the number `first`.
    pub fn all(element: &Element, first: usize, mut columns: &'a mut [Arc<Column>]) -> Vec<Self> {
        let mut done = 0;
        let split = |(entry, is_optional): (usize, bool)| {
            let (before, rest) = mem::take(&mut columns).split_at_mut(entry - done);
            let (own, rest) = rest.split_first_chunk_mut().expect("a string has its leaves");
            (columns, done) = (rest, entry + 3);
            Self {
                leaf: LeafId((first + entry) as u32),
                nulls: before.last().filter(|_| is_optional).map(|nulls| &**nulls),
                columns: own,
            }
        };
        element.strings().into_iter().map(split).collect()
    }
}

impl Text {
    pub fn new(layout: &TextLayout) -> Self {
        let literals: Dictionary = [""].into_iter().chain(layout.literals.iter().map(String::as_str)).collect();
        let dictionary = literals.into();
        let literals =
            TextSegment { leaf: None, first: 0, first_byte: 0, dictionary, is_distinct: false, is_stored: false };
        Self { segments: vec![literals] }
    }

    pub fn remove(&mut self, leaves: Range<usize>) {
        self.segments.retain(|segment| segment.leaf.is_none_or(|LeafId(leaf)| !leaves.contains(&(leaf as usize))));
    }

    /// Adds the dictionaries of some leaves, and renumbers their entries.
    pub fn add(&mut self, layout: &TextLayout, mut strings: Vec<StringLeaves>) -> Result<(), RunError> {
        // Small dictionaries get small numbers, which stay close to the 0 of a null.
        strings.sort_by_key(|strings| strings.columns[0].dictionary().map(|dictionary| dictionary.len()));
        for StringLeaves { leaf, nulls, columns } in strings {
            let dictionary = columns[0].dictionary().filter(|dictionary| !dictionary.is_empty()).cloned();
            // Kernels index the text with these leaves unchecked, so those that mean nothing on the host must be zero.
            for unused in &mut columns[usize::from(dictionary.is_some())..] {
                if !unused.all(|bits: u32| bits == 0) {
                    *unused = Column::zeroed(Scalar::U32, unused.len()).map_err(no_room)?.into();
                }
            }
            if let Some(dictionary) = dictionary {
                let is_key = layout.dictionaries.iter().any(|place| place.of == leaf && place.is_distinct.is_some());
                self.add_one(leaf, dictionary, is_key, &mut columns[0], nulls.map(Column::bytes))?;
            }
        }
        Ok(())
    }

    fn add_one(
        &mut self,
        leaf: LeafId,
        mut dictionary: Arc<Dictionary>,
        is_key: bool,
        entries: &mut Arc<Column>,
        nulls: Option<&[u8]>,
    ) -> Result<(), RunError> {
        // A segment's end is stored as an offset too, so one entry of the gap must stay free.
        let has_room = |pair: &[TextSegment]| {
            pair[0].end() + dictionary.len() < pair[1].first
                && pair[0].end_byte() + dictionary.text().len() <= pair[1].first_byte
        };
        let before = self.segments.windows(2).position(has_room).unwrap_or(self.segments.len() - 1);
        let (first, first_byte) = (self.segments[before].end(), self.segments[before].end_byte());
        let is_too_long = |ends: &[usize]| ends[1] - ends[0] > u32::MAX as usize;
        let has_long_string =
            dictionary.text().len() > u32::MAX as usize && dictionary.offsets().windows(2).any(is_too_long);
        if first + dictionary.len() > MOST_ENTRIES || has_long_string {
            return Err(RunError::TooMuchText);
        }
        let (mut numbers, is_distinct) = (None, is_key && dictionary.len() <= SHORT_DICTIONARY);
        if is_distinct {
            let (distinct, new) = distinct(&dictionary, first as u32);
            (dictionary, numbers) = (distinct.into(), Some(new));
        }
        renumber(entries, |row, entry| match &numbers {
            _ if nulls.is_some_and(|nulls| nulls[row] != 0) => 0,
            Some(numbers) => numbers[entry as usize],
            None => first as u32 + entry,
        })?;
        self.segments.insert(
            before + 1,
            TextSegment { leaf: Some(leaf), first, first_byte, dictionary, is_distinct, is_stored: false },
        );
        Ok(())
    }

    fn segment_of(&self, entry: u32) -> &TextSegment {
        &self.segments[self.segments.partition_point(|segment| segment.first <= entry as usize) - 1]
    }

    /// Gives each `str` of an output a dictionary of its own. `None` if one is neither in this text nor built.
    pub fn resolve(
        &self,
        element: &Element,
        value: &mut Value,
        built: &mut HeapReader,
    ) -> Result<Option<()>, RunError> {
        for (entry, _) in element.strings() {
            let [entries, skips, cuts, ..] = &mut value.columns[entry..] else {
                unreachable!("a string has its leaves")
            };
            let leaves = [entries, skips, cuts].map(Column::as_mut_slice);
            let Some(dictionary) = self.dictionary_of(leaves, built)? else { return Ok(None) };
            value.columns[entry].set_dictionary(dictionary);
        }
        Ok(Some(()))
    }

    /// Makes a dictionary for one `str` of an output, and rewrites the leaves to be whole entries of it. Entry 0 stays
    /// 0, as a null's must.
    fn dictionary_of(
        &self,
        [entries, skips, cuts]: [&mut [u32]; 3],
        built: &mut HeapReader,
    ) -> Result<Option<Arc<Dictionary>>, RunError> {
        let TextSegment { first, dictionary, .. } = self.segment_of(entries.first().copied().unwrap_or(0));
        let is_whole = skips.iter().chain(&*cuts).all(|&bytes| bytes == 0);
        let is_within = |&entry: &u32| (*first..first + dictionary.len()).contains(&(entry as usize));
        if is_whole && entries.len() >= dictionary.len() && entries.iter().all(is_within) {
            entries.iter_mut().for_each(|entry| *entry -= *first as u32);
            return Ok(Some(dictionary.clone()));
        }
        let (mut own, mut bytes) = (Dictionary::from_iter([""]), Vec::new());
        for (row, entry) in entries.iter_mut().enumerate() {
            let whole = match entry.checked_sub(heap::FIRST_ENTRY) {
                Some(index) => built.read(index as usize, &mut bytes)?.then(|| str::from_utf8(&bytes).ok()).flatten(),
                None => self.get(*entry),
            };
            let string = whole.and_then(|it| it.get(skips[row] as usize..it.len().checked_sub(cuts[row] as usize)?));
            let number = string.and_then(|it| if it.is_empty() { Some(0) } else { own.push(it).try_into().ok() });
            let Some(number) = number else { return Ok(None) };
            *entry = number;
        }
        if !is_whole {
            skips.fill(0);
            cuts.fill(0);
        }
        Ok(Some(own.into()))
    }

    fn get(&self, entry: u32) -> Option<&str> {
        let TextSegment { first, dictionary, .. } = self.segment_of(entry);
        ((entry as usize) < first + dictionary.len()).then(|| dictionary.get(entry as usize - first))
    }
}
