//! `Fold` and `Scan`, of whole arrays and along axes, and the combiners of all the nodes that have one.

use gc_frontend::checked::{Along, Bare, BinaryOp, Builtin, Closure, Element, Init, Ref};
use gc_ir::{Combiner, Compare, Function, Kind, Scalar, Scan, Start, Var};

use crate::analysis::ranges::{ValueRange, either};
use crate::code::Coder;
use crate::emit::text;
use crate::{Lowering, Value};

pub const NOTHING_TO_FOLD: &str = "there is nothing to fold, and no `init`";

impl Lowering<'_> {
    /// The combiner of `f`, for operands that may have any value.
    pub fn combiner(&mut self, f: &Closure, commutative: bool) -> Combiner {
        self.combiner_of(f, commutative, f.gives().leaves().into_iter().map(ValueRange::any).collect()).0
    }

    /// The combiner of `f`, for the elements of an array and an `init`, and the ranges of its results.
    pub fn combiner_over(
        &mut self,
        f: &Closure,
        commutative: bool,
        array: &Value,
        init: Option<&Function>,
    ) -> (Combiner, Vec<ValueRange>) {
        let elements = self.known_of_all(&array.leaves);
        let known = init.map(|init| either(&elements, &self.known_results(init)));
        self.combiner_of(f, commutative, known.unwrap_or(elements))
    }

    pub fn combiner_of(
        &mut self,
        f: &Closure,
        commutative: bool,
        known: Vec<ValueRange>,
    ) -> (Combiner, Vec<ValueRange>) {
        let (ty, is_extreme) = (f.gives(), matches!(f.bare, Some(Bare::Builtin(Builtin::Min | Builtin::Max))));
        // Only code for table values gains from what is known.
        let known = if ty.has_table_values() { known } else { ty.leaves().into_iter().map(ValueRange::any).collect() };
        self.combining(&ty.leaves(), known, commutative || is_extreme, |coder, a, b| coder.call(f, vec![a, b], &[]))
    }

    /// The combiner that `body` computes, for elements in the `known` ranges. Its own results are operands too, so the
    /// ranges are widened until they cover those, and are then returned.
    pub fn combining(
        &mut self,
        types: &[Scalar],
        known: Vec<ValueRange>,
        commutative: bool,
        body: impl Fn(&mut Coder, Vec<Var>, Vec<Var>) -> Vec<Var>,
    ) -> (Combiner, Vec<ValueRange>) {
        let mut known = either(&known, &vec![ValueRange::ZERO; types.len()]);
        loop {
            let mut results = Vec::new();
            let function = self.function(&types.repeat(2), |coder| {
                let mut left = coder.assume(&known.repeat(2));
                let right = left.split_off(types.len());
                let combined = body(coder, left, right);
                results.extend(combined.iter().map(|&leaf| coder.known(leaf)));
                combined
            });
            let weaker = itertools::izip!(types, &known, results);
            let weaker = weaker
                .map(|(&ty, &before, after)| if before.or(after) == before { before } else { ValueRange::any(ty) });
            let weaker: Vec<_> = weaker.collect();
            if weaker == known {
                return (Combiner::new(function, commutative), known);
            }
            known = weaker;
        }
    }

    pub fn init(&mut self, init: &Init) -> Function {
        self.function(&[], |coder| coder.evaluate(&init.value))
    }

    /// `if_empty` is the fault of folding nothing without an `init`.
    pub fn start(&mut self, init: Option<&Init>, if_empty: &str) -> Start {
        match init {
            Some(init) => Start::Init(self.init(init)),
            None => Start::NonEmpty(self.fault([text(if_empty)])),
        }
    }

    /// What a `Fold` is over and along. Several axes are moved to the end and made one.
    pub fn with_one_axis(&mut self, over: &Ref, along: Option<Along>) -> (Value, Option<Along>) {
        let Some(Along::Axes(mut axes)) = along else { return (self.value(over), along) };
        let names = |lowering: &Self, part| lowering.temporary_names(part, &over.element);
        let mut array = self.value(over);
        // If the axes lie apart, the last adjacent ones are merged first, so that a position needs no division for
        // them.
        if let Some(&[first, .., last]) = axes.chunk_by(|a, b| a + 1 == *b).skip(1).last() {
            let mut shape = self.shape_of(&array);
            let merged = self.sizes().product(&shape[first..=last]);
            shape.splice(first..=last, [merged]);
            array = self.reshaped(names(self, "merged"), &array, &shape);
            axes.retain(|&axis| axis <= first);
        }
        let kept: Vec<_> = (0..array.shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let moved = self.transposed(names(self, "moved"), &array, &[&kept[..], &axes].concat());
        let mut shape = self.shape_of(&moved);
        let folded = shape.split_off(kept.len());
        self.require_countable(&folded);
        shape.push(self.sizes().product(&folded));
        (self.reshaped(names(self, "lines"), &moved, &shape), Some(Along::Axis(kept.len())))
    }

    pub fn fold(
        &mut self,
        array: Value,
        along: Option<&Along>,
        f: &Closure,
        init: Option<&Init>,
        commutative: bool,
    ) -> Value {
        if let (Some(Along::Segments(offsets)), 2..) = (along, array.shape.len()) {
            let (shape, segments, start) =
                (self.shape_of(&array), self.segments(offsets), self.start(init, NOTHING_TO_FOLD));
            let offsets = self.checked_offsets(segments, shape[0]);
            return self.fold_segment_rows(&shape, &|coder, indices| coder.read(&array, indices), &offsets, f, &start);
        }
        if let (Some(Bare::Operator(BinaryOp::Add)), Some(init), true) = (&f.bare, init, f.gives().has_table_values()) {
            return self.sum(&array, along, f, init);
        }
        let init = init.map(|init| self.init(init));
        let (combiner, known) = self.combiner_over(f, commutative, &array, init.as_ref());
        let start = match init {
            Some(init) => Start::Init(init),
            None => Start::NonEmpty(self.fault([text(NOTHING_TO_FOLD)])),
        };
        let folded = self.fold_along(self.names(f.gives()), &array, along, combiner, start);
        self.set_known(&folded.leaves, &known);
        folded
    }

    pub fn fold_along(
        &mut self,
        names: Vec<String>,
        array: &Value,
        along: Option<&Along>,
        combiner: Combiner,
        start: Start,
    ) -> Value {
        let axis = match along {
            Some(Along::Segments(offsets)) => return self.fold_segments(names, array, offsets, combiner, start),
            Some(&Along::Axis(axis)) if array.shape.len() > 1 => Some(axis),
            _ => None,
        };
        self.folded(names, array, axis, combiner, start)
    }

    pub fn folded(
        &mut self,
        names: Vec<String>,
        array: &Value,
        axis: Option<usize>,
        combiner: Combiner,
        start: Start,
    ) -> Value {
        let (shape, types) = (self.shape_of(array), combiner.types());
        let rest = axis.map_or(Vec::new(), |axis| [&shape[..axis], &shape[axis + 1..]].concat());
        // Without an axis of extent 0, a shape may have far more elements.
        self.require_countable(&rest);
        let element = self.element(&shape, |coder| coder.current(array));
        let node = self.append(&shape, element, Kind::Fold { axis, segments: None, combiner, start });
        self.add_results(node, names, &types, &rest)
    }

    pub fn scan(&mut self, over: &Ref, along: &Along, scan: Scan) -> Value {
        let (array, names) = (self.value(over), self.names(&over.element));
        match *along {
            Along::Segments(ref offsets) => self.as_rows(over, 0, |lowering, names, rows| {
                lowering.scan_segments(names, &over.element, rows, offsets, scan)
            }),
            Along::Axes(_) => unreachable!("a scan has one axis"),
            Along::Axis(_) if over.rank == 1 => {
                self.running(names, &self.shape_of(&array), scan, |coder| coder.current(&array))
            }
            Along::Axis(axis) => {
                let (by_lines, along) =
                    (self.goes_by_lines(&array, axis, scan.reverse), Scan { axis: Some(axis), ..scan.clone() });
                self.decide(
                    by_lines,
                    |this| this.running(names, &this.shape_of(&array), along, |coder| coder.current(&array)),
                    |this| {
                        this.as_rows(over, axis, |this, names, rows| this.scan_rows(names, &over.element, rows, scan))
                    },
                )
            }
        }
    }

    /// Scans an array with one axis moved to the end, and moves that back.
    fn as_rows(
        &mut self,
        over: &Ref,
        axis: usize,
        scan: impl FnOnce(&mut Self, Vec<String>, &Value) -> Value,
    ) -> Value {
        let (array, names) = (self.value(over), self.names(&over.element));
        if axis == over.rank - 1 {
            return scan(self, names, &array);
        }
        let mut axes: Vec<_> = (0..over.rank).collect();
        axes.swap(axis, over.rank - 1);
        let rows = self.transposed(self.temporary_names("rows", &over.element), &array, &axes);
        let scanned = scan(self, self.temporary_names("scanned", &over.element), &rows);
        self.transposed(names, &scanned, &axes)
    }

    /// Scans every row, as one scan of the whole array that starts anew at each row.
    fn scan_rows(&mut self, names: Vec<String>, element: &Element, array: &Value, scan: Scan) -> Value {
        let (axis, reverse) = (array.shape.len() - 1, scan.reverse);
        let length = self.canonical(array.shape[axis]);
        self.segmented_scan(names, element, array, scan, |coder: &mut Coder| {
            let index = coder.indices()[axis];
            if reverse {
                let (next, length) = (coder.offset(index, 1), coder.size(length));
                coder.ir.compare(Compare::Equal, next, length)
            } else {
                coder.compare_with(Compare::Equal, index, 0)
            }
        })
    }
}
