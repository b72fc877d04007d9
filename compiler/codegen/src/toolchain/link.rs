//! Links an object into a shared library with the system's C compiler.

use std::fs;
use std::process::Command;

use super::Error;

/// The result is reproducible: it holds no timestamp, folder or file name.
pub(super) fn shared_library(object: &[u8]) -> Result<Vec<u8>, Error> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("kernels.o"), object)?;
    let output = Command::new("cc")
        .current_dir(&folder)
        .args(["-shared", "-nostartfiles", "-s", "-Wl,--build-id=none,--as-needed,-Bsymbolic,-z,defs"])
        .args(["kernels.o", "-lm", "-o", "kernels.so"])
        .output()
        .map_err(Error::NoLinker)?;
    if !output.status.success() {
        return Err(Error::Link(String::from_utf8_lossy(&output.stderr).trim().into()));
    }
    Ok(fs::read(folder.path().join("kernels.so"))?)
}
