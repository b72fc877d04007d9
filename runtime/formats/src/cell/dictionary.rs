//! Builds the dictionary of a string column. Equal strings share an entry until there are too many distinct ones.

use std::hash::BuildHasher;

use gc_plan::Dictionary;
use hashbrown::{DefaultHashBuilder, HashTable};

/// Past this many entries, looking a string up costs more than sharing saves.
const MOST_DEDUPLICATED: usize = 1 << 16;

pub struct DictionaryBuilder {
    pub dictionary: Dictionary,
    /// A hash table of the entries, which is dropped when there are too many.
    known: Option<HashTable<u32>>,
    hasher: DefaultHashBuilder,
}

impl DictionaryBuilder {
    pub fn new(deduplicates: bool) -> Self {
        Self { dictionary: Dictionary::default(), known: deduplicates.then(HashTable::new), hasher: Default::default() }
    }

    pub fn deduplicates(&self) -> bool {
        self.known.is_some()
    }

    /// Adds a string, and gives the index of its entry.
    #[inline]
    pub fn add(&mut self, string: &str) -> u32 {
        let Self { dictionary, known: Some(known), hasher } = self else { return self.dictionary.push(string) as u32 };
        let hash = hasher.hash_one(string);
        if let Some(&entry) = known.find(hash, |&entry| dictionary.get(entry as usize) == string) {
            return entry;
        }
        let entry = dictionary.push(string) as u32;
        known.insert_unique(hash, entry, |&entry| hasher.hash_one(dictionary.get(entry as usize)));
        if known.len() > MOST_DEDUPLICATED {
            self.known = None;
        }
        entry
    }

    /// Adds the strings of `other`, and gives the new index of each of its entries.
    pub fn merge(&mut self, other: Self) -> Vec<u32> {
        if self.dictionary.is_empty() {
            *self = other;
            return (0..self.dictionary.len() as u32).collect();
        }
        if self.deduplicates() {
            return other.dictionary.iter().map(|string| self.add(string)).collect();
        }
        (self.dictionary.append(&other.dictionary)..self.dictionary.len()).map(|entry| entry as u32).collect()
    }
}
