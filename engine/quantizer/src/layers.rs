//! Finds the layers that can be quantized, and the tensors that must then share a grid.

use std::collections::{BTreeMap, HashMap, HashSet};

use edge_compiler::Options;
use edge_compiler::graph::{Constant, Value};
use edge_compiler::onnx::proto::Node;
use edge_compiler::onnx::{self, Source};
use edge_plan::Result;
use edge_vocabulary::DType;

/// A convolution or a matrix product with constant weights.
pub(super) struct Layer {
    /// Its position among the nodes.
    pub node: usize,
    pub name: String,
    pub input: String,
    /// The input's channels, and their axis.
    pub channels: usize,
    pub channel_axis: usize,
    /// `[outputs, inputs in a group, taps]`; or, if transposed, `[inputs, outputs in a group, taps]`.
    pub dims: [usize; 3],
    pub is_transposed: bool,
    pub groups: usize,
    /// Of each axis of the window.
    pub dilations: Vec<usize>,
    pub weights: LayerWeights,
    /// None if the node has no place for a bias with one value for each output.
    pub bias: Option<Vec<f32>>,
    /// The share of a sum over all taps that an average output gets.
    pub gain: f32,
    pub multiply_adds: f64,
}

/// Once rounded, symmetric, with a scale for each position along the first axis or, if transposed, the second.
pub(super) struct LayerWeights {
    pub floats: Constant,
    pub codes: prost::bytes::Bytes,
    pub scales: Vec<f32>,
}

pub(super) struct Network {
    pub layers: Vec<Layer>,
    /// The capacities of the float tensors that are computed from the inputs, unless the data decides their shapes.
    pub shapes: HashMap<String, Vec<usize>>,
}

impl Layer {
    pub fn outputs(&self) -> usize {
        if self.is_transposed { self.dims[1] * self.groups } else { self.dims[0] }
    }

    /// The output channel, the input channel and the scale's position for each run of taps.
    pub fn connections(&self) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
        let Self { dims: [rows, columns, _], groups, is_transposed, .. } = *self;
        (0..rows * columns).map(move |index| {
            let row = index / columns;
            let column = index % columns;
            let other = row / (rows / groups) * columns + column;
            if is_transposed { (other, row, column) } else { (row, other, row) }
        })
    }

    fn read(position: usize, node: &Node, values: &BTreeMap<String, Value>) -> Option<Self> {
        let input = |index: usize| values.get(node.input.get(index)?);
        let integer = |name: &str, default: i64| node.attribute(name).map_or(default, |attribute| attribute.i());
        let float = |name: &str| node.attribute(name).map_or(1.0, |attribute| attribute.f());
        let x = input(0)?;
        let floats = input(1)?.constant()?;
        let y = values.get(node.output.first()?)?;
        let shape = floats.dims();
        let (is_transposed, axis, gain) = match (&*node.qualified_type(), shape.len()) {
            _ if x.node().is_none() || y.capacity() == 0 => return None,
            ("Conv", _) => (false, 1, 1.0),
            ("ConvTranspose", _) => {
                (true, 1, 1.0 / node.attribute("strides").map_or(1, |strides| strides.ints.iter().product()) as f32)
            }
            ("MatMul", 2) => (true, x.rank() - 1, 1.0),
            ("Gemm", 2) if integer("transA", 0) == 0 => (integer("transB", 0) == 0, 1, float("alpha")),
            _ => return None,
        };
        x.shape[axis].fixed()?;
        let mut layer = Self {
            node: position,
            name: node.label().into(),
            input: node.input[0].clone(),
            channels: x.shape[axis].capacity(),
            channel_axis: axis,
            dims: [shape[0], shape[1], shape[2..].iter().product()],
            is_transposed,
            groups: integer("group", 1) as usize,
            dilations: (0..shape.len() - 2)
                .map(|axis| {
                    node.attribute("dilations").and_then(|own| own.ints.get(axis)).map_or(1, |&own| own as usize)
                })
                .collect(),
            weights: LayerWeights { floats: floats.clone(), codes: Default::default(), scales: Vec::new() },
            bias: None,
            gain,
            multiply_adds: 0.0,
        };
        let outputs = layer.outputs();
        let size = shape.iter().product::<usize>();
        if edge_compiler::graph::may_compute_coordinates(outputs, size / outputs, layer.dims[2], shape.len() == 2) {
            return None;
        }
        layer.multiply_adds =
            (y.capacity() / outputs) as f64 * size as f64 * if shape.len() > 2 { f64::from(gain) } else { 1.0 };
        layer.bias = match node.input.get(2).filter(|name| !name.is_empty()) {
            _ if node.op_type == "MatMul" || float("beta") != 1.0 => None,
            None => Some(vec![0.0; outputs]),
            Some(_) => input(2).and_then(Value::constant).filter(|bias| bias.dims() == [outputs]).map(Constant::floats),
        };
        (layer.bias.is_some() || shape.len() == 2).then_some(())?;
        floats.floats().iter().all(|weight| weight.is_finite()).then_some(layer)
    }

    /// The runs of an input that lie in one channel, with its number.
    pub fn channel_runs<'a>(
        &self,
        shape: &[usize],
        values: &'a [f32],
    ) -> impl Iterator<Item = (usize, &'a [f32])> + use<'a> {
        let run: usize = shape[self.channel_axis + 1..].iter().product();
        (0..self.channels).cycle().zip(values.chunks(run.max(1)))
    }
}

