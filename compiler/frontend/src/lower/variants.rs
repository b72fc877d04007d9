//! A graph that can gain from what the runtime may or may not prepare is lowered twice: once in the hope of it, and
//! once without. Each variant is the whole graph, so that nothing is stored only to leave a branch.

use gc_ir::{Operator, Output, Size};

use super::code::side_leaves;
use super::placement::RegionId;
use super::{Lowering, Value};
use crate::checked::Element;

impl Lowering<'_> {
    pub fn outputs(&mut self) -> Vec<Output> {
        let hopeful = self.variant(true);
        let hopes: Vec<_> = self.graph.symbols.matrices().map(|matrix| matrix.is_ready).collect();
        let outputs = if hopes.is_empty() {
            self.graph.body.extend(hopeful.0);
            hopeful.1
        } else {
            let (plain, sizes) = (self.variant(false), self.sizes());
            let condition = hopes.into_iter().fold(sizes.constant(1), |all, hope| {
                let hope = sizes.intern(Size::Scalar(hope));
                sizes.apply(Operator::Mul, all, hope)
            });
            self.either(condition, [hopeful, plain], |array| array.name.clone())
        };
        outputs
            .into_iter()
            .zip(&self.source.outputs)
            .map(|(value, output)| self.output(value, &output.source.element))
            .collect()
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
