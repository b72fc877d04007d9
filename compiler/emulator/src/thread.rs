//! One thread of a kernel, as a coroutine that stops at each call of the hook.

use std::cell::Cell;
use std::{io, ptr};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};

/// Unoptimised code keeps every value of an unrolled kernel in its frame. Pages that it does not touch cost nothing.
const STACK_BYTES: usize = 2 << 20;

pub type Entry = unsafe extern "C" fn(arguments: *const u64);
pub type Hook = extern "C" fn(u64, u64, u64, u64, u32, u32) -> u64;

/// What a thread asks of the emulator.
#[derive(Clone, Copy, Default)]
pub struct Call {
    pub arguments: [u64; 4],
    pub operation: u32,
    /// Which instruction of the kernel it comes from.
    pub site: u32,
}

thread_local! {
    /// The handle by which the running coroutine suspends. Each coroutine sets it when it starts or resumes.
    static RUNNING: Cell<*const Yielder<u64, Call>> = const { Cell::new(ptr::null()) };
}

pub extern "C" fn hook(a: u64, b: u64, c: u64, d: u64, operation: u32, site: u32) -> u64 {
    let yielder = RUNNING.get();
    // SAFETY: only kernels call the hook, and they run only in a `Thread`, whose yielder lives as long as it does.
    let reply = unsafe { &*yielder }.suspend(Call { arguments: [a, b, c, d], operation, site });
    RUNNING.set(yielder);
    reply
}

/// The stacks that no thread is using.
#[derive(Default)]
pub struct Stacks(Vec<DefaultStack>);

/// Holds a coroutine until the kernel returns.
pub struct Thread(Option<Coroutine<u64, Call, ()>>);

impl Thread {
    /// # Safety
    /// `entry` must stay loaded, and `arguments` must hold all that it takes, until the thread is dropped.
    pub unsafe fn new(entry: Entry, arguments: *const u64, stacks: &mut Stacks) -> io::Result<Self> {
        let stack = stacks.0.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)?;
        Ok(Self(Some(Coroutine::with_stack(stack, move |yielder: &Yielder<u64, Call>, _| {
            RUNNING.set(yielder);
            // SAFETY: the caller of `new` vouches for both.
            unsafe { entry(arguments) }
        }))))
    }

    /// Answers the last call and runs to the next. At the kernel's end there is none, and the stack is free again.
    pub fn resume(&mut self, reply: u64, stacks: &mut Stacks) -> Option<Call> {
        let call = self.0.as_mut()?.resume(reply).as_yield();
        if call.is_none() {
            stacks.0.extend(self.0.take().map(Coroutine::into_stack));
        }
        call
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some(coroutine) = &mut self.0 {
            // SAFETY: nothing on a kernel's stack has a destructor, or is known to anything else.
            unsafe { coroutine.force_reset() }
        }
    }
}
