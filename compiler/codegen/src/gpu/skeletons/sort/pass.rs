//! One pass of the radix sort: a block sorts a tile by one digit in shared memory, a column at a time.
//!
//! Each warp owns a part of the tile, in rows of 32 consecutive items. The last tile is padded with items that sort
//! last.

use gc_ir::Scalar;
use gc_plan::{Expr, Step};
use inkwell::AtomicRMWBinOp;

use super::runs::Runs;
use super::status::DigitStatus;
use super::sum_of_lower_digits;
use crate::builder::{Cache, Leaves, Pointer, Value};
use crate::element::reduce::Columns;
use crate::frame::{BlockShape, Frame};
use crate::portable::sort::{DIGITS, Job, Radix, RadixPass, digit};
use crate::primitives::LINE_BYTES;
use crate::primitives::warp::LANES;

const THREADS: usize = 512;
/// Two ranks share a register.
const RANK_BITS: usize = 16;
/// A thread that held more ranks than this, along with as many items of the next column, would spill registers.
const MOST_RANKS: usize = 30;
const PREFETCH_BYTES: usize = 3 << 20;

#[derive(Clone, Copy)]
pub struct PassShape {
    /// The items for each thread, an even number.
    items: usize,
    widest: Scalar,
}

impl PassShape {
    /// The longer the tile, the longer the runs that it writes. Shared memory bounds it, and registers if ranks are
    /// held.
    pub fn of(job: &Job, arch: u32) -> Self {
        let widest = job.columns.iter().map(|column| column.ty).max_by_key(|ty| ty.bytes()).expect("there are keys");
        let staged = if arch >= 80 { 152 } else { 64 } / widest.bytes().max(4);
        let held = if job.columns.len() == 1 { staged } else { MOST_RANKS };
        Self { items: staged.min(held) / 2 * 2, widest }
    }

    pub fn tile(self) -> usize {
        THREADS * self.items
    }
}

pub fn launch(radix: &Radix, number: &Expr, shape: PassShape, tiles: &Expr) {
    let job = radix.job;
    job.host.launch(&job.kernel_name("pass"), BlockShape { threads: THREADS as u32, min_blocks_per_sm: 2 }, |frame| {
        radix.if_needed(frame, number, |pass| {
            let first = frame.block() * shape.tile();
            let count = (frame.argument(&job.len) - first).min(shape.tile()).cast(Scalar::U32);
            let stage = frame.shared(shape.widest, shape.tile());
            let cursors = frame.shared(Scalar::U32, frame.warps() * DIGITS);
            PassTile { frame, job, pass, shape, first, count, stage, cursors }
                .sort(&DigitStatus::new(frame, radix, pass));
        });
        tiles.clone()
    });
}

struct PassTile<'t, 'a, 'h> {
    frame: &'t Frame<'a, 'h>,
    job: &'t Job<'a, 't>,
    pass: &'t RadixPass<'a>,
    shape: PassShape,
    first: Value<'a>,
    count: Value<'a>,
    /// One column of the sorted tile.
    stage: Pointer<'a>,
    /// For each warp and digit: how many items it has, and then where in the stage the next one goes.
    cursors: Pointer<'a>,
}

