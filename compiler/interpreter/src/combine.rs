//! The nodes that combine elements: `Fold`, `Scan` and `ReduceByKey`.

use gc_frontend::checked::{Along, Bare, BinaryOp, Closure, Element, Init, Ref, Scalar};

use crate::array::{Array, count, fields_of};
use crate::item::Item;
use crate::nodes::equal_shapes;
use crate::scalar::Scope;
use crate::{Fault, operations};

/// The elements that are combined with each other: a row, a column or a segment.
#[derive(Clone, Copy)]
struct Lane {
    start: usize,
    stride: usize,
    len: usize,
}

impl Lane {
    fn at(self, k: usize) -> usize {
        self.start + k * self.stride
    }
}

/// An array's lanes, which themselves form an array.
enum Lanes {
    Axis { shape: Vec<usize>, stride: usize, len: usize },
    Segments(Vec<usize>),
}

impl Lanes {
    fn new(scope: Scope, over: &Array, along: Option<&Along>) -> Result<Self, Fault> {
        Ok(match along {
            None => Self::Axis { shape: Vec::new(), stride: 1, len: over.len() },
            Some(Along::Axis(axis)) => {
                let mut shape = over.shape.clone();
                let len = shape.remove(*axis);
                Self::Axis { stride: count(&shape[*axis..]), shape, len }
            }
            Some(Along::Segments(source)) => Self::Segments(offsets(scope, source, over.len())?),
        })
    }

    fn shape(&self) -> Vec<usize> {
        match self {
            Self::Axis { shape, .. } => shape.clone(),
            Self::Segments(offsets) => vec![offsets.len() - 1],
        }
    }

    fn get(&self, lane: usize) -> Lane {
        match *self {
            Self::Axis { stride, len, .. } => Lane { start: lane / stride * stride * len + lane % stride, stride, len },
            Self::Segments(ref offsets) => {
                Lane { start: offsets[lane], stride: 1, len: offsets[lane + 1] - offsets[lane] }
            }
        }
    }
}

/// Checks the offsets of segments of `len` elements.
pub fn offsets(scope: Scope, source: &Ref, len: usize) -> Result<Vec<usize>, Fault> {
    let offsets = scope.array(source);
    let offsets: Vec<_> = (0..offsets.len()).map(|k| offsets.column.get(k).int()).collect();
    let Some(last) = offsets.len().checked_sub(1) else {
        return Err(Fault::NoOffsets(source.name.clone()));
    };
    let fits = |(index, &offset): (usize, &i128)| {
        let least = if index == last { len as i128 } else { offsets[index.saturating_sub(1)] };
        (least..=if index == 0 { 0 } else { len as i128 }).contains(&offset)
    };
    if let Some(index) = offsets.iter().enumerate().position(|entry| !fits(entry) || *entry.1 < 0) {
        return Err(Fault::Segments { offsets: source.name.clone(), len, index, offset: offsets[index] });
    }
    Ok(offsets.into_iter().map(|offset| offset as usize).collect())
}

/// A node's `f`, over the elements of one array. The bare `+` keeps its float sums in `f64`.
pub struct Combiner<'a> {
    scope: Scope<'a>,
    f: &'a Closure,
    over: Array,
    element: &'a Element,
    init: Option<Item>,
    /// Whether `f` is the bare `+` of numbers.
    is_sum: bool,
}

impl<'a> Combiner<'a> {
    pub fn new(scope: Scope<'a>, over: &'a Ref, f: &'a Closure, init: Option<&Init>) -> Result<Self, Fault> {
        Self::of(scope, scope.array(over), &over.element, f, init)
    }

    pub fn of(
        scope: Scope<'a>,
        over: Array,
        element: &'a Element,
        f: &'a Closure,
        init: Option<&Init>,
    ) -> Result<Self, Fault> {
        let is_sum = f.bare == Some(Bare::Operator(BinaryOp::Add))
            && element.cells().iter().all(|(cell, _)| matches!(cell, Element::Scalar(_)));
        let mut combiner = Self { scope, f, over, element, init: None, is_sum };
        if let Some(init) = init {
            combiner.init = Some(combiner.widen(scope.evaluate(&init.value)?));
        }
        Ok(combiner)
    }

