//! The rows of a detector's output.

use edge_plan::{Result, inline_error};

use super::Session;

/// Left, top, right, bottom and score.
const LEAST_COLUMNS: usize = 5;

/// One object that a run found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Detection<'a> {
    /// Of the batch.
    pub picture: usize,
    /// Left, top, right and bottom, in the input's pixels. [`Transform::box_to_frame`](crate::Transform::box_to_frame)
    /// leads to the frame's.
    pub corners: [f32; 4],
    /// Above the least that the model was compiled with.
    pub score: f32,
    /// Its place among the model's labels. Zero if the rows have no class.
    pub class: usize,
    /// The rest of its row, such as key points or a mask's coefficients.
    pub extra: &'a [f32],
}

impl Session {
    /// What the last run found, if the model was compiled with detections. It allocates nothing.
    pub fn detections(&self) -> Result<impl Iterator<Item = Detection<'_>>> {
        let marked = self.model.program().detections.ok_or_else(|| {
            inline_error!(
                InvalidArgument,
                "the model has no detections\nhelp: compile it with --detections yolo or rows"
            )
        })?;
        let output = self.output(marked.output)?;
        let (&[rows, columns @ (LEAST_COLUMNS..)] | &[_, rows, columns @ (LEAST_COLUMNS..)]) = output.shape() else {
            return Err(inline_error!(InvalidModel, "its detections have shape {:?}", output.shape()));
        };
        let found = output.as_slice::<f32>()?.chunks(columns).enumerate().map(move |(index, row)| Detection {
            picture: index / rows,
            corners: [row[0], row[1], row[2], row[3]],
            score: row[4],
            class: row.get(5).map_or(0, |&class| class as usize),
            extra: row.get(6..).unwrap_or_default(),
        });
        Ok(found.filter(move |detection| detection.score > marked.min_score))
    }
}
