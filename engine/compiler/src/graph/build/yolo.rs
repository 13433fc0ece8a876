//! From a raw YOLO head to rows of detections. Only the boxes that pass the score are looked at twice.

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Ranking, Reduction, Suppression};

use super::Builder;
use crate::DetectionOptions;
use crate::graph::{Constant, Size, Value};

/// What follows a box's centre and size in each row of a head.
#[derive(Clone, Copy)]
pub struct YoloColumns {
    pub has_objectness: bool,
    pub classes: usize,
    /// They are passed on as they are.
    pub extra: usize,
}

impl Builder {
    /// `head` has a row for each box. The result's are left, top, right, bottom, score, class and the extra columns, best first.
    pub fn detect(&self, head: &Value, columns: YoloColumns, options: DetectionOptions) -> Result<Value> {
        let first_class = 4 + usize::from(columns.has_objectness);
        let by_class = |rows: &Value| self.narrow(rows, 1, first_class, columns.classes);
        let mut scores = self.reduce(Reduction::Max, &by_class(head)?, &[1])?;
        if columns.has_objectness {
            scores = self.mul(scores, self.narrow(head, 1, 4, 1)?)?;
        }
        let scores = self.squeeze(&scores, &[1])?;
        let passes = self.less(f64::from(options.min_score), &scores)?;
        let passing = self.flatten(&self.nonzero(&passes, passes.capacity())?)?;

        let rows = self.gather(head, &passing, 0)?;
        let scores = self.gather(&scores, &passing, 0)?;
        let best_first = |axis: usize| Ranking { axis, smallest: false, last_wins: false };
        let classes = self.rank_elements(&by_class(&rows)?, best_first(1), Size::ONE)?;
        let centres = self.narrow(&rows, 1, 0, 2)?;
        let halves = self.mul(self.narrow(&rows, 1, 2, 2)?, 0.5)?;
        let corners = self.concat(&[self.sub(&centres, &halves)?, self.add(&centres, &halves)?], 1)?;

        let is_own = self.equal(self.along(&classes, 2, 3)?, self.positions(columns.classes.into(), 1, 3)?)?;
        let kept = self.suppress(&corners, &self.select(&is_own, &scores, -1.0)?, options)?;
        let count = self.size(Binary::Min, kept.shape[0], options.max_count.into());
        let order = self.rank_elements(&self.gather(&scores, &kept, 0)?, best_first(0), count)?;
        let extra = self.narrow(&rows, 1, first_class + columns.classes, columns.extra)?;
        let table = self.concat(&[corners, self.unsqueeze(&scores, 1)?, self.cast(&classes, DType::F32)?, extra], 1)?;
        self.gather(&table, &self.gather(&kept, &order, 0)?, 0)
    }

    /// The positions of the boxes that no better one of their class overlaps. Each has a score in one class alone.
    fn suppress(&self, corners: &Value, scores: &Value, options: DetectionOptions) -> Result<Value> {
        let boxes = corners.shape[0].capacity();
        let most_per_class = options.max_count.min(boxes);
        let number = |value: f32| Constant::number(DType::F32, value.into()).into();
        let inputs = [self.unsqueeze(corners, 0)?, scores.clone(), number(options.max_overlap), number(0.0)];
        let capacity = boxes.min(scores.shape[1].capacity() * most_per_class);
        let step = StepOp::Nms(Suppression { centred: false, most_per_class });
        let chosen = self.push_counting(step, &inputs, vec![capacity.into(), Size::of(3)], 0)?;
        self.squeeze(&self.narrow(&chosen, 1, 2, 1)?, &[1])
    }
}
