//! Cuts a long text file into chunks of whole lines.
//!
//! Each thread reads and parses chunks by itself, so the file is never in memory as a whole. Text tables and `.mtx`
//! files are read this way.

use std::io;
use std::ops::Range;

use memchr::{memchr, memchr_iter};

use crate::ByteSource;

/// The approximate size of a chunk, chosen to stay in a core's cache.
pub const CHUNK_SIZE: usize = 512 << 10;
/// How much to read at a time in search of a line's end.
const SEARCH_STEP: usize = 1 << 10;

impl ByteSource<'_> {
    /// The chunk that starts at an offset. It never ends between a CR and its LF.
    pub fn chunk(&self, start: usize) -> io::Result<Range<usize>> {
        for at in (start + CHUNK_SIZE..self.len()).step_by(SEARCH_STEP) {
            let bytes = self.peek(at..self.len().min(at + SEARCH_STEP))?;
            if let Some(end) = memchr(b'\n', &bytes).or_else(|| memchr(b'\r', &bytes[..bytes.len() - 1])) {
                return Ok(start..at + end + 1);
            }
        }
        Ok(start..self.len())
    }

    /// The chunks from an offset to the end.
    pub fn chunks(&self, mut start: usize) -> impl Iterator<Item = io::Result<Range<usize>>> {
        std::iter::from_fn(move || {
            let chunk = (start < self.len()).then(|| self.chunk(start))?;
            start = chunk.as_ref().map_or(self.len(), |chunk| chunk.end);
            Some(chunk)
        })
    }

    /// The number of the line that holds a byte, from 1. It reads everything before that byte, so it is meant for
    /// messages.
    pub fn line_of(&self, at: usize) -> io::Result<usize> {
        let mut line = 1;
        for start in (0..at.min(self.len())).step_by(CHUNK_SIZE) {
            let end = at.min(self.len()).min(start + CHUNK_SIZE);
            let bytes = self.peek(start..self.len().min(end + 1))?;
            let before = &bytes[..end - start];
            let lone_returns = memchr_iter(b'\r', before).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
            line += memchr_iter(b'\n', before).count() + lone_returns.count();
        }
        Ok(line)
    }
}
