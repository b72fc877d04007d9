//! A long text file in pieces of whole lines, which threads read for themselves. It is never all in memory.

use std::io;
use std::ops::Range;

use memchr::{memchr, memchr_iter};

use crate::Source;

/// About how much one thread takes at a time. It stays in the cache.
pub const PIECE: usize = 512 << 10;
/// How much to read at a time in search of a line's end.
const GLANCE: usize = 1 << 10;

impl Source<'_> {
    /// The piece that starts here. It never ends between a CR and its LF.
    pub fn piece(&self, start: usize) -> io::Result<Range<usize>> {
        for at in (start + PIECE..self.len()).step_by(GLANCE) {
            let bytes = self.peek(at..self.len().min(at + GLANCE))?;
            if let Some(end) = memchr(b'\n', &bytes).or_else(|| memchr(b'\r', &bytes[..bytes.len() - 1])) {
                return Ok(start..at + end + 1);
            }
        }
        Ok(start..self.len())
    }

    /// The pieces from here on.
    pub fn pieces(&self, mut start: usize) -> impl Iterator<Item = io::Result<Range<usize>>> {
        std::iter::from_fn(move || {
            let piece = (start < self.len()).then(|| self.piece(start))?;
            start = piece.as_ref().map_or(self.len(), |piece| piece.end);
            Some(piece)
        })
    }

    /// The line of a byte, from 1. It counts from the top, so it is for messages only.
    pub fn line_of(&self, at: usize) -> io::Result<usize> {
        let mut line = 1;
        for start in (0..at.min(self.len())).step_by(PIECE) {
            let end = at.min(self.len()).min(start + PIECE);
            let bytes = self.peek(start..self.len().min(end + 1))?;
            let before = &bytes[..end - start];
            let lone_returns = memchr_iter(b'\r', before).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
            line += memchr_iter(b'\n', before).count() + lone_returns.count();
        }
        Ok(line)
    }
}
