//! Prints the core graph and the kernels as text, for `gc explain --ir`.

use std::fmt::{self, Display, Formatter, Write};

use itertools::Itertools;

use crate::*;

const DEEPEST_SIZE: u32 = 6;

impl Symbols {
    /// A size as the user might have written it.
    pub fn size_text(&self, size: SizeId) -> String {
        self.size_within(size, DEEPEST_SIZE)
    }

    fn size_within(&self, size: SizeId, depth: u32) -> String {
        let (operator, a, b) = match self.sizes[size] {
            Size::Const(value) => return value.to_string(),
            Size::Input(index) => return self.size_names[index].clone(),
            Size::Scalar(array) => return self.arrays[array].name.clone(),
            Size::Carried(node, index) => {
                let extent = |array: &crate::Array| {
                    Some(format!("dim({}, {})", array.name, array.shape.iter().position(|&extent| extent == size)?))
                };
                return self.arrays.iter().find_map(extent).unwrap_or_else(|| format!("carried{}_{index}", node.0));
            }
            // Sizes share their parts, so their text can be exponentially long.
            Size::Apply(..) if depth == 0 => return "…".into(),
            Size::Apply(operator, a, b) => (operator, a, b),
        };
        let text = |size| self.size_within(size, depth - 1);
        let Some(infix) = symbol(operator) else { return format!("{}({}, {})", lower(operator), text(a), text(b)) };
        format!("{} {infix} {}", self.operand_within(a, depth - 1), self.operand_within(b, depth - 1))
    }

    fn operand_within(&self, size: SizeId, depth: u32) -> String {
        let text = self.size_within(size, depth);
        let is_infix = matches!(self.sizes[size], Size::Apply(operator, ..) if depth > 0 && symbol(operator).is_some());
        if is_infix { format!("({text})") } else { text }
    }

    pub fn product_text(&self, factors: &[SizeId]) -> String {
        match *factors {
            [only] => self.size_text(only),
            _ => factors.iter().map(|&factor| self.operand_within(factor, DEEPEST_SIZE)).join(" * "),
        }
    }

    pub fn shape_text(&self, shape: &[SizeId]) -> String {
        format!("[{}]", shape.iter().map(|&extent| self.size_text(extent)).join(", "))
    }

    fn names(&self, arrays: &[ArrayId]) -> String {
        arrays.iter().map(|&array| &self.arrays[array].name).join(", ")
    }
}

/// `None` for an operator that is written as a call.
fn symbol(operator: Operator) -> Option<&'static str> {
    Some(match operator {
        Operator::Add => "+",
        Operator::Sub => "-",
        Operator::Mul | Operator::SaturatingMul => "*",
        Operator::Div => "/",
        Operator::Rem => "%",
        Operator::And => "&",
        Operator::Or => "|",
        Operator::Xor => "^",
        Operator::Equal => "==",
        Operator::Less => "<",
        Operator::Min | Operator::Max | Operator::DivCeil => return None,
    })
}

