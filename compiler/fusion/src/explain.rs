//! `gc explain`: which nodes became which kernel, what each reads and writes, and why any array is stored.

use std::fmt::{self, Display, Formatter};

use gc_ir::*;
use indexmap::IndexSet;
use itertools::Itertools;
use serde::Serialize;

const KERNEL_STYLE: &str = "shape=box, style=\"rounded,filled\", fillcolor=\"#e3edf7\"";

#[derive(Serialize)]
pub struct Explanation {
    kernels: Vec<Work>,
    steps: Vec<Action>,
    stored: Vec<Stored>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    in_order: Vec<InOrder>,
    /// Pairs of arrays of which the first hands its memory on to the second.
    #[serde(skip)]
    handovers: IndexSet<[String; 2]>,
}

#[derive(Serialize)]
struct Work {
    name: String,
    space: String,
    /// The parallel patterns in the kernel, such as `scan` and `compact`.
    does: Vec<&'static str>,
    nodes: Vec<String>,
    reads: Vec<String>,
    writes: Vec<String>,
    /// How a GPU's threads take the elements, by preference, if the sizes allow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mappings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    /// An index into the kernels.
    Launch(usize),
    Clear(String),
    WaitFor(Vec<String>),
    If {
        condition: String,
        then: Vec<Action>,
        otherwise: Vec<Action>,
    },
    Loop(Vec<Action>),
}

#[derive(Serialize)]
struct Stored {
    array: String,
    reason: String,
}

/// A node of the user's whose operands one thread combines in order.
#[derive(Serialize)]
pub struct InOrder {
    pub node: String,
    pub reason: String,
}

impl Explanation {
    pub fn new(schedule: &Schedule, in_order: Vec<InOrder>) -> Self {
        let stored = schedule
            .stored
            .iter()
            .cloned()
            .map(|StoredArray { name, reason }| Stored { array: name, reason })
            .collect();
        let mut explanation =
            Self { kernels: Vec::new(), steps: Vec::new(), stored, in_order, handovers: IndexSet::new() };
        explanation.steps = explanation.actions(schedule, &schedule.steps);
        explanation
    }

    fn actions(&mut self, schedule: &Schedule, steps: &[Step]) -> Vec<Action> {
        let of_step = |step: &Step| match step {
            Step::Retry { body, .. } => self.actions(schedule, body),
            _ => Vec::from_iter(self.action(schedule, step)),
        };
        steps.iter().flat_map(of_step).collect()
    }

    fn action(&mut self, schedule: &Schedule, step: &Step) -> Option<Action> {
        let symbols = &schedule.symbols;
        let names =
            |arrays: &[ArrayId]| arrays.iter().map(|&array| symbols.arrays[array].name.clone()).unique().collect();
        let work = match step {
            Step::Launch(kernel) => {
                let kernel = &schedule.kernels[*kernel];
                let versions = kernel.versions().into_iter();
                // The elements of a staged kernel are threads, which tell a user nothing.
                let is_staged = !kernel.shared.is_empty();
                let shape = if is_staged { &symbols.arrays[kernel.writes()[0]].shape } else { &kernel.shape };
                Work {
                    name: kernel.name.clone(),
                    space: symbols.shape_text(shape),
                    does: if is_staged { vec!["on the chip"] } else { skeletons(kernel) },
                    nodes: kernel.nodes.clone(),
                    reads: names(&kernel.reads()),
                    writes: names(&kernel.writes()),
                    mappings: versions
                        .map(|own| own.description.clone())
                        .filter(|text| !text.is_empty())
                        .unique()
                        .collect(),
                }
            }
            Step::Sort { name, sort, results } => Work {
                name: name.clone(),
                space: symbols.shape_text(&symbols.arrays[sort.columns[0]].shape),
                does: vec![if sort.limit.is_some() { "top" } else { "sort" }],
                nodes: vec![name.clone()],
                reads: names(&sort.columns),
                writes: names(&results.iter().flatten().copied().collect_vec()),
                mappings: Vec::new(),
            },
            Step::Clear(array) => return Some(Action::Clear(symbols.arrays[*array].name.clone())),
            Step::Read(scalars) => return Some(Action::WaitFor(names(scalars))),
            Step::If { condition, then, otherwise } => {
                let is_staged =
                    |step: &Step| matches!(*step, Step::Launch(own) if !schedule.kernels[own].shared.is_empty());
                let condition =
                    if then.iter().any(is_staged) { "the sizes allow".into() } else { symbols.size_text(*condition) };
                let [then, otherwise] = [then, otherwise].map(|steps| self.actions(schedule, steps));
                return Some(Action::If { condition, then, otherwise });
            }
            Step::Loop { body, .. } => {
                return Some(self.actions(schedule, body)).filter(|body| !body.is_empty()).map(Action::Loop);
            }
            Step::Share { from, .. } => return self.hand_over(symbols, &[*from], step.defines()),
            Step::Carry { from, to, .. } => return self.hand_over(symbols, &from.arrays, to),
            _ => return None,
        };
        self.kernels.push(work);
        Some(Action::Launch(self.kernels.len() - 1))
    }