/// The inputs whose elements a node only moves, or picks the largest of.
fn moved_inputs(node: &Node) -> &[String] {
    let has_default_mode = |default: &[u8]| node.attribute("mode").is_none_or(|mode| mode.s() == default);
    match &*node.qualified_type() {
        "Concat" => &node.input,
        "Resize" if has_default_mode(b"nearest") => &node.input[..1],
        "DepthToSpace" | "Flatten" | "Identity" | "MaxPool" | "Pad" | "Reshape" | "Slice" | "SpaceToDepth"
        | "Split" | "Squeeze" | "Transpose" | "Unsqueeze" => &node.input[..1],
        _ => &[],
    }
}

impl Network {
    /// Leaves the source in an opset that can be quantized, with its nodes in order.
    pub fn read(source: &mut Source, options: &Options) -> Result<Self> {
        onnx::check_operators(source)?;
        let is_quantized = |node: &Node| node.op_type.starts_with("QLinear") || node.op_type == "DequantizeLinear";
        ensure!(
            !source.graph.node.iter().any(is_quantized),
            InvalidArgument,
            "it is quantized already\nhelp: give the float model"
        );
        let binding = onnx::bind(source, options)?;
        let mut record = onnx::record(source, &binding, options)?;
        let is_upgraded = source.upgrade(&record)?;
        if super::unfuse::unfuse(&mut source.graph, |name| record.floats.contains_key(name)) || is_upgraded {
            drop(record);
            record = onnx::record(source, &binding, options)?;
        }
        let mut values = record.floats;
        values.retain(|name, _| !record.sized_by_data.contains(name));
        source.graph.node = onnx::producers_first(&source.graph.node).into_iter().cloned().collect();
        super::rewrite::prune(&mut source.graph);

        let nodes = source.graph.node.iter().enumerate();
        let layers: Vec<_> = nodes.filter_map(|(position, node)| Layer::read(position, node, &values)).collect();
        ensure!(
            !layers.is_empty(),
            Unsupported,
            "its main graph has no float32 convolution or matrix product with constant weights\nhelp: give the model as it was exported in float32"
        );
        if let Some(name) = options.keep_fp32.iter().find(|&name| layers.iter().all(|layer| layer.name != *name)) {
            return Err(error!(
                InvalidArgument,
                "no layer that could be quantized is named {name:?}\nhelp: edge-run inspect lists the nodes"
            ));
        }
        let is_activation = |value: &Value| value.dtype == DType::F32 && value.node().is_some();
        let capacities = |value: &Value| value.shape.iter().map(|size| size.capacity()).collect();
        let activations = values.into_iter().filter(|(_, value)| is_activation(value));
        Ok(Self { layers, shapes: activations.map(|(name, value)| (name, capacities(&value))).collect() })
    }

    /// The inputs of some layers, with all that is moved into those, each with the name of the first in its group.
    /// A group shares one grid, so that its bytes move as they are.
    pub fn quantized_tensors<'a>(
        &'a self,
        nodes: &'a [Node],
        is_chosen: &dyn Fn(usize) -> bool,
    ) -> BTreeMap<&'a str, &'a str> {
        let chosen = self.layers.iter().enumerate().filter(|&(index, _)| is_chosen(index));
        let mut leaders: BTreeMap<_, _> = chosen.map(|(_, layer)| (&*layer.input, &*layer.input)).collect();
        for node in nodes.iter().rev() {
            let Some(&leader) = node.output.iter().find_map(|name| leaders.get(&**name)) else { continue };
            let inputs = moved_inputs(node).iter().filter(|&name| self.shapes.contains_key(name));
            let results =
                node.output.iter().filter(|&name| leaders.contains_key(&**name) && !moved_inputs(node).is_empty());
            for name in inputs.chain(results).collect::<Vec<_>>() {
                if let Some(other) = leaders.insert(name, leader).filter(|&other| other != leader) {
                    leaders.values_mut().filter(|own| **own == other).for_each(|own| *own = leader);
                }
            }
        }
        leaders
    }

    /// For each node, whether one of some layers is that node or depends on it.
    pub fn leads_to(&self, nodes: &[Node], is_chosen: &dyn Fn(usize) -> bool) -> Vec<bool> {
        let mut leads = vec![false; nodes.len()];
        let mut needed = HashSet::new();
        self.layers.iter().enumerate().for_each(|(index, layer)| leads[layer.node] = is_chosen(index));
        for (node, leads) in nodes.iter().zip(&mut leads).rev() {
            *leads |= node.output.iter().any(|name| needed.contains(&**name));
            if *leads {
                needed.extend(onnx::reads(node).filter(|name| !name.is_empty()));
            }
        }
        leads
    }

    /// The results of the layers that no other layer depends on.
    pub fn heads<'a>(&self, nodes: &'a [Node]) -> Vec<&'a str> {
        let leads = self.leads_to(nodes, &|_| true);
        let read: HashSet<_> =
            nodes.iter().zip(leads).filter(|&(_, leads)| leads).flat_map(|(node, _)| onnx::reads(node)).collect();
        self.layers.iter().map(|layer| &*nodes[layer.node].output[0]).filter(|name| !read.contains(name)).collect()
    }
}
