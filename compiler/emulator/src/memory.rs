//! The device's memory, and the checks on each access.
//!
//! Kernels see made-up addresses that put gigabytes between one buffer and the next and are never used twice. So an
//! address names its buffer, however far outside it lies.

use std::io;

use gc_run::{Address, DeviceError};
use memmap2::MmapMut;

use crate::Violation;

/// The byte of undefined memory. It makes a huge number of every type, which no sum hides.
pub const POISON: u8 = 0x7b;
const CAPACITY: usize = 4 << 30;

/// Above all of the host's addresses.
const FIRST_BUFFER: u64 = 1 << 62;
const BUFFER_DISTANCE: u64 = 1 << 38;
/// The size of the address range that the library reserves to stand for shared memory.
const SHARED_WINDOW: u64 = 256 << 10;

const GLOBAL_SPACE: u64 = 1;
const SHARED_SPACE: u64 = 3;

const WRITTEN: u8 = 1;
const INVARIANT: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum AccessKind {
    Load,
    InvariantLoad,
    AtomicLoad,
    Store,
    AtomicStore,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    bytes: u64,
    alignment: u64,
    space: u64,
    /// The resident block that makes the access.
    slot: usize,
}

impl Access {
    pub fn new([address, bytes, alignment, space]: [u64; 4], slot: usize) -> Self {
        Self { address, bytes, alignment, space, slot }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Buffer,
    Shared,
    Table,
}

struct Region {
    role: Role,
    storage: MmapMut,
    /// How much of the storage is in bounds.
    len: usize,
    /// For each byte, how this launch has used it. Empty until that matters.
    marks: Vec<u8>,
}

impl Region {
    fn new(role: Role, len: usize) -> io::Result<Self> {
        let mut region = Self { role, storage: MmapMut::map_anon(len)?, len, marks: Vec::new() };
        region.renew(len);
        Ok(region)
    }

    fn renew(&mut self, len: usize) {
        self.len = len.min(self.storage.len());
        self.storage[..self.len].fill(POISON);
    }

    fn what(&self) -> &'static str {
        match self.role {
            Role::Buffer => "a buffer",
            Role::Shared => "shared memory",
            Role::Table => "a constant table",
        }
    }

    fn bytes(&mut self, offset: i64, bytes: u64) -> Result<&mut [u8], Violation> {
        let (what, len) = (self.what(), self.len);
        match (offset as u64).checked_add(bytes) {
            Some(end) if end <= len as u64 => Ok(&mut self.storage[offset as usize..end as usize]),
            _ => Err(Violation::OutOfBounds { what, offset, bytes, len }),
        }
    }

    fn mark(&mut self, offset: i64, bytes: u64, mark: u8) -> Result<(), Violation> {
        if self.marks.is_empty() {
            self.marks = vec![0; self.len];
        }
        let mut seen = mark;
        for byte in &mut self.marks[offset as usize..][..bytes as usize] {
            seen |= *byte;
            *byte = mark;
        }
        if seen == mark { Ok(()) } else { Err(Violation::NotInvariant { what: self.what(), offset }) }
    }
}

pub struct Memory {
    /// In the order of their addresses, the freed ones included.
    buffers: Vec<Option<Region>>,
    allocated: usize,
    /// One for each resident block.
    shared: Vec<Region>,
    shared_address: u64,
    tables: Vec<(u64, Region)>,
}

