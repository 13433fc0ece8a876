//! Which memory each result is written into.
//!
//! Going backwards, a user *offers* the place where it needs a value: its slice of a join, the tensor that it is to
//! update, an output's region. A producer that can write there accepts, and the copy disappears.

use edge_plan::Op as StepOp;

use super::{Lowering, View, is_packed};
use crate::graph::{Graph, Op, Strided, Value};

/// Who reads a node's result.
#[derive(Clone, Default)]
pub(super) struct Users {
    pub is_alive: bool,
    /// The node and the position among its inputs.
    pub nodes: Vec<(usize, usize)>,
    pub outputs: Vec<usize>,
}

impl Users {
    fn is_sole(&self) -> bool {
        self.nodes.len() + self.outputs.len() == 1
    }
}

pub(super) fn users(graph: &Graph, uses: &[Option<usize>]) -> Vec<Users> {
    let mut users: Vec<_> = uses.iter().map(|uses| Users { is_alive: uses.is_some(), ..Users::default() }).collect();
    for (id, node) in graph.nodes.iter().enumerate().filter(|&(id, _)| uses[id].is_some()) {
        for (slot, input) in node.inputs.iter().enumerate() {
            if let Some(input) = input.node() {
                users[input].nodes.push((id, slot));
            }
        }
    }
    for (port, (_, value)) in graph.outputs.iter().enumerate() {
        if let Some(id) = value.node() {
            users[id].outputs.push(port);
        }
    }
    users
}

#[derive(Clone)]
struct Offer {
    view: View,
    /// The place will be overwritten, so only a value that nothing else reads may take it.
    is_transient: bool,
    /// The place is free only after this node has run.
    after: Option<usize>,
}

impl Offer {
    fn free(view: View) -> Self {
        Self { view, is_transient: false, after: None }
    }
}

/// What a node passes on to its inputs.
#[derive(Clone, Default)]
struct Offers(Vec<Option<Offer>>);

impl Lowering<'_> {
    pub(super) fn choose_homes(&mut self, users: &[Users], outputs: &[View], optimise: bool) -> Vec<Option<View>> {
        let nodes = &self.graph.nodes;
        let mut homes = vec![None; nodes.len()];
        let mut offers = vec![Offers::default(); nodes.len()];
        for (id, node) in nodes.iter().enumerate().rev().filter(|&(id, _)| users[id].is_alive) {
            let ports = users[id]
                .outputs
                .iter()
                .filter(|_| is_packed(&node.shape))
                .map(|&port| Offer::free(outputs[port].clone()));
            let same_branch = users[id].nodes.iter().filter(|&&(user, _)| nodes[user].guard == node.guard);
            let from_users = same_branch.filter_map(|&(user, slot)| offers[user].0.get(slot).cloned().flatten());
            let accepted = ports.chain(from_users).find(|offer| optimise && self.accepts(id, &users[id], offer));

            let has_offer = accepted.is_some();
            let home = accepted.unwrap_or_else(|| {
                let natural = Strided::dense_in(&node.shape, &self.placement.natural[id].order());
                let for_layers = optimise.then(|| self.home_for_layers(id, &users[id])).flatten();
                Offer::free(for_layers.unwrap_or_else(|| self.temporary(node.dtype, natural)))
            });
            offers[id] = self.offers(id, &home, has_offer, users);
            homes[id] = Some(home.view);
        }
        homes
    }

    fn accepts(&self, id: usize, users: &Users, offer: &Offer) -> bool {
        let node = &self.graph.nodes[id];
        let layout = &offer.view.layout;
        let innermost = self.placement.natural[id].order().pop();
        let has_own_memory =
            matches!(node.op, Op::State(_) | Op::Carry | Op::Collect(_)) || self.placement.in_place[id];
        !has_own_memory
            && layout.shape == node.shape
            && layout.shifts.is_empty()
            && (users.is_sole() || !offer.is_transient)
            && offer.after.is_none_or(|earlier| earlier < id)
            && innermost.is_none_or(|axis| layout.is_unit(axis))
    }

    fn offers(&mut self, id: usize, home: &Offer, has_offer: bool, users: &[Users]) -> Offers {
        let node = &self.graph.nodes[id];
        let at = |layout: Strided| Offer { view: home.view.map(|_| layout), ..home.clone() };
        let overwritten = Offer { is_transient: true, ..home.clone() };
        Offers(match &node.op {
            _ if self.placement.in_place[id] => Vec::new(),
            Op::Transpose(order) if has_offer => {
                let inverse: Vec<_> =
                    (0..order.len()).filter_map(|axis| order.iter().position(|&each| each == axis)).collect();
                vec![Some(at(home.view.layout.transpose(&inverse)))]
            }
            Op::Reshape => {
                let input = &node.inputs[0];
                let must_move =
                    input.node().is_some_and(|input| self.placement.natural[input].reshape(&node.shape).is_none());
                vec![home.view.layout.reshape(&input.shape).filter(|_| has_offer || must_move).map(at)]
            }
            &Op::Concat(axis) if !self.counts.sources(node.shape[axis]).has_data => {
                self.parts(node, axis, &home.view).into_iter().map(|part| Some(at(part.layout))).collect()
            }
            Op::Update(spans) => {
                // The piece can go straight in only if the tensor around it is there already.
                let is_in_place = |base: &usize| {
                    let producer = &self.graph.nodes[*base];
                    !(producer.op.is_view() || matches!(producer.op, Op::Input(_)))
                        && producer.guard == node.guard
                        && self.accepts(*base, &users[*base], &overwritten)
                };
                let place = home.view.map(|layout| layout.slice(spans, &node.inputs[1].shape));
                let base = Value::node(&node.inputs[0]).filter(is_in_place);
                let piece = base.map(|base| Offer { view: place, is_transient: true, after: Some(base) });
                vec![Some(overwritten), piece]
            }
            Op::Step { op: StepOp::Scatter(_), .. } => vec![Some(overwritten)],
            _ => Vec::new(),
        })
    }
}
