//! One pass: a block sorts a tile by one digit in shared memory, a column at a time, and writes each digit's run.
//!
//! A warp owns a share of the tile, in rows of 32 neighbours. The last tile is padded with items that sort last.

use gc_ir::Scalar;
use gc_plan::{Expr, Step};
use inkwell::AtomicRMWBinOp;

use super::{MOST_PASSES, sum_of_lower_digits};
use crate::builder::{Leaves, Pointer, Value};
use crate::frame::{Blocks, Frame};
use crate::gpu::tuning::knob;
use crate::gpu::warp::LANES;
use crate::host::Arithmetic;
use crate::reduce::Columns;
use crate::sort::{DIGITS, Job, Pass, Radix, digit};

/// A status word is a count above a tag: twice the pass's number, plus one of these.
const TAG_BITS: u32 = 8;
const OWN_COUNT: u32 = 1;
const RUN_END: u32 = 2;
const LINE_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Shape {
    threads: usize,
    /// For each thread. It is even.
    items: usize,
    widest: Scalar,
}

impl Shape {
    /// The longer the tile, the longer the runs that it writes.
    pub fn of(job: &Job, arch: u32) -> Self {
        let widest = job.columns.iter().map(|column| column.ty).max_by_key(|ty| ty.bytes()).expect("there are keys");
        let bytes = if arch < 80 { 64 } else { knob("SORT_B", 128) };
        Self { threads: knob("SORT_T", 512), items: bytes / widest.bytes().max(4) / 2 * 2, widest }
    }

    pub fn tile(self) -> usize {
        self.threads * self.items
    }

    fn share(self) -> usize {
        LANES * self.items
    }
}

pub fn launch(radix: &Radix, number: &Expr, shape: Shape, tiles: &Expr) {
    let job = radix.job;
    let blocks = Blocks { threads: shape.threads as u32, together: knob("SORT_G", 2) as u32 };
    job.host.launch(&job.kernel_name("pass"), blocks, |frame| {
        radix.if_needed(frame, number, |pass| {
            let first = frame.block() * shape.tile();
            let tile = Tile {
                frame,
                radix,
                pass,
                shape,
                first,
                count: (frame.argument(&job.len) - first).min(shape.tile()).cast(Scalar::U32),
                stage: frame.shared(shape.widest, shape.tile()),
                cursors: frame.shared(Scalar::U32, frame.warps() * DIGITS),
                displacements: frame.shared(Scalar::U64, DIGITS),
                first_runs: frame.shared(Scalar::U32, frame.warps()),
            };
            // Were it known to be the same, each item's digit would be kept from counting to ranking, and spilled.
            tile.sort(frame.argument(&number.clone().at_least(0)).cast(Scalar::U32));
        });
        tiles.clone()
    });
}

/// A constant that comes as an argument, so that neither LLVM nor the driver's compiler can use its value.
fn hidden<'a>(frame: &Frame<'a, '_>, constant: i64) -> Value<'a> {
    let register = frame.host.new_register();
    frame.host.push(Step::Let(register, constant.into()));
    frame.argument(&Expr::Get(register))
}

struct Tile<'t, 'a, 'h> {
    frame: &'t Frame<'a, 'h>,
    radix: &'t Radix<'t, 'a, 'h>,
    pass: &'t Pass<'a>,
    shape: Shape,
    first: Value<'a>,
    count: Value<'a>,
    /// One column of the sorted tile.
    stage: Pointer<'a>,
    /// For each warp and digit: how many items it has, and then where in the stage the next one goes.
    cursors: Pointer<'a>,
    /// For each digit: how far its run moves from the stage to the array.
    displacements: Pointer<'a>,
    /// For each warp: the digit with which its share of the stage starts.
    first_runs: Pointer<'a>,
}