impl<'a> PassTile<'_, 'a, '_> {
    fn sort(&self, status: &DigitStatus<'a>) {
        let Self { frame, job, pass, .. } = *self;
        let has_digit = frame.thread().lt(DIGITS);
        let runs = Runs::new(frame, self.cursors.at((frame.warps() - 1) * DIGITS), self.shape.tile());
        let held = self.load_keys();
        self.prefetch();

        self.count_digits(&held);
        let total = frame.or_zeros(has_digit, || {
            let total = self.cursors_of_digit().map(Pointer::load).fold(frame.u32(0), |total, count| total + count);
            status.announce(frame, total);
            vec![total]
        })[0];
        let start = sum_of_lower_digits(frame, total);
        frame.when(has_digit, || {
            self.cursors_of_digit().fold(start, |next, cursor| {
                let count = cursor.load();
                cursor.store(next);
                next + count
            });
            runs.share_out(frame, start, total);
        });
        frame.barrier();
        let ranks = self.rank(&held);

        // Each column's loads are in flight while the previous column is written.
        let mut unstaged = pass.from.0[usize::from(self.holds_key())..].iter();
        let mut load_next =
            || unstaged.next().map(|&from| self.load(&[from], frame.constant(from.ty, 0), |row| row[0]));
        let mut next = load_next();
        frame.when(has_digit, || runs.set_destination(frame, start, status.look_back(frame, total)));
        for (index, (column, &to)) in job.columns.iter().zip(&pass.to.0).enumerate() {
            if index > 0 || !self.holds_key() {
                frame.barrier();
                self.stage(&ranks, &next.expect("each column is loaded"));
                next = load_next();
            }
            frame.barrier();
            let write = || runs.write(frame, self.stage.of(column.ty), self.count, to);
            frame.when(frame.boolean(column.is_wanted) | !pass.is_last, write);
        }
    }

    /// Whether threads hold the key itself in registers, and stage it as they rank it. With several keys they hold only
    /// the digit, and load the keys again. The same goes for a `bool` key, because NVIDIA's assembler miscompiles a
    /// `lop3` if it can tell that two of its ballots are equal.
    fn holds_key(&self) -> bool {
        matches!(self.job.order.keys[..], [key] if key.ty != Scalar::Bool)
    }

    fn digit_of(&self, held: Value<'a>) -> Value<'a> {
        if self.holds_key() { digit(self.job.order.encode(&[held])[0], self.pass.number) } else { held }
    }

    fn load_keys(&self) -> Leaves<'a> {
        let (frame, order) = (self.frame, &self.job.order);
        let keys = &self.pass.from.0[..order.keys.len()];
        if self.holds_key() {
            self.load(keys, order.keys[0].last(frame), |row| row[0])
        } else {
            self.load(keys, frame.u32(DIGITS as u32 - 1), |row| digit(order.encode(&row)[0], self.pass.number))
        }
    }

