//! The order in which a graph's nodes can be imported. ONNX requires that of a file, but common tools break the rule.

use std::collections::BTreeMap;

use super::proto;

/// The names that a node reads, with those that its subgraphs take from outside.
pub fn reads(node: &proto::Node) -> Box<dyn Iterator<Item = &str> + '_> {
    let inner = node
        .subgraphs()
        .flat_map(|graph| graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| &*output.name)));
    Box::new(node.input.iter().map(String::as_str).chain(inner))
}

/// The file's order, but with each node after those that it reads. A cycle is left for the importer to report.
pub fn producers_first(nodes: &[proto::Node]) -> Vec<&proto::Node> {
    let outputs =
        nodes.iter().enumerate().rev().flat_map(|(index, node)| node.output.iter().map(move |name| (&**name, index)));
    let producers: BTreeMap<_, _> = outputs.filter(|(name, _)| !name.is_empty()).collect();
    let mut order = Vec::new();
    let mut met = vec![false; nodes.len()];
    let mut pending = Vec::new();
    for first in 0..nodes.len() {
        if !std::mem::replace(&mut met[first], true) {
            pending.push((first, reads(&nodes[first])));
        }
        while let Some((index, unread)) = pending.last_mut() {
            match unread.find_map(|name| producers.get(name).filter(|&&producer| !met[producer])) {
                Some(&producer) => {
                    met[producer] = true;
                    pending.push((producer, reads(&nodes[producer])));
                }
                None => {
                    order.push(&nodes[*index]);
                    pending.pop();
                }
            }
        }
    }
    order
}
