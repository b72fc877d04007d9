//! `Fold` and `Scan`, of whole arrays and along axes.

use gc_ir::{Combiner, Compare, Function, Kind, Scan, Start};

use super::code::Coder;
use super::emit::text;
use super::{Lowering, Value};
use crate::checked::{Along, Bare, Builtin, Closure, Element, Init, Ref};

impl Lowering<'_> {
    pub fn combiner(&mut self, f: &Closure, commutative: bool) -> Combiner {
        let types = f.code.body.ty.leaves();
        let function = self.function(&types.repeat(2), |coder| {
            let mut left = coder.ir.parameters();
            let right = left.split_off(types.len());
            coder.call(f, vec![left, right], &[])
        });
        Combiner::new(function, commutative || matches!(f.bare, Some(Bare::Builtin(Builtin::Min | Builtin::Max))))
    }

    pub fn init(&mut self, init: &Init) -> Function {
        self.function(&[], |coder| coder.evaluate(&init.value))
    }

    pub fn fold(
        &mut self,
        over: &Ref,
        along: Option<&Along>,
        f: &Closure,
        init: Option<&Init>,
        commutative: bool,
    ) -> Value {
        let combiner = self.combiner(f, commutative);
        let start = match init {
            Some(init) => Start::Init(self.init(init)),
            None => Start::NonEmpty(self.fault([text("there is nothing to fold, and no `init`")])),
        };
        let axis = match along {
            Some(Along::Segments(offsets)) => return self.fold_segments(over, offsets, combiner, start),
            Some(&Along::Axis(axis)) if over.rank > 1 => Some(axis),
            _ => None,
        };
        self.folded(self.names(&over.element), &self.value(over), axis, combiner, start)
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
            Along::Segments(ref offsets) => self.scan_segments(over, offsets, scan),
            Along::Axis(_) if over.rank == 1 => {
                self.running(names, &self.shape_of(&array), scan, |coder| coder.current(&array))
            }
            Along::Axis(axis) if axis == over.rank - 1 => self.scan_rows(names, &over.element, &array, scan),
            Along::Axis(axis) => {
                let mut axes: Vec<_> = (0..over.rank).collect();
                axes.swap(axis, over.rank - 1);
                let rows = self.transposed(self.parts("rows", &over.element), &array, &axes);
                let scanned = self.scan_rows(self.parts("scanned", &over.element), &over.element, &rows, scan);
                self.transposed(names, &scanned, &axes)
            }
        }
    }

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