    /// Loads the thread's items, and gives what `hold` makes of each.
    fn load(&self, columns: &[Pointer<'a>], padding: Value<'a>, hold: impl Fn(Leaves<'a>) -> Value<'a>) -> Leaves<'a> {
        let Self { frame, shape, count, .. } = *self;
        let own = frame.warp() * (LANES * shape.items) + frame.lane();
        let columns = Columns(columns.to_vec()).at(self.first).at(own);
        let left = opaque_copies(frame, &[(count - own).cast(Scalar::I32)])[0];
        let offsets = || (0..shape.items).map(|item| item * LANES);
        let item = |offset: usize| hold(columns.at(offset).load());
        let guarded = |offset: usize| frame.either(left.gt(offset), || vec![item(offset)], || vec![padding])[0];
        frame.either(count.eq(shape.tile()), || offsets().map(item).collect(), || offsets().map(guarded).collect())
    }

    /// Prefetches into L2 the first key column of a block that starts later. The other columns are loaded early anyway,
    /// and would only evict the lines being written.
    fn prefetch(&self) {
        let (frame, tile, column) = (self.frame, self.shape.tile(), self.pass.from.0[0]);
        let tile_bytes = tile * self.pass.from.0.iter().map(|column| column.ty.bytes()).sum::<usize>();
        let first = self.first + PREFETCH_BYTES.div_ceil(tile_bytes) * tile;
        frame.when((first + tile).le(frame.argument(&self.job.len)), || {
            let per_line = LINE_BYTES / column.ty.bytes();
            let items = (frame.thread() * per_line, frame.u32(tile as u32));
            frame.for_short_range(items, THREADS * per_line, |item| column.at(first).at(item).prefetch(Cache::L2));
        });
    }

    fn own_cursor(&self, digit: Value<'a>) -> Pointer<'a> {
        self.cursors.at(self.frame.warp() * DIGITS).at(digit)
    }

    /// Thread `d` gets each warp's cursor of digit `d`.
    fn cursors_of_digit(&self) -> impl Iterator<Item = Pointer<'a>> {
        (0..self.frame.warps()).map(|warp| self.cursors.at(self.frame.thread()).at(warp * DIGITS))
    }

    fn count_digits(&self, held: &[Value<'a>]) {
        let frame = self.frame;
        (0..DIGITS).step_by(LANES).for_each(|first| self.own_cursor(frame.lane() + first).store(frame.u32(0)));
        frame.warp_barrier();
        for &held in held {
            self.own_cursor(self.digit_of(held)).fetch(AtomicRMWBinOp::Add, frame.u32(1));
        }
        frame.barrier();
    }

    /// The items' positions in the sorted tile, packed in pairs. Among a row's lanes with the same digit, the last one
    /// advances that digit's cursor.
    fn rank(&self, held: &[Value<'a>]) -> Leaves<'a> {
        let frame = self.frame;
        let (lower_lanes, ones) = (frame.special("lanemask.lt"), hidden(frame, -1).cast(Scalar::U32));
        let rank = |held: Value<'a>| {
            let digit = self.digit_of(held);
            let (cursor, peers) = (self.own_cursor(digit), lanes_with(frame, digit, ones));
            let rank = cursor.load() + (peers & lower_lanes).count_ones();
            frame.warp_barrier();
            frame.when(peers.le(lower_lanes * 2 + 1), || cursor.store(rank + 1));
            frame.warp_barrier();
            if self.holds_key() {
                self.stage.of(held.ty).at(rank).store(held);
            }
            rank
        };
        opaque_copies(frame, held)
            .chunks(2)
            .map(|pair| frame.opaque(rank(pair[0]) | (rank(pair[1]) << RANK_BITS)))
            .collect()
    }

    fn stage(&self, ranks: &[Value<'a>], values: &[Value<'a>]) {
        let unpack = |pair: Value<'a>| [pair & ((1 << RANK_BITS) - 1), pair >> RANK_BITS];
        for (rank, &value) in opaque_copies(self.frame, ranks).into_iter().flat_map(unpack).zip(values) {
            self.stage.of(value.ty).at(rank).store(value);
        }
    }
}

/// The mask of lanes that have the same digit, as `match.any` gives. A ballot is inverted by a multiply-add with
/// `ones`, which takes that work off the logic unit, the bottleneck here.
fn lanes_with<'a>(frame: &Frame<'a, '_>, digit: Value<'a>, ones: Value<'a>) -> Value<'a> {
    let agreeing = |bit: u32| {
        let is_set = frame.opaque(digit & (1u32 << bit)).ne(0);
        let set = frame.ballot(is_set);
        is_set.select(set, set * ones + ones)
    };
    let lanes: Vec<_> = (0..DIGITS.ilog2()).map(agreeing).collect();
    lanes[1..].chunks(2).fold(lanes[0], |lanes, more| match *more {
        [a, b] => {
            let text = "lop3.b32 $0, $1, $2, $3, 0x80;";
            let all = frame.assembly(text, "=r,r,r,r", Some(a.ty), &[lanes.raw, a.raw, b.raw]);
            frame.value(a.ty, all.expect("the instruction has a result"))
        }
        _ => lanes & more[0],
    })
}

/// Copies values in a way that the compilers cannot see through. Whatever is derived from them is then recomputed,
/// where it would otherwise be kept in registers and spilled.
fn opaque_copies<'a>(frame: &Frame<'a, '_>, values: &[Value<'a>]) -> Leaves<'a> {
    let zero = hidden(frame, 0);
    values.iter().map(|value| (value.bits() ^ zero.cast(value.bits().ty)).bitcast(value.ty)).collect()
}

/// A constant that comes as an argument, so that not even the driver's compiler knows it.
fn hidden<'a>(frame: &Frame<'a, '_>, constant: i64) -> Value<'a> {
    let register = frame.host.new_register();
    frame.host.push(Step::Let(register, constant.into()));
    frame.argument(&Expr::Get(register))
}
