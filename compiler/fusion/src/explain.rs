//! `gc explain`: which nodes became which kernel, what each reads and writes, and why any array is stored.

use std::fmt::{self, Display, Formatter};

use gc_ir::*;
use indexmap::IndexSet;
use itertools::Itertools;
use serde::Serialize;

#[derive(Serialize)]
pub struct Explanation {
    kernels: Vec<Work>,
    steps: Vec<Action>,
    stored: Vec<Stored>,
}

#[derive(Serialize)]
struct Work {
    name: String,
    space: String,
    /// Its skeletons, such as `scan` and `compact`.
    does: Vec<&'static str>,
    nodes: Vec<String>,
    reads: Vec<String>,
    writes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    /// An index into the kernels.
    Launch(usize),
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

impl Explanation {
    pub fn new(schedule: &Schedule) -> Self {
        let stored = schedule.stored.iter().cloned().map(|(array, reason)| Stored { array, reason }).collect();
        let mut explanation = Self { kernels: Vec::new(), steps: Vec::new(), stored };
        explanation.steps = explanation.actions(schedule, &schedule.steps);
        explanation
    }

    fn actions(&mut self, schedule: &Schedule, steps: &[Step]) -> Vec<Action> {
        steps.iter().filter_map(|step| self.action(schedule, step)).collect()
    }

    fn action(&mut self, schedule: &Schedule, step: &Step) -> Option<Action> {
        let symbols = &schedule.symbols;
        let names =
            |arrays: &[ArrayId]| arrays.iter().map(|&array| symbols.arrays[array].name.clone()).unique().collect();
        let work = match step {
            Step::Launch(kernel) => {
                let kernel = &schedule.kernels[*kernel];
                let (name, nodes, space) =
                    (kernel.name.clone(), kernel.nodes.clone(), symbols.shape_text(&kernel.shape));
                Work {
                    name,
                    space,
                    does: skeletons(kernel),
                    nodes,
                    reads: names(&kernel.reads()),
                    writes: names(&kernel.writes()),
                }
            }
            Step::Sort { name, sort, results } => Work {
                name: name.clone(),
                space: symbols.shape_text(&symbols.arrays[sort.columns[0]].shape),
                does: vec![if sort.limit.is_some() { "top" } else { "sort" }],
                nodes: vec![name.clone()],
                reads: names(&sort.columns),
                writes: names(&results.iter().flatten().copied().collect_vec()),
            },
            Step::Read(scalars) => return Some(Action::WaitFor(names(scalars))),
            Step::If { condition, then, otherwise } => {
                let [then, otherwise] = [then, otherwise].map(|steps| self.actions(schedule, steps));
                return Some(Action::If { condition: symbols.size_text(*condition), then, otherwise });
            }
            Step::Loop { body, .. } => return Some(Action::Loop(self.actions(schedule, body))),
            _ => return None,
        };
        self.kernels.push(work);
        Some(Action::Launch(self.kernels.len() - 1))
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("strings and lists are JSON") + "\n"
    }

    /// Kernels are boxes that list their nodes, and arrays in memory are ellipses.
    pub fn dot(&self) -> String {
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
        let arrays: IndexSet<_> = self.kernels.iter().flat_map(|work| work.reads.iter().chain(&work.writes)).collect();
        let mut lines = vec!["node [fontname=\"Helvetica\"];".to_string()];
        lines.extend(arrays.iter().enumerate().map(|(number, name)| format!("a{number} [label={}];", quoted(name))));
        for (number, work) in self.kernels.iter().enumerate() {
            let label = format!("{} {}\n{}\n\n{}", work.name, work.space, work.does.join(", "), work.nodes.join("\n"));
            lines.push(format!(
                "k{number} [shape=box, style=\"rounded,filled\", fillcolor=\"#e3edf7\", label={}];",
                quoted(&label)
            ));
            let numbers = |names: &[String]| names.iter().filter_map(|name| arrays.get_index_of(name)).collect_vec();
            lines.extend(numbers(&work.reads).iter().map(|array| format!("a{array} -> k{number};")));
            lines.extend(numbers(&work.writes).iter().map(|array| format!("k{number} -> a{array};")));
        }
        format!("digraph {{\n    {}\n}}\n", lines.join("\n    "))
    }

    fn write_actions(&self, f: &mut Formatter, actions: &[Action], indent: &str) -> fmt::Result {
        let inner = format!("{indent}    ");
        actions.iter().try_for_each(|action| match action {
            Action::Launch(kernel) => {
                let work = &self.kernels[*kernel];
                writeln!(f, "{indent}kernel {} over {}: {}", work.name, work.space, work.does.join(", "))?;
                let lists = [("nodes", &work.nodes), ("reads", &work.reads), ("writes", &work.writes)];
                let mut lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
                lists.try_for_each(|(label, names)| writeln!(f, "{inner}{label:6} {}", names.join(", ")))
            }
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

fn skeletons(kernel: &Kernel) -> Vec<&'static str> {
    let mut skeletons = IndexSet::new();
    kernel.function.body.visit(&mut |statement| match statement {
        Statement::Prefix(_) => drop(skeletons.insert(if kernel.reversed { "reverse scan" } else { "scan" })),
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
        writeln!(f, "stored")?;
        self.stored.iter().try_for_each(|Stored { array, reason }| writeln!(f, "    {array}: {reason}"))
    }
}
