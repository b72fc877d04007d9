//! Reading files with a count of progress, and writing them whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use gc_plan::{Column, Scalar};

use crate::Cause;

/// The most that one system call reads, so that progress shows.
const LONGEST_READ: usize = 16 << 20;
/// One thread copies from the system's cache at a fraction of the memory's speed.
const MOST_READERS: usize = 8;

/// What reading has to tell: how far it has come, for another thread to show, and what it skipped.
#[derive(Default)]
pub struct Report {
    /// The size of the files opened so far.
    pub total_bytes: AtomicU64,
    pub read_bytes: AtomicU64,
    pub notes: Mutex<Vec<String>>,
}

pub struct Source<'a> {
    file: File,
    /// Unknown for a pipe.
    remaining: Option<u64>,
    report: &'a Report,
}

impl<'a> Source<'a> {
    pub fn open(path: &Path, report: &'a Report) -> io::Result<Self> {
        let file = File::open(path)?;
        let remaining = Some(file.metadata()?).filter(fs::Metadata::is_file).map(|metadata| metadata.len());
        report.total_bytes.fetch_add(remaining.unwrap_or(0), Ordering::Relaxed);
        Ok(Self { file, remaining, report })
    }

    /// `len` bytes from `start` of a file that is open already, and so counted in the report.
    #[cfg(feature = "matrix")]
    pub fn open_part(path: &Path, start: u64, len: u64, report: &'a Report) -> io::Result<Self> {
        let mut file = File::open(path)?;
        file.seek(io::SeekFrom::Start(start))?;
        Ok(Self { file, remaining: Some(len), report })
    }

    pub fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    pub fn read_at(&self, buffer: &mut [u8], start: u64) -> io::Result<()> {
        for (piece, at) in buffer.chunks_mut(LONGEST_READ).zip((start..).step_by(LONGEST_READ)) {
            self.file.read_exact_at(piece, at)?;
            self.report.read_bytes.fetch_add(piece.len() as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The rest of the file, as a column of `u8`.
    pub fn read_all(&mut self) -> Result<Column, Cause> {
        let Some(len) = self.remaining else {
            let mut bytes = Vec::new();
            self.read_to_end(&mut bytes)?;
            return Ok(Column::from_slice(Scalar::U8, &bytes));
        };
        let mut column = Column::zeroed(Scalar::U8, len as usize)?;
        self.read_exact(column.bytes_mut())?;
        Ok(column)
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(LONGEST_READ);
        let len = self.file.read(&mut buffer[..most])?;
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(len as u64));
        self.report.read_bytes.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let len = buffer.len();
        if self.remaining.is_none() || len <= LONGEST_READ {
            // `Take` has the plain `read_exact`.
            return self.take(len as u64).read_exact(buffer);
        }
        let (start, share) = (self.file.stream_position()?, len.div_ceil(MOST_READERS).max(LONGEST_READ));
        thread::scope(|scope| {
            let source = &*self;
            let parts = buffer.chunks_mut(share).zip((start..).step_by(share));
            let readers =
                parts.map(|(part, at)| thread::Builder::new().spawn_scoped(scope, move || source.read_at(part, at)));
            let mut readers = readers.collect::<io::Result<Vec<_>>>()?.into_iter();
            readers.try_for_each(|reader| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(len as u64));
        self.file.seek_relative(len as i64)
    }
}

#[cfg(feature = "matrix")]
pub fn gunzip(file: &Column) -> Result<Vec<u8>, Cause> {
    let mut bytes = Vec::new();
    match flate2::bufread::MultiGzDecoder::new(file.bytes()).read_to_end(&mut bytes) {
        Ok(_) => Ok(bytes),
        Err(cause) => Err(Cause::Gzip { line: 1 + memchr::memchr_iter(b'\n', &bytes).count(), cause }),
    }
}

#[cfg(feature = "matrix")]
pub fn gzip(out: &mut impl io::Write, write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> io::Result<()> {
    let mut text = BufWriter::with_capacity(1 << 16, flate2::write::GzEncoder::new(out, flate2::Compression::new(3)));
    write(&mut text)?;
    text.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
}

impl Seek for Source<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// A file's bytes as text, without a byte-order mark.
pub fn text(file: &Column) -> Result<&str, Cause> {
    match str::from_utf8(file.bytes()) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
        Err(error) => {
            let line = 1 + file.bytes()[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            Err(Cause::Encoding { line })
        }
    }
}

/// Writes under another name in the same folder, and renames the file once it is complete.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<(), Cause>) -> Result<(), Cause> {
    // A link keeps pointing at the file.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    // Made by `File` and not by `tempfile`, it has the usual permissions.
    let (file, partial) =
        tempfile::Builder::new().prefix(".gc-").make_in(folder, |path| File::create_new(path))?.into_parts();
    let mut out = BufWriter::with_capacity(1 << 16, file);
    write(&mut out)?;
    out.into_inner().map_err(io::IntoInnerError::into_error)?;
    Ok(partial.persist(&path).map_err(|error| error.error)?)
}
