//! Reading any part of a file from any thread, with a count of progress.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use gc_plan::{Column, Scalar};
use rayon::prelude::*;

use crate::{Cause, Error};

/// What a thread reads at a time. One alone copies from the system's cache at a fraction of the memory's speed.
const SHARE: usize = 4 << 20;

/// What reading has to tell: how far it has come, for another thread to show, and what it skipped.
#[derive(Default)]
pub struct Report {
    /// What is to be read of the files opened so far. Unused columns and skipped row groups of Parquet are not.
    pub total_bytes: AtomicU64,
    pub read_bytes: AtomicU64,
    notes: Mutex<Vec<String>>,
}

impl Report {
    pub fn note(&self, note: String) {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).push(note);
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn expect(&self, bytes: usize) {
        self.total_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn advance(&self, bytes: usize) {
        self.read_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

pub trait Stream: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Stream for T {}

/// A file is opened anew for each read, so that threads share no position, and a folder may hold any number.
#[derive(Clone)]
pub struct Source<'a> {
    pub path: PathBuf,
    pub report: &'a Report,
    place: Place,
}

#[derive(Clone)]
enum Place {
    File(Version),
    Memory(SharedBytes),
}

#[derive(Clone)]
struct SharedBytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, PartialEq)]
struct Version {
    len: u64,
    modified: Option<SystemTime>,
}

impl From<Metadata> for Version {
    fn from(metadata: Metadata) -> Self {
        Self { len: metadata.len(), modified: metadata.modified().ok() }
    }
}

impl<'a> Source<'a> {
    /// A pipe is read to its end at once.
    pub fn open(path: &Path, report: &'a Report) -> io::Result<Self> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        let place = match file.metadata()? {
            metadata if metadata.is_file() => Place::File(metadata.into()),
            _ => file.read_to_end(&mut bytes).map(|_| Place::Memory(SharedBytes(bytes.into())))?,
        };
        Ok(Self { path: path.to_owned(), report, place })
    }

    /// The same file, with other contents.
    pub fn with_contents(&self, bytes: Vec<u8>) -> Self {
        Self { place: Place::Memory(SharedBytes(bytes.into())), ..self.clone() }
    }

    /// Adds a note about this file to the report.
    pub fn note(&self, note: impl Display) {
        self.report.note(format!("`{}`: {note}", self.path.display()));
    }

    pub fn len(&self) -> usize {
        match &self.place {
            Place::File(version) => version.len as usize,
            Place::Memory(bytes) => bytes.0.len(),
        }
    }

    pub fn error(&self, cause: impl Into<Cause>) -> Error {
        cause.into().at(&self.path)
    }

    pub fn file(&self) -> io::Result<File> {
        let Place::File(version) = &self.place else { return Err(io::Error::other("it must be a file, and no pipe")) };
        let file = File::open(&self.path)?;
        let is_same = Version::from(file.metadata()?) == *version;
        if is_same { Ok(file) } else { Err(io::Error::other("it changed while it was being read")) }
    }

    /// It counts no progress.
    pub fn stream(&self, start: usize) -> io::Result<Box<dyn Stream>> {
        let mut stream: Box<dyn Stream> = match &self.place {
            Place::File(_) => Box::new(self.file()?),
            Place::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
        };
        stream.seek(SeekFrom::Start(start as u64))?;
        Ok(stream)
    }

    /// It counts no progress.
    pub fn peek(&self, range: Range<usize>) -> io::Result<Cow<'_, [u8]>> {
        if let Place::Memory(bytes) = &self.place {
            return Ok(bytes.0[range].into());
        }
        let mut bytes = bytemuck::try_zeroed_vec(range.len()).map_err(|()| io::ErrorKind::OutOfMemory)?;
        self.stream(range.start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    pub fn read_at(&self, buffer: &mut [u8], start: usize) -> io::Result<()> {
        let read = |(index, share): (usize, &mut [u8])| {
            self.stream(start + index * SHARE)?.read_exact(share).map(|()| self.report.advance(share.len()))
        };
        if buffer.len() <= SHARE {
            read((0, buffer))
        } else {
            buffer.par_chunks_mut(SHARE).enumerate().try_for_each(read)
        }
    }

    /// The whole file, as a column of `u8`.
    pub fn read_all(&self) -> Result<Column, Cause> {
        let mut column = Column::zeroed(Scalar::U8, self.len())?;
        self.read_at(column.bytes_mut(), 0)?;
        Ok(column)
    }
}

/// A stream whose reads count as progress.
#[cfg(any(feature = "arrow", feature = "matrix"))]
pub struct Counted<'a, S>(pub S, pub &'a Report);

#[cfg(any(feature = "arrow", feature = "matrix"))]
impl<S: Read> Read for Counted<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(SHARE);
        self.0.read(&mut buffer[..most]).inspect(|&len| self.1.advance(len))
    }
}

#[cfg(any(feature = "arrow", feature = "matrix"))]
impl<S: Seek> Seek for Counted<'_, S> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// A file's bytes as text, without a byte-order mark.
pub fn text(file: &[u8]) -> Result<&str, Cause> {
    let line = |end: usize| 1 + memchr::memchr_iter(b'\n', &file[..end]).count();
    let text = str::from_utf8(file).map_err(|error| Cause::Encoding { line: line(error.valid_up_to()) })?;
    Ok(text.trim_start_matches('\u{feff}'))
}
