//! Keeps the float model's outputs, to compare quantized ones with.

use std::collections::HashSet;

use edge_compiler::onnx::{self, proto::Graph};
use edge_plan::Result;
use edge_runtime::Output;
use edge_vocabulary::DType;

use super::distance::{Distance, Kind, Tensor};
use super::runner::Variant;

/// Once it keeps so many, it takes no more samples.
const MOST_ELEMENTS: usize = 128 << 20;
/// A small change may reorder or lengthen what these give.
const SELECTIONS: [&str; 5] = ["Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique"];

/// For each output, whether it follows from a selection.
pub(super) fn are_selected(graph: &Graph) -> Vec<bool> {
    let mut selected = HashSet::new();
    for node in onnx::producers_first(&graph.node) {
        if SELECTIONS.contains(&&*node.op_type) || onnx::reads(node).any(|name| selected.contains(name)) {
            selected.extend(node.output.iter().map(String::as_str).filter(|name| !name.is_empty()));
        }
    }
    graph.output.iter().map(|output| selected.contains(&*output.name)).collect()
}

fn tensor(output: &Output) -> Tensor {
    Tensor {
        shape: output.shape().into(),
        values: output.to_numbers().into_iter().map(|number| number as f32).collect(),
    }
}

pub(super) struct Judge {
    /// Each sample, with all its outputs.
    pub exact: Vec<(usize, Vec<Tensor>)>,
    kinds: Vec<Kind>,
}

impl Judge {
    pub fn new(mut float: Variant, samples: &[usize]) -> Result<Self> {
        let are_selected = are_selected(&float.source.graph);
        let mut exact = Vec::new();
        let mut elements = 0;
        for &sample in samples {
            let session = float.run(sample)?;
            let outputs = (0..are_selected.len()).map(|position| Ok(tensor(&session.output(position)?)));
            let outputs = outputs.collect::<Result<Vec<_>>>()?;
            elements += outputs.iter().map(|output| output.values.len()).sum::<usize>();
            exact.push((sample, outputs));
            if elements > MOST_ELEMENTS {
                break;
            }
        }
        let kinds = float.outputs.iter().zip(are_selected).map(|(output, is_selected)| match output.dtype {
            _ if is_selected => Kind::Rows(output.counted.first().map(|counted| counted.axis as usize)),
            DType::I32 | DType::I64 | DType::Bool => Kind::Labels,
            _ => Kind::Numbers,
        });
        Ok(Self { exact, kinds: kinds.collect() })
    }

    /// Of each output. `look(output, exact, rough)` sees each pair.
    pub fn errors(&self, quantized: &mut Variant, mut look: impl FnMut(usize, &Tensor, &Tensor)) -> Result<Vec<f64>> {
        let mut distances: Vec<_> = self.kinds.iter().map(|_| Distance::default()).collect();
        for (sample, outputs) in &self.exact {
            let session = quantized.run(*sample)?;
            for (position, exact) in outputs.iter().enumerate() {
                let rough = tensor(&session.output(position)?);
                distances[position].add(self.kinds[position], exact, &rough);
                look(position, exact, &rough);
            }
        }
        Ok(distances.iter().map(Distance::error).collect())
    }
}
