//! Moves a whole loop into one kernel, if each round reads only its own row of the state. The kernel that makes the
//! first state and the one that reads the last join it, so that the state is never in global memory at all.

use gc_ir::*;
use itertools::Itertools;

use super::{Chain, Joiner, Reach, Rounds, Stage, Unit, freed, main_step, reach};
use crate::tile::{Tiled, resident};

/// A launch cannot be interrupted, so a loop of more rounds than this stays on the host.
const MOST_ROUNDS: i64 = 1 << 20;
/// A group takes this many rows at once, if there are `MANY_ROWS`. They share their index arithmetic.
const ITEMS: usize = 4;
const MANY_ROWS: i64 = 2048;
/// A thread's own loops may be this long if there are `ENOUGH_ROWS` to fill the device, or if they add up to
/// `LITTLE_WORK` in a row. Longer ones are faster in kernels of their own.
const LONGEST_LOOP: i64 = 256;
const ENOUGH_ROWS: i64 = 256;
const LITTLE_WORK: i64 = 1 << 14;

pub struct Rows {
    /// The leading extents, which number the rows.
    pub shape: Vec<SizeId>,
    /// The most elements that a row has in any array and round.
    pub longest: SizeId,
}

impl Joiner<'_> {
    /// Joins the loop at the start of some units, or after the first of them. Gives the units taken, and their steps.
    pub(super) fn rows(&mut self, units: &[Unit]) -> Option<(usize, Vec<Step>)> {
        let maker = self.stage(units[0]);
        let entry = usize::from(maker.is_some());
        let (Step::Carry { from: init, .. }, Step::Loop { body, .. }) =
            (main_step(units.get(entry)?)?, main_step(units.get(entry + 1)?)?)
        else {
            return None;
        };
        let repeat = self.body(body)?;
        let (Rounds { state, stages, .. }, symbols) = (&repeat.rounds, &self.schedule.symbols);
        let on_chip =
            itertools::chain(state.clone(), stages.iter().flat_map(|stage| stage.kernel.writes())).collect_vec();
        let shapes = on_chip.iter().chain(&init.arrays).map(|&array| &symbols.arrays[array].shape).collect_vec();
        let shape = shapes[0].iter().enumerate().take_while(|&(axis, extent)| {
            !repeat.rounds.changes(*extent, &symbols.sizes)
                && shapes.iter().all(|shape| shape.get(axis) == Some(extent))
        });
        let mut shape = shape.map(|(_, &extent)| extent).collect_vec();
        shape.truncate(stages.iter().map(|stage| own_axes(stage, &on_chip, &symbols.sizes)).min()?);
        let suits = |stage: &Stage| {
            suits(stage, &shape, &repeat.rounds, symbols) && own_axes(stage, &on_chip, &symbols.sizes) >= shape.len()
        };
        stages.iter().all(suits).then_some(())?;

        let dead = freed(&units[..entry + 2]);
        let only_starts = |stage: &Stage| {
            let is_read = |array| stages.iter().any(|round| round.kernel.reads().contains(array));
            stage
                .kernel
                .writes()
                .iter()
                .all(|array| init.arrays.contains(array) && dead.contains(array) && !is_read(array))
        };
        maker.iter().all(|stage| suits(stage) && only_starts(stage)).then_some(())?;
        let is_like_state = |stage: &Stage| {
            let is_known = |&extent: &SizeId| {
                Inner::is_short(extent, &symbols.sizes) || shapes.iter().any(|shape| shape.contains(&extent))
            };
            stage.kernel.reads().iter().any(|array| state.contains(array))
                && stage.kernel.shape.iter().all(is_known)
                && !stage.kernel.function.body.loops()
        };
        let reader =
            units.get(entry + 2).and_then(|unit| self.stage(unit)).filter(|stage| suits(stage) && is_like_state(stage));
        let units = &units[..entry + 2 + usize::from(reader.is_some())];
        let chain = self.whole_loop(&repeat.rounds, init, [maker, reader], units);
        let rows = Rows { shape, longest: repeat.greatest };
        let (kernel, is_fast) = self.in_one_kernel(&chain, &rows)?;

        let symbols = &mut self.schedule.symbols;
        let capacity = rows.capacity(&chain, 1, symbols)? as i64;
        let tracked = [&chain.before, stages].map(|stages| longest(stages, rows.shape.len(), symbols));
        let sizes = &mut symbols.sizes;
        let (fits, has_ended) = (
            sizes.apply_constant(Operator::Less, tracked[1], capacity + 1),
            sizes.apply_constant(Operator::Equal, repeat.goes_on(), 0),
        );
        let mut conditions = vec![is_fast, has_ended, sizes.at_least(repeat.rounds.count, 1)];
        for stage in chain.before.iter().chain(&chain.after) {
            conditions.extend([stage.condition, sizes.at_least(stage.kernel.count, 1)]);
        }
        (sizes.as_constant(fits) != Some(0)).then_some(())?;
        let mut steps = vec![repeat.carry(&[], Vec::new(), Some(&init.sizes))];
        steps.extend(repeat.run_ahead(MOST_ROUNDS, fits, tracked, sizes));
        let condition = sizes.all(conditions);
        steps.push(Step::If { condition, then: self.launch(&chain, kernel), otherwise: self.within(&units.concat()) });
        Some((units.len(), steps))
    }

    /// The chain that does what `units` do. It copies those parts of the state that `maker` does not make, and those
    /// that are needed later.
    fn whole_loop(
        &mut self,
        rounds: &Rounds,
        init: &Carried,
        [maker, reader]: [Option<Stage>; 2],
        units: &[Unit],
    ) -> Chain {
        let (last, dead) = (&rounds.stages[rounds.stages.len() - 1].kernel, freed(units));
        let made = maker.as_ref().map_or(Vec::new(), |stage| stage.kernel.writes());
        let copied = init.arrays.iter().copied().filter(|array| !made.contains(array)).collect_vec();
        let starting =
            |stage: Stage| Stage { kept: stage.own(init.arrays.iter().copied().zip(rounds.state.clone())), ..stage };
        let before = self.copies(&copied, last).into_iter().chain(maker).map(starting).collect();
        let needed = rounds.state.iter().copied().filter(|array| !dead.contains(array)).collect_vec();
        let after = self
            .copies(&needed, last)
            .into_iter()
            .chain(reader)
            .map(|stage| Stage { stored: stage.written(|_| true), ..stage });
        Chain { before, rounds: Some(rounds.clone()), after: after.collect() }
    }

    /// The chain's kernel, and the condition under which it runs and is fast.
    fn in_one_kernel(&mut self, chain: &Chain, rows: &Rows) -> Option<(Kernel, SizeId)> {
        let symbols = &mut self.schedule.symbols;
        let Tiled { mut kernel, condition, loops } = resident(chain, rows, 1, symbols)?;
        let count = symbols.sizes.product(&rows.shape);
        let are_many = symbols.sizes.at_least(count, MANY_ROWS);
        let items = self.gpu.forced.map_or(ITEMS, |forced| forced.second.repeats);
        if let Some(several) =
            (symbols.sizes.as_constant(are_many) != Some(0)).then(|| resident(chain, rows, items, symbols)).flatten()
        {
            let condition = symbols.sizes.all([several.condition, are_many]);
            kernel.specialisations.push(Specialisation { condition, kernel: several.kernel });
        }

        let (sizes, has_loop) = (&mut symbols.sizes, |stage: &Stage| {
            stage.kernel.function.body.any(|own| matches!(own, Statement::Loop { .. }))
        });
        let unknown = sizes.constant(if loops.is_empty() && chain.stages().any(has_loop) { LONGEST_LOOP } else { 0 });
        let longest = sizes.greatest(loops.into_iter().chain([unknown]));
        let work = sizes.product(&[longest, rows.longest]);
        let either = [sizes.at_least(count, ENOUGH_ROWS), sizes.apply_constant(Operator::Less, work, LITTLE_WORK + 1)];
        let is_fast = [
            sizes.apply(Operator::Or, either[0], either[1]),
            sizes.apply_constant(Operator::Less, longest, LONGEST_LOOP + 1),
        ];
        Some((kernel, sizes.all([condition, is_fast[0], is_fast[1]])))
    }
}

