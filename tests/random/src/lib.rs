//! Random graphs and the type matrix, their inputs, and the verdict on a device's outputs. None of this needs LLVM.

mod data;
mod generator;
mod judge;
pub mod matrix;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use data::Data;
pub use generator::{FIRST_DENSE_SEED, SIZES, Sample};
pub use judge::{Reference, repeat};

impl Sample {
    /// Writes the graph and those that it calls, and gives the graph's path.
    pub fn write(&self, folder: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(folder)?;
        self.files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        Ok(folder.join(&self.files[0].0))
    }
}
