//! Finds the nodes whose combining function is not associative, by trying it on samples while the graph is checked.
//!
//! A function needs to be associative only on the values that can reach it. So each [`Trial`] interprets the graph on
//! small random [`inputs`], and [`laws`] tries the function on the operands that its node then has. The seeds are
//! fixed, so a graph gets the same verdict in every build.

mod inputs;
mod laws;
mod noise;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use gc_frontend::checked::{Graph, Node, NodeId, NodeKind, Order};

use self::inputs::Literals;
use self::laws::Verdict;
pub use self::noise::Noise;
use self::trial::{Gaps, Trial};
use crate::evaluator::with_stack;

const MOST_TRIALS: usize = 128;
/// A large graph gets fewer trials, so that they compute about this many nodes in all.
const NODE_BUDGET: usize = 100_000;
const FEWEST_TRIALS: usize = 8;

/// Makes each node [`Order::Sequential`] whose function has a counterexample.
pub fn find_counterexamples(graph: &mut Graph) {
    let unproved = graph.upstream_of(graph.roots()).into_iter().filter(|&node| is_unproved(graph, &graph[node]));
    let mut verdicts: BTreeMap<_, _> = unproved.map(|node| (node, Verdict::Untried)).collect();
    // Random inputs may never reach a node, as behind a narrow filter. Only such nodes are tried with the gaps filled.
    for gaps in [Gaps::Leave, Gaps::Fill] {
        let untried = verdicts.iter().filter(|(_, verdict)| **verdict == Verdict::Untried).map(|(&node, _)| node);
        let untried = untried.collect();
        with_stack(|| run_trials(graph, untried, gaps, &mut verdicts));
    }
    for (node, verdict) in verdicts {
        if let (Verdict::Broken(counterexample), Some(order)) = (verdict, graph.nodes[node.index()].kind.order_mut()) {
            *order = Order::Sequential { counterexample };
        }
    }
}

fn is_unproved(graph: &Graph, node: &Node) -> bool {
    let Some((f, Order::Presumed)) = node.kind.combiner() else { return false };
    graph.prove(f).is_none_or(|proof| must_commute(node) && !proof.commutes)
}

/// Whether a node's values arrive in any order when it runs in parallel.
fn must_commute(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Scatter { .. } | NodeKind::Spmv(_))
}

fn run_trials(graph: &Graph, mut open: BTreeSet<NodeId>, gaps: Gaps, verdicts: &mut BTreeMap<NodeId, Verdict>) {
    if open.is_empty() {
        return;
    }
    let nodes = trial::nodes_for(graph, &open);
    let literals = Literals::of(graph, &nodes);
    for seed in 0..(NODE_BUDGET / nodes.len()).clamp(FEWEST_TRIALS, MOST_TRIALS) as u64 {
        Trial::new(graph, &nodes, &literals, seed, gaps).run(&mut |node, scope, random| {
            if open.contains(&node) {
                let verdict = laws::test(scope, &graph[node], random);
                if let Verdict::Broken(_) = verdict {
                    open.remove(&node);
                }
                if verdict != Verdict::Untried {
                    verdicts.insert(node, verdict);
                }
            }
        });
        if open.is_empty() {
            break;
        }
    }
}
