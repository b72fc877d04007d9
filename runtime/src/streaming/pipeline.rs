//! The batches' way through the device: one thread reads, one uploads, and the caller's runs the kernels and writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use gc_plan::{Feed, Scalar, StreamPart, StreamPlan, Value};
use rayon::ThreadPoolBuilder;

use super::stage::{Stage, bytes_of, empty, number};
use super::{Progress, Shared, Streaming};
use crate::{Array, RunError};

/// Larger batches are no faster, and take more of the host's memory.
const BATCH_BYTES: u64 = 128 << 20;
/// A batch's rows take at first this fraction of its memory, and what is made of them the rest.
const ROWS_SHARE: u64 = 4;
/// A guess for the first batch.
const STRING_BYTES: u64 = 64;

/// The same rows of each streamed input.
pub struct Batch {
    pub first_row: u64,
    pub values: Vec<Value>,
}

/// A batch whose memory the device can share.
struct Rows {
    first: u64,
    arrays: Vec<Array>,
}

impl From<Batch> for Rows {
    fn from(Batch { first_row, values }: Batch) -> Self {
        Self { first: first_row, arrays: values.into_iter().map(Array::from).collect() }
    }
}

impl Rows {
    fn len(&self) -> usize {
        self.arrays[0].shape[0]
    }

    fn upload(&self, lane: &mut Stage) -> Result<(), RunError> {
        lane.feed(|feed| if let Feed::Rows(input) = feed { Some(self.arrays[input].clone()) } else { None })
    }

    fn halves(&self) -> Result<[Self; 2], RunError> {
        let (len, first) = (self.len(), self.first);
        let values = self.arrays.iter().cloned().map(Array::into_value).collect::<Result<Vec<_>, _>>()?;
        Ok([0..len / 2, len / 2..len].map(|half| {
            let values = values.iter().map(|value| value.rows(half.clone())).collect();
            Batch { first_row: first + half.start as u64, values }.into()
        }))
    }
}

/// Takes the batches in order.
struct Consumer<'a, W> {
    stream: &'a StreamPlan,
    shared: &'a Arc<Shared>,
    merge: Option<&'a mut Stage>,
    progress: &'a mut Progress,
    write: W,
    /// That of each lane.
    memory: u64,
    /// Falls when a batch does not fit.
    most_rows: &'a AtomicUsize,
}

impl<E: From<RunError>, W: FnMut(Vec<Value>) -> Result<(), E>> Consumer<'_, W> {
    fn call(&self, lane: &mut Stage, rows: &Rows) -> Result<Vec<Value>, RunError> {
        let outputs = &lane.runner.signature().outputs;
        let at_first = outputs[outputs.len() - self.stream.carries..].iter();
        let at_first: Vec<_> = at_first.map(|carry| empty(&carry.element, vec![0; carry.rank - 1])).collect();
        lane.feed(|feed| match feed {
            Feed::FirstRow => Some(number(rows.first as i64)),
            Feed::IsLast => Some(Value::scalar(Scalar::Bool, u64::from(rows.len() == 0)).into()),
            Feed::Carry(carry) => Some(self.progress.carries.get(carry).unwrap_or(&at_first[carry]).clone().into()),
            _ => None,
        })?;
        lane.runner.call()
    }

    /// What a batch needs shows only as it runs, so one that does not fit is done in halves.
    fn consume(&mut self, lane: &mut Stage, rows: &Rows, uploaded: Result<(), RunError>) -> Result<(), E> {
        let mut outputs = match uploaded.and_then(|()| self.call(lane, rows)) {
            Err(error) if error.is_out_of_memory() && rows.len() > 1 => {
                self.most_rows.fetch_min(rows.len() / 2, Ordering::Relaxed);
                return rows.halves()?.into_iter().try_for_each(|half| {
                    lane.shrink()?;
                    let uploaded = half.upload(lane);
                    self.consume(lane, &half, uploaded)
                });
            }
            outputs => outputs?,
        };
        let carries = outputs.split_off(outputs.len() - self.stream.carries);
        let partials = outputs.split_off(self.stream.row_outputs.len());
        (self.write)(outputs)?;
        self.progress.add(Progress { carries, partials, merged_bytes: 0 }, self.merge.as_deref())?;
        if self.progress.has_doubled(self.memory) {
            let memory = self.memory.saturating_sub(lane.shrink()?);
            self.progress.merge(self.merge.as_deref_mut(), self.shared, memory)?;
        }
        Ok(())
    }
}

impl Streaming {
    /// Gives the lanes their shared values and their memory. Gives how many to use, and the memory of each that is left.
    fn ready_lanes(&mut self, shared: &Arc<Shared>) -> Result<(usize, u64), RunError> {
        self.lanes[0].runner.limit(self.memory);
        self.lanes[0].share(shared)?;
        let taken = self.lanes[0].shared_bytes;
        // Each lane has its own copy of the shared values.
        let count = if taken <= self.memory / 8 { self.lanes.len() } else { 1 };
        for lane in &mut self.lanes[..count] {
            lane.runner.limit(self.memory / count as u64);
            lane.share(shared)?;
        }
        Ok((count, taken))
    }

