//! Numbers the inputs' strings in one text, and turns the outputs' entries back into strings.

use std::borrow::Cow;
use std::sync::Arc;

use gc_plan::{
    Column, ColumnTooLong, Dictionary, Element, FixedString, LeafId, MOST_ENTRIES, Scalar, Signature, Value,
};
use rayon::prelude::*;

use super::RunError;
use super::machine::Machine;

/// The elements that a thread takes at a time.
const CHUNK: usize = 1 << 16;

/// The dictionaries that make up a [`TextLayout`](gc_plan::TextLayout), in the order of their entries.
#[derive(Default)]
pub struct Text(Vec<Part>);

struct Part {
    /// None for the literals.
    leaf: Option<LeafId>,
    first: usize,
    dictionary: Arc<Dictionary>,
}

impl Machine<'_> {
    /// Renumbers the strings among `leaves`, which are the columns of all the inputs.
    pub fn lay_out_text(&mut self, signature: &Signature, leaves: &mut [Cow<Column>]) -> Result<Text, RunError> {
        let layout = &self.program.text;
        let literals: Dictionary = [""].into_iter().chain(layout.literals.iter().map(String::as_str)).collect();
        let sought = layout.ranks.iter().map(|rank| match rank.of {
            FixedString::Literal(entry) => literals.get(entry as usize).to_owned(),
            FixedString::Input(LeafId(id)) if leaves[id as usize].is_empty() => String::new(),
            FixedString::Input(LeafId(id)) => leaves[id as usize].string(0).to_owned(),
        });
        let sought: Vec<_> = sought.collect();
        let mut text = Text(vec![Part { leaf: None, first: 0, dictionary: literals.into() }]);

        let mut strings =
            Element::Tuple(signature.inputs.iter().map(|input| input.element.clone()).collect()).strings();
        // Small dictionaries get small numbers, which stay close to the 0 of a null.
        strings.sort_by_key(|&(entry, _)| leaves[entry].dictionary().map(|dictionary| dictionary.len()));
        for (entry, is_optional) in strings {
            let dictionary = leaves[entry].dictionary().filter(|dictionary| !dictionary.is_empty()).cloned();
            // Kernels follow these leaves into the text unchecked.
            for unused in &mut leaves[entry + usize::from(dictionary.is_some())..entry + 3] {
                *unused = Cow::Owned(Column::zeroed(Scalar::U32, unused.len()).map_err(no_room)?);
            }
            let Some(dictionary) = dictionary else { continue };
            let (before, [entries, ..]) = leaves.split_at_mut(entry) else { unreachable!("a string has its leaves") };
            let nulls = before.last().filter(|_| is_optional).map(|nulls| nulls.bytes());
            let leaf = LeafId(entry as u32);
            text.add(leaf, dictionary, layout.sorted.contains(&leaf), entries.to_mut().as_mut_slice(), nulls)?;
        }
        for (rank, string) in layout.ranks.iter().zip(sought) {
            self.set(rank.rank, text.rank(rank.among, &string) as i64);
        }
        if let Some(buffers) = layout.buffers {
            for ((buffer, len), column) in buffers.into_iter().zip(text.columns().map_err(no_room)?) {
                self.set(len, column.len() as i64);
                self.load(buffer, Cow::Owned(column))?;
            }
        }
        Ok(text)
    }
}

fn no_room(cause: ColumnTooLong) -> RunError {
    RunError::Layout { name: "text".into(), cause }
}

impl Text {
    fn len(&self) -> usize {
        self.0.last().map_or(0, |last| last.first + last.dictionary.len())
    }

    /// Appends the dictionary of a leaf, and renumbers its `entries`.
    fn add(
        &mut self,
        leaf: LeafId,
        mut dictionary: Arc<Dictionary>,
        sorts: bool,
        entries: &mut [u32],
        nulls: Option<&[u8]>,
    ) -> Result<(), RunError> {
        let first = self.len();
        let is_too_long = |ends: &[usize]| ends[1] - ends[0] > u32::MAX as usize;
        if first + dictionary.len() > MOST_ENTRIES || dictionary.offsets().windows(2).any(is_too_long) {
            return Err(RunError::TooMuchText);
        }
        let mut numbers = None;
        if sorts {
            let (distinct, new) = sorted(&dictionary, first as u32);
            (dictionary, numbers) = (distinct.into(), Some(new));
        }
        entries.par_iter_mut().enumerate().with_min_len(CHUNK).for_each(|(row, entry)| {
            *entry = match &numbers {
                _ if nulls.is_some_and(|nulls| nulls[row] != 0) => 0,
                Some(numbers) => numbers[*entry as usize],
                None => first as u32 + *entry,
            };
        });
        self.0.push(Part { leaf: Some(leaf), first, dictionary });
        Ok(())
    }

    /// See [`Rank`](gc_plan::Rank).
    fn rank(&self, among: LeafId, string: &str) -> usize {
        match self.0.iter().find(|part| part.leaf == Some(among)) {
            _ if string.is_empty() => 0,
            None => 1,
            Some(Part { first, dictionary, .. }) => match dictionary.search(string) {
                Ok(entry) => 2 * (first + entry),
                Err(next) => 2 * (first + next) - 1,
            },
        }
    }

