//! Rewrites an older model in opset 13, the first that has a scale for each channel. It keeps the model's meaning.

use edge_plan::Result;
use edge_vocabulary::DType;

use super::Attribute::{Int, Text};
use super::proto::{Graph, Node, is_standard, standard_opset};
use super::{Record, Source, Writer, tensor};
use crate::graph::Constant;

const OPSET: i64 = 13;
/// The file format's version when that opset came.
const IR_VERSION: i64 = 7;

/// Attributes that have become inputs: the operator, the opset that moved them, and their order.
const MOVED: [(&str, i64, &[&str]); 8] = [
    ("Clip", 11, &["min", "max"]),
    ("Pad", 11, &["pads", "value"]),
    ("ReduceSum", 13, &["axes"]),
    ("Slice", 10, &["starts", "ends", "axes"]),
    ("Split", 13, &["split"]),
    ("Squeeze", 13, &["axes"]),
    ("TopK", 10, &["k"]),
    ("Unsqueeze", 13, &["axes"]),
];

impl Source {
    /// `record` comes from importing the model, so that is valid. Tells whether any node may have changed.
    pub fn upgrade(&mut self, record: &Record) -> Result<bool> {
        // From version 4 on, a weight that is listed as an input is one that the caller may replace.
        self.graph.input = self.inputs().into_iter().cloned().collect();
        self.model.ir_version = self.model.ir_version.max(IR_VERSION);
        let Some(opset) = standard_opset(&self.model.opset_import) else { return Ok(false) };
        // Other engines may read the first of several.
        self.model.opset_import.retain(|own| !is_standard(&own.domain));
        self.model.opset_import.insert(0, super::proto::Opset { domain: String::new(), version: opset.max(OPSET) });
        if opset >= OPSET {
            return Ok(false);
        }
        ensure!(
            self.model.functions.is_empty(),
            Unsupported,
            "it has functions in opset {opset}\nhelp: export it in opset {OPSET} or later"
        );
        let mut upgrade = Upgrade { opset, record, writer: Writer::beside(&self.graph, "upgrade") };
        upgrade.graph(&mut self.graph)?;
        self.graph.initializer.append(&mut upgrade.writer.graph.initializer);
        Ok(true)
    }
}

struct Upgrade<'a> {
    /// The old one.
    opset: i64,
    record: &'a Record,
    /// Collects the new nodes and constants.
    writer: Writer,
}

fn cannot_upgrade(node: &Node, why: &str) -> edge_plan::Error {
    error!(Unsupported, "node {:?} {why}\nhelp: export the model in opset {OPSET} or later", node.label())
}

