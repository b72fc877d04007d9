//! The emulator's errors, and the violations of the GPU's rules for which it stops a kernel.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the emulator stopped kernel `{kernel}` in block {block}, thread {thread}: {violation}")]
    Kernel { kernel: String, block: u64, thread: usize, violation: Violation },
    #[error("the emulator refused a transfer: {0}")]
    Transfer(Violation),
    #[error("the emulator does not know the instruction `{0}`")]
    UnknownOperation(String),
    #[error("kernel `{kernel}` has blocks of {threads} threads, which is not a multiple of 32 from 32 to 1024")]
    BlockSize { kernel: String, threads: u32 },
    #[error("the emulator cannot load the kernels: {0}")]
    Load(#[from] libloading::Error),
    #[error("the emulator lacks memory or a temporary file: {0}")]
    Resources(#[from] io::Error),
}

/// Something that a GPU leaves undefined, or on which it hangs.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("an access of {bytes} bytes at offset {offset} is outside {what} of {len} bytes")]
    OutOfBounds { what: &'static str, offset: i64, bytes: u64, len: usize },
    #[error("the address {0:#x} is in no live buffer")]
    Wild(u64),
    #[error("an access at offset {offset} of {what} is not aligned to {alignment} bytes")]
    Misaligned { what: &'static str, offset: i64, alignment: u64 },
    #[error("offset {offset} of {what} is both written and loaded as invariant in one launch")]
    NotInvariant { what: &'static str, offset: i64 },
    #[error("a constant table is written")]
    Constant,
    #[error("it waits at a barrier that thread {absent} never reaches")]
    Barrier { absent: usize },
    #[error("it waits at `{operation}` for the lanes {mask:#010x}, but lane {absent} never gets there")]
    Warp { operation: &'static str, mask: u32, absent: usize },
    #[error("it runs `{operation}` for the lanes {mask:#010x}, which leave out its own")]
    NotInMask { operation: &'static str, mask: u32 },
    #[error("deadlock: it keeps polling memory that no thread changes")]
    Deadlock,
}
