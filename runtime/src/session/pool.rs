//! A session's pool of device memory, which keeps freed blocks for reuse.
//!
//! A request takes the oldest idle block that suits it, so a run repeats the choices of the one before and allocates
//! nothing. A block is freed only when the buffer that it was made for outgrows it, or when memory runs out.

use std::sync::Arc;

use gc_plan::BufferId;

use crate::{Address, Device, DeviceError, Owner};

const GRANULE: usize = 256;
/// The most idle blocks that the pool keeps for one buffer when exported ones return.
const MOST_SPARE: usize = 4;

/// One allocation. It is idle while only the pool refers to it.
pub struct MemoryBlock {
    pub address: Address,
    capacity: usize,
    pub made_for: BufferId,
    /// The owner of borrowed memory, which is not the pool's and is only read.
    owner: Option<Owner>,
}

impl MemoryBlock {
    pub fn borrowed(address: Address, buffer: BufferId, owner: Owner) -> Arc<Self> {
        Arc::new(Self { address, capacity: 0, made_for: buffer, owner: Some(owner) })
    }

    pub fn is_borrowed(&self) -> bool {
        self.owner.is_some()
    }
}

#[derive(Default)]
pub struct Pool {
    blocks: Vec<Arc<MemoryBlock>>,
    held: usize,
    peak: usize,
    /// The bytes of the inputs that are used in place. They count towards the limit.
    pub borrowed: usize,
    pub limit: Option<u64>,
}

fn is_idle(block: &Arc<MemoryBlock>) -> bool {
    Arc::strong_count(block) == 1
}

/// Whether a block is borrowed, or more than one buffer or output has it. The pool holds one reference itself.
pub fn is_shared(block: &Arc<MemoryBlock>) -> bool {
    block.is_borrowed() || Arc::strong_count(block) > 2
}

impl Pool {
    /// An idle or new block of at least `bytes`, which is at most `isize::MAX`.
    pub fn take(
        &mut self,
        device: &mut dyn Device,
        buffer: BufferId,
        bytes: usize,
    ) -> Result<Arc<MemoryBlock>, DeviceError> {
        let needed = bytes.max(1).next_multiple_of(GRANULE);
        // A small buffer must not take another buffer's large block, or that one would have to allocate again. Scalars
        // use only blocks of one granule, which a GPU reads back fastest.
        let most = if needed == GRANULE { needed } else { needed.saturating_mul(2) };
        let suits =
            |block: &MemoryBlock| block.capacity >= needed && (block.made_for == buffer || block.capacity <= most);
        if let Some(block) = self.blocks.iter().find(|block| is_idle(block) && suits(block)) {
            return Ok(block.clone());
        }

        let is_outgrown = |block: &MemoryBlock| block.made_for == buffer && block.capacity < needed;
        let grows = self.blocks.iter().any(|block| is_outgrown(block));
        self.release_idle(device, is_outgrown)?;
        let roomy = if grows { (needed + needed / 4).next_multiple_of(GRANULE) } else { needed };
        match self.allocate(device, buffer, roomy) {
            Err(DeviceError::OutOfMemory { .. }) => {
                self.release_idle(device, |_| true)?;
                self.allocate(device, buffer, needed)
            }
            result => result,
        }
    }

    fn allocate(
        &mut self,
        device: &mut dyn Device,
        buffer: BufferId,
        capacity: usize,
    ) -> Result<Arc<MemoryBlock>, DeviceError> {
        if let Some(available) = self.limit.map(|limit| limit.saturating_sub(self.taken()))
            && capacity as u64 > available
        {
            return Err(DeviceError::OutOfMemory { available });
        }
        let block =
            Arc::new(MemoryBlock { address: device.allocate(capacity)?, capacity, made_for: buffer, owner: None });
        self.add(block.clone());
        Ok(block)
    }

    pub fn taken(&self) -> u64 {
        (self.held + self.borrowed) as u64
    }

    fn add(&mut self, block: Arc<MemoryBlock>) {
        self.held += block.capacity;
        self.peak = self.peak.max(self.held);
        self.blocks.push(block);
    }

    /// Takes a block out of the pool, until it is given to [`reclaim`](Self::reclaim).
    pub fn detach(&mut self, block: &Arc<MemoryBlock>) {
        self.blocks.retain(|other| !Arc::ptr_eq(other, block));
        self.held -= block.capacity;
    }

    pub fn reclaim(&mut self, device: &mut dyn Device, block: Arc<MemoryBlock>) -> Result<(), DeviceError> {
        let spare = self.blocks.iter().filter(|other| is_idle(other) && other.made_for == block.made_for);
        if spare.count() >= MOST_SPARE {
            return device.free(block.address);
        }
        self.add(block);
        Ok(())
    }

    pub fn release_idle(
        &mut self,
        device: &mut dyn Device,
        unwanted: impl Fn(&MemoryBlock) -> bool,
    ) -> Result<(), DeviceError> {
        for block in self.blocks.extract_if(.., |block| is_idle(block) && unwanted(block)) {
            self.held -= block.capacity;
            device.free(block.address)?;
        }
        Ok(())
    }

    /// The most bytes ever held, less those of the given blocks.
    pub fn peak_beyond<'a>(&self, blocks: impl Iterator<Item = &'a MemoryBlock>) -> usize {
        let mut blocks: Vec<_> = blocks.map(|block| (block.address, block.capacity)).collect();
        blocks.sort_unstable();
        blocks.dedup();
        self.peak.saturating_sub(blocks.iter().map(|(_, capacity)| capacity).sum())
    }
}
