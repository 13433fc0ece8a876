//! What the metadata of Ultralytics' exports tells. Its values are Python literals.

use edge_runtime::{Fit, ImageRequest};
use py_literal::Value as Literal;

use super::Source;
use crate::Options;
use crate::graph::Value;

/// The parser's time and depth grow with brackets within brackets, which these values do not have.
const MOST_BRACKETS: usize = 1;

impl Source {
    fn entry(&self, key: &str) -> Option<&str> {
        self.metadata().find(|&(own, _)| own == key).map(|(_, value)| value)
    }

    fn literal(&self, key: &str) -> Option<Literal> {
        let text = self.entry(key)?;
        (brackets_outside_quotes(text) <= MOST_BRACKETS).then(|| text.parse().ok()).flatten()
    }

    /// Exports from YOLOv8 on are.
    pub(super) fn is_signed_by_ultralytics(&self) -> bool {
        ["author", "description"].iter().any(|key| self.entry(key).is_some_and(|text| text.starts_with("Ultralytics")))
    }

    /// Such as `detect`, `segment`, `pose` or `classify`. YOLOv5's exports have only a stride and names.
    pub(super) fn ultralytics_task(&self) -> Option<&str> {
        if self.is_signed_by_ultralytics() {
            return Some(self.entry("task").unwrap_or("detect"));
        }
        let has_picture = self.input_names() == ["images"];
        let has_head = self.graph.output.first().and_then(|head| Some(head.tensor_type()?.shape.as_ref()?.dim.len()));
        (has_picture && has_head == Some(3) && self.entry("stride").is_some() && self.entry("names").is_some())
            .then_some("detect")
    }

    /// Whether the export has chosen its boxes itself.
    pub(super) fn is_end_to_end(&self) -> bool {
        let has = |key: &str, text: &str| self.entry(key).is_some_and(|value| value.contains(text));
        has("end2end", "True") || has("args", "'nms': True") || has("description", "YOLOv10")
    }

    /// How many numbers a box's key points take.
    pub(super) fn key_point_columns(&self) -> Option<usize> {
        let Literal::List(sizes) = self.literal("kpt_shape")? else { return None };
        sizes.iter().try_fold(1usize, |product, size| product.checked_mul(size.as_integer()?.try_into().ok()?))
    }

    /// Those of the options, or else the model's own, or none.
    pub(crate) fn labels(&self, options: &Options) -> Vec<String> {
        if !options.labels.is_empty() {
            return options.labels.clone();
        }
        let numbered = |(place, (number, name)): (usize, &(Literal, Literal))| {
            name.as_string().filter(|_| number.as_integer() == Some(&place.into())).cloned()
        };
        let names = match self.ultralytics_task().and_then(|_| self.literal("names")) {
            Some(Literal::Dict(entries)) => entries.iter().enumerate().map(numbered).collect(),
            Some(Literal::List(names)) => names.iter().map(|name| name.as_string().cloned()).collect(),
            _ => None,
        };
        names.unwrap_or_default()
    }

    fn task_of_picture(&self, input: &Value) -> Option<&str> {
        self.ultralytics_task().filter(|_| input.rank() == 4 && input.dtype.is_float())
    }

    /// All of its models take pixels from 0 to 1.
    pub(crate) fn exporters_pixel_scale(&self, input: &Value) -> Option<ImageRequest> {
        self.task_of_picture(input).map(|_| ImageRequest::scale(0.0, 255.0))
    }

    /// The one that its models are trained with.
    pub(crate) fn exporters_fit(&self, input: &Value) -> Option<Fit> {
        let is_transformer = self.entry("description").is_some_and(|text| text.to_lowercase().contains("detr"));
        let fit = |task| if task == "classify" { Fit::Crop } else { Fit::Letterbox };
        self.task_of_picture(input).filter(|_| !is_transformer).map(fit)
    }
}

fn brackets_outside_quotes(text: &str) -> usize {
    let mut quote = None;
    let mut brackets = 0;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('\\', Some(_)) => _ = letters.next(),
            ('\'' | '"', None) => quote = Some(letter),
            ('(' | '[' | '{', None) => brackets += 1,
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
    }
    brackets
}