    /// The offsets and the words.
    fn columns(&self) -> Result<[Column; 2], ColumnTooLong> {
        let bytes: usize = self.0.iter().map(|part| part.dictionary.text().len()).sum();
        let mut offsets = Column::zeroed(Scalar::I64, self.len() + 1)?;
        let (mut words, mut start) = (Column::zeroed(Scalar::U64, bytes / 8 + 2)?, 0);
        for Part { first, dictionary, .. } in &self.0 {
            let pairs = offsets.as_mut_slice::<i64>()[*first..].par_iter_mut().zip(dictionary.offsets());
            pairs.with_min_len(CHUNK).for_each(|(to, offset)| *to = (start + offset) as i64);
            let text = dictionary.text().as_bytes();
            let chunks = words.bytes_mut()[start..][..text.len()].par_chunks_mut(CHUNK).zip(text.par_chunks(CHUNK));
            chunks.for_each(|(to, from)| to.copy_from_slice(from));
            start += text.len();
        }
        Ok([offsets, words])
    }

    fn part_of(&self, entry: u32) -> &Part {
        &self.0[self.0.partition_point(|part| part.first <= entry as usize) - 1]
    }

    /// Gives each `str` of an output a dictionary of its own. `None` if one is not in this text.
    pub fn resolve(&self, element: &Element, value: &mut Value) -> Option<()> {
        for (entry, _) in element.strings() {
            let [entries, skips, cuts, ..] = &mut value.columns[entry..] else {
                unreachable!("a string has its leaves")
            };
            let dictionary = self.dictionary_of([entries, skips, cuts].map(Column::as_mut_slice))?;
            value.columns[entry].set_dictionary(dictionary);
        }
        Some(())
    }

    /// Changes the leaves to those of whole entries of the dictionary that it gives. An entry 0 stays 0, as a null's must.
    fn dictionary_of(&self, [entries, skips, cuts]: [&mut [u32]; 3]) -> Option<Arc<Dictionary>> {
        let Part { first, dictionary, .. } = self.part_of(entries.first().copied().unwrap_or(0));
        let is_whole = skips.iter().chain(&*cuts).all(|&bytes| bytes == 0);
        let is_within = |&entry: &u32| (*first..first + dictionary.len()).contains(&(entry as usize));
        if is_whole && entries.len() >= dictionary.len() && entries.iter().all(is_within) {
            entries.iter_mut().for_each(|entry| *entry -= *first as u32);
            return Some(dictionary.clone());
        }
        let mut own = Dictionary::from_iter([""]);
        for (row, entry) in entries.iter_mut().enumerate() {
            let Part { first, dictionary, .. } = self.part_of(*entry);
            let whole = ((*entry as usize) < self.len()).then(|| dictionary.get(*entry as usize - first))?;
            let string = whole.get(skips[row] as usize..whole.len().checked_sub(cuts[row] as usize)?)?;
            *entry = if string.is_empty() { 0 } else { own.push(string).try_into().ok()? };
        }
        if !is_whole {
            skips.fill(0);
            cuts.fill(0);
        }
        Some(own.into())
    }
}

/// The distinct strings but the empty one in order, and the new number of each entry: from `first` on, or else 0.
fn sorted(dictionary: &Dictionary, first: u32) -> (Dictionary, Vec<u32>) {
    let entries = dictionary.iter().zip(0..).filter(|(string, _)| !string.is_empty());
    let mut order: Vec<_> = entries.map(|(_, entry)| (0, entry)).collect();
    let strings = order.par_iter().map(|&(_, entry)| dictionary.get(entry as usize).as_bytes());
    let shared = strings.reduce_with(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
    sort_from(shared.map_or(0, <[u8]>::len), &mut order, dictionary);
    let mut distinct = Dictionary::with_capacity(order.len(), dictionary.text().len());
    let (mut numbers, mut last) = (vec![0; dictionary.len()], "");
    for (_, entry) in order {
        let string = dictionary.get(entry as usize);
        if std::mem::replace(&mut last, string) != string {
            distinct.push(string);
        }
        numbers[entry as usize] = first + distinct.len() as u32 - 1;
    }
    (distinct, numbers)
}

/// Sorts entries that share their first `shared` bytes. The next few travel with each, so that comparing misses no cache.
fn sort_from(shared: usize, entries: &mut [(u64, u32)], dictionary: &Dictionary) {
    const STEP: usize = 7;
    const DEEPEST: usize = 20 * STEP;
    let rest = |entry: u32| &dictionary.get(entry as usize).as_bytes()[shared..];
    if shared >= DEEPEST {
        return entries.par_sort_unstable_by_key(|&(_, entry)| rest(entry));
    }
    entries.par_iter_mut().with_min_len(CHUNK).for_each(|(head, entry)| {
        // The last byte tells a string that ends here from one that goes on with zeros.
        let (mut bytes, len) = ([0; STEP + 1], rest(*entry).len().min(STEP));
        bytes[..len].copy_from_slice(&rest(*entry)[..len]);
        bytes[STEP] = len as u8;
        *head = u64::from_be_bytes(bytes);
    });
    entries.par_sort_unstable_by_key(|&(head, _)| head);
    let is_open = |ties: &&mut [(u64, u32)]| ties.len() > 1 && usize::from(ties[0].0 as u8) == STEP;
    let open: Vec<_> = entries.chunk_by_mut(|a, b| a.0 == b.0).filter(is_open).collect();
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
