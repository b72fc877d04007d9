//! Device memory that is kept and used again.
//!
//! A request takes the oldest idle block that suits it, so a run repeats the choices of the one before and allocates
//! nothing. A block is given back only when the buffer that it was made for outgrows it, or when memory runs out.

use std::rc::Rc;

use gc_plan::BufferId;

use crate::{Address, Device, DeviceError};

const GRANULE: usize = 256;

/// One allocation. It is idle while only the pool refers to it.
pub struct Block {
    pub address: Address,
    capacity: usize,
    pub made_for: BufferId,
}

#[derive(Default)]
pub struct Pool {
    blocks: Vec<Rc<Block>>,
    held: usize,
    peak: usize,
}

fn is_idle(block: &Rc<Block>) -> bool {
    Rc::strong_count(block) == 1
}

/// Whether more than one buffer has a block, besides the pool.
pub fn is_shared(block: &Rc<Block>) -> bool {
    Rc::strong_count(block) > 2
}

impl Pool {
    /// A block that nothing else uses, for at most `isize::MAX` bytes.
    pub fn take(&mut self, device: &mut dyn Device, buffer: BufferId, bytes: usize) -> Result<Rc<Block>, DeviceError> {
        let needed = bytes.max(1).next_multiple_of(GRANULE);
        // A small buffer leaves another's large block alone, or that one would need a second. Scalars keep to blocks of
        // one granule, which a GPU reads fastest.
        let most = if needed == GRANULE { needed } else { needed.saturating_mul(2) };
        let suits = |block: &Block| block.capacity >= needed && (block.made_for == buffer || block.capacity <= most);
        if let Some(block) = self.blocks.iter().find(|block| is_idle(block) && suits(block)) {
            return Ok(block.clone());
        }

        let is_outgrown = |block: &Block| block.made_for == buffer && block.capacity < needed;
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
    ) -> Result<Rc<Block>, DeviceError> {
        Ok(self.add(device.allocate(capacity)?, buffer, capacity))
    }

    /// Takes charge of an allocation.
    pub fn add(&mut self, address: Address, buffer: BufferId, capacity: usize) -> Rc<Block> {
        let block = Rc::new(Block { address, capacity, made_for: buffer });
        self.blocks.push(block.clone());
        self.held += capacity;
        self.peak = self.peak.max(self.held);
        block
    }

    pub fn release_idle(
        &mut self,
        device: &mut dyn Device,
        unwanted: impl Fn(&Block) -> bool,
    ) -> Result<(), DeviceError> {
        for block in self.blocks.extract_if(.., |block| is_idle(block) && unwanted(block)) {
            self.held -= block.capacity;
            device.free(block.address)?;
        }
        Ok(())
    }

    /// The most bytes ever held, less those of the given blocks.
    pub fn peak_beyond<'a>(&self, blocks: impl Iterator<Item = &'a Block>) -> usize {
        let mut blocks: Vec<_> = blocks.map(|block| (block.address, block.capacity)).collect();
        blocks.sort_unstable();
        blocks.dedup();
        self.peak - blocks.iter().map(|(_, capacity)| capacity).sum::<usize>()
    }
}