impl Memory {
    pub fn new(shared_address: u64, contents: &[(u64, Vec<u8>)]) -> io::Result<Self> {
        let mut tables = Vec::new();
        for (address, bytes) in contents {
            let mut table = Region::new(Role::Table, bytes.len())?;
            table.storage.copy_from_slice(bytes);
            tables.push((*address, table));
        }
        Ok(Self { buffers: Vec::new(), allocated: 0, shared: Vec::new(), shared_address, tables })
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<Address, DeviceError> {
        let available = CAPACITY - self.allocated;
        if bytes > available {
            return Err(DeviceError::OutOfMemory { available: available as u64 });
        }
        let address = FIRST_BUFFER + BUFFER_DISTANCE * self.buffers.len() as u64;
        self.buffers.push(Some(Region::new(Role::Buffer, bytes).map_err(DeviceError::other)?));
        self.allocated += bytes;
        Ok(address)
    }

    pub fn free(&mut self, address: Address) {
        if let Some(buffer) = self.buffers.get_mut(split(address).0).and_then(Option::take) {
            self.allocated -= buffer.storage.len();
        }
    }

    pub fn renew(&mut self, address: Address, bytes: usize) {
        if let Ok((buffer, _)) = self.buffer(address) {
            buffer.renew(bytes);
        }
    }

    /// Part of a buffer, for the host.
    pub fn bytes(&mut self, address: Address, len: usize) -> Result<&mut [u8], Violation> {
        let (buffer, offset) = self.buffer(address)?;
        buffer.bytes(offset, len as u64)
    }

    pub fn start_launch(&mut self, slots: usize, shared_bytes: usize) -> io::Result<()> {
        self.buffers.iter_mut().flatten().for_each(|buffer| buffer.marks = Vec::new());
        self.shared = (0..slots).map(|_| Region::new(Role::Shared, shared_bytes)).collect::<Result<_, _>>()?;
        Ok(())
    }

    pub fn start_block(&mut self, slot: usize) {
        self.shared[slot].storage.fill(POISON);
    }

    /// Checks a kernel's access, and gives the host's address for it.
    pub fn translate(&mut self, access: Access, kind: AccessKind) -> Result<u64, Violation> {
        let Access { address, bytes, alignment, .. } = access;
        // An empty `memcpy` or `memset` may have any address.
        if bytes == 0 {
            return Ok(address);
        }
        let Some((region, offset)) = self.locate(access)? else { return Ok(address) };
        // Devices allocate whole words, so an atomic access may take the whole of an array's last one.
        let is_word = bytes == 4 && matches!(kind, AccessKind::AtomicLoad | AccessKind::AtomicStore);
        let bytes = if is_word { (region.len as u64).saturating_sub(offset as u64).clamp(1, 4) } else { bytes };
        let host = region.bytes(offset, bytes)?.as_mut_ptr() as u64;
        if host & (alignment - 1) != 0 {
            return Err(Violation::Misaligned { what: region.what(), offset, alignment });
        }
        match (region.role, kind) {
            (Role::Table, AccessKind::Store | AccessKind::AtomicStore) => return Err(Violation::Constant),
            (Role::Buffer, AccessKind::Store | AccessKind::AtomicStore) => region.mark(offset, bytes, WRITTEN)?,
            (Role::Buffer, AccessKind::InvariantLoad) => region.mark(offset, bytes, INVARIANT)?,
            _ => {}
        }
        Ok(host)
    }

    /// The first bytes, up to 16, that an access touches.
    pub fn peek(&mut self, access: Access) -> Option<u128> {
        let (region, offset) = self.locate(access).ok()??;
        let bytes = region.bytes(offset, access.bytes.min(16)).ok()?;
        Some(bytes.iter().fold(0, |value, &byte| value << 8 | u128::from(byte)))
    }

    /// The region and the offset in it, or nothing for a thread's own memory.
    fn locate(&mut self, Access { address, space, slot, .. }: Access) -> Result<Option<(&mut Region, i64)>, Violation> {
        let in_shared = address.wrapping_sub(self.shared_address);
        if space == SHARED_SPACE || space != GLOBAL_SPACE && in_shared < SHARED_WINDOW {
            return Ok(Some((&mut self.shared[slot], in_shared as i64)));
        }
        if address >= FIRST_BUFFER / 2 {
            return self.buffer(address).map(Some);
        }
        match self.tables.iter_mut().find(|(start, table)| address.wrapping_sub(*start) < table.len as u64) {
            Some((start, table)) => Ok(Some((table, (address - *start) as i64))),
            None if space == GLOBAL_SPACE => Err(Violation::Wild(address)),
            None => Ok(None),
        }
    }

    fn buffer(&mut self, address: Address) -> Result<(&mut Region, i64), Violation> {
        let (index, offset) = split(address);
        Ok((self.buffers.get_mut(index).and_then(Option::as_mut).ok_or(Violation::Wild(address))?, offset))
    }
}

/// The number of the nearest buffer, and the distance from its start.
fn split(address: Address) -> (usize, i64) {
    let shifted = address.wrapping_sub(FIRST_BUFFER - BUFFER_DISTANCE / 2);
    ((shifted / BUFFER_DISTANCE) as usize, (shifted % BUFFER_DISTANCE) as i64 - (BUFFER_DISTANCE / 2) as i64)
}
