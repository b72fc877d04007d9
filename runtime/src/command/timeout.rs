//! `--timeout`: a watchdog thread that ends the process when the time is up.
//!
//! A running kernel cannot be interrupted, but every device drops the work of a process that has ended.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Erases any progress bar from the current line.
const CLEAR_LINE: &str = "\r\x1b[2K";

#[derive(Debug, thiserror::Error)]
#[error("expected a number of seconds above 0, such as 30 or 0.5")]
pub struct NotSeconds;

pub fn seconds(text: &str) -> Result<Duration, NotSeconds> {
    let seconds = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0).ok_or(NotSeconds)?;
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// Ends the process unless it is dropped in time. Once the time is up, dropping it never returns, so the code after the
/// drop, which writes the outputs, either runs to its end or does not start.
pub struct Watchdog(Option<(Sender<()>, JoinHandle<()>)>);

impl Watchdog {
    pub fn start(limit: Option<Duration>) -> Self {
        Self::over("the run".into(), limit)
    }

    pub fn over(work: String, limit: Option<Duration>) -> Self {
        Self(limit.map(|limit| {
            let (running, stopped) = mpsc::channel();
            let watch = move || {
                if stopped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                    give_up(&work, limit);
                }
            };
            (running, thread::spawn(watch))
        }))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((running, watcher)) = self.0.take() {
            drop(running);
            drop(watcher.join());
        }
    }
}

fn give_up(work: &str, limit: Duration) -> ! {
    let mut stderr = io::stderr().lock();
    let clear = if stderr.is_terminal() { CLEAR_LINE } else { "" };
    drop(writeln!(
        stderr,
        "{clear}error: {work} timed out after {} s, and gave no output\n  \
         help: if a longer `--timeout` does not help, look for a `Loop` or a `while` that never ends",
        limit.as_secs_f64()
    ));
    // SAFETY: it only ends the process. `exit` would first run the driver's handlers, under the threads that use it.
    unsafe { libc::_exit(1) }
}
