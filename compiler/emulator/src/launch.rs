//! Runs the blocks of one launch, with their threads taking turns in a random order.

use gc_plan::Kernel;

use crate::block::Block;
use crate::memory::{Access, AccessKind, Memory};
use crate::operations::{Operation, Position, flush};
use crate::thread::{Call, Entry, Stacks, Thread};
use crate::warp::LANES;
use crate::{Error, Violation};

/// How many blocks the emulator claims to run at once. A launch gets any number of them from one up, as it would on a
/// GPU that it shares with other streams.
pub const RESIDENT_BLOCKS: usize = 3;
/// A warp keeps the processor for up to this many turns of its lanes, so that it can get far ahead of the others.
const MOST_TURNS: u32 = 256;

pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub entry: Entry,
    pub blocks: u64,
    /// One word for each of the kernel's parameters.
    pub arguments: &'a [u64],
    pub operations: &'a [(&'static str, Operation)],
    pub memory: &'a mut Memory,
    pub stacks: &'a mut Stacks,
    pub random: &'a mut fastrand::Rng,
    /// Counts what could end another thread's wait: stores, atomics that change memory, and threads that end.
    pub progress: u64,
}

/// What a thread does after a call.
#[derive(PartialEq)]
enum Next {
    Continue,
    /// It has ended, or waits for others in its block.
    Stop,
    /// It could go on, but other warps come first.
    Defer,
}

impl Launch<'_> {
    pub fn run(mut self) -> Result<(), Error> {
        self.memory.start_launch(RESIDENT_BLOCKS, self.kernel.shared_bytes as usize)?;
        let mut unstarted = 0..self.blocks;
        let slots = (0..self.random.usize(1..=RESIDENT_BLOCKS)).zip(&mut unstarted);
        let mut resident: Vec<_> = slots.map(|(slot, index)| Block::new(index, slot, self.kernel.threads)).collect();
        while !resident.is_empty() {
            let chosen = self.random.usize(..resident.len());
            let block = &mut resident[chosen];
            if let Some(warp) = self.choose(block.ready_warps()) {
                self.run_warp(block, warp)?;
            } else if let Some((thread, violation)) = block.stuck(self.operations) {
                return Err(self.error(block, thread, violation));
            } else if let Some(index) = unstarted.next() {
                self.memory.start_block(block.slot);
                *block = Block::new(index, block.slot, self.kernel.threads);
            } else {
                resident.swap_remove(chosen);
            }
        }
        Ok(())
    }

    /// A random one of the bits that are set.
    fn choose(&mut self, mask: u32) -> Option<usize> {
        let start = self.random.u32(mask.trailing_zeros()..=mask.checked_ilog2()?);
        Some((start + (mask >> start).trailing_zeros()) as usize)
    }

    fn run_warp(&mut self, block: &mut Block, warp: usize) -> Result<(), Error> {
        let mut deferred = 0;
        for _ in 0..self.random.u32(1..=MOST_TURNS) {
            let Some(lane) = self.choose(block.warps[warp].ready & !deferred) else { break };
            if self.run_thread(block, warp * LANES + lane)? == Next::Defer {
                deferred |= 1 << lane;
            }
        }
        Ok(())
    }

    /// Runs a thread up to the next point at which others may run.
    fn run_thread(&mut self, block: &mut Block, thread: usize) -> Result<Next, Error> {
        loop {
            let (warp, index) = (&mut block.warps[thread / LANES], thread % LANES);
            let lane = &mut warp.lanes[index];
            let running = match &mut lane.thread {
                Some(running) => running,
                // SAFETY: the library and the arguments outlive the launch, which owns the blocks.
                None => lane.thread.insert(unsafe { Thread::new(self.entry, self.arguments.as_ptr(), self.stacks) }?),
            };
            let storing = lane.storing.take().map(|access| (access, self.memory.peek(access)));
            let call = running.resume(warp.replies[index], self.stacks);
            if call.is_none() || storing.is_some_and(|(access, before)| self.memory.peek(access) != before) {
                self.progress += 1;
            }
            let Some(call) = call else {
                warp.ready &= !(1 << index);
                return Ok(Next::Stop);
            };
            match self.answer(block, thread, call) {
                Ok(Next::Continue) => {}
                Ok(next) => return Ok(next),
                Err(violation) => return Err(self.error(block, thread, violation)),
            }
        }
    }

    fn answer(&mut self, block: &mut Block, thread: usize, call: Call) -> Result<Next, Violation> {
        let (warp, index) = (&mut block.warps[thread / LANES], thread % LANES);
        let (name, operation) = self.operations[call.operation as usize];
        let float = |argument: usize| f32::from_bits(call.arguments[argument] as u32);
        warp.replies[index] = match operation {
            Operation::Barrier => return block.arrive(thread, call).map(|()| Next::Stop),
            Operation::Warp(collective) => return warp.join(index, call, name, collective).map(|()| Next::Stop),
            Operation::Pause => return warp.lanes[index].polls.record(0, self.progress).map(|()| Next::Defer),
            Operation::Access(kind @ (AccessKind::AtomicLoad | AccessKind::AtomicStore)) => {
                let (access, lane) = (Access::new(call.arguments, block.slot), &mut warp.lanes[index]);
                warp.replies[index] = self.memory.translate(access, kind)?;
                lane.storing = (kind == AccessKind::AtomicStore).then_some(access);
                return lane.polls.record(access.address, self.progress).map(|()| Next::Defer);
            }
            Operation::Access(kind) => {
                self.progress += u64::from(kind == AccessKind::Store);
                self.memory.translate(Access::new(call.arguments, block.slot), kind)?
            }
            Operation::Register(read) => {
                let (thread, threads) = (thread as u64, self.kernel.threads.into());
                read(Position { thread, threads, block: block.index, blocks: self.blocks })
            }
            Operation::Bits(function) => function(call.arguments),
            Operation::Float(function) => function(float(0), float(1)).to_bits().into(),
            Operation::FlushedFloat(function) => flush(function(flush(float(0)), flush(float(1)))).to_bits().into(),
            Operation::Double(function) => function(f64::from_bits(call.arguments[0])).to_bits(),
        };
        Ok(Next::Continue)
    }

    fn error(&self, block: &Block, thread: usize, violation: Violation) -> Error {
        Error::Kernel { kernel: self.kernel.name.clone(), block: block.index, thread, violation }
    }
}
