//! An output file that appears whole or not at all.
//!
//! It is written with no name, or under a temporary one, and gets its real name only when it is complete. A failed run
//! therefore leaves any earlier file as it was.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::compression::FileWriter;

pub struct AtomicFile {
    /// The path as the user gave it, for messages.
    pub path: PathBuf,
    pub out: BufWriter<FileWriter>,
    /// The path with symbolic links resolved. Replacing this file, and not a link to it, keeps the links working.
    target: PathBuf,
    staging: Staging,
}

/// Where the bytes are until the file is complete.
enum Staging {
    /// The file has no name yet, so nothing is left of it however the process ends.
    #[cfg(target_os = "linux")]
    Unnamed,
    /// The file has a temporary name, because the file system has no unnamed files.
    Named(TempPath),
    /// The bytes go straight to a device or a pipe, which is never replaced.
    None,
}

impl AtomicFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let target = resolved(&std::path::absolute(path)?)?;
        let (file, staging) = match fs::metadata(&target) {
            Ok(metadata) if !metadata.is_file() => (File::create(&target)?, Staging::None),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            // A rename would replace a read-only file, since it needs only the folder's permissions.
            Ok(metadata) if metadata.permissions().readonly() || is_denied(&target) => {
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
            }
            earlier => {
                // Missing folders are created only when the file is complete, so it starts in the nearest one that
                // exists.
                let staged =
                    create_staged(target.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&target))?;
                // Some file systems have no permissions to keep.
                drop(earlier.and_then(|earlier| staged.0.set_permissions(earlier.permissions())));
                staged
            }
        };
        let out = BufWriter::with_capacity(1 << 16, FileWriter::new(file, path)?);
        Ok(Self { path: path.to_owned(), out, target, staging })
    }

    /// The file that will appear, or `None` for a pipe or a device.
    pub fn file(&self) -> Option<&Path> {
        (!matches!(self.staging, Staging::None)).then_some(&self.target)
    }

    pub fn make_folder(&self) -> io::Result<()> {
        self.target.parent().map_or(Ok(()), fs::create_dir_all)
    }

    /// Removes the file that this one will replace, if there is one.
    pub fn remove_earlier(&self) -> io::Result<()> {
        self.file().filter(|file| file.exists()).map_or(Ok(()), fs::remove_file)
    }

    /// Gives the file its name. `out` must have been flushed.
    pub fn persist(self) -> io::Result<()> {
        self.make_folder()?;
        let folder = self.target.parent().unwrap_or(&self.target);
        let named = match self.staging {
            #[cfg(target_os = "linux")]
            Staging::Unnamed => match unnamed::link(self.out.get_ref().file(), &self.target) {
                // Linking cannot replace a file, so link under a temporary name and rename that.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    with_temporary_name(folder, |path| unnamed::link(self.out.get_ref().file(), path))?.1
                }
                linked => return linked,
            },
            Staging::Named(named) => named,
            Staging::None => return Ok(()),
        };
        named.persist(&self.target).map_err(|error| error.error)
    }
}

fn is_denied(file: &Path) -> bool {
    File::options().write(true).open(file).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Resolves the symbolic links in an absolute path, even if the file or its folders do not exist yet.
pub fn resolved(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((folder, name))) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            // The link leads to an anonymous pipe, as `/dev/stdout` may, which has no path of its own.
            _ if path.exists() => Ok(path.to_owned()),
            Ok(link) => resolved(&folder.join(link)),
            Err(_) => Ok(resolved(folder)?.join(name)),
        },
        (Err(error), None) if error.kind() == io::ErrorKind::NotFound => Ok(path.to_owned()),
        (found, _) => found,
    }
}

fn create_staged(folder: &Path) -> io::Result<(File, Staging)> {
    #[cfg(target_os = "linux")]
    if let Some(file) = unnamed::create(folder) {
        return Ok((file, Staging::Unnamed));
    }
    // `File` creates it with the usual permissions, where `tempfile` would make it private.
    with_temporary_name(folder, |path| File::create_new(path)).map(|(file, named)| (file, Staging::Named(named)))
}

fn with_temporary_name<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".gc-").make_in(folder, make)?.into_parts())
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    pub fn create(folder: &Path) -> Option<File> {
        let file = open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
        file.ok().map(File::from).filter(|file| handle(file).exists())
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}
