//! Spells out the layers that ONNX Runtime has fused with their activations, so that they can be quantized.

use edge_compiler::onnx::Attribute::Float;
use edge_compiler::onnx::Writer;
use edge_compiler::onnx::proto::{Graph, Node};

/// The standard activations whose parameters are attributes, with the names of those in order.
const ACTIVATIONS: [(&str, &[&str]); 10] = [
    ("Elu", &["alpha"]),
    ("HardSigmoid", &["alpha", "beta"]),
    ("Identity", &[]),
    ("LeakyRelu", &["alpha"]),
    ("Relu", &[]),
    ("Selu", &["alpha", "gamma"]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
];

/// The nodes that stand for a fused one, but for the last, go to the writer. None for any other.
fn spell_out(fused: &Node, writer: &mut Writer) -> Option<Node> {
    let op_type = match &*fused.qualified_type() {
        "com.microsoft.FusedConv" => "Conv",
        "com.microsoft.FusedGemm" => "Gemm",
        _ => return None,
    };
    let listed = fused.attribute("activation_params").map_or(&[][..], |parameters| &parameters.floats);
    let name = fused.attribute("activation").map_or("Identity".into(), |name| String::from_utf8_lossy(name.s()));
    let mut activation = Node { op_type: name.to_string(), output: fused.output.clone(), ..Node::default() };
    if let ("Clip", &[low, high]) = (&*name, listed) {
        activation.input = vec![writer.floats(&[], &[low]), writer.floats(&[], &[high])];
    } else {
        let (_, parameters) = ACTIVATIONS.iter().find(|(own, _)| *own == name)?;
        for (index, parameter) in parameters.iter().enumerate() {
            let named = fused.attribute(&format!("activation_{parameter}")).map(|attribute| attribute.f());
            activation
                .attribute
                .extend(named.or(listed.get(index).copied()).map(|value| Float(value).named(parameter)));
        }
    }

    let mut result = writer.fresh("layer");
    let mut layer =
        Node { op_type: op_type.into(), domain: String::new(), name: fused.label().into(), ..fused.clone() };
    layer.attribute.retain(|attribute| !attribute.name.starts_with("activation"));
    layer.input.truncate(3);
    layer.output = vec![result.clone()];
    writer.graph.node.push(layer);
    if let Some(residual) = fused.input.get(3).filter(|name| !name.is_empty()) {
        result = writer.node("Add", &[&result, residual], []);
    }
    activation.input.insert(0, result);
    activation.name = writer.fresh("activation");
    Some(activation)
}

/// The graph is in opset 13 or later. Only nodes whose result `is_float32` change. Tells whether any did.
pub(super) fn unfuse(graph: &mut Graph, is_float32: impl Fn(&str) -> bool) -> bool {
    let mut writer = Writer::beside(graph, "unfused");
    let count = graph.node.len();
    for node in std::mem::take(&mut graph.node) {
        let suits = node.output.first().is_some_and(|name| is_float32(name));
        let last = suits.then(|| spell_out(&node, &mut writer)).flatten().unwrap_or(node);
        writer.graph.node.push(last);
    }
    graph.node = writer.graph.node;
    graph.initializer.append(&mut writer.graph.initializer);
    graph.node.len() > count
}
