//! The options for detections, and the names of classes.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use edge_engine::tooling::read_file;
use edge_engine::{DetectionOptions, Head};

use crate::arguments::{self, Detector};

/// None unless a flag asks for detections.
pub fn options(flags: &Detector) -> Result<Option<DetectionOptions>> {
    let has_limits = *flags != Detector { detections: flags.detections, ..Detector::default() };
    let mut options = DetectionOptions::default();
    options.head = match flags.detections {
        Some(arguments::Head::Yolo) => Head::Yolo,
        Some(arguments::Head::Rows) => Head::Rows,
        Some(arguments::Head::Auto) => Head::Auto,
        None if has_limits => Head::Auto,
        None | Some(arguments::Head::None) => {
            ensure!(!has_limits, "--detections none leaves nothing for the other options of detections to do");
            return Ok(None);
        }
    };
    options.min_score = flags.min_score.unwrap_or(options.min_score);
    options.max_overlap = flags.max_overlap.unwrap_or(options.max_overlap);
    options.max_count = flags.max_detections.unwrap_or(options.max_count);
    Ok(Some(options))
}

pub fn read_labels(path: &Path) -> Result<Vec<String>> {
    let bytes = read_file(path).with_context(|| format!("cannot read {path:?}"))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "the labels in {path:?} are not UTF-8\nhelp: save the file as UTF-8");
    Ok(text.replace("\r\n", "\n").trim_end().split(['\n', '\r']).map(|line| line.trim().to_owned()).collect())
}
