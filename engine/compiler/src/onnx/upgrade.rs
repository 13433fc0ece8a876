//! Rewrites an older model in opset 13, the first that has a scale for each channel.

use edge_plan::Result;

use super::Attribute::{Int, Text};
use super::proto::{Graph, Node};
use super::source::{is_standard, standard_opset};
use super::{Source, Writer};

const OPSET: i64 = 13;
/// The file format's version when that opset came.
const IR_VERSION: i64 = 7;

/// Attributes that have become inputs: the operator, the opset that moved them, and their order.
const MOVED: [(&str, i64, &[&str]); 9] = [
    ("Clip", 11, &["min", "max"]),
    ("Pad", 11, &["pads", "value"]),
    ("ReduceSum", 13, &["axes"]),
    ("Slice", 10, &["starts", "ends", "axes"]),
    ("Split", 13, &["split"]),
    ("Squeeze", 13, &["axes"]),
    ("TopK", 10, &["k"]),
    ("Unsqueeze", 13, &["axes"]),
    ("Upsample", 9, &["scales"]),
];

impl Source {
    /// The model has been imported, so it is valid.
    pub(crate) fn upgrade(&mut self) -> Result<()> {
        // From version 4 on, a weight that is listed as an input is one that the caller may replace.
        self.graph.input = self.inputs().into_iter().cloned().collect();
        self.model.ir_version = self.model.ir_version.max(IR_VERSION);
        let Some(opset) = standard_opset(&self.model.opset_import).filter(|&opset| opset < OPSET) else {
            return Ok(());
        };
        ensure!(
            self.model.functions.is_empty(),
            Unsupported,
            "it has functions in opset {opset}\nhelp: export it in opset {OPSET} or later"
        );
        let mut writer = Writer::beside(&self.graph, "upgrade");
        graph(&mut self.graph, opset, &mut writer)?;
        self.graph.initializer.append(&mut writer.graph.initializer);
        self.model.opset_import.iter_mut().filter(|own| is_standard(&own.domain)).for_each(|own| own.version = OPSET);
        Ok(())
    }
}

fn graph(body: &mut Graph, opset: i64, writer: &mut Writer) -> Result<()> {
    for mut old in std::mem::take(&mut body.node) {
        for inner in old.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
            graph(inner, opset, writer)?;
        }
        node(old, opset, writer)?;
        body.node.append(&mut writer.graph.node);
    }
    Ok(())
}

/// Leaves the new nodes in the writer.
fn node(mut node: Node, opset: i64, writer: &mut Writer) -> Result<()> {
    let moved = MOVED.iter().filter(|&&(operator, since, _)| operator == node.op_type && opset < since);
    for &name in moved.flat_map(|&(_, _, names)| names).collect::<Vec<_>>() {
        let input = node.attribute(name).map_or(String::new(), |attribute| match name {
            "min" | "max" | "value" => writer.floats(&[], &[attribute.f()]),
            "scales" => writer.floats(&[attribute.floats.len() as i64], &attribute.floats),
            "k" => writer.integers(&[attribute.i()]),
            _ => writer.integers(&attribute.ints),
        });
        node.input.push(input);
        node.attribute.retain(|attribute| attribute.name != name);
    }
    match &*node.op_type {
        "Upsample" | "Resize" if opset < 11 => {
            node.op_type = "Resize".into();
            node.input.insert(1, String::new());
            node.attribute.extend([
                Text("asymmetric").named("coordinate_transformation_mode"),
                Text("floor").named("nearest_mode"),
            ]);
        }
        "Resize" => {
            let convention = node.attribute("coordinate_transformation_mode").map(|attribute| attribute.s());
            ensure!(
                convention != Some(b"tf_half_pixel_for_nn"),
                Unsupported,
                "node {:?} resizes in a way that opset {OPSET} lacks\nhelp: export the model in opset {OPSET} or later",
                node.label()
            );
            // An empty tensor used to stand for scales that are left out.
            if node.input.get(3).is_some_and(|sizes| !sizes.is_empty()) {
                node.input[2].clear();
            }
        }
        "Scatter" => node.op_type = "ScatterElements".into(),
        "Dropout" => node.attribute.retain(|attribute| attribute.name != "ratio"),
        "BatchNormalization" => node.attribute.retain(|attribute| attribute.name != "spatial"),
        // These used to treat all axes from `axis` on as one.
        "Softmax" | "LogSoftmax" | "Hardmax" if node.attribute("axis").is_none_or(|axis| axis.i() != -1) => {
            let axis = node.attribute("axis").map_or(1, |axis| axis.i());
            let (shape, matrix) = (
                writer.node("Shape", &[&node.input[0]], []),
                writer.node("Flatten", &[&node.input[0]], [("axis", Int(axis))]),
            );
            let result = writer.node(&node.op_type, &[&matrix], []);
            node = Node { op_type: "Reshape".into(), input: vec![result, shape], attribute: Vec::new(), ..node };
        }
        _ => {}
    }
    writer.graph.node.push(node);
    Ok(())
}
