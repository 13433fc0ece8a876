//! Tells at once of everything in a model that is not supported.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use edge_plan::Result;

use super::operators::{self, OPSETS};
use super::proto::standard_opset;
use super::source::Source;

/// Refuses a model with operators that are not supported, listing all of them.
pub fn check_operators(source: &Source) -> Result<()> {
    if let Some(version) = standard_opset(&source.model.opset_import).filter(|version| !OPSETS.contains(version)) {
        return Err(error!(
            Unsupported,
            "it uses opset {version}, and opsets {} to {} are supported\nhelp: export it again, or convert it with onnx.version_converter",
            OPSETS.start(),
            OPSETS.end()
        ));
    }
    let mut functions = source.functions();
    let mut visited = BTreeSet::new();
    let mut pending = vec![&source.graph.node];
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
    ensure!(
        missing.is_empty(),
        Unsupported,
        "it uses operators that are not supported:{text}\nhelp: docs/operators.md lists the supported operators"
    );
    Ok(())
}