fn lower(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

impl Display for Var {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

fn list(vars: &[Var]) -> String {
    vars.iter().join(", ")
}

struct Printer<'a, 'f> {
    symbols: &'a Symbols,
    out: &'a mut Formatter<'f>,
    depth: usize,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.out, "{:1$}{text}", "", 2 * self.depth)
    }

    fn nest(&mut self, head: impl Display, body: impl FnOnce(&mut Self) -> fmt::Result) -> fmt::Result {
        self.line(head)?;
        self.depth += 1;
        body(self)?;
        self.depth -= 1;
        Ok(())
    }

    fn function(&mut self, function: &Function) -> fmt::Result {
        self.block(format!("fn({})", list(&function.parameters)), function, &function.body)
    }

    fn block(&mut self, head: String, function: &Function, block: &Block) -> fmt::Result {
        self.nest(head, |this| {
            block.statements.iter().try_for_each(|statement| this.statement(function, statement))?;
            if block.results.is_empty() { Ok(()) } else { this.line(format!("give {}", list(&block.results))) }
        })
    }

    fn statement(&mut self, function: &Function, statement: &Statement) -> fmt::Result {
        let (results, operands) = (list(statement.results()), list(&statement.operands()));
        match statement {
            Statement::Let(var, op) => self.line(format!("{var}: {} = {}", function.types[*var], self.op(op))),
            Statement::If { then, otherwise, .. } => {
                self.block(format!("{results} = if {operands}"), function, then)?;
                self.block("else".into(), function, otherwise)
            }
            Statement::Loop { state, body, .. } => {
                self.block(format!("{results} = loop {} from {operands}", list(state)), function, body)
            }
            Statement::Fail { fault, .. } => self.line(format!("fail {} {operands}", fault.0)),
            Statement::Inner(inner) => {
                let by = inner.segments.map(|segments| format!(" by {}", self.symbols.names(&[segments.offsets])));
                let extent = self.symbols.size_text(inner.extent) + &by.unwrap_or_default();
                self.block(format!("{results} = inner {} in {extent}", inner.position), function, &inner.body)
            }
            Statement::Prefix(_) => self.line(format!("{results} = prefix {operands}")),
            Statement::Sink { sink, .. } => {
                self.line(format!("{} {} <- {operands}", sink.verb(), self.symbols.names(&sink.writes())))
            }
        }?;
        self.depth += 1;
        statement.functions().into_iter().try_for_each(|function| self.function(function))?;
        self.depth -= 1;
        Ok(())
    }

    fn op(&self, op: &Op) -> String {
        let mut text = match op {
            Op::Const(bits) => format!("{bits:#x}"),
            Op::Unary(unary, _) => lower(unary),
            Op::Binary(binary, ..) => lower(binary),
            Op::Compare(compare, ..) => lower(compare),
            Op::Math(math, _) => lower(math),
            Op::ContiguousLoad { shift, .. } => format!("contiguous_load {shift:+}"),
            Op::Mma(factors, _, sum) => format!("mma.{factors}.{sum}"),
            Op::VectorLoad { offset, len, .. } => format!("vector_load {offset:+} of {len}"),
            _ => lower(op).chars().take_while(char::is_ascii_alphabetic).collect(),
        };
        let array = op.array().map(|array| self.symbols.arrays[array].name.clone());
        let size = op.size().map(|size| self.symbols.size_text(size));
        for word in array.into_iter().chain(op.operands().iter().map(Var::to_string)).chain(size) {
            let _ = write!(text, " {word}");
        }
        text
    }

    fn nodes(&mut self, graph: &Graph, nodes: &[NodeId]) -> fmt::Result {
        let symbols = self.symbols;
        nodes.iter().map(|&node| &graph.nodes[node]).try_for_each(|node| {
            let kind: String = lower(&node.kind).chars().take_while(char::is_ascii_alphabetic).collect();
            let sizes = node.host_sizes().into_iter().map(|size| symbols.size_text(size)).join(", ");
            let (results, operands) = (symbols.names(&node.results), symbols.names(node.stored_operands()));
            let head = format!("{results} = {kind}{} {operands} {sizes}", symbols.shape_text(&node.shape));
            self.nest(head.trim_end(), |this| {
                let mut functions = node.functions().into_iter().filter(|function| !function.results().is_empty());
                functions.try_for_each(|function| this.function(function))?;
                node.regions().into_iter().try_for_each(|region| {
                    this.nodes(graph, &region.nodes)?;
                    this.line(format!(
                        "give {} {}",
                        symbols.names(&region.gives.arrays),
                        symbols.shape_text(&region.gives.sizes)
                    ))
                })
            })
        })
    }
}

impl Sink {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Store(_) | Self::Vector { .. } => "store",
            Self::Staged(Staged::Barrier) => "barrier",
            Self::Staged(Staged::Copy { .. }) => "copy",
            Self::Staged(Staged::Wait(_)) => "wait",
            Self::Compact { .. } => "compact",
            Self::Fold { .. } => "fold",
            Self::Scatter { .. } => "scatter",
        }
    }
}

impl Display for Graph {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        Printer { symbols: &self.symbols, out, depth: 0 }.nodes(self, &self.body)
    }
}

/// The code of the kernels. `gc explain` shows the steps.
impl Display for Schedule {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut printer = Printer { symbols: &self.symbols, out, depth: 0 };
        self.kernels.iter().flat_map(Kernel::versions).try_for_each(|kernel| {
            let head = format!("kernel {}{}", kernel.name, self.symbols.shape_text(&kernel.shape));
            printer.nest(head, |printer| printer.function(&kernel.function))
        })
    }
}
