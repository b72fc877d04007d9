//! Adds nodes, arrays and faults to the core graph. The translation of every node is written with these methods.

use gc_frontend::checked::Element;
use gc_ir::{
    Array, ArrayId, Builder, Fault, FaultId, FaultPart, Function, Kind, Node, NodeId, Op, Scalar, Size, SizeId, Sizes,
    Var,
};

use crate::code::Coder;
use crate::{Lowering, Value};

/// A piece of a fault's message.
pub fn text(text: impl Into<String>) -> FaultPart {
    FaultPart::Text(text.into())
}

/// The place in a fault's message for an integer of this type.
pub fn number(ty: Scalar) -> FaultPart {
    if ty == Scalar::U64 { FaultPart::Unsigned } else { FaultPart::Signed }
}

impl<'a> Lowering<'a> {
    pub fn sizes(&mut self) -> &mut Sizes {
        &mut self.graph.symbols.sizes
    }

    pub fn array(&self, array: ArrayId) -> &Array {
        &self.graph.symbols.arrays[array]
    }

    pub fn types(&self, arrays: &[ArrayId]) -> Vec<Scalar> {
        arrays.iter().map(|&array| self.array(array).ty).collect()
    }

    /// The names of the current node's leaves.
    pub fn names(&self, element: &Element) -> Vec<String> {
        element.leaf_paths().iter().map(|path| format!("{}{path}", self.name)).collect()
    }

    /// The name of an array that is only a step towards the current node's value, such as `groups.slots`.
    pub fn temporary_name(&self, part: &str) -> String {
        format!("{}.{part}", self.name)
    }

    /// The names of such an array's leaves.
    pub fn temporary_names(&self, part: &str, element: &Element) -> Vec<String> {
        element.leaf_paths().iter().map(|path| self.temporary_name(part) + path).collect()
    }

    /// A fault that names the current node.
    pub fn fault(&mut self, message: impl IntoIterator<Item = FaultPart>) -> FaultId {
        let prefix = text(format!("{}: ", self.fault_prefix));
        self.graph.symbols.add_fault(Fault([prefix].into_iter().chain(message).collect()))
    }

    /// Builds a node's `element`: a function of the indices of a shape.
    pub fn element(&mut self, shape: &[SizeId], body: impl FnOnce(&mut Coder<'_, 'a>) -> Vec<Var>) -> Function {
        Coder::new(self, Builder::over(shape), shape).finish(body)
    }

    /// Builds a function of plain parameters, such as a combiner.
    pub fn function(&mut self, parameters: &[Scalar], body: impl FnOnce(&mut Coder<'_, 'a>) -> Vec<Var>) -> Function {
        Coder::new(self, Builder::new(parameters), &[]).finish(body)
    }

    /// A node with no results so far, in no region.
    pub fn create(&mut self, shape: &[SizeId], element: Function, kind: Kind) -> NodeId {
        let name = self.name.to_owned();
        self.graph.nodes.push(Node { name, shape: shape.to_vec(), element, results: Vec::new(), kind });
        NodeId(self.graph.nodes.len() as u32 - 1)
    }

    /// A node with no results so far, at the end of the open region.
    pub fn append(&mut self, shape: &[SizeId], element: Function, kind: Kind) -> NodeId {
        let node = self.create(shape, element, kind);
        self.graph.body.push(node);
        node
    }

    /// An array that the runtime fills.
    pub fn given(&mut self, name: String, ty: Scalar, shape: &[SizeId]) -> ArrayId {
        self.assume_shape(shape);
        self.graph.symbols.add_array(Array { name, ty, shape: shape.to_vec(), node: None })
    }

    pub fn add_result(&mut self, node: NodeId, name: String, ty: Scalar, shape: &[SizeId]) -> ArrayId {
        let array = self.graph.symbols.add_array(Array { name, ty, shape: shape.to_vec(), node: Some(node) });
        self.graph.nodes[node].results.push(array);
        array
    }

    pub fn add_results(&mut self, node: NodeId, names: Vec<String>, types: &[Scalar], shape: &[SizeId]) -> Value {
        self.assume_shape(shape);
        let leaves = itertools::zip_eq(names, types).map(|(name, &ty)| self.add_result(node, name, ty, shape));
        let leaves = leaves.collect();
        self.learn(node);
        Value { leaves, shape: shape.to_vec() }
    }

    /// Adds a `Generate` whose leaves are what `body` gives at each index.
    pub fn generate(
        &mut self,
        names: Vec<String>,
        shape: &[SizeId],
        body: impl FnOnce(&mut Coder<'_, 'a>) -> Vec<Var>,
    ) -> Value {
        let element = self.element(shape, body);
        self.generate_from(names, shape, element)
    }

    /// As `generate`. A leaf that would only copy an array is not made, and that array takes its place.
    pub fn generate_from(&mut self, names: Vec<String>, shape: &[SizeId], element: Function) -> Value {
        self.assume_shape(shape);
        let original = |&result: &Var| match *element.definition(result)? {
            Op::Current(array) => Some(array),
            Op::Read(array, ref indices) => indices.is_empty().then_some(array),
            _ => None,
        };
        let originals =
            element.results().iter().map(|result| original(result).filter(|&a| self.array(a).shape == shape));
        let originals: Vec<_> = originals.collect();
        let is_new: Vec<_> = originals.iter().map(Option::is_none).collect();
        let node = is_new.contains(&true).then(|| self.append(shape, element.with_results(&is_new), Kind::Generate));
        let leaves = itertools::izip!(originals, names, element.result_types()).map(|(original, name, ty)| {
            original.unwrap_or_else(|| self.add_result(node.expect("a new leaf has a node"), name, ty, shape))
        });
        let leaves = leaves.collect();
        node.into_iter().for_each(|node| self.learn(node));
        Value { leaves, shape: shape.to_vec() }
    }

    /// Adds a `Filter`. `body` gives whether to keep the element, then its leaves.
    pub fn compact(
        &mut self,
        names: Vec<String>,
        shape: &[SizeId],
        body: impl FnOnce(&mut Coder<'_, 'a>) -> Vec<Var>,
    ) -> Value {
        let element = self.element(shape, body);
        let types = element.result_types();
        let node = Some(NodeId(self.graph.nodes.len() as u32));
        let count = Array { name: self.temporary_name("count"), ty: Scalar::I64, shape: Vec::new(), node };
        let count = self.graph.symbols.add_array(count);
        let node = self.append(shape, element, Kind::Filter { count });
        let extent = self.sizes().intern(Size::Scalar(count));
        self.add_results(node, names, &types[1..], &[extent])
    }

    /// Adds a `Scan` of the elements that `body` gives.
    pub fn running(
        &mut self,
        names: Vec<String>,
        shape: &[SizeId],
        scan: gc_ir::Scan,
        body: impl FnOnce(&mut Coder<'_, 'a>) -> Vec<Var>,
    ) -> Value {
        let (element, types) = (self.element(shape, body), scan.combiner.types());
        let node = self.append(shape, element, Kind::Scan(scan));
        self.add_results(node, names, &types, shape)
    }
}