    pub fn fold(&self, along: Option<&Along>) -> Result<Array, Fault> {
        self.fold_lanes(&Lanes::new(self.scope, &self.over, along)?)
    }

    pub fn fold_segments(&self, offsets: Vec<usize>) -> Result<Array, Fault> {
        self.fold_lanes(&Lanes::Segments(offsets))
    }

    fn fold_lanes(&self, lanes: &Lanes) -> Result<Array, Fault> {
        Array::generate(self.element, lanes.shape(), |position, _| {
            let total = match (self.init.clone(), lanes.get(position)) {
                (init, Lane { len: 0, .. }) => init.ok_or(Fault::EmptyFold)?,
                (Some(init), lane) => self.combine(init, self.total(lane)?)?,
                (None, lane) => self.total(lane)?,
            };
            Ok(narrow(&total, self.element))
        })
    }

    pub fn scan(&self, along: &Along, exclusive: bool, reverse: bool) -> Result<Array, Fault> {
        let lanes = Lanes::new(self.scope, &self.over, Some(along))?;
        let mut result = Array::zeroed(self.element, self.over.shape.clone())?;
        let lane_count = if self.over.len() == 0 { 0 } else { count(&lanes.shape()) };
        for lane in (0..lane_count).map(|lane| lanes.get(lane)) {
            let at = |step: usize| lane.at(if reverse { lane.len - 1 - step } else { step });
            let mut running = self.init.clone();
            for step in 0..lane.len {
                if let Some(next) = step.checked_sub(exclusive.into()).map(|step| self.get(at(step))) {
                    running = Some(match running {
                        None => next,
                        Some(running) if reverse => self.combine(next, running)?,
                        Some(running) => self.combine(running, next)?,
                    });
                }
                let running = running.as_ref().expect("the graph was checked: an exclusive scan has an `init`");
                result.column.set(at(step), &narrow(running, self.element));
            }
        }
        Ok(result)
    }

    pub fn reduce_by_key(&self, keys: &Ref, values: &Ref, element: &Element) -> Result<Array, Fault> {
        let keys = equal_shapes(self.scope, &[keys.clone(), values.clone()])?.remove(0);
        let starts_run = |&i: &usize| i == 0 || keys.column.get(i - 1).compare_as_key(&keys.column.get(i)).is_ne();
        let offsets: Vec<_> = (0..keys.len()).filter(starts_run).chain([keys.len()]).collect();
        let runs = Lanes::Segments(offsets);
        Array::generate(element, runs.shape(), |position, _| {
            let run = runs.get(position);
            Ok(Item::Fields([keys.column.get(run.start), narrow(&self.total(run)?, self.element)].into()))
        })
    }

    /// Combines a lane that is not empty. Doing so by halves keeps the order, and keeps rounding errors small.
    fn total(&self, lane: Lane) -> Result<Item, Fault> {
        if lane.len == 1 {
            return Ok(self.get(lane.start));
        }
        let left = Lane { len: lane.len / 2, ..lane };
        let right = Lane { start: lane.at(left.len), len: lane.len - left.len, ..lane };
        self.combine(self.total(left)?, self.total(right)?)
    }

    fn get(&self, position: usize) -> Item {
        self.widen(self.over.column.get(position))
    }

    fn widen(&self, item: Item) -> Item {
        if self.is_sum { item.map(&|x| if x.ty.is_float() { x.cast(Scalar::F64) } else { x }) } else { item }
    }

    fn combine(&self, a: Item, b: Item) -> Result<Item, Fault> {
        if self.is_sum { operations::binary(BinaryOp::Add, &a, &b) } else { self.scope.call(self.f, [a, b], &[]) }
    }
}

/// Undoes [`Combiner::widen`].
fn narrow(item: &Item, element: &Element) -> Item {
    match (item, element) {
        (Item::Number(number), Element::Scalar(ty)) => number.cast(*ty).into(),
        (Item::Fields(fields), _) => {
            Item::Fields(fields.iter().zip(fields_of(element)).map(|(field, ty)| narrow(field, ty)).collect())
        }
        _ => item.clone(),
    }
}
