//! Finds a detector's head among a model's outputs, and how its columns are laid out.

use edge_plan::{DetectionRows, Result};
use edge_vocabulary::DType;

use super::Source;
use crate::graph::{Builder, Size, Value, YoloColumns};
use crate::{DetectionOptions, Head};

const NAME: &str = "detections";
/// A centre and a size.
const BOX_COLUMNS: usize = 4;

pub(super) struct Detector<'a> {
    pub builder: &'a Builder,
    pub source: &'a Source,
    pub options: DetectionOptions,
    pub labels: usize,
    /// Whether other plans of the model have other batches.
    pub has_batches: bool,
}

impl Detector<'_> {
    /// Changes the outputs, and tells which then has the detections.
    pub fn attach(&self, outputs: &mut Vec<(String, Value)>) -> Result<Option<DetectionRows>> {
        let DetectionOptions { head, min_score, max_overlap, max_count } = self.options;
        ensure!(
            (0.0..=1.0).contains(&min_score) && (0.0..=1.0).contains(&max_overlap) && max_count > 0,
            InvalidArgument,
            "a score and an overlap lie between 0 and 1, and at least one detection is kept"
        );
        self.builder.set_name(NAME);
        self.builder.is_half.set(false);
        let is_table = |value: &Value| {
            matches!(value.rank(), 2 | 3) && value.dtype.is_float() && value.shape[value.rank() - 1].upper_bound() > 4
        };
        let position = outputs.iter().position(|(_, value)| is_table(value));
        let Some(head) =
            (if head == Head::Auto { position.and_then(|at| self.stock_head(outputs, at)) } else { Some(head) })
        else {
            ensure!(
                self.options == DetectionOptions::default(),
                InvalidArgument,
                "nothing tells what its detections are, so their limits would do nothing\nhelp: add --detections yolo or rows"
            );
            return Ok(None);
        };
        let output = position.ok_or_else(|| {
            error!(InvalidArgument, "no output is a table of boxes\nhelp: edge-run inspect shows the outputs' shapes")
        })?;
        let marked = DetectionRows { output, min_score, is_extra: false };
        let table = self.builder.cast(&outputs[output].1, DType::F32)?;
        if head == Head::Rows {
            let usual = DetectionOptions::default();
            ensure!(
                max_overlap == usual.max_overlap && max_count == usual.max_count,
                InvalidArgument,
                "the model chooses its own boxes, so only their least score can be set"
            );
            self.check_rows(&outputs[output].0, &table)?;
            outputs[output].1 = table;
            return Ok(Some(marked));
        }
        let rows = self
            .decode(&table, outputs)
            .map_err(|cause| cause.within(format_args!("output {:?}", outputs[output].0)))?;
        let is_extra = self.options.head == Head::Auto;
        let output = if is_extra { outputs.len() } else { output };
        let mut name = NAME.to_owned();
        while outputs.iter().enumerate().any(|(other, (own, _))| other != output && *own == name) {
            name.push('_');
        }
        outputs.splice(output..outputs.len().min(output + 1), [(name, rows)]);
        Ok(Some(DetectionRows { output, is_extra, ..marked }))
    }

    /// What an export of Ultralytics' has, if its shape bears its metadata out.
    fn stock_head(&self, outputs: &[(String, Value)], position: usize) -> Option<Head> {
        let head = &outputs[position].1;
        let is_known = matches!(self.source.ultralytics_task()?, "detect" | "segment" | "pose") && self.labels > 0;
        let &[batch, first, last] = head.shape.as_array().filter(|_| is_known)?;
        let extra = self.extra_columns(outputs);
        if self.source.is_end_to_end() {
            return (last == (6 + extra).into() && head.dtype == DType::F32).then_some(Head::Rows);
        }
        let columns = BOX_COLUMNS + self.labels + extra;
        let fits =
            if self.source.is_signed_by_ultralytics() { first == columns.into() } else { last == (columns + 1).into() };
        (fits && batch == Size::ONE && !self.has_batches).then_some(Head::Yolo)
    }

    /// A mask's coefficients, for the prototypes in the second output; or key points.
    fn extra_columns(&self, outputs: &[(String, Value)]) -> usize {
        match outputs {
            [_, (_, prototypes)] if prototypes.rank() == 4 => prototypes.shape[1].capacity(),
            _ => self.source.key_point_columns().unwrap_or(0).min(u32::MAX as usize),
        }
    }

    fn check_rows(&self, name: &str, table: &Value) -> Result<()> {
        const MOST_COLUMNS: usize = 1024;
        let columns = table.shape[table.rank() - 1];
        ensure!(
            columns.is_fixed() && columns.capacity() <= MOST_COLUMNS,
            InvalidArgument,
            "output {name:?} has shape {}, which is not rows of detections\nhelp: a raw head takes --detections yolo",
            self.builder.shape_text(&table.shape)
        );
        Ok(())
    }

    fn decode(&self, table: &Value, outputs: &[(String, Value)]) -> Result<Value> {
        let b = self.builder;
        ensure!(self.source.ultralytics_task() != Some("obb"), Unsupported, "turned boxes are not decoded");
        ensure!(!self.source.is_end_to_end(), InvalidArgument, "it has chosen its boxes\nhelp: use --detections rows");
        let table = b.widen(table, 0, 3)?;
        let extra = self.extra_columns(outputs);
        let beside_box =
            |axis: usize| table.shape[axis].fixed().and_then(|size| (size as usize).checked_sub(BOX_COLUMNS + extra));
        let fits_labels =
            |axis: usize| beside_box(axis).is_some_and(|own| self.labels > 0 && own.wrapping_sub(self.labels) < 2);
        // Without labels to tell, the boxes outnumber the columns.
        let has_columns_first = fits_labels(1)
            || (!fits_labels(2) && table.shape[1].is_fixed() && table.shape[1].capacity() < table.shape[2].capacity());
        let scores = beside_box(if has_columns_first { 1 } else { 2 }).unwrap_or(0);
        let has_objectness = match self.labels {
            _ if self.source.is_signed_by_ultralytics() => false,
            0 => !has_columns_first,
            labels => scores == labels + 1,
        };
        let classes = scores.saturating_sub(has_objectness.into());
        ensure!(classes > 0, InvalidArgument, "its shape {} is not a YOLO head's", b.shape_text(&table.shape));
        ensure!(
            [0, classes].contains(&self.labels),
            InvalidArgument,
            "there are {} labels, and its shape {} has {classes} scores for each box",
            self.labels,
            b.shape_text(&table.shape)
        );
        if self.labels == 0 {
            let kind = if has_objectness { "YOLOv5" } else { "YOLOv8" };
            b.note(&format!(
                "by its shape, the head is taken for a {kind}'s with {classes} classes; labels would confirm that"
            ));
        }
        let table = if has_columns_first { b.swap_axes(&table, 1, 2)? } else { table };
        let columns = YoloColumns { has_objectness, classes, extra };
        let of_picture =
            |picture: usize| b.detect(&b.squeeze(&b.narrow(&table, 0, picture, 1)?, &[0])?, columns, self.options);
        let pictures = b.fixed(table.shape[0])?;
        if pictures == 1 && !self.has_batches {
            return of_picture(0);
        }
        let most = self.options.max_count.min(table.shape[1].capacity());
        let padded = |picture: usize| b.unsqueeze(&b.with_length(&of_picture(picture)?, 0, most.into())?, 0);
        b.concat(&(0..pictures).map(padded).collect::<Result<Vec<_>>>()?, 0)
    }
}
