//! An ONNX file, decoded in place, and the external data beside it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::path::{Component, Path, PathBuf};

use edge_plan::Result;
use edge_plan::limits::MAX_NODES;
use prost::Message;
use prost::bytes::Bytes;

use super::operators::{self, OPSETS};
use super::{image, proto, tensor};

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
    pub(crate) model: proto::Model,
    pub(crate) graph: proto::Graph,
    /// The file, if there is one: external data lies beside it.
    path: Option<PathBuf>,
    external: RefCell<HashMap<String, Bytes>>,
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
        Ok(Self { model, graph, path: path.map(Path::to_owned), external: RefCell::default() })
    }

    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.model.metadata_props.iter().filter(|entry| !entry.key.starts_with(image::KEY));
        entries.map(|entry| (&*entry.key, &*entry.value))
    }

    /// The model with its external data brought in.
    pub(crate) fn whole(&self) -> Result<proto::Model> {
        let mut model = proto::Model { graph: Some(self.graph.clone()), ..self.model.clone() };
        let (mut graphs, mut nodes): (Vec<_>, Vec<_>) = (model.graph.iter_mut().collect(), Vec::new());
        nodes.extend(model.functions.iter_mut().flat_map(|function| &mut function.node));
        while !(graphs.is_empty() && nodes.is_empty()) {
            for graph in graphs.drain(..) {
                let sparse = graph.sparse_initializer.iter_mut().flat_map(proto::SparseTensor::parts);
                graph.initializer.iter_mut().chain(sparse).try_for_each(|stored| tensor::bring_in(stored, self))?;
                nodes.extend(&mut graph.node);
            }
            for attribute in nodes.drain(..).flat_map(|node| &mut node.attribute) {
                let sparse = attribute.sparse_tensor.iter_mut().flat_map(|sparse| sparse.parts());
                attribute
                    .t
                    .as_deref_mut()
                    .into_iter()
                    .chain(sparse)
                    .try_for_each(|stored| tensor::bring_in(stored, self))?;
                graphs.extend(attribute.g.as_deref_mut());
            }
        }
        Ok(model)
    }

    /// The inputs that the caller supplies. Old exporters list every weight among them too.
    pub(crate) fn inputs(&self) -> Vec<&proto::ValueInfo> {
        let sparse = self.graph.sparse_initializer.iter().map(|sparse| &sparse.values);
        let weights: HashSet<_> = self.graph.initializer.iter().chain(sparse).map(|tensor| &tensor.name).collect();
        self.graph.input.iter().filter(|input| !weights.contains(&input.name)).collect()
    }

    pub fn input_names(&self) -> Vec<&str> {
        self.inputs().into_iter().map(|input| &*input.name).collect()
    }

    /// Each local function, by domain, name and overload.
    pub(super) fn functions(&self) -> HashMap<[&str; 3], &proto::Function> {
        self.model
            .functions
            .iter()
            .map(|function| ([&*function.domain, &*function.name, &*function.overload], function))
            .collect()
    }

    /// Refuses a model with operators that are not supported, listing all of them.
    pub(crate) fn check_operators(&self) -> Result<()> {
        if let Some(version) = standard_opset(&self.model.opset_import).filter(|version| !OPSETS.contains(version)) {
            return Err(error!(
                Unsupported,
                "it uses opset {version}, and opsets {} to {} are supported\nhelp: export it again, or convert it with onnx.version_converter",
                OPSETS.start(),
                OPSETS.end()
            ));
        }
        let mut functions = self.functions();
        let mut visited = HashSet::new();
        let mut pending = vec![&self.graph.node];
        let mut missing = BTreeMap::<String, Vec<&str>>::new();
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                let key = [&*node.domain, &*node.op_type, &*node.overload];
                pending.extend(node.subgraphs().map(|graph| &graph.node));
                if let Some(function) = functions.remove(&key) {
                    pending.push(&function.node);
                    visited.insert(key);
                } else if !visited.contains(&key) && operators::find(node).is_none() {
                    missing.entry(node.qualified_type()).or_default().push(node.label());
                }
            }
        }
        let mut text = String::new();
        for (operator, nodes) in &missing {
            let more = if nodes.len() > 5 { format!(" and {} more", nodes.len() - 5) } else { String::new() };
            let _ = write!(text, "\n  {}: nodes {:?}{more}", operator.escape_debug(), &nodes[..nodes.len().min(5)]);
        }
        let repeats = missing.keys().any(|name| matches!(&**name, "Loop" | "Scan"));
        let help = if repeats {
            "Loop and Scan cannot be planned ahead: unroll them by tracing when exporting, or move them to the caller; "
        } else {
            ""
        };
        ensure!(
            missing.is_empty(),
            Unsupported,
            "it uses operators that are not supported:{text}\nhelp: {help}docs/operators.md lists the supported operators"
        );
        Ok(())
    }

    /// The whole of a file of external data, which must lie within the model's folder.
    pub(super) fn external_file(&self, location: &str) -> Result<Bytes> {
        if let Some(bytes) = self.external.borrow().get(location) {
            return Ok(bytes.clone());
        }
        let model = self.path.as_deref().ok_or_else(|| {
            error!(InvalidArgument, "its data is in {location:?}, so the model must be opened from a file")
        })?;
        let escapes = || error!(InvalidModel, "its external data {location:?} lies outside the model's folder");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(escapes());
        }
        let unreadable = |cause| {
            error!(Io, "cannot read its external data {location:?}: {cause}\nhelp: keep that file beside the model")
        };
        let folder = model.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let file = folder.join(super::names::to_path(location)).canonicalize().map_err(unreadable)?;
        // Download caches link both the model and its data into one other folder.
        let folders =
            [folder.canonicalize().ok(), model.canonicalize().ok().and_then(|model| Some(model.parent()?.to_owned()))];
        if !folders.iter().flatten().any(|folder| file.starts_with(folder)) {
            return Err(escapes());
        }
        let bytes = Bytes::from_owner(edge_runtime::SteadyFile::open(&file).map_err(unreadable)?);
        self.external.borrow_mut().insert(location.into(), bytes.clone());
        Ok(bytes)
    }
}

pub(super) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Merged models import it several times, and the highest counts.
pub(super) fn standard_opset(imports: &[proto::Opset]) -> Option<i64> {
    imports.iter().filter(|opset| is_standard(&opset.domain)).map(|opset| opset.version).max()
}
