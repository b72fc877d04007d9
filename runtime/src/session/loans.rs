//! Device memory that has left with an output, and comes back when its last user drops it.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::RunError;
use super::machine::Machine;
use super::pool::Block;
use crate::cuda::ContextGuard;
use crate::{Device, Span, Stream};

/// The stream that is another one in each thread.
const PER_THREAD: usize = 2;

/// What a machine shares with its loans.
#[derive(Default)]
pub struct Loans(Mutex<Desk>);

#[derive(Default)]
struct Desk {
    returned: Vec<(Arc<Block>, Readers)>,
    /// Once the machine is gone.
    device: Option<Box<dyn Device>>,
}

/// The streams in which work on a loan may still be waiting when it comes back.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    One(Stream),
    Any,
}

pub struct Loan {
    block: Arc<Block>,
    /// Stands in for the pool's share, so that a buffer that still has the block counts as sharing it.
    _share: Arc<Block>,
    readers: Mutex<Readers>,
    loans: Arc<Loans>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Loans {
    /// Keeps the device, and with it the memory, for as long as any loan is out.
    pub fn inherit(&self, device: Box<dyn Device>) {
        lock(&self.0).device = Some(device);
    }
}

impl Machine {
    pub fn lend(&mut self, block: Arc<Block>) -> Loan {
        self.pool.give_away(&block);
        Loan { _share: block.clone(), block, readers: Mutex::new(Readers::None), loans: self.loans.clone() }
    }

    /// Puts what has come back in the pool, for later work to use.
    pub fn take_back(&mut self) -> Result<(), RunError> {
        let returned = mem::take(&mut lock(&self.loans.0).returned);
        let is_in_order = |readers| readers == Readers::None || Some(readers) == self.stream.map(Readers::One);
        // Their streams may no longer exist, so this cannot wait for just those.
        if !returned.iter().all(|&(_, readers)| is_in_order(readers)) {
            self.device.wait_for_others()?;
        }
        Ok(returned.into_iter().try_for_each(|(block, _)| self.pool.take_back(&mut **self.device, block))?)
    }
}

impl Span {
    /// Says that work in a stream, or in any, may still use this memory after the span is dropped.
    pub fn share_with(&self, stream: Option<Stream>) {
        if let Some(loan) = self.owner().downcast_ref::<Loan>() {
            let new = stream.filter(|stream| stream.handle() != PER_THREAD).map_or(Readers::Any, Readers::One);
            let mut readers = lock(&loan.readers);
            *readers = if [Readers::None, new].contains(&readers) { new } else { Readers::Any };
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (mut desk, readers) = (lock(&self.loans.0), *lock(&self.readers));
        let Some(device) = &mut desk.device else { return desk.returned.push((self.block.clone(), readers)) };
        let _context = ContextGuard::save(device.location());
        if readers == Readers::None || device.wait_for_others().is_ok() {
            drop(device.free(self.block.address));
        }
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        if let Some(device) = self.device.take() {
            let _context = ContextGuard::save(device.location());
            drop(device);
        }
    }
}
