//! The CPU's skeletons. A block is one call on one thread, and takes a run of the kernel's space.
//!
//! It works in tiles that fit the cache. Each phase of a tile is a plain loop, which LLVM can turn into vector code, and
//! leaves what folds, prefixes and compactions need in arrays on the stack.

mod chain;
mod fold;
mod ragged;
mod scatter;
mod sort;
mod walk;

use gc_ir::{ArrayId, Kernel, Sort};
use gc_plan::Expr;

use crate::frame::Blocks;
use crate::host::{Arithmetic, Host, Target};
use crate::ragged::Ragged;

/// About this many instructions are worth a block of their own.
const GRAIN: u64 = 1 << 16;
/// More blocks than threads even out uneven elements.
const BLOCKS_PER_THREAD: i64 = 16;
pub const ONE_THREAD: Blocks = Blocks { threads: 1, together: 1 };

pub struct Cpu;

impl Target for Cpu {
    fn kernel<'a>(&self, host: &Host<'a>, kernel: &'a Kernel) {
        if let Some(ragged) = Ragged::of(kernel) {
            return ragged::launch(host, &ragged);
        }
        host.launch(&kernel.name, ONE_THREAD, |frame| {
            frame.moves_arrays_of(kernel);
            let (count, function) = (host.size(kernel.count), &kernel.function);
            let (blocks, each) = if kernel.looks_back() {
                let tile = walk::tile_len(kernel) as i64;
                (host.keep(count.over_up(tile).at_least(1)), Expr::Int(tile))
            } else {
                let grain = if function.body.loops() { 1 } else { GRAIN.div_ceil(function.cost().max(1)) as i64 };
                let blocks =
                    host.keep(count.clone().over(grain).at_most(frame.resident().times(BLOCKS_PER_THREAD)).at_least(1));
                (blocks.clone(), count.over_up(blocks))
            };
            walk::block(frame, kernel, frame.argument(&each), &blocks);
            blocks
        });
    }

    fn sort(&self, host: &Host, name: &str, sort: &Sort, results: &[Option<ArrayId>]) {
        crate::sort::plan(host, name, sort, results, &sort::sort);
    }
}
