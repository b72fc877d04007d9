//! A long text file in pieces of whole lines, which threads read for themselves. It is never all in memory.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use memchr::{memchr, memchr_iter};

use crate::{Cause, Source};

/// About how much one thread takes at a time. It stays in the cache.
const PIECE: usize = 512 << 10;
/// How much to read at a time in search of a line's end.
const GLANCE: usize = 1 << 10;

pub enum Lines<'a> {
    File(&'a Source<'a>, usize),
    Memory(Vec<u8>),
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a mut Source) -> Result<Self, Cause> {
        Ok(match source.remaining() {
            Some(len) => Self::File(source, len as usize),
            None => Self::Memory(source.read_all()?.bytes().to_vec()),
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::File(_, len) => *len,
            Self::Memory(bytes) => bytes.len(),
        }
    }

    pub fn read(&self, range: Range<usize>) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::File(source, _) => {
                let mut bytes = vec![0; range.len()];
                source.read_at(&mut bytes, range.start as u64)?;
                Ok(bytes.into())
            }
            Self::Memory(bytes) => Ok(bytes[range].into()),
        }
    }

    /// The piece that starts here.
    pub fn piece(&self, start: usize) -> io::Result<Range<usize>> {
        for at in (start + PIECE..self.len()).step_by(GLANCE) {
            if let Some(end) = memchr(b'\n', &self.read(at..self.len().min(at + GLANCE))?) {
                return Ok(start..at + end + 1);
            }
        }
        Ok(start..self.len())
    }

    /// All the pieces from here on.
    pub fn pieces(&self, mut start: usize) -> io::Result<Vec<Range<usize>>> {
        let mut pieces = Vec::new();
        while start < self.len() {
            pieces.push(self.piece(start)?);
            start += pieces[pieces.len() - 1].len();
        }
        Ok(pieces)
    }

    /// The line of a byte, from 1. It counts from the top, so it is for messages only.
    pub fn line_of(&self, at: usize) -> io::Result<usize> {
        let mut line = 1;
        for piece in self.pieces(0)?.into_iter().take_while(|piece| piece.start < at) {
            let bytes = self.read(piece.clone())?;
            let before = &bytes[..bytes.len().min(at - piece.start)];
            let lone_returns = memchr_iter(b'\r', before).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
            line += memchr_iter(b'\n', before).count() + lone_returns.count();
        }
        Ok(line)
    }
}
