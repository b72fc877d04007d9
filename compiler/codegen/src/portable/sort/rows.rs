//! Sorting row numbers in place of the rows, which are gathered once at the end.

use gc_ir::Scalar;
use gc_plan::BufferId;

use super::{Column, Job};
use crate::builder::Space;

pub const NUMBER: Scalar = Scalar::I64;
/// The columns that one kernel moves, since it has only so many parameters.
pub const MOST_GATHERED: usize = 64;

/// Sorts the keys with their row numbers, and gathers the other columns.
pub fn sort_numbers(job: &Job, sort: impl FnOnce(&Job)) {
    let (host, numbers) = (job.host, job.own_column("row numbers", NUMBER, true));
    host.allocate([numbers.source], &job.len);
    job.generate("number", (&[], &[numbers.source]), &job.len, |_, _, row| vec![row]);
    sort(&Job { columns: [job.keys(), &[numbers]].concat(), ..job.clone() });
    host.free([numbers.source]);
    gather(job, &job.columns[job.keys().len()..], numbers.result);
    host.free([numbers.result]);
}

/// The results of the wanted ones among `columns` become the rows with these numbers.
pub fn gather(job: &Job, columns: &[Column], numbers: BufferId) {
    let wanted: Vec<_> = columns.iter().filter(|column| column.is_wanted).collect();
    for columns in wanted.chunks(MOST_GATHERED) {
        let (sources, results): (Vec<_>, Vec<_>) = columns.iter().map(|column| (column.source, column.result)).unzip();
        job.host.allocate(results.clone(), &job.limit);
        job.generate("gather", (&sources, &results), &job.limit, |frame, sources, row| {
            sources.at(frame.buffer(numbers, Space::Constant).at(row).load()).load()
        });
    }
}