impl<'a> Tile<'_, 'a, '_> {
    fn sort(&self, number_again: Value<'a>) {
        let Self { frame, pass, .. } = *self;
        let (job, thread) = (self.radix.job, frame.thread());
        // A single key is staged as it is ranked. Of several, only the digit is held, and they are read again.
        let (held, is_single) = (self.load_keys(), job.keys().len() == 1);
        let digit_of =
            |held: Value<'a>, number| if is_single { digit(job.order.encode(&[held])[0], number) } else { held };
        pass.from.0.iter().for_each(|&column| self.prefetch(column));

        let total = self.count_digits(held.iter().map(|&held| digit_of(held, pass.number)));
        let start = sum_of_lower_digits(frame, total);
        frame.when(thread.lt(DIGITS), || self.place_cursors(start, total));
        frame.barrier();

        let (zero, ones) = (hidden(frame, 0), hidden(frame, -1).cast(Scalar::U32));
        let rank = |&held: &Value<'a>| {
            let held = if knob("SORT_XOR", 1) == 1 {
                (held.bits() ^ zero.cast(held.bits().ty)).bitcast(held.ty)
            } else {
                held
            };
            let rank = self.rank(digit_of(held, number_again), ones);
            if is_single {
                self.stage.of(held.ty).at(rank).store(held);
            }
            rank
        };
        let pair = |pair: &[Value<'a>]| frame.opaque(rank(&pair[0]) | (rank(&pair[1]) << 16));
        let ranks: Vec<_> = held.chunks(2).map(pair).collect();

        let mut staged = is_single.then_some(0);
        let mut look_back = Some(|| frame.when(thread.lt(DIGITS), || self.look_back(start, total)));
        for next in (usize::from(is_single)..job.columns.len()).map(Some).chain([None]) {
            // The next column is on its way while the one before is written.
            let early = knob("SORT_EARLY", 1);
            let load = || {
                next.map(|column| {
                    self.load(&[pass.from.0[column]], frame.constant(job.columns[column].ty, 0), |row| row[0])
                })
            };
            let values = (early == 1).then(load);
            look_back.take().into_iter().for_each(|look_back| look_back());
            let values = values.or_else(|| (early == 2).then(load));
            if let Some(column) = staged {
                frame.barrier();
                frame.when(frame.boolean(job.columns[column].is_wanted) | !pass.is_last, || {
                    self.write(pass.to.0[column])
                });
            }
            if let Some(values) = values.unwrap_or_else(load) {
                frame.barrier();
                let zero = hidden(frame, 0).cast(Scalar::U32);
                for (item, value) in values.into_iter().enumerate() {
                    self.stage.of(value.ty).at(((ranks[item / 2] ^ zero) >> (item % 2 * 16)) & 0xffff).store(value);
                }
            }
            staged = next;
        }
    }

    /// What `hold` makes of each of the thread's items.
    fn load(&self, columns: &[Pointer<'a>], padding: Value<'a>, hold: impl Fn(Leaves<'a>) -> Value<'a>) -> Leaves<'a> {
        let Self { frame, shape, count, .. } = *self;
        let own = frame.warp() * shape.share() + frame.lane();
        let (columns, left) = (
            Columns(columns.to_vec()).at(self.first).at(own),
            (count - own).cast(Scalar::I32) + hidden(frame, 0).cast(Scalar::I32),
        );
        let offsets = (0..shape.items).map(|item| item * LANES);
        let item = |offset: usize| hold(columns.at(offset).load());
        let guarded = |offset: usize| frame.either(left.gt(offset), || vec![item(offset)], || vec![padding])[0];
        frame.either(
            count.eq(shape.tile()),
            || offsets.clone().map(item).collect(),
            || offsets.clone().map(guarded).collect(),
        )
    }

    /// Each item's key if it has one, and else its digit.
    fn load_keys(&self) -> Leaves<'a> {
        let (frame, order) = (self.frame, &self.radix.job.order);
        let keys = &self.pass.from.0[..order.0.len()];
        match order.0[..] {
            [key] => self.load(keys, key.last(frame), |row| row[0]),
            _ => self.load(keys, frame.u32(DIGITS as u32 - 1), |row| digit(order.encode(&row)[0], self.pass.number)),
        }
    }

    /// Asks the L2 cache for the tile of a block that starts later.
    fn prefetch(&self, column: Pointer<'a>) {
        let (frame, tile, per_line) = (self.frame, self.shape.tile(), LINE_BYTES / column.ty.bytes());
        let first = self.first + knob("SORT_AHEAD", 32) * tile;
        frame.when((first + tile).le(frame.argument(&self.radix.job.len)), || {
            frame.for_range(
                (frame.thread() * per_line, frame.u32(tile as u32)),
                self.shape.threads * per_line,
                |item| {
                    column.at(first).at(item).prefetch();
                },
            );
        });
    }

