//! Reads a text table on all threads.
//!
//! Threads parse chunks of whole lines, each on the speculation that its chunk starts a record. If a record turns out to
//! run past the end of a chunk, the next chunk is parsed again from the start of that record.

use std::io;
use std::ops::Range;

use rayon::prelude::*;

use super::LocatedError;
use crate::cell::{CellBuffer, CellBuilder};
use crate::delimited::skipped_rows_note;
use crate::encoding::Text;
use crate::lines::CHUNK_SIZE;
use crate::table::files::MORSELS_PER_THREAD;
use crate::table::{Morsel, TableFile};
use crate::window::TextWindow;
use crate::{ByteSource, Cause};

/// Parses the records of one format.
pub trait RecordParser: Send + Sync {
    /// Adds the records that end within `text` to `chunk`, and gives where the last of them ends. `ends_file` says that
    /// no more text follows. The chunk has a buffer for each cell in use, or none if rows are only counted.
    fn parse(&self, text: Text, ends_file: bool, chunk: &mut ParsedChunk) -> Result<usize, LocatedError>;
}

#[derive(Default)]
pub struct ParsedChunk {
    pub buffers: Vec<CellBuffer>,
    pub rows: usize,
    pub notes: NoteCounts,
}

/// What a file's notes tell of.
#[derive(Clone, Copy)]
pub enum Note {
    SkippedRow,
    UnescapedFormula,
    /// A `str?` such as `NA`.
    NullWord,
}

/// For each [`Note`], how often it applies and the first place: an offset in a chunk, or a line in a file.
#[derive(Default)]
pub struct NoteCounts([Option<(usize, usize)>; 3]);

impl NoteCounts {
    pub fn add(&mut self, note: Note, at: usize) {
        self.0[note as usize].get_or_insert((0, at)).0 += 1;
    }

    fn merge(&mut self, later: Self, line_of: impl Fn(usize) -> io::Result<usize>) -> io::Result<()> {
        for (total, later) in self.0.iter_mut().zip(later.0) {
            match (total, later) {
                (_, None) => {}
                (Some((total, _)), Some((count, _))) => *total += count,
                (total, Some((count, at))) => *total = Some((count, line_of(at)?)),
            }
        }
        Ok(())
    }

    fn texts(&self) -> impl Iterator<Item = String> {
        let [skipped, formulas, words] = self.0;
        let formulas = formulas.map(|(count, _)| {
            format!(
                "removed the `'` that keeps a spreadsheet from running a formula from {count} quoted string(s); \
                 `--no-formula-escape` turns this off"
            )
        });
        let words = words.map(|(count, line)| {
            format!(
                "read `NA`, `NULL` or `\\N` as a string in {count} field(s) of type `str?`, the first on line {line}; \
                 if it means null, name it with `--null`"
            )
        });
        [skipped.map(|(count, line)| skipped_rows_note(count, line)), formulas, words].into_iter().flatten()
    }
}

pub struct TextFile<'a> {
    source: ByteSource<'a>,
    /// Where the rows start.
    start: usize,
    parser: Box<dyn RecordParser + 'a>,
    /// The pass holds memory and an open file, so it exists only from the first morsel to the last.
    pass: Option<TextPass<'a>>,
}

/// One pass over the file's rows.
struct TextPass<'a> {
    window: TextWindow<'a>,
    /// The offsets in the window of the next record and of the next chunk. They differ if a chunk ended in a record.
    record: usize,
    chunk: usize,
    /// How long an unfinished record was when it was last parsed. It is parsed again only when that has doubled, to
    /// keep the time linear.
    unfinished_len: usize,
    rows: usize,
    notes: NoteCounts,
}

