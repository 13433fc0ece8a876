//! Finds the inputs that are to be state, and the outputs that replace them.

use std::collections::BTreeMap;

use edge_plan::Result;

use super::Source;

/// The text that a pattern's `*` stands for in a name. Without one, the pattern is the name.
fn matched<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((before, after)) => name.strip_prefix(before)?.strip_suffix(after),
        None => (pattern == name).then_some(""),
    }
}

/// From an input's name to its output's position.
pub(super) fn pairs<'a>(source: &'a Source, patterns: &[(String, String)]) -> Result<BTreeMap<&'a str, usize>> {
    let inputs = source.input_names();
    let outputs: Vec<_> = source.graph.output.iter().map(|output| &*output.name).collect();
    let mut pairs = BTreeMap::new();
    for (of_output, of_input) in patterns {
        let known = pairs.len();
        for (position, output) in outputs.iter().enumerate() {
            let Some(text) = matched(of_output, output) else { continue };
            let wanted = of_input.replacen('*', text, 1);
            let input = inputs.iter().find(|&&input| input == wanted).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "output {output:?} is to replace {wanted:?}, which is no input\nhelp: the inputs are {inputs:?}"
                )
            })?;
            ensure!(
                pairs.insert(*input, position).is_none(),
                InvalidArgument,
                "two outputs are to replace input {input:?}"
            );
        }
        ensure!(
            pairs.len() > known,
            InvalidArgument,
            "no output is named {of_output:?}\nhelp: the outputs are {outputs:?}"
        );
    }
    Ok(pairs)
}
