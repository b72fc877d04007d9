//! The CPU's skeletons. A block is one call on one thread, and takes a run of the kernel's space.
//!
//! A block works in tiles that fit the cache. Each phase of a tile is a plain loop, which LLVM can vectorise. It stages
//! the operands of folds, prefixes and compactions in arrays on the stack.

mod chain;
mod fold;
mod lockstep;
mod ragged;
mod rows;
mod scatter;
mod sort;
mod team;
mod walk;

use gc_ir::{ArrayId, Kernel, Sort, Statement};
use gc_plan::Expr;

use self::lockstep::{STRIP, is_in_lockstep};
use self::team::Team;
use crate::emit::Target;
use crate::frame::{BlockShape, Frame};
use crate::host::{Arithmetic, Host};
use crate::portable::ragged::Ragged;
use crate::portable::sequential;

/// About this many instructions are worth a block of their own.
const GRAIN: u64 = 1 << 16;
/// Having more blocks than threads balances the load when elements differ in cost.
const BLOCKS_PER_THREAD: i64 = 16;
/// A strip narrower than this reads too little of each row at a time.
const NARROWEST_STRIP: i64 = 64;
pub const ONE_THREAD: BlockShape = BlockShape { threads: 1, min_blocks_per_sm: 0 };

pub struct Cpu;

impl Target for Cpu {
    fn kernel<'a>(&self, host: &Host<'a>, kernel: &'a Kernel) {
        if kernel.is_sequential() {
            return sequential::launch(host, kernel);
        }
        if let Some(ragged) = Ragged::of(kernel) {
            return ragged::launch(host, &ragged);
        }
        host.launch(&kernel.name, ONE_THREAD, |frame| {
            frame.moves_arrays_of(kernel);
            let (count, team) = (host.size(kernel.count), Team::new(frame, kernel));
            let (blocks, each) = if kernel.looks_back() {
                let tile = walk::tile_len(kernel) as i64;
                (host.keep(count.over_up(tile).at_least(1)), Expr::Int(tile))
            } else {
                let teams = count.clone().over(grain(frame, kernel)).at_most(frame.resident().times(BLOCKS_PER_THREAD));
                let teams = host.keep(teams.times(team.size.clone().equals(1)).at_least(1));
                (host.keep(teams.clone().times(team.size.clone())), count.over_up(teams))
            };
            walk::block(frame, kernel, &team, frame.argument(&each), &blocks);
            blocks
        });
    }

    fn sort(&self, host: &Host, name: &str, sort: &Sort, results: &[Option<ArrayId>]) {
        crate::portable::sort::plan(host, name, sort, results, &sort::sort);
    }
}

/// The fewest elements that are worth a block.
fn grain(frame: &Frame, kernel: &Kernel) -> Expr {
    let body = &kernel.function.body;
    let reads_strips =
        |statement: &Statement| matches!(statement, Statement::Inner(_)) && is_in_lockstep(frame, kernel, statement);
    if body.statements.iter().any(reads_strips) {
        frame.host.size(kernel.count).over(frame.resident()).at_least(NARROWEST_STRIP).at_most(STRIP as i64)
    } else {
        Expr::Int(if body.loops() { 1 } else { GRAIN.div_ceil(kernel.function.cost().max(1)) as i64 })
    }
}
