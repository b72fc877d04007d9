//! A graph that can gain from what may or may not be so is lowered twice: once in the hope of it, and once without. The
//! hopes are a matrix with a layout, a join without repeated keys, and a scan with many lines. Each variant is the whole
//! graph, so that nothing is stored only to leave a branch.

use gc_frontend::checked::Element;
use gc_frontend::regions::RegionId;
use gc_ir::{FaultId, Matrix, Operator, Output, Prepared, Size, SizeId};

use crate::code::side_leaves;
use crate::{Lowering, Value};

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
        let product = symbols.sizes.product(&[hopes, self.assumptions.clone()].concat());
        let condition = symbols.sizes.apply_constant(Operator::Equal, product, 1);
        self.and_lines_pay(condition)
    }

    /// Whether these sizes are known when the plan picks a variant.
    pub fn depends_only_on_inputs(&self, sizes: &[SizeId]) -> bool {
        let symbols = &self.graph.symbols;
        let is_given = |source| matches!(source, Size::Scalar(scalar) if symbols.is_scalar_input(scalar));
        symbols.sizes.sources(sizes.iter().copied()).into_iter().all(is_given)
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
            lowering.count_characters();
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
