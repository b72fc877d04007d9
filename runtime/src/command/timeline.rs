//! When each phase of the process started and ended, for `--profile`. Some overlap.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn start_clock() {
    LazyLock::force(&START);
}

pub struct Timeline(Mutex<Vec<(&'static str, Duration, Duration)>>);

impl Timeline {
    /// Its first phase is all that the process has done so far.
    pub fn new(so_far: &'static str) -> Self {
        Self(Mutex::new(vec![(so_far, Duration::ZERO, START.elapsed())]))
    }

    pub fn phase<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let (start, result) = (START.elapsed(), work());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push((name, start, START.elapsed()));
        result
    }

    pub fn table(self) -> String {
        let mut phases = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        phases.sort_by_key(|&(_, start, _)| start);
        let row = |(name, start, end): (_, Duration, Duration)| {
            format!("\n{name:20}  {:>10.1}  {:>9.1}", start.as_secs_f64() * 1e3, (end - start).as_secs_f64() * 1e3)
        };
        format!("{:20}  start (ms)  time (ms){}", "phase", phases.into_iter().map(row).collect::<String>())
    }
}
