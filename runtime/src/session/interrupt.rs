//! Lets a caller stop a run, as Python does on Ctrl-C, by polling a callback between the rounds of a loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::RunError;
use crate::Device;

/// Returns whether the run should stop.
pub type Interrupt = Arc<dyn Fn() -> bool + Send + Sync>;

const PERIOD: Duration = Duration::from_millis(25);
const FIRST_ROUNDS_PER_WAIT: u32 = 16;
const MOST_ROUNDS_PER_WAIT: u32 = 4096;

pub struct InterruptPoller {
    interrupt: Interrupt,
    /// The rounds between two waits for the device, tuned to last about one `PERIOD`. Without waits, the host could
    /// queue minutes of work that no interrupt would stop.
    rounds_per_wait: u32,
    rounds: u32,
    waited: Instant,
    asked: Instant,
}

impl InterruptPoller {
    pub fn new(interrupt: Interrupt) -> Self {
        let now = Instant::now();
        Self { interrupt, rounds_per_wait: FIRST_ROUNDS_PER_WAIT, rounds: 0, waited: now, asked: now }
    }

    pub fn after_round(&mut self, device: &mut dyn Device) -> Result<(), RunError> {
        self.rounds += 1;
        if self.rounds >= self.rounds_per_wait {
            device.synchronize()?;
            let is_quick = self.waited.elapsed() < PERIOD;
            self.rounds_per_wait = if is_quick { self.rounds_per_wait * 2 } else { self.rounds_per_wait / 2 }
                .clamp(1, MOST_ROUNDS_PER_WAIT);
            (self.rounds, self.waited) = (0, Instant::now());
        }
        if self.asked.elapsed() >= PERIOD {
            self.asked = Instant::now();
            if (self.interrupt)() {
                return Err(RunError::Interrupted);
            }
        }
        Ok(())
    }
}
