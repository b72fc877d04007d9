//! A graph that can gain from what may or may not be so is lowered twice: once in the hope of it, and once without. The
//! hopes are a matrix with a layout, a join without repeated keys, and a scan with many lines. Each variant is the whole
//! graph, so that nothing is stored only to leave a branch.

use gc_ir::{FaultId, Kind, Matrix, Operator, Output, Prepared, Scan, Size, SizeId, Sizes};
use itertools::Itertools;

use super::code::side_leaves;
use super::{Lowering, Value};
use crate::checked::Element;
use crate::regions::RegionId;

/// A few threads scan each line. That leaves most of a device idle if the lines are fewer than this, and longer.
const MANY_LINES: i64 = 1024;
const SHORT_LINE: i64 = 4096;
/// Those threads exchange whole values through shared memory.
const MOST_SCANNED_LEAVES: usize = 8;

impl Lowering<'_> {
    pub fn outputs(&mut self) -> Vec<Output> {
        let hopeful = self.variant(true);
        let condition = self.hopes_hold();
        let outputs = if self.constant_of(condition) == Some(1) {
            self.graph.body.extend(hopeful.0);
            hopeful.1
        } else {
            let plain = self.variant(false);
            self.either(condition, [hopeful, plain], |array| array.name.clone())
        };
        outputs
            .into_iter()
            .zip(&self.source.outputs)
            .map(|(value, output)| self.output(value, &output.source.element))
            .collect()
    }

    /// Whether all is as the nodes so far have hoped.
    fn hopes_hold(&mut self) -> SizeId {
        let (symbols, mut hopes) = (&mut self.graph.symbols, Vec::new());
        for prepared in &symbols.prepared {
            // A flag is 1 if it is set, and an allowance until it has grown.
            let hope = match *prepared {
                Prepared::Matrix(Matrix { is_ready: flag, .. }) => flag,
                Prepared::Allowance { factor, fault } if self.hopes.contains(&symbols.faults[fault.0 as usize]) => {
                    factor
                }
                _ => continue,
            };
            hopes.push(symbols.sizes.intern(Size::Scalar(hope)));
        }
        let scans = self.graph.nodes.iter().filter_map(|node| match node.kind {
            Kind::Scan(Scan { axis: Some(axis), .. }) => Some((&node.shape, axis)),
            _ => None,
        });
        let sizes = &mut symbols.sizes;
        let product = sizes.product(&hopes);
        scans.unique().fold(sizes.apply_constant(Operator::Equal, product, 1), |all, (shape, axis)| {
            let pays = has_many_lines(sizes, shape, axis);
            if sizes.as_constant(all) == Some(1) { pays } else { sizes.apply(Operator::And, all, pays) }
        })
    }

    /// Whether to scan each line of an array by itself. The inputs must tell whether that pays.
    pub fn hopes_for_many_lines(&mut self, array: &Value, axis: usize) -> bool {
        let shape = self.shape_of(array);
        let symbols = &mut self.graph.symbols;
        let is_given = |source| matches!(source, Size::Scalar(scalar) if symbols.is_scalar_input(scalar));
        let is_known = symbols.sizes.sources(shape.clone()).into_iter().all(is_given);
        self.is_hopeful && is_known && array.leaves.len() <= MOST_SCANNED_LEAVES && {
            let pays = has_many_lines(&mut symbols.sizes, &shape, axis);
            symbols.sizes.as_constant(pays) != Some(0)
        }
    }

    /// The fault with which the hopeful variant gives up, and the run starts again with the other.
    pub fn hope(&mut self, disappointment: &str) -> FaultId {
        let (_, fault) = self.allowance(disappointment);
        self.hopes.insert(self.graph.symbols.faults[fault.0 as usize].clone());
        fault
    }

    /// The side leaves of table values that are 0 throughout are never stored.
    fn output(&mut self, Value { shape, mut leaves }: Value, element: &Element) -> Output {
        for side in side_leaves(element) {
            if self.known(leaves[side]).constant() == Some(0) {
                let gc_ir::Array { name, ty, .. } = self.array(leaves[side]).clone();
                leaves[side] = self.given(name, ty, &[]);
            }
        }
        Output { shape, leaves }
    }

    fn variant(&mut self, is_hopeful: bool) -> (Vec<gc_ir::NodeId>, Vec<Value>) {
        self.is_hopeful = is_hopeful;
        self.within(|lowering| {
            lowering.show_inputs();
            lowering.region(RegionId::TOP);
            let stored = |source| {
                let mut value = lowering.value(source);
                value.leaves.truncate(source.element.leaves().len());
                value
            };
            lowering.source.outputs.iter().map(|output| &output.source).map(stored).collect()
        })
    }
}

/// Or short ones, but not empty ones: there could be any number of those.
fn has_many_lines(sizes: &mut Sizes, shape: &[SizeId], axis: usize) -> SizeId {
    let lines = sizes.product(&[&shape[..axis], &shape[axis + 1..]].concat());
    let [zero, few] = [0, MANY_LINES - 1].map(|count| sizes.constant(count));
    let are_many = sizes.apply(Operator::Less, few, lines);
    let are_short = sizes.apply_constant(Operator::Less, shape[axis], SHORT_LINE + 1);
    let (pays, have_elements) =
        (sizes.apply(Operator::Or, are_many, are_short), sizes.apply(Operator::Less, zero, shape[axis]));
    sizes.apply(Operator::And, pays, have_elements)
}
