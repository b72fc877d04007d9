//! The interpreter of a host program. It executes the plan's steps on a device: allocations, launches, readbacks,
//! branches and loops, over integer registers and named buffers.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gc_plan::{
    Argument, BufferId, CAPACITY_GROWTH, Expr, FaultId, FaultPart, HostProgram, KernelId, Register, Scalar, Shortage,
    Step, Storage, control,
};

use super::RunError;
use super::exported::Exports;
use super::interrupt::InterruptPoller;
use super::lookahead::kernels_reached;
use super::pool::{self, MemoryBlock, Pool};
use super::profile::Profiler;
use crate::cuda::ContextGuard;
use crate::{Address, Device, DeviceError, Location, Stream};

const CONTROL_BYTES: usize = 8 * control::WORDS;

/// The memory that a buffer currently names. Several buffers may share one block.
#[derive(Clone)]
pub struct BufferMemory {
    pub block: Arc<MemoryBlock>,
    pub bytes: usize,
}

#[derive(Clone)]
pub struct Variables {
    pub registers: Vec<i64>,
    pub buffers: Vec<Option<BufferMemory>>,
}

impl Variables {
    pub fn new(program: &HostProgram) -> Self {
        Self { registers: vec![0; program.registers as usize], buffers: vec![None; program.buffers.len()] }
    }
}

/// A validated host program, its device, and the state of its run.
pub struct Machine {
    pub program: Arc<HostProgram>,
    /// When the machine is dropped, the device passes to `exports` if any output still uses its memory.
    pub device: ManuallyDrop<Box<dyn Device>>,
    /// The caller's stream, during a call of the library.
    pub stream: Option<Stream>,
    pub pool: Pool,
    pub exports: Arc<Exports>,
    pub variables: Variables,
    pub profiler: Option<Profiler>,
    pub launches: u64,
    /// The last fault that a kernel has recorded.
    fault: Option<FaultId>,
    pub rounds: Arc<AtomicU64>,
    pub poller: Option<InterruptPoller>,
    /// Whether to tell the device which kernels are coming, as a GPU's first run does.
    pub looks_ahead: bool,
    /// Counts the waits for the device, each of which may decide more branches.
    reads: u64,
    /// The device's [`control`] block, where kernels record a fault.
    control: Address,
    /// Scratch space for one launch's arguments.
    arguments: Vec<u64>,
}

impl Machine {
    pub fn new(program: Arc<HostProgram>, mut device: Box<dyn Device>) -> Result<Self, RunError> {
        let control = device.allocate(CONTROL_BYTES)?;
        device.renew(control, CONTROL_BYTES);
        device.fill(control, 0, CONTROL_BYTES)?;
        device.synchronize()?;
        Ok(Self {
            variables: Variables::new(&program),
            program,
            looks_ahead: matches!(device.location(), Some(Location::Gpu(_))),
            reads: 0,
            device: ManuallyDrop::new(device),
            stream: None,
            pool: Pool::default(),
            exports: Arc::default(),
            profiler: None,
            launches: 0,
            fault: None,
            rounds: Arc::default(),
            poller: None,
            control,
            arguments: Vec::new(),
        })
    }

    pub fn clear_control(&mut self) -> Result<(), RunError> {
        self.device.fill(self.control, 0, CONTROL_BYTES)?;
        // The next run may be in another stream.
        Ok(self.device.synchronize()?)
    }

    /// Runs steps. If one fails, a fault that a kernel has recorded is the error, since it may be the cause.
    pub fn execute(&mut self, steps: &[Step]) -> Result<(), RunError> {
        self.steps(steps).map_err(|error| match self.read(&[]) {
            Err(fault @ (RunError::Fault(_) | RunError::HeapFull)) => fault,
            _ => error,
        })
    }

