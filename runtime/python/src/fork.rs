//! Keeps the package usable in a child of `fork`, such as a worker of `multiprocessing`.

use std::sync::LazyLock;
use std::{mem, process};

use rayon::ThreadPoolBuilder;

static IMPORTER: LazyLock<u32> = LazyLock::new(process::id);

/// Call this before any parallel work. A forked child has none of the threads of rayon's global pool, and would wait
/// for them for ever, so each of its threads becomes a pool of one. The first call, at import, records the parent's
/// process id.
pub fn leave_parents_pool() {
    if process::id() != *IMPORTER && rayon::current_thread_index().is_none() {
        mem::forget(ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
    }
}
