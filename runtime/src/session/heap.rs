//! The runtime's side of the [heap](gc_plan::heap) of built strings. How much a run builds shows only as it runs, so one
//! that fills the heap is repeated with a larger one, which later runs keep.

use std::ops::Range;

use gc_plan::{Column, HeapStorage, Scalar, heap};

use super::machine::Machine;
use super::{RunError, Session};

pub const FIRST_CAPACITY: i64 = 1 << 14;
/// Downloading this many words takes about as long as a transfer takes to start.
const WORDS_PER_TRANSFER: usize = 1 << 14;

impl Session {
    /// Runs a program that builds strings, and waits for it.
    pub(super) fn run_with_heap(&mut self, storage: HeapStorage) -> Result<(), RunError> {
        loop {
            self.start_run()?;
            let (machine, capacity) = (&mut self.machine, self.heap_capacity);
            let ran = machine.allocate_heap(storage, capacity).and_then(|()| self.execute_run());
            match ran.and_then(|()| self.machine.wait()) {
                Err(RunError::HeapFull) => {
                    let needed = self.machine.heap_words(storage, 0..1)?.get(0) as i64;
                    if needed > heap::MOST_WORDS {
                        return Err(RunError::HeapFull);
                    }
                    self.heap_capacity = (needed + needed / 8).max(2 * capacity).min(heap::MOST_WORDS);
                }
                // A stream goes on with a smaller batch.
                ran => return ran.inspect_err(|_| self.heap_capacity = FIRST_CAPACITY),
            }
        }
    }
}

impl Machine {
    fn allocate_heap(&mut self, storage: HeapStorage, capacity: i64) -> Result<(), RunError> {
        self.set(storage.capacity, capacity);
        [storage.words].into_iter().chain(storage.counts).try_for_each(|buffer| {
            self.allocate(buffer, capacity + heap::SPARE_WORDS).and_then(|()| self.fill(buffer, 0))
        })
    }

    fn heap_words(&mut self, storage: HeapStorage, range: Range<usize>) -> Result<Column, RunError> {
        let address = self.address(storage.words, range.end)? + 8 * range.start as u64;
        let mut words = Column::zeroed(Scalar::U64, range.len()).map_err(super::text::no_room)?;
        self.device.download(&mut [(address, words.bytes_mut())])?;
        Ok(words)
    }
}

/// Reads the strings that the last run has built: one by one if few are wanted, and else from a copy of the whole heap.
pub struct HeapReader<'a> {
    machine: &'a mut Machine,
    /// How many strings may be read.
    wanted: usize,
    /// The words in use, once a string has been asked for, and the copy.
    used: Option<(usize, Option<Column>)>,
}

impl<'a> HeapReader<'a> {
    pub fn new(machine: &'a mut Machine, wanted: usize) -> Self {
        Self { machine, wanted, used: None }
    }

    /// Replaces `bytes` by those of the string whose length is at an index. It is `false` if there is no such string.
    pub fn read(&mut self, index: usize, bytes: &mut Vec<u8>) -> Result<bool, RunError> {
        let (machine, wanted) = (&mut *self.machine, self.wanted);
        let Some(storage) = machine.program.text.heap else { return Ok(false) };
        let (used, copy) = match &mut self.used {
            Some(known) => known,
            none => {
                let used = 1 + machine.heap_words(storage, 0..1)?.get(0) as usize;
                let copy = (used / WORDS_PER_TRANSFER < wanted).then(|| machine.heap_words(storage, 0..used));
                none.insert((used, copy.transpose()?))
            }
        };
        let mut read = |words: Range<usize>, bytes: &mut Vec<u8>| {
            bytes.clear();
            match copy {
                _ if words.end > *used => return Ok(false),
                Some(copy) => bytes.extend(&copy.bytes()[8 * words.start..8 * words.end]),
                None => bytes.extend(machine.heap_words(storage, words)?.bytes()),
            }
            Ok::<_, RunError>(true)
        };
        let len =
            read(index..index + 1, bytes)?.then(|| bytes.first_chunk().map(|&len| u32::from_le_bytes(len) as usize));
        let Some(len) = len.flatten() else { return Ok(false) };
        read(index + 1..index + 2 + len / 8, bytes).inspect(|_| bytes.truncate(len))
    }
}