    fn steps(&mut self, steps: &[Step]) -> Result<(), RunError> {
        let mut looked_after = None;
        for (at, step) in steps.iter().enumerate() {
            if self.looks_ahead && looked_after.replace(self.reads) != Some(self.reads) {
                let kernels = kernels_reached(&steps[at..], self.variables.registers.iter().copied().map(Some));
                self.device.compile(&kernels);
            }
            match step {
                Step::If { condition, then, otherwise } => {
                    self.steps(if self.evaluate(condition) != 0 { then } else { otherwise })?;
                }
                Step::Loop { condition, body } => {
                    let (looks_ahead, ran) = (self.looks_ahead, self.repeat(condition, body));
                    self.looks_ahead = looks_ahead;
                    ran.and(self.device.end_loop().map_err(RunError::from))?;
                }
                Step::Retry { body, may_overflow, capacities } => {
                    while let Err(error) = self.attempt(body, may_overflow) {
                        if !self.grow(capacities) {
                            return Err(error);
                        }
                    }
                }
                Step::Let(register, value) => self.set(*register, self.evaluate(value)),
                Step::Alloc { buffer, len } => self.allocate(*buffer, self.evaluate(len))?,
                Step::Free(buffer) => self.variables.buffers[buffer.0 as usize] = None,
                Step::Fill { buffer, byte } => self.fill(*buffer, *byte)?,
                Step::Own { buffer, len } => self.own(*buffer, self.evaluate(len))?,
                Step::Rebind(pairs) => self.rebind(pairs),
                Step::Launch { kernel, blocks, arguments, traffic } => {
                    self.launch(*kernel, self.evaluate(blocks), arguments, traffic)?;
                }
                Step::Read(reads) => self.read(reads)?,
                Step::Fail { fault, values } => {
                    return Err(self.fault(fault.0.into(), values.iter().map(|value| self.evaluate(value))));
                }
            }
        }
        Ok(())
    }

    fn repeat(&mut self, condition: &Expr, body: &[Step]) -> Result<(), RunError> {
        loop {
            self.device.start_round()?;
            if self.evaluate(condition) == 0 {
                return Ok(());
            }
            self.steps(body)?;
            self.looks_ahead = false;
            self.rounds.fetch_add(1, Ordering::Relaxed);
            if let Some(poller) = &mut self.poller {
                poller.after_round(&mut **self.device)?;
            }
        }
    }

    fn attempt(&mut self, body: &[Step], may_overflow: &Expr) -> Result<(), RunError> {
        self.steps(body)?;
        if self.evaluate(may_overflow) != 0 { self.read(&[]) } else { Ok(()) }
    }

    /// Grows the capacities that the last fault found too small, and returns whether there are any.
    fn grow(&mut self, capacities: &[(Register, FaultId)]) -> bool {
        let (fault, mut has_grown) = (self.fault.take(), false);
        for (factor, _) in capacities.iter().filter(|(_, own)| Some(*own) == fault) {
            let factor = &mut self.variables.registers[factor.0 as usize];
            has_grown |= factor.checked_mul(CAPACITY_GROWTH).map(|grown| *factor = grown).is_some();
        }
        has_grown
    }

    pub fn evaluate(&self, expr: &Expr) -> i64 {
        match expr {
            Expr::Int(value) => *value,
            Expr::Get(register) => self.variables.registers[register.0 as usize],
            Expr::Apply(operator, left, right) => operator.apply(self.evaluate(left), self.evaluate(right)),
            Expr::Resident(kernel) => self.device.resident_blocks(*kernel) as i64,
        }
    }

    pub fn set(&mut self, register: Register, value: i64) {
        self.variables.registers[register.0 as usize] = value;
    }

    fn name(&self, buffer: BufferId) -> String {
        self.program.buffers[buffer.0 as usize].name.clone()
    }

    fn element(&self, buffer: BufferId) -> Scalar {
        self.program.buffers[buffer.0 as usize].element
    }

