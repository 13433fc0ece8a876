//! An ONNX file, decoded in place, and the external data beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use edge_plan::Result;
use edge_plan::limits::MAX_NODES;
use prost::Message;
use prost::bytes::Bytes;

use super::external::ExternalData;
use super::{proto, tensor};

/// Of the metadata that holds an input's preprocessing. The input's name follows it.
pub(super) const IMAGE_KEY: &str = "edge-run.image.";

/// What people most often have in place of a model, by how the file begins.
const IMPOSTORS: [(&[u8], &str); 7] = [
    (
        b"version https://git-lfs",
        "it is a Git LFS pointer, not the model itself\nhelp: fetch the model with git lfs pull",
    ),
    (b"<", "it is an HTML or XML page, not a model\nhelp: download the raw file, not the page that shows it"),
    (
        b"PK\x03\x04",
        "it is a zip archive, such as a PyTorch checkpoint, not an ONNX model\nhelp: export the model with torch.onnx.export",
    ),
    (
        b"\x80",
        "it is a pickle, such as an old PyTorch checkpoint, not an ONNX model\nhelp: export the model with torch.onnx.export",
    ),
    (b"\x1f\x8b", "it is compressed with gzip\nhelp: unpack it first"),
    (b"\x89HDF", "it is an HDF5 file, such as a Keras model, not an ONNX model\nhelp: convert it with tf2onnx"),
    (b"{", "it is JSON, not an ONNX model"),
];

#[derive(Clone)]
pub struct Source {
    /// Without its graph.
    pub model: proto::Model,
    pub graph: proto::Graph,
    pub(super) external: ExternalData,
}

impl Source {
    /// `contents` is usually the mapping of the file at `path`.
    pub fn new(contents: impl AsRef<[u8]> + Send + 'static, path: Option<&Path>) -> Result<Self> {
        let bytes = Bytes::from_owner(contents);
        ensure!(!bytes.is_empty(), InvalidModel, "it is empty");
        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii_start();
        let unreadable = |detail: &str| match IMPOSTORS.iter().find(|(start, _)| text.starts_with(start)) {
            Some((_, what)) => error!(InvalidModel, "{what}"),
            // An ONNX file opens with its IR version.
            None if bytes[0] == 0x08 => {
                error!(
                    InvalidModel,
                    "it starts like an ONNX model, but is cut short or damaged ({detail})\nhelp: copy or download it again"
                )
            }
            None => error!(InvalidModel, "it is not an ONNX model"),
        };

        let census = proto::Census::decode(bytes.clone()).map_err(|cause| unreadable(&cause.to_string()))?;
        let lists = census.graph.ok_or_else(|| unreadable("it has no graph"))?;
        let longest =
            [lists.node, lists.initializer, lists.sparse_initializer, lists.input, lists.output, census.functions]
                .iter()
                .map(Vec::len)
                .max();
        ensure!(
            longest <= Some(MAX_NODES),
            Unsupported,
            "it is past the limit of {MAX_NODES} nodes, tensors or functions"
        );

        let mut model = proto::Model::decode(bytes.clone()).map_err(|cause| unreadable(&cause.to_string()))?;
        let graph = model.graph.take().unwrap_or_default();
        if model.opset_import.is_empty() || graph.output.is_empty() {
            return Err(unreadable("it has no opset or no outputs"));
        }
        Ok(Self { model, graph, external: ExternalData::beside(path) })
    }

    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.model.metadata_props.iter().filter(|entry| !entry.key.starts_with(IMAGE_KEY));
        entries.map(|entry| (&*entry.key, &*entry.value))
    }

    /// The model with its external data brought in.
    pub fn whole(&self) -> Result<proto::Model> {
        let mut model = proto::Model { graph: Some(self.graph.clone()), ..self.model.clone() };
        let mut graphs: Vec<_> = model.graph.iter_mut().collect();
        let mut nodes = Vec::new();
        nodes.extend(model.functions.iter_mut().flat_map(|function| &mut function.node));
        while !(graphs.is_empty() && nodes.is_empty()) {
            for graph in graphs.drain(..) {
                let sparse = graph.sparse_initializer.iter_mut().flat_map(proto::SparseTensor::parts);
                graph
                    .initializer
                    .iter_mut()
                    .chain(sparse)
                    .try_for_each(|stored| tensor::bring_in(stored, &self.external))?;
                nodes.extend(&mut graph.node);
            }
            for attribute in nodes.drain(..).flat_map(|node| &mut node.attribute) {
                let sparse = attribute.sparse_tensor.iter_mut().flat_map(|sparse| sparse.parts());
                attribute
                    .t
                    .as_deref_mut()
                    .into_iter()
                    .chain(sparse)
                    .try_for_each(|stored| tensor::bring_in(stored, &self.external))?;
                graphs.extend(attribute.g.as_deref_mut());
            }
        }
        Ok(model)
    }

    /// The values of one of its stored tensors.
    pub fn constant(&self, stored: &proto::Tensor) -> Result<crate::graph::Constant> {
        tensor::constant(stored, Some(&self.external))
    }

    /// The inputs that the caller supplies. Old exporters list every weight among them too.
    pub fn inputs(&self) -> Vec<&proto::ValueInfo> {
        let sparse = self.graph.sparse_initializer.iter().map(|sparse| &sparse.values);
        let weights: BTreeSet<_> = self.graph.initializer.iter().chain(sparse).map(|tensor| &tensor.name).collect();
        self.graph.input.iter().filter(|input| !weights.contains(&input.name)).collect()
    }

    pub fn input_names(&self) -> Vec<&str> {
        self.inputs().into_iter().map(|input| &*input.name).collect()
    }

    /// Each local function, by domain, name and overload.
    pub(super) fn functions(&self) -> BTreeMap<[&str; 3], &proto::Function> {
        self.model
            .functions
            .iter()
            .map(|function| ([&*function.domain, &*function.name, &*function.overload], function))
            .collect()
    }
}