/// The leading axes along which a stage reads the arrays on the chip only at its own indices.
fn own_axes(stage: &Stage, on_chip: &[ArrayId], sizes: &Sizes) -> usize {
    let reads = reach::reads(&stage.kernel, sizes).into_iter().filter(|(array, _)| on_chip.contains(array));
    let own = reads.map(|(_, reaches)| reaches.iter().take_while(|&&reach| reach == Some(Reach::default())).count());
    own.fold(stage.kernel.shape.len(), usize::min)
}

/// Whether a stage can run on rows that have these leading extents.
fn suits(stage: &Stage, leading: &[SizeId], rounds: &Rounds, symbols: &Symbols) -> bool {
    let (kernel, sizes) = (&stage.kernel, &symbols.sizes);
    // Only the first extent within a row may change, since no stride depends on it.
    let has_rows = |shape: &[SizeId]| {
        shape.starts_with(leading) && !shape.iter().skip(leading.len() + 1).any(|&extent| rounds.changes(extent, sizes))
    };
    // One thread alone would read a contiguous inner space without coalescing.
    let is_unfit = |statement: &Statement| match statement {
        Statement::Inner(inner) if rounds.changes(inner.extent, sizes) => true,
        _ => {
            kernel.shape.len() > leading.len()
                && statement.long_inner(sizes).is_some_and(|inner| inner.contiguous || inner.has_sinks())
        }
    };
    has_rows(&kernel.shape)
        && kernel.writes().iter().all(|&array| has_rows(&symbols.arrays[array].shape))
        && !kernel.function.body.any(is_unfit)
}

/// The most elements that any of some stages has in a row, or folds for one.
fn longest(stages: &[Stage], leading: usize, symbols: &mut Symbols) -> SizeId {
    let mut shapes = Vec::new();
    for Stage { kernel, .. } in stages {
        shapes.extend(kernel.writes().into_iter().map(|array| symbols.arrays[array].shape[leading..].to_vec()));
        shapes.extend(
            kernel
                .long_inners(&symbols.sizes)
                .iter()
                .filter(|_| kernel.shape.len() == leading)
                .map(|inner| vec![inner.extent]),
        );
    }
    let lens = shapes.iter().map(|shape| symbols.sizes.product(shape)).collect_vec();
    symbols.sizes.greatest(lens)
}