    fn hand_over(&mut self, symbols: &Symbols, from: &[ArrayId], to: &[ArrayId]) -> Option<Action> {
        let pairs = from.iter().zip(to).map(|(&from, &to)| [from, to].map(|array| symbols.arrays[array].name.clone()));
        self.handovers.extend(pairs.filter(|[from, to]| from != to));
        None
    }

    /// Sentences on the kernels that compute a node, and on why it is stored or runs in order.
    pub fn of_node(&self, node: &str) -> Vec<String> {
        let kernels = self.kernels.iter().filter(|work| work.nodes.iter().any(|own| own == node)).map(|work| {
            let others = work.nodes.iter().filter(|own| *own != node).map(|own| format!("`{own}`")).join(", ");
            let with = if others.is_empty() { others } else { format!(", with {others}") };
            format!("In kernel `{}` over {}: {}{with}.", work.name, work.space, work.does.join(", "))
        });
        let stored = self.stored.iter().filter(|it| it.array == node).map(|it| format!("Stored: {}.", it.reason));
        let in_order = self.in_order.iter().filter(|it| it.node == node);
        kernels
            .chain(stored)
            .chain(in_order.map(|it| format!("Runs in order, since {}.", it.reason)))
            .unique()
            .collect()
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("strings and lists are JSON") + "\n"
    }

    /// Kernels are boxes that list their nodes, and arrays in memory are ellipses. A dashed arrow is a change of name.
    pub fn dot(&self) -> String {
        let lines = vec!["graph [fontname=\"Helvetica\"];".into(), "node [fontname=\"Helvetica\"];".into()];
        let mut drawing = Drawing { lines, arrays: IndexSet::new() };
        drawing.actions(&self.kernels, &self.steps);
        for (kernel, work) in self.kernels.iter().enumerate() {
            let [reads, writes] = [&work.reads, &work.writes].map(|names| drawing.arrays(names));
            drawing.lines.extend(reads.iter().map(|array| format!("a{array} -> k{kernel};")));
            drawing.lines.extend(writes.iter().map(|array| format!("k{kernel} -> a{array};")));
        }
        for pair in &self.handovers {
            let pair = drawing.arrays(pair);
            drawing.lines.push(format!("a{} -> a{} [style=dashed];", pair[0], pair[1]));
        }
        for (number, InOrder { node, reason }) in self.in_order.iter().enumerate() {
            let label = quoted(&format!("{node} runs in order\n{reason}"));
            drawing.lines.push(format!("n{number} [shape=note, label={label}];"));
        }
        format!("digraph {{\n    {}\n}}\n", drawing.lines.join("\n    "))
    }

