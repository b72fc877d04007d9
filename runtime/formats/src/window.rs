//! A file's text as UTF-8, after any decompression and decoding.
//!
//! Readers of text need random access, so decoded text is held in memory: all of it, or for a table a [`TextWindow`]
//! that slides through the file. A [`TextScanner`] goes through such a window on one thread.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::encoding::{self, Text, Transcoder};
use crate::lines::CHUNK_SIZE;
use crate::source::ProgressReader;
use crate::{ByteSource, Cause, Report};

/// The whole contents of a file. Unless `is_text`, they are only decompressed.
pub fn decoded(file: ByteSource, is_text: bool) -> Result<ByteSource, Cause> {
    Ok(TextWindow::new(&file, usize::MAX, is_text)?.text)
}

/// Whole lines of a file's text. The window of a plain UTF-8 file is the whole file, and holds no memory.
pub struct TextWindow<'a> {
    pub text: ByteSource<'a>,
    file: ByteSource<'a>,
    lines_before: usize,
    /// Gives the text after the window.
    decoder: Option<Box<dyn BufRead + Send + Sync>>,
    /// Counts the file's bytes that the decoder has taken.
    taken: Arc<Report>,
    is_last: bool,
}

impl<'a> TextWindow<'a> {
    /// A window on at least the first `len` bytes of the text.
    pub fn open(file: &ByteSource<'a>, len: usize) -> Result<Self, Cause> {
        Self::new(file, len, true)
    }

    fn new(file: &ByteSource<'a>, len: usize, is_text: bool) -> Result<Self, Cause> {
        let taken = Arc::new(Report::default());
        let raw = ProgressReader { stream: file.stream(0)?.take(file.len() as u64), report: taken.clone() };
        let mut window =
            Self { text: file.clone(), file: file.clone(), lines_before: 0, decoder: None, taken, is_last: true };
        let mut input = BufReader::new(match file.compression {
            Some(compression) if file.len() > 0 => compression.decoder(raw)?,
            _ => Box::new(raw),
        });
        let start = input.fill_buf().map_err(|cause| window.explain(cause, 1))?;
        window.decoder = Some(match encoding::decoder(start, file.encoding).filter(|_| is_text) {
            None if file.compression.is_none() => return Ok(window),
            None => Box::new(input),
            decoder => Box::new(BufReader::new(Transcoder { input, decoder })),
        });
        window.text = file.with_contents(Vec::new());
        window.slide(0, len)?;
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
        let decoder = self.decoder.as_mut().expect("only a decoded file has text after its window");
        // The window doubles if it must keep much, so that a very long record is copied only a few times.
        let added = decoder.take(len.max(text.len()) as u64).read_to_end(&mut text);
        let rest = added.and_then(|_| decoder.read_until(b'\n', &mut text)).and_then(|_| decoder.fill_buf());
        let is_last = rest.map(<[u8]>::is_empty);
        self.text = self.text.with_contents(text);
        self.is_last = match is_last {
            Ok(is_last) => is_last,
            Err(cause) => return Err(self.explain(cause, self.line_of(self.text.len())?)),
        };
        Ok(())
    }

    fn explain(&self, cause: io::Error, line: usize) -> Cause {
        match self.file.compression.filter(|_| cause.kind() != io::ErrorKind::OutOfMemory) {
            Some(compression) => Cause::Compressed { line, compression: compression.name(), cause },
            None => cause.into(),
        }
    }

    /// The file's line at a position in the window, from 1.
    pub fn line_of(&self, at: usize) -> io::Result<usize> {
        Ok(self.lines_before + self.text.line_of(at)?)
    }

    /// How many of the file's bytes it took to reach a position in the window.
    pub fn bytes_read(&self, at: usize) -> usize {
        if self.decoder.is_some() { self.taken.read_bytes.load(Relaxed) as usize } else { at }
    }
}

/// Gives a file's text in chunks of whole lines.
pub struct TextScanner<'a> {
    pub window: TextWindow<'a>,
    /// The latest chunk's place in the window.
    pub chunk: Range<usize>,
}

impl<'a> TextScanner<'a> {
    /// `start` must lie in the file's first chunk.
    pub fn open(file: &ByteSource<'a>, start: usize) -> Result<Self, Cause> {
        Ok(Self { window: TextWindow::open(file, CHUNK_SIZE)?, chunk: start..start })
    }

    /// Whether the latest chunk ends the file.
    pub fn is_last(&self) -> bool {
        self.window.is_last() && self.chunk.end == self.window.text.len()
    }

    /// The next chunk. It starts with what follows the first `consumed` bytes of the one before.
    pub fn next(&mut self, consumed: usize) -> Result<Text<'static>, Cause> {
        self.chunk.start += consumed;
        if self.chunk.end == self.window.text.len() && !self.window.is_last() {
            self.window.slide(self.chunk.start, CHUNK_SIZE)?;
            self.chunk = 0..self.chunk.len();
        }
        let text = &self.window.text;
        self.chunk.end = text.chunk(text.len().min(self.chunk.end + self.chunk.len()))?.end;
        Ok(Text::new(&text.peek(self.chunk.clone())?).into_owned())
    }
}