    pub fn memory(&self, buffer: BufferId) -> Result<&BufferMemory, RunError> {
        self.variables.buffers[buffer.0 as usize].as_ref().ok_or_else(|| RunError::Unallocated(self.name(buffer)))
    }

    /// The address of a buffer that must hold at least `len` elements.
    pub fn address(&self, buffer: BufferId, len: usize) -> Result<Address, RunError> {
        let memory = self.memory(buffer)?;
        let held = memory.bytes / self.element(buffer).bytes();
        if len > held {
            return Err(RunError::Overrun { buffer: self.name(buffer), held, wanted: len });
        }
        Ok(memory.block.address)
    }

    fn length(&self, buffer: BufferId, len: i64) -> Result<usize, RunError> {
        usize::try_from(len).map_err(|_| RunError::Negative { name: self.name(buffer), count: len })
    }

    pub fn allocate(&mut self, buffer: BufferId, len: i64) -> Result<(), RunError> {
        let needed = self.length(buffer, len)? as u128 * self.element(buffer).bytes() as u128;
        let bytes = isize::try_from(needed).map_err(|_| RunError::TooLarge(self.name(buffer)))? as usize;
        // Releasing the old block first lets the pool hand it out again, unless another buffer or an input still has
        // it.
        self.variables.buffers[buffer.0 as usize] = None;
        let block = self.pool.take(&mut **self.device, buffer, bytes).map_err(|error| match error {
            DeviceError::OutOfMemory { available } => {
                RunError::OutOfMemory { buffer: self.name(buffer), shortage: Shortage { needed, available } }
            }
            error => error.into(),
        })?;
        self.device.renew(block.address, bytes);
        self.variables.buffers[buffer.0 as usize] = Some(BufferMemory { block, bytes });
        Ok(())
    }

    pub fn fill(&mut self, buffer: BufferId, byte: u8) -> Result<(), RunError> {
        let (address, bytes) = self.memory(buffer).map(|memory| (memory.block.address, memory.bytes))?;
        if bytes > 0 {
            self.device.fill(address, byte, bytes)?;
        }
        Ok(())
    }

    /// Makes a buffer safe to change: if its memory is shared, it gets a copy of its first `len` elements.
    pub fn own(&mut self, buffer: BufferId, len: i64) -> Result<(), RunError> {
        if pool::is_shared(&self.memory(buffer)?.block) {
            let elements = self.length(buffer, len)?;
            // The source stays alive, since it is shared.
            let (source, is_borrowed) = (self.address(buffer, elements)?, self.memory(buffer)?.block.is_borrowed());
            self.allocate(buffer, len)?;
            if elements > 0 {
                let (to, scalar) = (self.address(buffer, elements)?, self.element(buffer));
                if is_borrowed {
                    self.copy_from_caller(source, to, scalar, elements)?;
                } else {
                    self.device.copy(source, to, elements * scalar.bytes())?;
                }
            }
        }
        Ok(())
    }

    fn rebind(&mut self, pairs: &[(Storage, Storage)]) {
        let Variables { registers, buffers } = &mut self.variables;
        let content = |&(_, from): &(Storage, Storage)| match from {
            Storage::Register(register) => (registers[register.0 as usize], None),
            Storage::Buffer(buffer) => (0, buffers[buffer.0 as usize].clone()),
        };
        let contents: Vec<_> = pairs.iter().map(content).collect();
        for ((to, _), (value, memory)) in pairs.iter().zip(contents) {
            match to {
                Storage::Register(register) => registers[register.0 as usize] = value,
                Storage::Buffer(buffer) => buffers[buffer.0 as usize] = memory,
            }
        }
    }

