//! The range of an input's values, which the runtime finds when it binds the input.

use gc_ir::{ArrayId, Prepared, Scalar, Size, SizeId};

use crate::Lowering;

impl Lowering<'_> {
    /// The least and the greatest element of an input's leaf of integers or `bool`s, as [`Prepared::Bounds`] has them.
    pub fn bounds_of(&mut self, leaf: ArrayId) -> [SizeId; 2] {
        let known = self.graph.symbols.prepared.iter().find_map(|prepared| match *prepared {
            Prepared::Bounds { of, least, most } if of == leaf => Some([least, most]),
            _ => None,
        });
        let bounds = known.unwrap_or_else(|| {
            let name = self.array(leaf).name.clone();
            let [least, most] = ["min", "max"].map(|bound| self.given(format!("{bound}({name})"), Scalar::I64, &[]));
            self.graph.symbols.prepared.push(Prepared::Bounds { of: leaf, least, most });
            [least, most]
        });
        bounds.map(|bound| self.sizes().intern(Size::Scalar(bound)))
    }
}
