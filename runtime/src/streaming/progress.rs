//! The state that a stream keeps from batch to batch: the carries that the next batch starts from, and the partial
//! results that wait to be merged.

use std::sync::Arc;

use gc_plan::{Feed, Value};

use super::SharedValues;
use super::stage::{Stage, bytes_of};
use crate::{Array, RunError};

/// Partial results are not merged until they reach this many bytes, or a 64th of the memory if that is less.
const LEAST_MERGED: u64 = 64 << 20;

/// The state after a run of consecutive batches.
#[derive(Clone, Default)]
pub struct Progress {
    /// This and `partials` are empty before the first batch.
    pub carries: Vec<Value>,
    pub partials: Vec<Value>,
    /// The size of the partial results when they were last merged.
    pub merged_bytes: u64,
}

impl Progress {
    /// Appends the progress of the batches that follow. `merge` is the stage that takes the partial results, if there
    /// are any.
    pub(super) fn add(&mut self, later: Self, merge: Option<&Stage>) -> Result<(), RunError> {
        if !later.carries.is_empty() {
            self.carries = later.carries;
        }
        match merge {
            Some(merge) if !self.partials.is_empty() => {
                for ((rows, more), output) in
                    self.partials.iter_mut().zip(later.partials).zip(&merge.runner.signature().outputs)
                {
                    rows.append(&output.element, &more)?;
                }
            }
            _ => self.partials = later.partials,
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        bytes_of(self.partials.iter().flat_map(|partial| &partial.columns))
    }

    /// Whether it is time to merge. Merging only after each doubling keeps the total time linear in the rows, however
    /// many groups there are.
    pub(super) fn has_doubled(&self, memory: u64) -> bool {
        self.bytes() > LEAST_MERGED.min(memory / 64).max(2 * self.merged_bytes)
    }

    pub(super) fn merge(
        &mut self,
        stage: Option<&mut Stage>,
        shared: &Arc<SharedValues>,
        memory: u64,
    ) -> Result<(), RunError> {
        if let Some(stage) = stage.filter(|_| !self.partials.is_empty()) {
            self.partials = stage.run_once(shared, memory, self.take_partials())?;
            self.merged_bytes = self.bytes();
        }
        Ok(())
    }

    pub(super) fn take_partials(&mut self) -> impl Fn(Feed) -> Option<Array> + use<> {
        let partials: Vec<_> = self.partials.drain(..).map(Array::from).collect();
        move |feed| if let Feed::Partial(partial) = feed { Some(partials[partial].clone()) } else { None }
    }
}
