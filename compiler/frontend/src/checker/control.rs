//! The rules of `If` and `Loop`.

use std::collections::HashMap;
use std::mem;
use std::rc::Rc;

use indexmap::IndexMap;

use super::nodes::like;
use super::{Checker, NewNode};
use crate::checked::write::NO_VALUE;
use crate::checked::{Element, Loop, NodeId, NodeKind, Ref, State, Value};
use crate::document::{Entries, Node, Operand, Text};
use crate::error::{Result, invalid};
use crate::scope::Meaning;
use crate::typing::{Expected, TypedValue, refuse_sparse, require_value};

impl Checker<'_> {
    /// Checks what a `Value` may hold, and gives a reference to it. Anything but a path becomes a new node called
    /// `name`.
    pub(super) fn materialise(
        &mut self,
        name: &str,
        text: &Operand,
        expected: Option<(&Element, usize)>,
        what: &str,
    ) -> Result<Ref> {
        let outer_reads = mem::take(&mut self.typer.reads);
        let typed = match (self.nested(text)?, expected) {
            (Some(source), Some(expected)) => require_value(source.into(), expected, text.span(), what)?,
            (Some(source), None) => source.into(),
            (None, _) => self.typer.value(text, expected, what)?,
        };
        let source = match typed {
            TypedValue { value: Value::Alias(source), .. } => {
                refuse_sparse(&source.element, &source.name, text.span(), what)?;
                source
            }
            computed => {
                let node = self.add(name, text.span(), computed.into())?;
                self.whole(node)
            }
        };
        self.typer.reads = outer_reads;
        self.typer.reads.insert(source.node);
        Ok(source)
    }

    pub(super) fn choose(
        &mut self,
        name: &str,
        condition: &Text,
        then: &Operand,
        otherwise: &Operand,
    ) -> Result<NewNode> {
        let condition = self.typer.code(condition, Expected::Condition, "`cond`")?;
        let then = self.materialise(name, then, None, "`then`")?;
        let otherwise = self.materialise(name, otherwise, Some((&then.element, then.rank)), "like `then`, `else`")?;
        Ok(like(then, |then| NodeKind::If { condition, then, otherwise }))
    }

    pub(super) fn repeat(
        &mut self,
        name: &Text,
        written: &Entries<Operand>,
        condition: &Text,
        body: &Entries<Node>,
        next: &Entries<Operand>,
    ) -> Result<Meaning> {
        self.refuse_outer_names(written.keys().chain(body.keys()))?;
        let outer = self.enter(name)?;
        let initial = written.iter().map(|(part, text)| self.materialise(part, text, None, "the state"));
        let initial = initial.collect::<Result<Vec<_>>>()?;
        let mut reads = mem::take(&mut self.typer.reads);

        let outer_level = mem::take(&mut self.level);
        let first_inside = self.typer.nodes.len();
        self.context.after = None;
        let mut state = Vec::new();
        for (part, initial) in written.keys().zip(initial) {
            let node = self.add(part, part.span(), like(initial.clone(), |_| NodeKind::State))?;
            self.typer.scope.declare(part, part.span(), Meaning::Node(node))?;
            state.push(State { node, initial, next: None });
        }
        self.declare_pending(body.keys())?;
        let condition = self.typer.code(condition, Expected::Condition, "`while`")?;
        reads.append(&mut self.typer.reads);
        self.nodes(body)?;
        self.next_state(written, next, &mut state)?;
        written.keys().chain(body.keys()).for_each(|inner| self.typer.scope.remove(inner));
        let body = mem::replace(&mut self.level, outer_level);
        reads.extend(body.iter().flat_map(|node| self.typer.nodes[node.index()].dependencies()));
        reads.append(&mut self.typer.reads);
        reads.retain(|node| node.index() < first_inside);
        let kept = self.keep_inner_outputs(name, first_inside, &mut state)?;
        self.context = outer;

        self.typer.reads = reads;
        let parts: Vec<_> = state.iter().map(|part| part.initial.clone()).collect();
        self.typer.reads.extend(parts.iter().map(|initial| initial.node));
        let kind = NodeKind::Loop(Loop { state, condition, body });
        let of = self.add(name, name.span(), NewNode { kind, element: NO_VALUE, rank: 0 })?;

        let mut results = IndexMap::<String, NodeId>::new();
        let names = written.keys().map(|part| (&**part, part.span())).chain(kept.iter().map(|it| (&**it, name.span())));
        for (index, ((part, span), initial)) in names.zip(parts).enumerate() {
            self.typer.reads.insert(of);
            let node =
                self.add(&format!("{}.{part}", &**name), span, like(initial, |_| NodeKind::Final { of, index }))?;
            results.extend((index < written.len()).then(|| (part.to_owned(), node)));
        }
        Ok(Meaning::Group(Rc::new(results)))
    }

    /// Refuses a loop's own name that repeats an outer one. This comes before the state's values are typed, since those
    /// may be meant to name the outer node.
    fn refuse_outer_names<'t>(&self, mut names: impl Iterator<Item = &'t Text>) -> Result<()> {
        match names.find(|name| self.typer.scope.own(name).is_some()) {
            None => Ok(()),
            Some(name) => Err(invalid!(name.span(), "`{}` is already a name outside this loop", &**name)
                .help("neither the state nor the body may repeat an outer name")),
        }
    }

    fn next_state(&mut self, written: &Entries<Operand>, next: &Entries<Operand>, state: &mut [State]) -> Result<()> {
        let positions: HashMap<&str, usize> = written.keys().map(|part| &**part).zip(0..).collect();
        for (key, text) in next.iter() {
            let part: &str = key;
            let Some(&position) = positions.get(part) else {
                let parts = written.keys().map(|part| &**part);
                return Err(invalid!(key.span(), "`{part}` is not part of the state").choices(part, parts));
            };
            let State { initial, next, .. } = &mut state[position];
            if next.is_some() {
                return Err(invalid!(key.span(), "the next `{part}` is given twice"));
            }
            let expected = Some((&initial.element, initial.rank));
            *next = Some(self.materialise(part, text, expected, &format!("like the first `{part}`, the next"))?);
        }
        Ok(())
    }
}
