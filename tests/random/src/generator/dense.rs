//! Dense graphs: arithmetic on indices over several axes, which is what the host's range checks and the register tiles
//! work on.

use gc_plan::Element;
use itertools::Itertools;

use super::arrays::MODEST;
use super::types::{self, I64};
use super::{Array, Generator, Shape, Step};

#[rustfmt::skip]
pub const SHAPES: [Shape; 14] = [
    (&["h", "w"], 1), (&["h", "w"], 1), (&["h", "w"], 1), (&["w", "h"], 1), (&["n"], 1), (&["h", "m"], 1),
    (&["h", "16"], 1), (&["24", "40"], 1), (&["n", "3"], 3), (&["h", "w", "3"], 3), (&["k", "h", "w"], 5),
    (&["h", "4", "w"], 4), (&["2", "h", "w", "2"], 4), (&["k", "m", "h", "8"], 5),
];

pub const STEPS: [(Step, usize); 21] = [
    (Generator::rearrange, 8),
    (Generator::flatten, 3),
    (Generator::contract, 6),
    (Generator::stencil, 4),
    (Generator::use_line_totals, 3),
    (Generator::walk_lines, 3),
    (Generator::scatter_rows, 1),
    (Generator::transpose, 2),
    (Generator::reshape, 2),
    (Generator::slice, 2),
    (Generator::concat, 2),
    (Generator::map, 2),
    (Generator::zip, 1),
    (Generator::fold, 3),
    (Generator::scan, 1),
    (Generator::branch, 1),
    (Generator::repeat, 1),
    (Generator::iterate_stencils, 2),
    (Generator::iterate_rows, 2),
    (Generator::multiply, 2),
    (Generator::sort, 1),
];

/// The axes that a contraction folds.
const FOLDED: [&[&str]; 9] = [&["k"], &["k"], &["m"], &["m"], &["3"], &["20"], &["3", "3"], &["m", "2"], &["m", "k"]];

/// The extent of an index `J`, and a function of it that stays within an axis of the extent `E`. `K` is any index.
#[rustfmt::skip]
const WALKS: [(&str, &str); 16] = [
    ("E", "J"), ("E", "E - 1 - J"), ("E", "J / 3 * 3"), ("E", "J & -4"),
    ("E", "(J + 1) % E"), ("E", "(J + K) % E"), ("E", "min(J + 2, E - 1)"), ("E", "max(J - 1, 0)"), ("E", "J >> 1"),
    ("E / 2", "2 * J"), ("E / 2", "2 * J + 1"), ("E / 2", "J + E / 2"), ("max(E - 2, 0)", "J + 2"),
    ("max(E - 2, 0)", "J + K % 3"), ("E * 2", "J / 2"), ("E * 2", "J % E"),
];

/// These may leave the axis.
#[rustfmt::skip]
const INDICES: [&str; 24] = [
    "J", "J + 1", "J - 1", "J - 4", "J + k", "2 * J", "2 * J + K", "J + K", "J - K", "E - J", "J * K", "J / 4",
    "J / (k + 1)", "J % 6", "J & 7", "J ^ 1", "(J - 5) / 2", "(J - 5) % 4", "(J - 5) >> 2", "(J << 2) - 3",
    "(J * 3) as i8 as i64", "(J as u32 - 1) as i64", "J + #L", "$L",
];

const BORDERS: [&str; 4] = ["clamp(I, 0, E - 1)", "mod_floor(I, E)", "abs(I) % E", "min(abs(I), E - 1)"];

#[rustfmt::skip]
const CONDITIONS: [&str; 10] = [
    "J > 0", "J + 1 < E", "J == E - 1", "J != 4", "J >= E / 2", "J <= K", "J + 2 == K", "J % 2 == 0", "J < k", "$B",
];

/// The name and the extent of each index that is in scope.
type Indices = [(String, String)];

fn indices(shape: &[String]) -> Vec<(String, String)> {
    shape.iter().enumerate().map(|(axis, extent)| (format!("j{axis}"), extent.clone())).collect()
}

fn with_extent(template: &str, extent: &str) -> String {
    if template == "E" { extent.into() } else { template.replace('E', &format!("({extent})")) }
}

impl Generator {
    pub(super) fn number(&mut self) -> Element {
        if self.random.bool() { self.float() } else { self.integer() }
    }

    /// A `Generate` that walks an array's axes in another order, or with other strides.
    fn rearrange(&mut self) -> Array {
        let source = self.operand(|_| true);
        let mut like = source.clone();
        for extent in &mut like.shape {
            let template = self.pick(&WALKS).0;
            if template != "E * 2" || like.growth <= 2 {
                like.growth *= if template == "E * 2" { 2 } else { 1 };
                *extent = with_extent(template, extent);
            }
        }
        if self.random.bool() {
            self.random.shuffle(&mut like.shape);
        }
        let (broadcast, element) = (self.operand_over(&like.shape[like.rank() / 2..]), self.usual_number());
        let depth = self.random.usize(..=2);
        let code = self.term(&element, &[broadcast, source.clone(), source], &indices(&like.shape), depth);
        self.generate_over(like.of(&element), &code)
    }

