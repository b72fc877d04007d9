//! Writes the plan's preparations: the work that the runtime does once when it binds the inputs. Only those that some
//! kernel or step has used are listed.

use gc_ir::{ArrayId, Matrix, Prepared, Size, SizeId, Step};
use gc_plan::{DictionaryPlace, Expr, LeafId, MatrixLayout, Preparation, TextLayout};

use super::Host;

impl<'a> Host<'a> {
    pub fn preparations(&self) -> Vec<Preparation> {
        let preparation = |prepared: &Prepared| match prepared {
            Prepared::Length { of, len } => {
                Some(Preparation::Length { of: self.leaf(*of), len: self.register(Size::Scalar(*len)) })
            }
            Prepared::Bounds { of, least, most } => (self.is_used(*least) || self.is_used(*most)).then(|| {
                let [least, most] = [*least, *most].map(|bound| self.register(Size::Scalar(bound)));
                Preparation::Bounds { of: self.leaf(*of), least, most }
            }),
            Prepared::Capacity(capacity) => {
                Some(Preparation::Capacity { factor: self.register(Size::Scalar(capacity.factor)) })
            }
            Prepared::Keep { inputs, arrays, is_kept } => self.is_used(*is_kept).then(|| {
                let buffers =
                    arrays.iter().filter_map(|&(to, from)| self.buffer_if_used(to).zip(self.buffer_if_used(from)));
                let is_kept = self.register(Size::Scalar(*is_kept));
                Preparation::Keep { inputs: inputs.clone(), buffers: buffers.collect(), is_kept }
            }),
            Prepared::Matrix(matrix) => Some(Preparation::Matrix(Box::new(self.layout(matrix)))),
        };
        self.symbols.prepared.iter().filter_map(preparation).chain(self.packing_preparations()).collect()
    }

    pub fn text(&self) -> TextLayout {
        let text = &self.symbols.text;
        let register = |scalar| self.register(Size::Scalar(scalar));
        let place = |(&leaf, dictionary): (&ArrayId, &gc_ir::Dictionary)| DictionaryPlace {
            of: self.leaf(leaf),
            first: register(dictionary.first),
            len: register(dictionary.len),
            is_distinct: self.is_used(dictionary.is_distinct).then(|| register(dictionary.is_distinct)),
        };
        let with_len = |array: ArrayId| {
            (self.buffer(array), self.register(self.symbols.sizes[self.symbols.arrays[array].shape[0]]))
        };
        TextLayout {
            literals: text.literals.iter().cloned().collect(),
            dictionaries: text.dictionaries.iter().map(place).collect(),
            buffers: text
                .arrays
                .filter(|arrays| arrays.iter().any(|&array| self.is_used(array)))
                .map(|arrays| arrays.map(with_len)),
            heap: *self.heap.borrow(),
        }
    }

    /// The prepared matrix whose rows these offsets cut.
    pub fn matrix(&self, offsets: ArrayId) -> Option<&'a Matrix> {
        self.symbols.matrices().find(|matrix| matrix.offsets() == offsets)
    }

    pub(super) fn leaf(&self, array: ArrayId) -> LeafId {
        let position = self.symbols.inputs.iter().flatten().position(|&leaf| leaf == array);
        LeafId(position.expect("only inputs are prepared") as u32)
    }

    fn layout(&self, matrix: &Matrix) -> MatrixLayout {
        MatrixLayout {
            name: matrix.name.clone(),
            source: matrix.source.map(|array| self.leaf(array)),
            cols: self.whole_size(matrix.cols),
            transposed: matrix.transposed,
            is_in_loop: self.is_used_in_loop(matrix.offsets(), &self.schedule.steps, false),
            is_ready: self.register(Size::Scalar(matrix.is_ready)),
            rows: matrix.arrays.map(|array| self.buffer_if_used(array)),
            cocktail: self.cocktails.borrow().get(&matrix.offsets()).cloned(),
        }
    }

    /// The array whose memory serves for this one. A prepared matrix that is wanted in plain CSR uses the input's own
    /// arrays.
    pub fn stand_in(&self, array: ArrayId) -> ArrayId {
        let source = |matrix: &Matrix| Some(matrix.source[matrix.arrays.iter().position(|&own| own == array)?]);
        let source = self.symbols.matrices().filter(|matrix| !matrix.transposed).find_map(source);
        source.filter(|&source| self.symbols.arrays[source].ty == self.symbols.arrays[array].ty).unwrap_or(array)
    }

    /// A size as one expression, which needs no earlier step to compute its parts.
    fn whole_size(&self, size: SizeId) -> Expr {
        match self.symbols.sizes[size] {
            Size::Apply(operator, a, b) => self.whole_size(a).apply(operator, self.whole_size(b)),
            _ => self.operand(size),
        }
    }

    fn is_used_in_loop(&self, array: ArrayId, steps: &[Step], is_in_loop: bool) -> bool {
        steps.iter().any(|step| {
            let is_in_loop = is_in_loop || matches!(step, Step::Loop { .. });
            is_in_loop && step.uses(&self.schedule.kernels).contains(&array)
                || step.branches().into_iter().any(|steps| self.is_used_in_loop(array, steps, is_in_loop))
        })
    }
}
