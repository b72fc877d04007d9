//! Standard output and standard error for both programs. A closed pipe or a full disk must not crash them.

use std::io::{self, Write};

use super::Error;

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
