//! The state of one block: which of its threads can run, and which wait at a barrier or at a warp collective.

use std::array;

use crate::Violation;
use crate::memory::Access;
use crate::operations::Operation;
use crate::thread::{Call, Thread};
use crate::warp::{Collective, LANES, members};

/// A thread is deadlocked if it polls one address this often while no thread ends or writes anything new.
const MOST_IDLE_POLLS: u32 = 1 << 16;

/// Whether a block may have this many threads.
pub fn fits(threads: u32) -> bool {
    (32..=1024).contains(&threads) && threads.is_multiple_of(32)
}

#[derive(Default)]
pub struct Lane {
    /// The coroutine. It is made when the lane first runs, so threads that never wait can reuse one stack.
    pub thread: Option<Thread>,
    /// The atomic store that the lane will make when it resumes.
    pub storing: Option<Access>,
    pub polls: Polls,
}

/// A thread's polls since the launch last made progress.
#[derive(Default)]
pub struct Polls {
    progress: u64,
    count: u64,
    /// The address whose repeats are counted. As in Brent's cycle detection, it is chosen again at each power of two,
    /// so a polling cycle of any length comes back to it and a long search does not.
    anchor: u64,
    repeats: u32,
}

impl Polls {
    pub fn record(&mut self, address: u64, progress: u64) -> Result<(), Violation> {
        if progress != self.progress {
            *self = Self { progress, ..Self::default() };
        }
        self.count += 1;
        if address == self.anchor {
            self.repeats += 1;
        } else if self.count.is_power_of_two() {
            self.anchor = address;
        }
        if self.repeats < MOST_IDLE_POLLS { Ok(()) } else { Err(Violation::Deadlock) }
    }
}

/// The masks have a bit for each lane. A lane that is in none of them has ended.
pub struct Warp {
    pub ready: u32,
    at_collective: u32,
    at_barrier: u32,
    pub lanes: [Lane; LANES],
    /// The call that each waiting lane has made.
    calls: [Call; LANES],
    /// The result that each ready lane gets when it resumes.
    pub replies: [u64; LANES],
}

impl Warp {
    fn new() -> Self {
        let (lanes, calls) = (array::from_fn(|_| Lane::default()), [Call::default(); LANES]);
        Self { ready: u32::MAX, at_collective: 0, at_barrier: 0, lanes, calls, replies: [0; LANES] }
    }

    /// Makes a lane wait until all the lanes that it names have made the same call.
    pub fn join(
        &mut self,
        lane: usize,
        call: Call,
        name: &'static str,
        collective: Collective,
    ) -> Result<(), Violation> {
        let mask = collective.mask(&call);
        if mask & 1 << lane == 0 {
            return Err(Violation::NotInMask { operation: name, mask });
        }
        self.calls[lane] = call;
        self.ready &= !(1 << lane);
        self.at_collective |= 1 << lane;
        if self.at_collective & mask == mask && self.absent(&call, collective).is_none() {
            collective.apply(mask, &self.calls, &mut self.replies);
            self.at_collective &= !mask;
            self.ready |= mask;
        }
        Ok(())
    }

    /// A lane that a call names, but that has not made it.
    fn absent(&self, call: &Call, collective: Collective) -> Option<usize> {
        let mask = collective.mask(call);
        members(mask).find(|&lane| {
            let theirs = &self.calls[lane];
            self.at_collective & 1 << lane == 0 || theirs.operation != call.operation || collective.mask(theirs) != mask
        })
    }
}

pub struct Block {
    pub index: u64,
    /// The block's index among the resident blocks.
    pub slot: usize,
    pub warps: Vec<Warp>,
    at_barrier: usize,
    /// The first thread at the barrier, and the instruction at which all the others must join it.
    first_at_barrier: Option<(usize, u32)>,
}

impl Block {
    pub fn new(index: u64, slot: usize, threads: u32) -> Self {
        let warps = (0..threads as usize / LANES).map(|_| Warp::new()).collect();
        Self { index, slot, warps, at_barrier: 0, first_at_barrier: None }
    }

    /// A bit for each warp that has a lane that can run.
    pub fn ready_warps(&self) -> u32 {
        self.warps.iter().rev().fold(0, |mask, warp| mask << 1 | u32::from(warp.ready != 0))
    }

    /// Makes a thread wait until all have reached the same barrier.
    pub fn arrive(&mut self, thread: usize, call: Call) -> Result<(), Violation> {
        let (first, site) = *self.first_at_barrier.get_or_insert((thread, call.site));
        if site != call.site {
            return Err(Violation::Barrier { absent: first });
        }
        let warp = &mut self.warps[thread / LANES];
        warp.ready &= !(1 << (thread % LANES));
        warp.at_barrier |= 1 << (thread % LANES);
        self.at_barrier += 1;
        if self.at_barrier == self.warps.len() * LANES {
            (self.at_barrier, self.first_at_barrier) = (0, None);
            for warp in &mut self.warps {
                (warp.ready, warp.at_barrier) = (u32::MAX, 0);
            }
        }
        Ok(())
    }

    /// For a block in which no thread can run: a thread that has not ended, and why it never will.
    pub fn stuck(&self, operations: &[(&'static str, Operation)]) -> Option<(usize, Violation)> {
        let warps = || self.warps.iter().enumerate().map(|(index, warp)| (index * LANES, warp));
        let at_collective = warps().find_map(|(first, warp)| {
            let lane = members(warp.at_collective).next()?;
            let call = &warp.calls[lane];
            let (operation, Operation::Warp(collective)) = operations[call.operation as usize] else { return None };
            let (mask, absent) = (collective.mask(call), warp.absent(call, collective)?);
            Some((first + lane, Violation::Warp { operation, mask, absent }))
        });
        at_collective.or_else(|| {
            let (waiting, _) = self.first_at_barrier?;
            let absent = warps().find_map(|(first, warp)| Some(first + members(!warp.at_barrier).next()?))?;
            Some((waiting, Violation::Barrier { absent }))
        })
    }
}