    fn own_cursor(&self, digit: Value<'a>) -> Pointer<'a> {
        self.cursors.at(self.frame.warp() * DIGITS).at(digit)
    }

    /// Thread `d` gets the tile's count of digit `d`, and announces it.
    fn count_digits(&self, digits: impl Iterator<Item = Value<'a>>) -> Value<'a> {
        let frame = self.frame;
        (0..DIGITS).step_by(LANES).for_each(|first| self.own_cursor(frame.lane() + first).store(frame.u32(0)));
        frame.warp_barrier();
        for digit in digits {
            self.own_cursor(digit).fetch(AtomicRMWBinOp::Add, frame.u32(1));
        }
        frame.barrier();
        frame.or_zeros(frame.thread().lt(DIGITS), || {
            let cursors = self.cursors.at(frame.thread());
            let total = (0..frame.warps()).fold(frame.u32(0), |total, warp| total + cursors.at(warp * DIGITS).load());
            frame.when(frame.block().ne(0), || self.publish(total.cast(Scalar::U64), OWN_COUNT));
            vec![total]
        })[0]
    }

    /// Thread `d` shares out the run of digit `d`, which has `total` items from `start`.
    fn place_cursors(&self, start: Value<'a>, total: Value<'a>) {
        let (frame, share) = (self.frame, self.shape.share());
        (0..frame.warps()).fold(start, |next, warp| {
            let cursor = self.cursors.at(frame.thread()).at(warp * DIGITS);
            let count = cursor.load();
            cursor.store(next);
            next + count
        });
        let shares = (start.div_ceil(share), (start + total).div_ceil(share));
        frame.for_short_range(shares, 1, |warp| self.first_runs.at(warp).store(frame.thread()));
    }

    /// The places in the stage of a warp's next row of items. The last lane that has a digit moves its cursor.
    fn rank(&self, digit: Value<'a>, ones: Value<'a>) -> Value<'a> {
        let frame = self.frame;
        let (cursor, lower_lanes) = (self.own_cursor(digit), frame.special("lanemask.lt"));
        let agreeing = |bit: u32| {
            let is_set = frame.opaque(digit & (1u32 << bit)).ne(0);
            let set = frame.ballot(is_set);
            if knob("SORT_PEER", 1) == 0 { is_set.select(set, !set) } else { is_set.select(set, set * ones + ones) }
        };
        let same: Vec<_> = (0..DIGITS.ilog2()).map(agreeing).collect();
        let peers = same[1..].chunks(2).fold(same[0], |peers, pair| match *pair {
            [a, b] if knob("SORT_LOP", 1) == 1 => {
                let all = frame.assembly(
                    "lop3.b32 $0, $1, $2, $3, 0x80;",
                    "=r,r,r,r",
                    Some(a.ty),
                    &[peers.raw, a.raw, b.raw],
                );
                frame.value(a.ty, all.expect("the instruction has a result"))
            }
            _ => pair.iter().fold(peers, |peers, &same| peers & same),
        });
        let rank = cursor.load() + (peers & lower_lanes).count_ones();
        frame.warp_barrier();
        frame.when(peers.le(lower_lanes * 2 + 1), || cursor.store(rank + 1));
        frame.warp_barrier();
        rank
    }

    /// Thread `d` gets the status word of digit `d` in a tile.
    fn status(&self, tile: Value<'a>) -> Pointer<'a> {
        self.radix
            .notes(self.frame)
            .at(MOST_PASSES * DIGITS)
            .at(self.frame.thread())
            .at(tile.cast(Scalar::I64) * DIGITS)
    }

    fn publish(&self, count: Value<'a>, kind: u32) {
        let tag = (self.pass.number * 2 + kind).cast(Scalar::U64);
        self.status(self.frame.block()).store_atomic((count << TAG_BITS) | tag);
    }

    /// Thread `d` finds where the run of digit `d` goes. It adds earlier tiles' counts until one knows its run's end.
    fn look_back(&self, start: Value<'a>, total: Value<'a>) {
        let (frame, number) = (self.frame, self.pass.number);
        let step = |state: Leaves<'a>| {
            let (mut sum, mut tile) = (state[0], state[1]);
            let words: Vec<_> =
                (0..knob("SORT_W", 2)).map(|back| self.status((tile - back).max(0)).load_atomic()).collect();
            let (mut goes_on, mut is_done) = (frame.boolean(true), frame.boolean(false));
            for word in words {
                let tag = word.cast(Scalar::U32) & ((1u32 << TAG_BITS) - 1);
                let counts = goes_on & tag.gt(number * 2);
                sum = sum + counts.select(word >> TAG_BITS, 0);
                tile = tile - counts.cast(Scalar::I32);
                is_done = is_done | (counts & tag.eq(number * 2 + RUN_END));
                goes_on = counts & !is_done;
            }
            (!is_done, vec![sum, tile])
        };
        let of_digit = || vec![self.radix.notes(frame).at(number * DIGITS + frame.thread()).load()];
        let state = [frame.constant(Scalar::U64, 0), frame.block().cast(Scalar::I32) - 1];
        let place = frame.either(frame.block().eq(0), of_digit, || frame.repeat(&state, step)[..1].to_vec())[0];
        self.publish(place + total.cast(Scalar::U64), RUN_END);
        self.displacements.at(frame.thread()).store(place - start.cast(Scalar::U64));
    }

    /// Each warp writes its share of the stage. No store of a row of lanes straddles two lines.
    fn write(&self, column: Pointer<'a>) {
        let (frame, stage) = (self.frame, self.stage.of(column.ty));
        let first = frame.warp() * self.shape.share();
        let last = (first + self.shape.share()).min(self.count);
        let ends = self.cursors.at((frame.warps() - 1) * DIGITS);
        frame.when(first.lt(last), || {
            frame.repeat(&[first, self.first_runs.at(frame.warp()).load()], |state| {
                let (start, run) = (state[0], state[1]);
                let (end, displacement) = (ends.at(run).load().min(last), self.displacements.at(run).load());
                let copy = |item: Value<'a>| column.at(displacement).at(item).store(stage.at(item).load());
                let item = start + frame.lane() - (displacement.cast(Scalar::U32) + start) % LANES;
                frame.when((item - start).lt(end - start), || copy(item));
                frame.for_short_range((item + LANES, end), LANES, copy);
                (end.lt(last), vec![end, run + 1])
            });
        });
    }
}
