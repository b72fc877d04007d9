//! Progress bars for reading and for loops. They show only on a terminal, and only once the work has taken a while.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use gc_formats::Report;
use indicatif::{ProgressBar, ProgressStyle};

const DELAY: Duration = Duration::from_millis(400);
const REFRESH: Duration = Duration::from_millis(100);

pub fn while_reading<T>(report: &Report, work: impl FnOnce() -> T) -> T {
    watch("{spinner} reading [{bar:30}] {bytes}/{total_bytes}, {elapsed}", work, |bar| {
        bar.set_length(report.total_bytes.load(Ordering::Relaxed));
        bar.set_position(report.read_bytes.load(Ordering::Relaxed));
    })
}

/// How many rounds a loop will take is not known, so this counts them.
pub fn while_looping<T>(rounds: &AtomicU64, work: impl FnOnce() -> T) -> T {
    watch("{spinner} running{msg}, {elapsed}", work, |bar| {
        if let rounds @ 1.. = rounds.load(Ordering::Relaxed) {
            bar.set_message(format!(", round {rounds}"));
        }
    })
}

/// Runs `work` while another thread draws the bar, so that the work only has to update its counters.
fn watch<T>(template: &str, work: impl FnOnce() -> T, update: impl Fn(&ProgressBar) + Send) -> T {
    let (true, Ok(style)) = (io::stderr().is_terminal(), ProgressStyle::with_template(template)) else { return work() };
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let still_working_after = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if still_working_after(DELAY) {
                let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
                while still_working_after(REFRESH) {
                    update(&bar);
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        let _working = working;
        work()
    })
}
