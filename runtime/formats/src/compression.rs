//! Text files that are compressed with gzip or zstd, which a name that ends in `.gz` or `.zst` shows.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// The compression that a file's first bytes show.
    pub fn of_start(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Gzip { "gzip" } else { "zstd" }
    }

    pub fn decoder(self, input: impl Read + Send + Sync + 'static) -> io::Result<Box<dyn Read + Send + Sync>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(input)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(input)?;
                // `zstd --long` uses a longer window than the decoder allows by default.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
        })
    }
}

/// The name that a file has when it is not compressed.
pub fn without_suffix(path: &Path) -> PathBuf {
    if Compression::of(path).is_some() { path.with_extension("") } else { path.to_owned() }
}

/// Writes a file, and compresses it if its name asks for that.
pub enum FileWriter {
    Plain(File),
    Gzip(Box<GzEncoder<File>>),
    Zstd(zstd::Encoder<'static, File>),
}

impl FileWriter {
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        Ok(match Compression::of(path) {
            None => Self::Plain(file),
            Some(Compression::Gzip) => Self::Gzip(GzEncoder::new(file, flate2::Compression::new(3)).into()),
            Some(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Plain(file) => file,
            Self::Gzip(encoder) => encoder.get_ref(),
            Self::Zstd(encoder) => encoder.get_ref(),
        }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Gzip(encoder) => encoder.try_finish(),
            Self::Zstd(encoder) => encoder.do_finish(),
        }
    }
}

impl Write for FileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
            Self::Zstd(encoder) => encoder.write(bytes),
        }
    }

    /// Flushing the encoder would end its block, and short batches would then compress badly.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
