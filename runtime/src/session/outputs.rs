//! Hands over a run's outputs: as copies on the host, for the command line, or as exported buffers that stay on the
//! device, for the libraries.

use std::sync::Arc;

use gc_plan::{Column, Output, OutputStorage, Scalar, Storage, Value};

use super::heap::HeapReader;
use super::{RunError, Session, pool};
use crate::array::{count, normalize_bools};
use crate::{Array, Leaf, Location, Span};

impl Session {
    /// Finishes the last run, and copies its outputs to the host.
    pub fn outputs(&mut self) -> Result<Vec<Value>, RunError> {
        self.finish()?;
        let (signature, program) = (self.signature.clone(), self.machine.program.clone());
        signature.outputs.iter().zip(&program.outputs).map(|(output, storage)| self.fetch(output, storage)).collect()
    }

    /// Finishes the last run, and exports its outputs. Each has memory of its own, which outlives the session, and
    /// which a later run reuses once the output is dropped.
    ///
    /// Some come back on the host: sparse matrices, outputs with strings, leaves that are in a register, and everything
    /// from a device that has no location.
    pub fn take_outputs(&mut self) -> Result<Vec<Array>, RunError> {
        self.finish()?;
        let (signature, program) = (self.signature.clone(), self.machine.program.clone());
        let heap = program.text.heap.map(|heap| Storage::Buffer(heap.words));
        let storage = || program.outputs.iter().flat_map(|output| &output.leaves).chain(&heap);
        for (buffer, memory) in (0..).zip(&mut self.machine.variables.buffers) {
            memory.take_if(|_| !storage().any(|place| matches!(place, Storage::Buffer(it) if it.0 == buffer)));
        }
        let mut has_copied = false;
        let take = |(output, storage): (&Output, _)| match self.machine.device.location() {
            Some(location) if !output.element.is_sparse() && output.element.strings().is_empty() => {
                self.export_output(output, storage, location, &mut has_copied)
            }
            _ => self.fetch(output, storage).map(Array::from),
        };
        let outputs = signature.outputs.iter().zip(&program.outputs).map(take).collect();
        if has_copied {
            self.machine.device.synchronize()?;
        }
        self.end_run().and(outputs)
    }

    fn export_output(
        &mut self,
        output: &Output,
        storage: &OutputStorage,
        location: Location,
        has_copied: &mut bool,
    ) -> Result<Array, RunError> {
        let shape = self.shape(output, storage)?;
        let len = count(&shape);
        let leaf = |(&place, scalar): (&Storage, Scalar)| {
            let Storage::Buffer(buffer) = place else { return self.column(output, place, scalar, len).map(Leaf::from) };
            let machine = &mut self.machine;
            if len == 0 {
                // SAFETY: it has no elements.
                return Ok(Leaf::Span(unsafe { Span::new(location, 0, scalar, &shape, None, Arc::new(())) }));
            }
            // If an input or another output shares the memory, export a copy. The buffer then gets the original back,
            // since a later output may need more of its elements.
            let memory = machine.address(buffer, len).and_then(|_| machine.memory(buffer))?;
            let shared = pool::is_shared(&memory.block).then(|| memory.clone());
            machine.own(buffer, len as i64)?;
            let block = machine.memory(buffer)?.block.clone();
            if shared.is_some() {
                (machine.variables.buffers[buffer.0 as usize], *has_copied) = (shared, true);
            }
            let (address, exported) = (block.address, Arc::new(machine.export(block)));
            // SAFETY: the buffer has that many elements, and nothing of ours touches it while it is exported.
            Ok(Leaf::Span(unsafe { Span::new(location, address, scalar, &shape, None, exported) }))
        };
        let leaves = storage.leaves.iter().zip(output.element.leaves()).map(leaf).collect::<Result<_, _>>()?;
        Ok(Array { shape, leaves })
    }

    fn fetch(&mut self, output: &Output, storage: &OutputStorage) -> Result<Value, RunError> {
        let mut value: Value = Value { shape: self.shape(output, storage)?, columns: Vec::new() };
        for (&place, scalar) in storage.leaves.iter().zip(output.element.leaves()) {
            let len = match (output.element.is_sparse(), value.columns.first()) {
                (true, None) => value.shape[0] + 1,
                (true, Some(offsets)) => offsets.get(value.shape[0]) as usize,
                _ => value.len(),
            };
            value.columns.push(self.column(output, place, scalar, len)?);
        }
        let mut built = HeapReader::new(&mut self.machine, value.len());
        let resolved = self.bound.text.resolve(&output.element, &mut value, &mut built)?;
        resolved.map(|()| value).ok_or_else(|| RunError::UnknownString(output.name.clone()))
    }

    fn shape(&self, output: &Output, storage: &OutputStorage) -> Result<Vec<usize>, RunError> {
        let extent =
            |count| usize::try_from(count).map_err(|_| RunError::Negative { name: output.name.clone(), count });
        storage.shape.iter().map(|expr| extent(self.machine.evaluate(expr))).collect()
    }

    fn column(&mut self, output: &Output, place: Storage, scalar: Scalar, len: usize) -> Result<Column, RunError> {
        let machine = &mut self.machine;
        let mut column =
            Column::zeroed(scalar, len).map_err(|cause| RunError::HostMemory { output: output.name.clone(), cause })?;
        match place {
            Storage::Register(register) => match machine.variables.registers[register.0 as usize] {
                0 => {}
                bits => (0..len).for_each(|index| column.set(index, bits as u64)),
            },
            Storage::Buffer(_) if column.is_empty() => {}
            Storage::Buffer(buffer) => {
                let address = machine.address(buffer, column.len())?;
                machine.device.download(&mut [(address, column.bytes_mut())])?;
                if machine.memory(buffer)?.block.is_borrowed() {
                    normalize_bools(&mut column);
                }
            }
        }
        Ok(column)
    }
}
