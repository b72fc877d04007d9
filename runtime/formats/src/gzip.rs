//! Text files that are compressed with gzip, which a name that ends in `.gz` shows.
//!
//! Readers of text need random access, so they are given decompressed text in memory: all of it, or for a table a
//! [`TextWindow`] that slides through the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::source::ReadSeek;
use crate::{ByteSource, Cause};

type Decoder = MultiGzDecoder<Take<Box<dyn ReadSeek>>>;

pub fn is_gzipped(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// The name that a file has when it is not compressed.
pub fn without_suffix(path: &Path) -> PathBuf {
    if is_gzipped(path) { path.with_extension("") } else { path.to_owned() }
}

/// The contents of a file, decompressed if it is gzipped.
pub fn decompressed(file: ByteSource) -> Result<ByteSource, Cause> {
    Ok(TextWindow::open(&file, usize::MAX)?.text)
}

/// Whole lines of a file's text. The window of a file that is not compressed is the whole file, and holds no memory.
pub struct TextWindow<'a> {
    pub text: ByteSource<'a>,
    lines_before: usize,
    file_len: usize,
    /// Gives the text after the window.
    decoder: Option<BufReader<Decoder>>,
    is_last: bool,
}

impl<'a> TextWindow<'a> {
    /// A window on at least the first `len` bytes of the text.
    pub fn open(file: &ByteSource<'a>, len: usize) -> Result<Self, Cause> {
        let mut window =
            Self { text: file.clone(), lines_before: 0, file_len: file.len(), decoder: None, is_last: true };
        if is_gzipped(&file.path) {
            window.decoder = Some(BufReader::new(MultiGzDecoder::new(file.stream(0)?.take(file.len() as u64))));
            window.text = file.with_contents(Vec::new());
            window.slide(0, len)?;
        }
        Ok(window)
    }

    /// Whether the window reaches the end of the file.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// Drops the text before `start`, which becomes position 0, and adds at least `len` bytes.
    pub fn slide(&mut self, start: usize, len: usize) -> Result<(), Cause> {
        self.lines_before = self.line_of(start)? - 1;
        let mut text = self.text.peek(start..self.text.len())?.into_owned();
        let decoder = self.decoder.as_mut().expect("only a compressed file has text after its window");
        // The window doubles if it must keep much, so that a very long record is copied only a few times.
        let added = decoder.take(len.max(text.len()) as u64).read_to_end(&mut text);
        let rest = added.and_then(|_| decoder.read_until(b'\n', &mut text)).and_then(|_| decoder.fill_buf());
        let is_last = rest.map(<[u8]>::is_empty);
        self.text = self.text.with_contents(text);
        self.is_last = match is_last {
            Ok(is_last) => is_last,
            Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => return Err(cause.into()),
            Err(cause) => return Err(Cause::Gzip { line: self.line_of(self.text.len())?, cause }),
        };
        Ok(())
    }

    /// The file's line at a position in the window, from 1.
    pub fn line_of(&self, at: usize) -> io::Result<usize> {
        Ok(self.lines_before + self.text.line_of(at)?)
    }

    /// How many of the file's bytes it took to reach a position in the window.
    pub fn bytes_read(&self, at: usize) -> usize {
        self.decoder.as_ref().map_or(at, |decoder| self.file_len - decoder.get_ref().get_ref().limit() as usize)
    }
}

/// Writes a file, and compresses it if its name asks for that.
pub enum FileWriter {
    Plain(File),
    Gzip(Box<GzEncoder<File>>),
}

impl FileWriter {
    pub fn new(file: File, path: &Path) -> Self {
        if is_gzipped(path) { Self::Gzip(GzEncoder::new(file, Compression::new(3)).into()) } else { Self::Plain(file) }
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Plain(file) => file,
            Self::Gzip(encoder) => encoder.get_ref(),
        }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Gzip(encoder) => encoder.try_finish(),
        }
    }
}

impl Write for FileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
        }
    }

    /// Flushing the encoder would end its block, and short batches would then compress badly.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
