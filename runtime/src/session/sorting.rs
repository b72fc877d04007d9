//! Sorts a string column's dictionary on all cores, so that kernels can compare strings by their entry numbers. It is a
//! most-significant-first sort on seven bytes at a time.

use gc_plan::{Dictionary, THREAD_CHUNK};
use rayon::prelude::*;

/// An entry of the dictionary, with the bytes of its string that it is currently being sorted by.
#[derive(Clone, Copy)]
struct SortKey {
    prefix: u64,
    entry: u32,
}

/// Returns the distinct non-empty strings in order, and each old entry's new number. Those count from `first`, and the
/// empty string gets 0.
pub fn sorted(dictionary: &Dictionary, first: u32) -> (Dictionary, Vec<u32>) {
    let entries = dictionary.iter().zip(0..).filter(|(string, _)| !string.is_empty());
    let mut order: Vec<_> = entries.map(|(_, entry)| SortKey { prefix: 0, entry }).collect();
    let strings = order.par_iter().map(|key| dictionary.get(key.entry as usize).as_bytes());
    let shared = strings.reduce_with(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
    sort_from(shared.map_or(0, <[u8]>::len), &mut order, dictionary);
    let mut distinct = Dictionary::with_capacity(order.len(), dictionary.text().len());
    let (mut numbers, mut last) = (vec![0; dictionary.len()], "");
    for SortKey { entry, .. } in order {
        let string = dictionary.get(entry as usize);
        if std::mem::replace(&mut last, string) != string {
            distinct.push(string);
        }
        numbers[entry as usize] = first + distinct.len() as u32 - 1;
    }
    (distinct, numbers)
}

/// Sorts entries whose first `shared` bytes are equal. Each entry carries its next bytes, so that comparing causes no
/// cache miss.
fn sort_from(shared: usize, entries: &mut [SortKey], dictionary: &Dictionary) {
    const STEP: usize = 7;
    const DEEPEST: usize = 20 * STEP;
    let rest = |entry: u32| &dictionary.get(entry as usize).as_bytes()[shared..];
    if shared >= DEEPEST {
        return entries.par_sort_unstable_by_key(|key| rest(key.entry));
    }
    entries.par_iter_mut().with_min_len(THREAD_CHUNK).for_each(|SortKey { prefix, entry }| {
        // The last byte tells a string that ends here from one that goes on with zeros.
        let (mut bytes, len) = ([0; STEP + 1], rest(*entry).len().min(STEP));
        bytes[..len].copy_from_slice(&rest(*entry)[..len]);
        bytes[STEP] = len as u8;
        *prefix = u64::from_be_bytes(bytes);
    });
    entries.par_sort_unstable_by_key(|key| key.prefix);
    let is_open = |ties: &&mut [SortKey]| ties.len() > 1 && usize::from(ties[0].prefix as u8) == STEP;
    let open: Vec<_> = entries.chunk_by_mut(|a, b| a.prefix == b.prefix).filter(is_open).collect();
    open.into_par_iter().for_each(|ties| sort_from(shared + STEP, ties, dictionary));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn sorting_keeps_each_string_once_whatever_they_share() {
        let starts = [0, 6, 7, 14, 139, 140, 300].map(|len| "x".repeat(len));
        let strings = starts.iter().flat_map(|start| ["b", "", "\0", "é", "x", "b"].map(|end| format!("{start}{end}")));
        let dictionary: Dictionary = strings.collect();
        let (distinct, numbers) = sorted(&dictionary, 1);
        let all: Vec<_> = [""].into_iter().chain(distinct.iter()).collect();
        assert_eq!(all, Vec::from_iter(dictionary.iter().collect::<BTreeSet<_>>()));
        assert!(numbers.iter().map(|&number| all[number as usize]).eq(dictionary.iter()));
    }
}
