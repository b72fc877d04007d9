//! Standard output and standard error for both programs. A closed pipe or a full disk must not crash them.

use std::io::{self, Write};
use std::panic;

use super::Error;

/// Makes a write past the limit on file size an error, as on a full disk, and not the end of the process.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    // SAFETY: to ignore a signal installs no handler.
    let _ = unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Installs a panic hook that says nothing of a panic that a file reader will catch and report as a damaged file.
pub fn silence_caught_panics() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !gc_formats::is_catching_panics() {
            default_hook(info);
        }
    }));
}

/// Prints a line on standard error. A failure is ignored, since it could not be reported.
pub(super) fn tell(line: std::fmt::Arguments) {
    drop(writeln!(io::stderr(), "{line}"));
}

/// Prints the script with which a shell completes a program's arguments.
pub fn print_completions(shell: clap_complete::Shell, mut program: clap::Command) -> Result<(), Error> {
    // The generator panics on a closed pipe, so it writes to memory first.
    let (name, mut script) = (program.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut program, name, &mut script);
    print(|out| out.write_all(&script))
}

/// Writes to standard output. A pipe that its reader has closed, as `head` does, is no error.
pub fn print(write: impl FnOnce(&mut io::BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<(), Error> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::Print(cause)),
        _ => Ok(()),
    }
}
