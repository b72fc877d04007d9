//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::gzip::FileWriter;

pub struct Draft {
    /// As it was given, for messages.
    pub path: PathBuf,
    pub out: BufWriter<FileWriter>,
    /// The path with any links followed, so that they keep pointing at the file.
    target: PathBuf,
    hiding: Hiding,
}

enum Hiding {
    /// The file has no name yet, so nothing is left of it however the process ends.
    #[cfg(target_os = "linux")]
    Unnamed,
    /// For file systems that have no unnamed files.
    Named(TempPath),
    /// A device or a pipe is written to, and never replaced.
    None,
}

impl Draft {
    pub fn create(path: &Path) -> io::Result<Self> {
        let target = resolved(&std::path::absolute(path)?)?;
        let (file, hiding) = match fs::metadata(&target) {
            Ok(metadata) if !metadata.is_file() => (File::create(&target)?, Hiding::None),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            // Renaming would replace it all the same, since that needs only the folder's permissions.
            Ok(metadata) if metadata.permissions().readonly() || is_denied(&target) => {
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
            }
            earlier => {
                // Missing folders are made only once there is a file for them.
                let hidden = hide(target.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&target))?;
                // Some file systems have no permissions to keep.
                drop(earlier.and_then(|earlier| hidden.0.set_permissions(earlier.permissions())));
                hidden
            }
        };
        let out = BufWriter::with_capacity(1 << 16, FileWriter::new(file, path));
        Ok(Self { path: path.to_owned(), out, target, hiding })
    }

    /// The file that it will become, unless it goes to a pipe or a device.
    pub fn file(&self) -> Option<&Path> {
        (!matches!(self.hiding, Hiding::None)).then_some(&self.target)
    }

    pub fn make_folder(&self) -> io::Result<()> {
        self.target.parent().map_or(Ok(()), fs::create_dir_all)
    }

    /// Removes the file that this one will replace, if there is one.
    pub fn remove_earlier(&self) -> io::Result<()> {
        self.file().filter(|file| file.exists()).map_or(Ok(()), fs::remove_file)
    }

    /// It must have been flushed.
    pub fn persist(self) -> io::Result<()> {
        self.make_folder()?;
        let folder = self.target.parent().unwrap_or(&self.target);
        let named = match self.hiding {
            #[cfg(target_os = "linux")]
            Hiding::Unnamed => match unnamed::link(self.out.get_ref().file(), &self.target) {
                // Only renaming replaces a file.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    with_spare_name(folder, |path| unnamed::link(self.out.get_ref().file(), path))?.1
                }
                linked => return linked,
            },
            Hiding::Named(named) => named,
            Hiding::None => return Ok(()),
        };
        named.persist(&self.target).map_err(|error| error.error)
    }
}

fn is_denied(file: &Path) -> bool {
    File::options().write(true).open(file).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// An absolute path with its links followed, also where they lead to nothing yet.
pub fn resolved(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((folder, name))) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            // What the system has found is a pipe with no name, as `/dev/stdout` may be.
            _ if path.exists() => Ok(path.to_owned()),
            Ok(link) => resolved(&folder.join(link)),
            Err(_) => Ok(resolved(folder)?.join(name)),
        },
        (Err(error), None) if error.kind() == io::ErrorKind::NotFound => Ok(path.to_owned()),
        (found, _) => found,
    }
}

fn hide(folder: &Path) -> io::Result<(File, Hiding)> {
    #[cfg(target_os = "linux")]
    if let Some(file) = unnamed::create(folder) {
        return Ok((file, Hiding::Unnamed));
    }
    // Made by `File` and not by `tempfile`, it has the usual permissions.
    with_spare_name(folder, |path| File::create_new(path)).map(|(file, named)| (file, Hiding::Named(named)))
}

fn with_spare_name<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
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