impl<'a> TableFile<'a> for TextFile<'a> {
    fn morsels(&mut self, builders: &[&CellBuilder]) -> Result<Vec<Morsel<'a>>, Cause> {
        let before = self.pass.as_ref().map_or(0, TextPass::bytes_read);
        let mut pass = self.pass.take().map_or_else(|| self.start_pass(), Ok)?;
        let morsels = self.next_morsels(builders, &mut pass)?;
        self.source.report.advance(pass.bytes_read() - before);
        if morsels.is_empty() {
            pass.notes.texts().for_each(|note| self.source.note(note));
        } else {
            self.pass = Some(pass);
        }
        Ok(morsels)
    }

    fn count(&self) -> Result<usize, Cause> {
        let mut pass = self.start_pass()?;
        while !self.next_morsels(&[], &mut pass)?.is_empty() {}
        Ok(pass.rows)
    }

    fn rows_to_come(&self) -> usize {
        let (rows, done) = self.pass.as_ref().map_or((0, 0), |pass| (pass.rows, pass.bytes_read()));
        (1.1 * rows as f64 * (self.source.len() - done) as f64 / done.max(1) as f64) as usize
    }
}

impl TextPass<'_> {
    fn bytes_read(&self) -> usize {
        self.window.bytes_read(self.chunk)
    }

    fn is_file_end(&self, at: usize) -> bool {
        self.window.is_last() && at == self.window.text.len()
    }
}

impl<'a> TextFile<'a> {
    pub fn new(source: ByteSource<'a>, start: usize, parser: impl RecordParser + 'a) -> Self {
        source.report.add_total(source.len());
        Self { source, start, parser: Box::new(parser), pass: None }
    }

    fn start_pass(&self) -> Result<TextPass<'a>, Cause> {
        let (window, notes) = (TextWindow::open(&self.source, CHUNK_SIZE)?, NoteCounts::default());
        Ok(TextPass { window, record: self.start, chunk: self.start, unfinished_len: 0, rows: 0, notes })
    }

    /// Parses the next chunks, on all threads. It gives no morsels only at the end of the file.
    fn next_morsels(&self, builders: &[&CellBuilder], pass: &mut TextPass) -> Result<Vec<Morsel<'a>>, Cause> {
        let (mut morsels, most_chunks) = (Vec::new(), MORSELS_PER_THREAD * rayon::current_num_threads());
        let parser = &*self.parser;
        while morsels.is_empty() && !pass.is_file_end(pass.chunk) {
            if pass.chunk == pass.window.text.len() {
                pass.window.slide(pass.record, most_chunks * CHUNK_SIZE)?;
                (pass.record, pass.chunk) = (0, pass.chunk - pass.record);
            }
            let chunks = pass.window.text.chunks(pass.chunk).take(most_chunks).collect::<io::Result<Vec<_>>>()?;
            let (text, end) = (&pass.window.text.clone(), pass.window.is_last().then_some(pass.window.text.len()));
            let parse = |range: Range<usize>| {
                let bytes = text.peek(range.clone()).map_err(|cause| LocatedError { at: 0, error: cause.into() })?;
                let most = memchr::memchr_iter(b'\n', &bytes).count() + 1;
                let buffers = builders.iter().map(|builder| builder.buffer(most)).collect();
                let mut parsed = ParsedChunk { buffers, ..Default::default() };
                Ok((parser.parse(Text::new(&bytes), Some(range.end) == end, &mut parsed)?, parsed))
            };
            let speculations: Vec<_> = chunks.par_iter().with_max_len(1).cloned().map(parse).collect();
            for (chunk, speculation) in chunks.iter().zip(speculations) {
                let (start, window) = (pass.record, &pass.window);
                pass.chunk = chunk.end;
                let (len, ParsedChunk { buffers, rows, notes }) = match chunk.end - start {
                    _ if chunk.start == start => speculation,
                    len if len < 2 * pass.unfinished_len && !pass.is_file_end(chunk.end) => continue,
                    _ => parse(start..chunk.end),
                }
                .map_err(|located: LocatedError| located.explain(window, start))?;
                pass.notes.merge(notes, |at| window.line_of(start + at))?;
                (pass.record, pass.unfinished_len, pass.rows) =
                    (start + len, chunk.end - start - len, pass.rows + rows);
                let cells = Some(buffers.into_iter().map(|buffer| Box::new(buffer) as _).collect());
                morsels.push(Morsel { rows, cells, is_divisible: false });
            }
        }
        Ok(morsels)
    }
}