    /// Runs all the batches that `read` gives. It is told the most rows that one should have, and given back the values
    /// of an earlier one to fill again. `write` is given each batch's rows of the row-wise outputs.
    pub fn advance<E: From<RunError> + Send>(
        &mut self,
        shared: &Arc<Shared>,
        progress: &mut Progress,
        mut read: impl FnMut(usize, Vec<Value>) -> Result<Option<Batch>, E> + Send,
        write: impl FnMut(Vec<Value>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (count, taken) = self.ready_lanes(shared)?;
        let (memory, most_rows) = (self.memory / count as u64, &AtomicUsize::new(usize::MAX));
        // A join's table is filled for each batch, which then has to be large beside it.
        let batch_bytes = (memory.saturating_sub(taken) / ROWS_SHARE).min(BATCH_BYTES.max(4 * taken));
        let used: Vec<_> = self.stream.inputs.iter().map(|&input| self.used(input)).collect();
        let mut row_bytes = self.guess_row_bytes(shared, &used);
        let merge = self.stages.get_mut(&StreamPart::Merge);
        let mut consumer = Consumer { stream: &self.stream, shared, merge, progress, write, memory, most_rows };

        thread::scope(|scope| {
            let (to_upload, read_batches) = mpsc::sync_channel(0);
            let (to_run, uploaded_batches) = mpsc::channel();
            let (to_reuse, idle_lanes) = mpsc::channel();
            let (to_refill, spent_batches) = mpsc::channel::<Rows>();
            let read_all = move || {
                let spent = || {
                    spent_batches
                        .try_iter()
                        .last()
                        .into_iter()
                        .flat_map(|rows| rows.arrays)
                        .flat_map(Array::into_value)
                        .collect()
                };
                let fitting = |row_bytes: u64| (batch_bytes / row_bytes.max(1)).max(1) as usize;
                while let Some(batch) = read(fitting(row_bytes).min(most_rows.load(Ordering::Relaxed)), spent())? {
                    let columns =
                        batch.values.iter().zip(&used).flat_map(|(value, used)| value.columns.iter().zip(used));
                    let bytes = bytes_of(columns.filter_map(|(column, &is_used)| is_used.then_some(column)));
                    let rows = Rows::from(batch);
                    if rows.len() > 0 {
                        row_bytes = bytes.div_ceil(rows.len() as u64);
                        if to_upload.send(rows).is_err() {
                            break;
                        }
                    }
                }
                Ok(())
            };
            let upload_all = move || {
                idle_lanes.into_iter().zip(read_batches).try_for_each(
                    |((lane, spent), rows): ((&mut Stage, Option<_>), Rows)| {
                        // The CPU uses a batch where it lies, until the lane has the next.
                        let uploaded = rows.upload(lane);
                        spent.into_iter().for_each(|spent| drop(to_refill.send(spent)));
                        to_run.send((lane, rows, uploaded)).ok()
                    },
                )
            };
            // In one pool, the uploader's checks and packing would wait behind the decoding.
            let [decoders, packers] =
                [(); 2].map(|()| ThreadPoolBuilder::new().build().expect("threads can be started"));
            let reader = scope.spawn(move || decoders.install(read_all));
            scope.spawn(move || packers.install(upload_all));
            self.lanes[..count].iter_mut().for_each(|lane| drop(to_reuse.send((lane, None))));
            for (lane, rows, uploaded) in uploaded_batches {
                consumer.consume(lane, &rows, uploaded)?;
                drop(to_reuse.send((lane, Some(rows))));
            }
            reader.join().unwrap_or_else(|bug| std::panic::resume_unwind(bug))
        })
    }

    fn guess_row_bytes(&self, shared: &Shared, used: &[Vec<bool>]) -> u64 {
        let of_input = |(&input, used): (&usize, &Vec<bool>)| {
            let input = &self.signature.inputs[input];
            let leaves = input.element.leaves().into_iter().zip(used).filter(|(_, is_used)| **is_used);
            let strings = input.element.strings().into_iter().filter(|&(leaf, _)| used[leaf]).count() as u64;
            let element = leaves.map(|(leaf, _)| leaf.bytes() as u64).sum::<u64>() + strings * STRING_BYTES;
            input.shape(&shared.sizes)[1..].iter().fold(element, |bytes, &extent| bytes.saturating_mul(extent as u64))
        };
        self.stream.inputs.iter().zip(used).map(of_input).fold(0, u64::saturating_add)
    }

    pub(super) fn run_last<E: From<RunError>>(
        &mut self,
        shared: &Arc<Shared>,
        progress: &mut Progress,
        last: Batch,
        write: impl FnMut(Vec<Value>) -> Result<(), E>,
    ) -> Result<(), E> {
        let memory = self.memory / self.ready_lanes(shared)?.0 as u64;
        let (merge, most_rows) = (self.stages.get_mut(&StreamPart::Merge), &AtomicUsize::new(0));
        let (lane, rows) = (&mut self.lanes[0], Rows::from(last));
        let uploaded = rows.upload(lane);
        Consumer { stream: &self.stream, shared, merge, progress, write, memory, most_rows }
            .consume(lane, &rows, uploaded)
    }
}