    /// A `Generate` that has one axis for two of an array's, and divides its index.
    fn flatten(&mut self) -> Array {
        let source = self.operand(|array| array.rank() > 1);
        let mut order = (0..source.rank()).collect_vec();
        self.random.shuffle(&mut order);
        let (merged, mut like) = (self.random.usize(..source.rank() - 1), source.clone());
        like.shape = order.iter().map(|&axis| source.shape[axis].clone()).collect();
        let inner = like.shape.remove(merged + 1);
        like.shape[merged] = format!("({}) * ({inner})", like.shape[merged]);
        let mut own = indices(&like.shape).into_iter().map(|(name, _)| name).collect_vec();
        own.splice(merged..=merged, ["/", "%"].map(|operator| format!("j{merged} {operator} ({inner})")));
        let at = order.into_iter().zip(own).sorted().map(|(_, index)| index).join(", ");
        self.generate_over(like, &format!("{}[{at}]", source.name))
    }

    /// Folds a `Generate` along one or two further axes, as a matrix product, a convolution or a nearest neighbour does.
    fn contract(&mut self) -> Array {
        let mut like = self.blank(|array| array.growth == 1);
        let folded = self.pick(&FOLDED).iter().map(|&extent| extent.to_owned()).collect_vec();
        let (left, right) = like.shape.split_at(like.rank() / 2);
        let right_folded = if self.one_in(4) { &folded[1..] } else { &folded };
        let operands =
            [[left, &folded].concat(), [right, right_folded].concat()].map(|shape| self.operand_over(&shape));

        let first = if self.one_in(4) { self.random.usize(..like.rank()) } else { like.rank() };
        like.shape.splice(first..first, folded.clone());
        let (element, operator) = (self.usual_number(), self.pick(&[" * ", " * ", " - "]));
        let factors = operands.map(|operand| {
            let depth = usize::from(self.one_in(4));
            self.term(&element, &[operand], &indices(&like.shape), depth)
        });
        let mut terms = self.generate_over(Array { growth: 2 * MODEST, ..like.of(&element) }, &factors.join(operator));
        for axis in (first..first + folded.len()).rev() {
            if self.one_in(5) {
                let (names, pair) = (indices(&terms.shape), Element::Tuple(vec![terms.element.clone(), I64]));
                let f = format!("|x; {}| (x, j{axis})", names.iter().map(|(name, _)| name).join(", "));
                terms = self.add(terms.of(&pair), format!(r#"Map(over: "{}", f: "{f}")"#, terms.name));
            }
            terms = self.totals(&terms, axis);
        }
        Array { growth: 1, ..terms }
    }

    /// Uses the fold of each line on that line, perhaps through a reshape, as a group norm does.
    fn use_line_totals(&mut self) -> Array {
        let over = self.operand(|array| array.rank() > 1);
        let axis = self.random.usize(..over.rank());
        let used = self.use_totals(&over, axis);
        if self.random.bool() {
            return used;
        }
        let rank = self.random.usize(1..=3);
        let reshaped = self.reshaped(&used, rank);
        let gains = self.partner(&reshaped);
        self.elementwise("Map", &[reshaped.clone(), gains], reshaped)
    }

    /// A fold or a scan whose function is not associative, so that a thread walks each line in order.
    fn walk_lines(&mut self) -> Array {
        let (over, element) = (self.operand(|array| array.rank() > 1), self.usual_number());
        let mut terms = self.mapped(&over, "($Y % 8) as @T", &element, &element);
        let (axis, field) = self.axis(&terms);
        let fields = format!(r#"over: "{}", f: "|a, b| b + 9 - a / 2", init: "1"{field}"#, terms.name);
        if self.one_in(3) {
            terms.shape.remove(axis);
            return self.add(terms, format!("Fold({fields})"));
        }
        let (exclusive, reverse) = (self.one_in(3), self.one_in(3));
        self.add(terms, format!("Scan({fields}, exclusive: {exclusive}, reverse: {reverse})"))
    }

    fn scatter_rows(&mut self) -> Array {
        let (over, element) = (self.operand(|array| array.rank() == 2), self.number());
        let into = self.partner(&over);
        let [over, into] = [over, into].map(|array| self.mapped(&array, "($Y % 8) as @T", &element, &element));
        let row = with_extent(self.pick(&["j0 / 3", "E - 1 - j0", "j0 * 7 % E"]), &over.shape[0]);
        let fields = format!(r#"at: "|_; j0, j1| ({row}, j1)", f: "{}""#, self.pick(&["+", "+", "max"]));
        self.add(into.clone(), format!(r#"Scatter(over: "{}", into: "{}", {fields})"#, over.name, into.name))
    }

    /// A `Generate` of one read, whose indices nothing keeps in range.
    pub(super) fn stray(&mut self) -> Array {
        let source = self.operand(|_| true);
        let (indices, astray) = (indices(&source.shape), self.random.usize(..source.rank()));
        let mut at = indices.iter().map(|(name, _)| name.clone()).collect_vec();
        let template = self.pick(&INDICES);
        at[astray] = self.on_indices(template, &indices[astray], &indices);
        self.generate_over(source.clone(), &format!("{}[{}]", source.name, at.join(", ")))
    }

    /// An array that has these axes, in any order.
    fn operand_over(&mut self, shape: &[String]) -> Array {
        let mut like = Array { shape: shape.into(), growth: MODEST, ..Array::scalar(&I64) };
        self.random.shuffle(&mut like.shape);
        self.partner(&like)
    }

    pub(super) fn usual_number(&mut self) -> Element {
        self.favourite.clone().filter(|_| !self.one_in(4)).unwrap_or_else(|| self.number())
    }

    fn generate_over(&mut self, like: Array, code: &str) -> Array {
        let names = indices(&like.shape).into_iter().map(|(name, _)| name).join(", ");
        let node = format!(r#"Generate(shape: "[{}]", f: "|{names}| {code}")"#, like.shape.join(", "));
        self.add(like, node)
    }

    /// A number that is made of reads, with branches and loops between them.
    fn term(&mut self, element: &Element, operands: &[Array], indices: &Indices, depth: usize) -> String {
        self.site(|this, is_muted| {
            let term = |this: &mut Self, indices: &Indices| this.term(element, operands, indices, depth - 1);
            match this.random.usize(..6) {
                _ if is_muted => this.literal(element),
                _ if depth == 0 => this.read(element, operands, indices),
                0 | 1 => {
                    let (template, own) = (this.pick(&CONDITIONS), this.pick(indices));
                    let condition = this.on_indices(template, &own, indices);
                    format!("(if {condition} {{ {} }} else {{ {} }})", term(this, indices), term(this, indices))
                }
                2 => {
                    let (counter, from) = (format!("c{depth}"), this.pick(&["0", "0", "0", "1", "k / 2"]));
                    let to = this.pick(&["2", "3", "k", "k", "j0 % 3"]);
                    let (first, inside) = (term(this, indices), [indices, &[(counter.clone(), to.into())]].concat());
                    let round = format!("s = s * 3 + {};", term(this, &inside));
                    format!("({{ let mut s = {first}; for {counter} in {from}..{to} {{ {round} }} s }})")
                }
                _ => format!("({} {} {})", term(this, indices), this.pick(&["+", "-", "*"]), term(this, indices)),
            }
        })
    }

    fn read(&mut self, element: &Element, operands: &[Array], indices: &Indices) -> String {
        let (array, mut guards) = (self.pick(operands), Vec::new());
        let at = array.shape.iter().map(|extent| self.index(extent, indices, &mut guards)).join(", ");
        let parts = types::parts(&format!("{}[{at}]", array.name), &array.element);
        let (value, ty) = self.pick(&parts.into_iter().filter(|(_, ty)| types::is_leaf(ty)).collect_vec());
        let value = self.convert(&value, &ty, element);
        if guards.is_empty() {
            return value;
        }
        format!("(if {} {{ {value} }} else {{ {} }})", guards.join(" && "), self.literal(element))
    }

    /// An index into an axis, which is in range if the conditions that it adds to `guards` hold.
    fn index(&mut self, extent: &str, indices: &Indices, guards: &mut Vec<String>) -> String {
        if let Some((name, _)) = indices.iter().find(|own| own.1 == extent).filter(|_| self.random.bool()) {
            return name.clone();
        }
        let walks = itertools::iproduct!(indices, WALKS).filter(|(own, walk)| own.1 == with_extent(walk.0, extent));
        if let Some(((name, _), (_, walk))) = self.random.choice(walks.collect_vec()).filter(|_| !self.one_in(3)) {
            return self.on_indices(walk, &(name.clone(), extent.into()), indices);
        }
        let (template, (name, _)) = (self.pick(&INDICES), self.pick(indices));
        let index = format!("({})", self.on_indices(template, &(name, extent.into()), indices));
        if self.one_in(3) {
            guards.push(format!("{index} >= 0 && {index} < ({extent})"));
            return index;
        }
        with_extent(self.pick(&BORDERS), extent).replace('I', &index)
    }

    /// Fills a template whose `J` and `E` are `own`.
    fn on_indices(&mut self, template: &str, (name, extent): &(String, String), indices: &Indices) -> String {
        let template = with_extent(template, extent).replace('J', name).replace('K', &self.pick(indices).0);
        self.locals = indices.iter().map(|(name, _)| (name.clone(), I64)).collect();
        let code = self.fill(&template, &I64, 1);
        self.locals.clear();
        code
    }
}
