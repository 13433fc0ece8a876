//! Writes ONNX nodes: those of the quantizer, of the built-in benchmark network, and of the tests' graphs.

use edge_vocabulary::DType;
use prost::Message;

use super::proto::{self, attribute_type};
use super::tensor::code;

#[derive(Clone)]
pub enum Attribute<'a> {
    Int(i64),
    Ints(&'a [i64]),
    Float(f32),
    Floats(&'a [f32]),
    Text(&'a str),
    Graph(proto::Graph),
}

impl Attribute<'_> {
    pub fn named(self, name: &str) -> proto::Attribute {
        let typed = |r#type| proto::Attribute { name: name.into(), r#type, ..Default::default() };
        match self {
            Self::Int(value) => proto::Attribute { i: Some(value), ..typed(attribute_type::INT) },
            Self::Ints(values) => proto::Attribute { ints: values.to_vec(), ..typed(attribute_type::INTS) },
            Self::Float(value) => proto::Attribute { f: Some(value), ..typed(attribute_type::FLOAT) },
            Self::Floats(values) => proto::Attribute { floats: values.to_vec(), ..typed(attribute_type::FLOATS) },
            Self::Text(text) => proto::Attribute { s: Some(text.into()), ..typed(attribute_type::STRING) },
            Self::Graph(graph) => proto::Attribute { g: Some(graph.into()), ..typed(attribute_type::GRAPH) },
        }
    }
}

/// Methods return the name of the tensor that they add.
#[derive(Default)]
pub struct Writer {
    pub graph: proto::Graph,
    names: usize,
    prefix: String,
}

impl Writer {
    /// A writer of additions to a graph, whose names start with `word` and do not collide with the graph's.
    pub fn beside(graph: &proto::Graph, word: &str) -> Self {
        let mut prefix = format!("{word}/");
        while graph
            .node
            .iter()
            .flat_map(|node| super::reads(node).chain(node.output.iter().map(String::as_str)))
            .any(|name| name.starts_with(&prefix))
        {
            prefix = prefix.repeat(2);
        }
        Self { prefix, ..Self::default() }
    }

    /// A writer for a branch, whose names do not collide with this one's.
    pub fn branch(&mut self) -> Self {
        self.names += 2000;
        Self { names: self.names - 1000, ..Self::default() }
    }

    pub fn fresh(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{}{stem}_{}", self.prefix, self.names)
    }

    /// A negative size is free.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[i64]) -> String {
        let dimension = |&size: &i64| proto::Dimension {
            dim_value: (size >= 0).then_some(size),
            dim_param: (size < 0).then(|| format!("free{}", -size)),
        };
        let tensor_type = proto::TensorType {
            elem_type: code(dtype),
            shape: Some(proto::Shape { dim: shape.iter().map(dimension).collect() }),
        };
        self.graph
            .input
            .push(proto::ValueInfo { name: name.into(), r#type: Some(proto::Type { tensor_type: Some(tensor_type) }) });
        name.into()
    }

    pub fn output(&mut self, name: &str) {
        self.graph.output.push(proto::ValueInfo { name: name.into(), r#type: None });
    }

    pub fn constant<T: bytemuck::Pod>(&mut self, dtype: DType, shape: &[i64], values: &[T]) -> String {
        let name = self.fresh("constant");
        let raw_data = bytemuck::cast_slice(values).to_vec().into();
        self.graph.initializer.push(proto::Tensor {
            name: name.clone(),
            data_type: code(dtype),
            dims: shape.to_vec(),
            raw_data,
            ..Default::default()
        });
        name
    }

    pub fn floats(&mut self, shape: &[i64], values: &[f32]) -> String {
        self.constant(DType::F32, shape, values)
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        self.constant(DType::I64, &[values.len() as i64], values)
    }

    /// A node with one result, which shares its name. An operator may have its domain before it, with a dot.
    pub fn node<'a>(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: impl IntoIterator<Item = (&'a str, Attribute<'a>)>,
    ) -> String {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let name = self.fresh(&operator.to_lowercase());
        self.graph.node.push(proto::Node {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![name.clone()],
            name: name.clone(),
            op_type: operator.into(),
            domain: domain.into(),
            attribute: attributes.into_iter().map(|(name, value)| value.named(name)).collect(),
            ..Default::default()
        });
        name
    }

    pub fn model(self, opset: i64) -> proto::Model {
        let opset_import = vec![proto::Opset { domain: String::new(), version: opset }];
        proto::Model {
            ir_version: 8,
            graph: Some(proto::Graph { name: "graph".into(), ..self.graph }),
            opset_import,
            ..Default::default()
        }
    }

    pub fn finish(self, opset: i64) -> Vec<u8> {
        self.model(opset).encode_to_vec()
    }
}
