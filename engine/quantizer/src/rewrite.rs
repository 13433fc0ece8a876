//! Writes the QDQ model: uint8 activations on the way into layers, and int8 weights with a scale for each channel.
//! A layer's result is left as it is, so the last layers give floats.

use std::collections::{HashMap, HashSet};

use edge_compiler::graph::Grid;
use edge_compiler::onnx::Attribute::Int;
use edge_compiler::onnx::proto::{Graph, Node};
use edge_compiler::onnx::{self, Source, Writer};
use edge_vocabulary::DType;

use super::calibrate::Calibration;
use super::layers::{Layer, LayerWeights, Network};

pub(super) fn rewrite(
    source: &Source,
    network: &Network,
    calibration: &Calibration,
    is_chosen: &dyn Fn(usize) -> bool,
) -> Source {
    let nodes = &source.graph.node;
    let tensors = network.quantized_tensors(nodes, is_chosen);
    let leads = network.leads_to(nodes, is_chosen);
    let layers: HashMap<_, _> = network.layers.iter().enumerate().map(|(index, layer)| (layer.node, index)).collect();
    let mut writer = Writer::beside(&source.graph, "int8");
    let mut rounded = HashMap::new();
    let mut stored = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        let mut node = node.clone();
        let layer = layers.get(&position).copied();
        // Whatever leads to a quantized layer reads the bytes too, so that the floats are never stored.
        if layer.map_or(leads[position], is_chosen) {
            for name in &mut node.input {
                if let Some((&tensor, _)) = tensors.get_key_value(&**name) {
                    name.clone_from(
                        rounded.entry(tensor).or_insert_with(|| round(&mut writer, tensor, calibration.grids[tensor])),
                    );
                }
            }
        }
        let Some(index) = layer.filter(|&index| is_chosen(index)) else {
            writer.graph.node.push(node);
            continue;
        };
        let layer = &network.layers[index];
        let key = (layer.weights.codes.clone(), layer.weights.floats.identity(), layer.is_transposed);
        node.input[1].clone_from(stored.entry(key).or_insert_with(|| store_weights(&mut writer, layer)));
        add_shifted(&mut writer, node, layer, &calibration.shifts[index]);
    }
    let mut result = source.clone();
    result.graph.node = writer.graph.node;
    result.graph.initializer.extend(writer.graph.initializer);
    prune(&mut result.graph);
    result
}

fn round(writer: &mut Writer, tensor: &str, grid: Grid) -> String {
    let scale = writer.floats(&[], &[grid.scale]);
    let zero = writer.constant(DType::U8, &[], &[grid.zero]);
    let bytes = writer.node("QuantizeLinear", &[tensor, &scale, &zero], []);
    writer.node("DequantizeLinear", &[&bytes, &scale, &zero], [])
}

fn store_weights(writer: &mut Writer, layer: &Layer) -> String {
    let LayerWeights { floats, codes, scales } = &layer.weights;
    let shape = floats.dims().iter().map(|&size| size as i64).collect::<Vec<_>>();
    let count = [scales.len() as i64];
    let inputs = [
        writer.constant(DType::I8, &shape, codes),
        writer.floats(&count, scales),
        writer.constant(DType::I8, &count, &vec![0i8; scales.len()]),
    ];
    writer.node("DequantizeLinear", &inputs.each_ref().map(String::as_str), [("axis", Int(layer.is_transposed.into()))])
}

/// Adds a layer's node, with its outputs moved by `shifts`.
fn add_shifted(writer: &mut Writer, mut node: Node, layer: &Layer, shifts: &[f32]) {
    let own = layer.bias.iter().flatten().chain(std::iter::repeat(&0.0));
    let bias = writer
        .floats(&[shifts.len() as i64], &shifts.iter().zip(own).map(|(shift, bias)| shift + bias).collect::<Vec<_>>());
    if layer.bias.is_some() {
        node.input.truncate(2);
        node.input.push(bias);
        return writer.graph.node.push(node);
    }
    let product = format!("{bias}_input");
    let output = std::mem::replace(&mut node.output, vec![product.clone()]);
    node.name.clone_from(&layer.name);
    let sum = Node {
        name: format!("{bias}_add"),
        op_type: "Add".into(),
        input: vec![product, bias],
        output,
        ..Node::default()
    };
    writer.graph.node.extend([node, sum]);
}

/// Drops the nodes, which are in order, and the weights that no output needs.
pub(super) fn prune(graph: &mut Graph) {
    let mut needed: HashSet<_> = graph.output.iter().map(|output| output.name.clone()).collect();
    graph.node.reverse();
    graph.node.retain(|node| {
        let is_needed = node.output.iter().any(|name| !name.is_empty() && needed.contains(name));
        needed.extend(onnx::reads(node).filter(|_| is_needed).map(str::to_owned));
        is_needed
    });
    graph.node.reverse();
    // Old exporters list every weight among the inputs too.
    let dropped: HashSet<_> =
        graph.initializer.iter().map(|tensor| &tensor.name).filter(|&name| !needed.contains(name)).collect();
    graph.input.retain(|input| !dropped.contains(&input.name));
    graph.initializer.retain(|tensor| needed.contains(&tensor.name));
    graph.sparse_initializer.retain(|sparse| needed.contains(&sparse.values.name));
}
