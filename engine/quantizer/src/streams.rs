//! Finds the tensors whose channels can be scaled for nothing: layers make them, layers read them, and what lies between
//! passes a positive scale on. A residual network's sums from block to block are one such stream.

use std::collections::{BTreeMap, HashMap};

use edge_compiler::onnx::proto::Node;
use edge_compiler::onnx::{self, Source};

use super::layers::Network;

/// Layers, in their order.
#[derive(Default)]
pub(super) struct Stream {
    pub makers: Vec<usize>,
    pub readers: Vec<usize>,
}

/// A node whose result is scaled as these inputs are.
struct Link<'a> {
    inputs: Vec<&'a str>,
    /// It mixes the positions along all axes after the second.
    needs_second_axis: bool,
}

impl<'a> Link<'a> {
    fn of(node: &'a Node, network: &Network) -> Option<Self> {
        let shape = |name: &String| network.shapes.get(name);
        let [result] = &node.output[..] else { return None };
        let first = node.input.first()?;
        let result = shape(result)?;
        let has_rank = |name: &String| shape(name).is_some_and(|own| own.len() == result.len());
        let is_one_pixel = |shape: &[usize]| shape.len() >= 2 && shape[2..].iter().all(|&size| size == 1);
        let (inputs, needs_second_axis) = match &*node.qualified_type() {
            "Identity" | "LeakyRelu" | "Relu" => (vec![first], false),
            "Add" if node.input.iter().all(has_rank) => (node.input.iter().collect(), false),
            // The smaller factor is a gate, as after a squeeze.
            "Mul" => match node.input.iter().filter(|&name| shape(name) == Some(result)).collect::<Vec<_>>()[..] {
                [gated] => (vec![gated], false),
                _ => return None,
            },
            "AveragePool" | "GlobalAveragePool" | "GlobalMaxPool" | "MaxPool" => (vec![first], true),
            "ReduceMean" if has_rank(first) => (vec![first], true),
            "Flatten" | "Reshape" | "Squeeze" if is_one_pixel(result) && is_one_pixel(shape(first)?) => {
                (vec![first], true)
            }
            _ => return None,
        };
        Some(Self { inputs: inputs.into_iter().map(String::as_str).collect(), needs_second_axis })
    }
}

/// What is known of one tensor.
#[derive(Default)]
struct Member {
    maker: Option<usize>,
    readers: Vec<usize>,
    follows_a_link: bool,
    needs_second_axis: bool,
    /// The reads that a scale would spoil.
    other_reads: usize,
    /// Another of its stream, which leads on to the one that stands for all.
    joins: Option<usize>,
}

#[derive(Default)]
struct Members<'a> {
    numbers: BTreeMap<&'a str, usize>,
    all: Vec<Member>,
}

impl<'a> Members<'a> {
    fn number(&mut self, name: &'a str) -> usize {
        *self.numbers.entry(name).or_insert_with(|| {
            self.all.push(Member::default());
            self.all.len() - 1
        })
    }

    fn get(&mut self, name: &'a str) -> &mut Member {
        let number = self.number(name);
        &mut self.all[number]
    }

    fn leader(&self, mut number: usize) -> usize {
        while let Some(next) = self.all[number].joins {
            number = next;
        }
        number
    }

    fn join(&mut self, names: [&'a str; 2]) {
        let [a, b] = names.map(|name| self.number(name)).map(|number| self.leader(number));
        if a != b {
            self.all[a.max(b)].joins = Some(a.min(b));
        }
    }

    fn of(source: &'a Source, network: &'a Network) -> Self {
        let nodes = &source.graph.node;
        let mut members = Self::default();
        let outputs = source.graph.output.iter().map(|output| &*output.name);
        for name in nodes.iter().filter(|node| node.qualified_type() != "Shape").flat_map(onnx::reads).chain(outputs) {
            members.get(name).other_reads += 1;
        }
        for (index, layer) in network.layers.iter().enumerate() {
            let input = members.get(&layer.input);
            input.readers.push(index);
            input.other_reads -= 1;
            members.get(&nodes[layer.node].output[0]).maker = layer.bias.is_some().then_some(index);
        }
        for node in nodes {
            let Some(link) = Link::of(node, network) else { continue };
            let result = members.get(&node.output[0]);
            result.follows_a_link = true;
            result.needs_second_axis = link.needs_second_axis;
            for input in link.inputs {
                members.get(input).other_reads -= 1;
                members.join([input, &node.output[0]]);
            }
        }
        members
    }
}

pub(super) fn streams(source: &Source, network: &Network) -> Vec<Stream> {
    let members = Members::of(source, network);
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (&name, &number) in &members.numbers {
        groups.entry(members.leader(number)).or_default().push((name, &members.all[number]));
    }
    let stream = |group: Vec<(&str, &Member)>| {
        let mut stream = Stream::default();
        for (_, member) in &group {
            stream.makers.extend(member.maker);
            stream.readers.extend(&member.readers);
        }
        stream.readers.sort_unstable();
        let reader = &network.layers[*stream.readers.first()?];
        let axis = reader.channel_axis;
        let passes_scales = |&(name, member): &(&str, &Member)| {
            (member.maker.is_some() || member.follows_a_link)
                && member.other_reads == 0
                && (axis == 1 || !member.needs_second_axis)
                && network.shapes.get(name).and_then(|shape| shape.get(axis)) == Some(&reader.channels)
        };
        let mut layers = stream.makers.iter().chain(&stream.readers);
        let has_one_axis = layers.all(|&layer| network.layers[layer].channel_axis == axis);
        (has_one_axis && group.iter().all(passes_scales)).then_some(stream)
    };
    groups.into_values().filter_map(stream).collect()
}
