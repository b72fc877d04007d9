//! Exported buffers: device memory that has left the pool as an output. It returns to the pool when its last user drops
//! it, or is freed if the session has ended by then.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::RunError;
use super::machine::Machine;
use super::pool::MemoryBlock;
use crate::cuda::ContextGuard;
use crate::{Device, Span, Stream};

/// `CU_STREAM_PER_THREAD`, a handle that means a different stream in each thread.
const PER_THREAD: usize = 2;

/// The state that a machine shares with its exported buffers, which any thread may drop at any time.
#[derive(Default)]
pub struct Exports(Mutex<ExportState>);

#[derive(Default)]
struct ExportState {
    returned: Vec<(Arc<MemoryBlock>, Readers)>,
    /// The device, once the machine has been dropped. The remaining buffers then free themselves.
    device: Option<Box<dyn Device>>,
}

/// The streams that may still have work on an exported buffer when it is dropped.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    One(Stream),
    Any,
}

/// The owner of an output's memory.
pub struct ExportedBuffer {
    block: Arc<MemoryBlock>,
    /// Takes the place of the pool's reference, so that [`is_shared`](super::pool::is_shared) still counts rightly.
    _share: Arc<MemoryBlock>,
    readers: Mutex<Readers>,
    exports: Arc<Exports>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Exports {
    /// Takes the device over from a machine that is being dropped, and keeps it for as long as any buffer is exported.
    pub fn adopt_device(&self, device: Box<dyn Device>) {
        lock(&self.0).device = Some(device);
    }
}

impl Machine {
    pub fn export(&mut self, block: Arc<MemoryBlock>) -> ExportedBuffer {
        self.pool.detach(&block);
        ExportedBuffer {
            _share: block.clone(),
            block,
            readers: Mutex::new(Readers::None),
            exports: self.exports.clone(),
        }
    }

    /// Returns the dropped buffers to the pool. It first waits, unless their readers are all in the stream that will
    /// reuse them.
    pub fn reclaim(&mut self) -> Result<(), RunError> {
        let returned = mem::take(&mut lock(&self.exports.0).returned);
        let is_in_order = |readers| readers == Readers::None || Some(readers) == self.stream.map(Readers::One);
        // The readers' streams may have been destroyed, so this waits for the whole device.
        if !returned.iter().all(|&(_, readers)| is_in_order(readers)) {
            self.device.wait_for_others()?;
        }
        Ok(returned.into_iter().try_for_each(|(block, _)| self.pool.reclaim(&mut **self.device, block))?)
    }
}

impl Span {
    /// Records that work in a stream, or with `None` in any, may still use this memory after the span is dropped.
    pub fn share_with(&self, stream: Option<Stream>) {
        if let Some(exported) = self.owner().downcast_ref::<ExportedBuffer>() {
            let new = stream.filter(|stream| stream.handle() != PER_THREAD).map_or(Readers::Any, Readers::One);
            let mut readers = lock(&exported.readers);
            *readers = if [Readers::None, new].contains(&readers) { new } else { Readers::Any };
        }
    }
}

impl Drop for ExportedBuffer {
    fn drop(&mut self) {
        let (mut state, readers) = (lock(&self.exports.0), *lock(&self.readers));
        let Some(device) = &mut state.device else { return state.returned.push((self.block.clone(), readers)) };
        let _context = ContextGuard::save(device.location());
        if readers == Readers::None || device.wait_for_others().is_ok() {
            drop(device.free(self.block.address));
        }
    }
}

impl Drop for ExportState {
    fn drop(&mut self) {
        if let Some(device) = self.device.take() {
            let _context = ContextGuard::save(device.location());
            drop(device);
        }
    }
}