impl Upgrade<'_> {
    fn graph(&mut self, body: &mut Graph) -> Result<()> {
        for mut node in std::mem::take(&mut body.node) {
            for inner in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
                self.graph(inner)?;
            }
            if is_standard(&node.domain) {
                self.move_attributes(&mut node)?;
                node = self.rewrite(node)?;
            }
            body.node.append(&mut self.writer.graph.node);
            body.node.push(node);
        }
        Ok(())
    }

    /// Of a node's first input. The importer has not seen a branch that the shapes rule out.
    fn float_type(&self, node: &Node) -> Result<DType> {
        let types = &self.record.types;
        let has_only_float32 = || types.values().all(|own| !matches!(own, None | Some(DType::F16 | DType::F64)));
        let known = node.input.first().and_then(|name| *types.get(name)?);
        known
            .or_else(|| has_only_float32().then_some(DType::F32))
            .ok_or_else(|| cannot_upgrade(node, "is in a branch whose types are not known"))
    }

    fn move_attributes(&mut self, node: &mut Node) -> Result<()> {
        let moved = MOVED.iter().find(|&&(operator, since, _)| operator == node.op_type && self.opset < since);
        for &name in moved.map_or(&[][..], |&(_, _, names)| names) {
            let input = match (node.attribute(name), name) {
                (None, _) => String::new(),
                (Some(attribute), "min" | "max" | "value") => {
                    let number = Constant::number(self.float_type(node)?, attribute.f().into());
                    self.writer.constant(number.dtype, &[], &number.to_bytes())
                }
                (Some(attribute), "k") => self.writer.integers(&[attribute.i()]),
                (Some(attribute), _) => self.writer.integers(&attribute.ints),
            };
            node.input.push(input);
            node.attribute.retain(|attribute| attribute.name != name);
        }
        Ok(())
    }

    /// Returns the last of the nodes that stand for one. The writer has those before it.
    fn rewrite(&mut self, mut node: Node) -> Result<Node> {
        match &*node.op_type {
            "Upsample" | "Resize" if self.opset < 11 => return Ok(self.early_resize(node)),
            "Resize" => {
                let convention = node.attribute("coordinate_transformation_mode").map(|attribute| attribute.s());
                if convention == Some(b"tf_half_pixel_for_nn") {
                    return Err(cannot_upgrade(&node, "resizes in a way that later opsets lack"));
                }
                // An empty tensor used to stand for scales that are left out.
                if node.input.get(3).is_some_and(|sizes| !sizes.is_empty()) {
                    node.input[2].clear();
                }
            }
            "Scatter" => node.op_type = "ScatterElements".into(),
            "Dropout" => return self.dropout(node),
            "OneHot" if self.opset < 11 => self.keep_negative_indices_cold(&mut node),
            "BatchNormalization" => return Ok(self.batch_norm(node)),
            // These used to treat all axes from `axis` on as one.
            "Softmax" | "LogSoftmax" | "Hardmax" if node.attribute("axis").is_none_or(|axis| axis.i() != -1) => {
                let axis = node.attribute("axis").map_or(1, |axis| axis.i());
                let matrix = self.writer.node("Flatten", &[&node.input[0]], [("axis", Int(axis))]);
                let result = self.writer.node(&node.op_type, &[&matrix], []);
                return Ok(self.reshaped_as_input(result, node));
            }
            _ => {}
        }
        Ok(node)
    }

    /// Stands in for `node`, with a result that only lacks the shape of its input.
    fn reshaped_as_input(&mut self, result: String, node: Node) -> Node {
        let shape = self.writer.node("Shape", &[&node.input[0]], []);
        Node { op_type: "Reshape".into(), input: vec![result, shape], attribute: Vec::new(), ..node }
    }

    /// The nearest pixel used to be found by rounding down on an axis that grows, and up on one that shrinks.
    fn early_resize(&mut self, mut node: Node) -> Node {
        let is_nearest = node.attribute("mode").is_none_or(|mode| mode.s() == b"nearest");
        let attributes = |rounding| {
            [
                ("mode", Text(if is_nearest { "nearest" } else { "linear" })),
                ("coordinate_transformation_mode", Text("asymmetric")),
                ("nearest_mode", Text(rounding)),
            ]
        };
        let [mut x, mut scales] = [0, 1].map(|index| node.input.get(index).cloned().unwrap_or_default());
        let mut known = self.record.floats.get(&scales).and_then(|scales| scales.constant()).map(Constant::floats);
        if let Some(listed) = node.attribute("scales") {
            scales = self.writer.floats(&[listed.floats.len() as i64], &listed.floats);
            known = Some(listed.floats.clone());
        }
        let may_have = |holds: fn(&f32) -> bool| known.as_ref().is_none_or(|scales| scales.iter().any(holds));
        let shrinks = is_nearest && may_have(|&scale| scale < 1.0);
        let grows = may_have(|&scale| scale > 1.0);
        if shrinks && grows {
            let one = self.writer.floats(&[], &[1.0]);
            let shrinking = self.writer.node("Min", &[&scales, &one], []);
            x = self.writer.node("Resize", &[&x, "", &shrinking], attributes("ceil"));
            scales = self.writer.node("Max", &[&scales, &one], []);
        }
        node.attribute =
            attributes(if shrinks && !grows { "ceil" } else { "floor" }).map(|(name, value)| value.named(name)).into();
        Node { op_type: "Resize".into(), input: vec![x, String::new(), scales], ..node }
    }

    /// The mask used to have the input's type.
    fn dropout(&mut self, mut node: Node) -> Result<Node> {
        node.attribute.retain(|attribute| attribute.name != "ratio");
        let Some(mask) = node.output.get(1).filter(|mask| self.opset < 10 && !mask.is_empty()).cloned() else {
            return Ok(node);
        };
        let dtype = self.float_type(&node)?;
        let flags = self.writer.fresh("mask");
        node.output[1].clone_from(&flags);
        self.writer.graph.node.push(node);
        let attribute = vec![Int(tensor::code(dtype).into()).named("to")];
        Ok(Node { op_type: "Cast".into(), input: vec![flags], output: vec![mask], attribute, ..Node::default() })
    }

    /// They would now count from the end, so they are moved past it.
    fn keep_negative_indices_cold(&mut self, node: &mut Node) {
        let [zero, past_the_end] = [0i64, i32::MAX.into()].map(|index| self.writer.constant(DType::I64, &[], &[index]));
        let indices = self.writer.node("Cast", &[&node.input[0]], [("to", Int(tensor::code(DType::I64).into()))]);
        let is_negative = self.writer.node("Less", &[&indices, &zero], []);
        node.input[0] = self.writer.node("Where", &[&is_negative, &past_the_end, &indices], []);
    }

    /// Without `spatial`, each element of a sample has statistics of its own, as each column of a matrix has.
    fn batch_norm(&mut self, mut node: Node) -> Node {
        let is_spatial = node.attribute("spatial").is_none_or(|spatial| spatial.i() != 0);
        node.attribute.retain(|attribute| attribute.name != "spatial");
        if is_spatial {
            return node;
        }
        let flat = self.writer.integers(&[-1]);
        let mut inputs = vec![self.writer.node("Flatten", &[&node.input[0]], [])];
        inputs.extend(node.input[1..].iter().map(|values| self.writer.node("Reshape", &[values, &flat], [])));
        let result = self.writer.fresh("normalized");
        self.writer.graph.node.push(Node {
            name: result.clone(),
            input: inputs,
            output: vec![result.clone()],
            ..node.clone()
        });
        node.output.truncate(1);
        self.reshaped_as_input(result, node)
    }
}