    fn launch(
        &mut self,
        kernel: KernelId,
        blocks: i64,
        arguments: &[Argument],
        traffic: &[(BufferId, Expr)],
    ) -> Result<(), RunError> {
        let name = &self.program.kernels[kernel.0 as usize].name;
        let blocks = u64::try_from(blocks).map_err(|_| RunError::Negative { name: name.clone(), count: blocks })?;
        if blocks == 0 {
            return Ok(());
        }
        self.arguments.clear();
        for argument in arguments {
            self.arguments.push(match argument {
                Argument::Value(value) => self.evaluate(value) as u64,
                Argument::Buffer(buffer) => self.memory(*buffer)?.block.address,
                Argument::Control => self.control,
            });
        }
        self.launches += 1;
        let bytes = if self.profiler.is_some() { self.traffic_bytes(traffic) } else { 0 };
        Ok(match &mut self.profiler {
            Some(profiler) => profiler.launch(&mut **self.device, kernel, blocks, &self.arguments, bytes),
            None => self.device.launch(kernel, blocks, &self.arguments),
        }?)
    }

    fn traffic_bytes(&self, traffic: &[(BufferId, Expr)]) -> u64 {
        let bytes = |(buffer, len): &(BufferId, Expr)| {
            let held = self.memory(*buffer).map_or(0, |memory| memory.bytes as u64);
            (self.evaluate(len).max(0) as u64).saturating_mul(self.element(*buffer).bytes() as u64).min(held)
        };
        traffic.iter().map(bytes).fold(0, u64::saturating_add)
    }

    /// Waits for the device, and reports any fault.
    pub fn wait(&mut self) -> Result<(), RunError> {
        if self.program.faults.is_empty() && self.program.text.heap.is_none() {
            Ok(self.device.synchronize()?)
        } else {
            self.read(&[])
        }
    }

    /// Reads the control block and the first element of each buffer in one wait. It fails if a kernel has recorded a
    /// fault.
    fn read(&mut self, reads: &[(Register, BufferId)]) -> Result<(), RunError> {
        let mut words = [[0; 8]; control::WORDS];
        let mut values = vec![[0; 8]; reads.len()];
        let mut parts = vec![(self.control, words.as_flattened_mut())];
        for (&(_, buffer), value) in reads.iter().zip(&mut values) {
            parts.push((self.address(buffer, 1)?, &mut value[..self.element(buffer).bytes()]));
        }
        self.device.download(&mut parts)?;
        self.reads += 1;

        let words = words.map(u64::from_le_bytes);
        if let Some(fault) = words[control::FAULT].checked_sub(1) {
            self.clear_control()?;
            self.fault = u32::try_from(fault).ok().map(FaultId);
            let values = &words[control::VALUES..][..control::MOST_VALUES];
            return Err(self.fault(fault, values.iter().map(|&value| value as i64)));
        }
        for (&(register, buffer), value) in reads.iter().zip(values) {
            let (scalar, bits) = (self.element(buffer), u64::from_le_bytes(value));
            // The buffer may be the caller's, where any byte but 0 is true.
            self.set(register, if scalar == Scalar::Bool { i64::from(bits != 0) } else { scalar.extend(bits) });
        }
        Ok(())
    }

    /// The error for a fault: its message in the plan, completed with these values.
    fn fault(&self, id: u64, mut values: impl Iterator<Item = i64>) -> RunError {
        if id == gc_plan::heap::FULL {
            return RunError::HeapFull;
        }
        let complete = |part: &FaultPart| match part {
            FaultPart::Text(text) => Some(text.clone()),
            FaultPart::Signed => Some(values.next()?.to_string()),
            FaultPart::Unsigned => Some((values.next()? as u64).to_string()),
        };
        let message = self.program.faults.get(id as usize).and_then(|fault| fault.0.iter().map(complete).collect());
        message.map_or(RunError::UnknownFault(id), RunError::Fault)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _context = ContextGuard::save(self.device.location());
        // SAFETY: nothing uses the field afterwards.
        let mut device = unsafe { ManuallyDrop::take(&mut self.device) };
        if Arc::strong_count(&self.exports) > 1 {
            self.variables.buffers.clear();
            drop(self.pool.release_idle(&mut *device, |_| true));
            self.exports.adopt_device(device);
        }
    }
}