    fn write_actions(&self, f: &mut Formatter, actions: &[Action], indent: &str) -> fmt::Result {
        let inner = format!("{indent}    ");
        actions.iter().try_for_each(|action| match action {
            Action::Launch(kernel) => {
                let work = &self.kernels[*kernel];
                writeln!(f, "{indent}kernel {} over {}: {}", work.name, work.space, work.does.join(", "))?;
                let lists = [("nodes", &work.nodes), ("reads", &work.reads), ("writes", &work.writes)];
                let mut lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
                lists.try_for_each(|(label, names)| writeln!(f, "{inner}{label:6} {}", names.join(", ")))?;
                work.mappings.iter().try_for_each(|mapping| writeln!(f, "{inner}tile   {mapping}"))
            }
            Action::Clear(array) => writeln!(f, "{indent}clear {array}"),
            Action::WaitFor(scalars) => writeln!(f, "{indent}wait for {}", scalars.join(", ")),
            Action::If { condition, then, otherwise } => {
                writeln!(f, "{indent}if {condition}")?;
                self.write_actions(f, then, &inner)?;
                writeln!(f, "{indent}else")?;
                self.write_actions(f, otherwise, &inner)
            }
            Action::Loop(body) => {
                writeln!(f, "{indent}loop")?;
                self.write_actions(f, body, &inner)
            }
        })
    }
}

struct Drawing<'a> {
    lines: Vec<String>,
    arrays: IndexSet<&'a String>,
}

impl<'a> Drawing<'a> {
    /// Draws the arrays that are not drawn yet, in the current frame, and gives the numbers of all.
    fn arrays(&mut self, names: &'a [String]) -> Vec<usize> {
        let number = |name| {
            let (number, is_new) = self.arrays.insert_full(name);
            self.lines.extend(is_new.then(|| format!("a{number} [label={}];", quoted(name))));
            number
        };
        names.iter().map(number).collect()
    }

    fn actions(&mut self, kernels: &'a [Work], actions: &[Action]) {
        for action in actions {
            match action {
                Action::Launch(number) => {
                    let Work { name, space, does, nodes, writes, .. } = &kernels[*number];
                    let label = quoted(&format!("{name} {space}\n{}\n\n{}", does.join(", "), nodes.join("\n")));
                    self.lines.push(format!("k{number} [{KERNEL_STYLE}, label={label}];"));
                    self.arrays(writes);
                }
                Action::If { condition, then, otherwise } => {
                    self.frame(&format!("if {condition}"), kernels, then);
                    self.frame(&format!("unless {condition}"), kernels, otherwise);
                }
                Action::Loop(body) => self.frame("loop", kernels, body),
                Action::Clear(_) | Action::WaitFor(_) => {}
            }
        }
    }

    fn frame(&mut self, label: &str, kernels: &'a [Work], actions: &[Action]) {
        self.lines.push(format!("subgraph cluster{} {{ label={}; labeljust=l;", self.lines.len(), quoted(label)));
        self.actions(kernels, actions);
        self.lines.push("}".into());
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn skeletons(kernel: &Kernel) -> Vec<&'static str> {
    let mut skeletons = IndexSet::new();
    kernel.function.body.visit(&mut |statement| match statement {
        Statement::Prefix(_) => drop(skeletons.insert(if kernel.reversed { "reverse scan" } else { "scan" })),
        _ if statement.is_sequential() => drop(skeletons.insert("sequential scan")),
        _ if statement.segments().is_some() => drop(skeletons.insert("segment fold")),
        Statement::Inner(inner) if !inner.folds.is_empty() => drop(skeletons.insert("axis fold")),
        Statement::Sink { sink, .. } => drop(skeletons.insert(sink.verb())),
        _ => {}
    });
    skeletons.into_iter().collect()
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.steps.is_empty() {
            return writeln!(f, "no kernels: the outputs are inputs");
        }
        self.write_actions(f, &self.steps, "")?;
        if !self.in_order.is_empty() {
            writeln!(f, "in order")?;
        }
        self.in_order.iter().try_for_each(|InOrder { node, reason }| writeln!(f, "    {node}: {reason}"))?;
        writeln!(f, "stored")?;
        self.stored.iter().try_for_each(|Stored { array, reason }| writeln!(f, "    {array}: {reason}"))
    }
}
