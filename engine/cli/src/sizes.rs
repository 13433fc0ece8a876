//! Chooses the sizes of a run: those of the files, then those that the options name, and otherwise the largest.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use edge_engine::Session;
use edge_engine::tooling::{DimensionInfo, Ranges, ShapeSpec, model_of};

use crate::sources::{Source, frame};

/// What `--shape` and `--dim` say. Only single sizes count here.
#[derive(Default)]
pub struct Wishes {
    pub shapes: BTreeMap<String, ShapeSpec>,
    pub dimensions: BTreeMap<String, RangeInclusive<usize>>,
}

fn single(sizes: &RangeInclusive<usize>) -> Option<usize> {
    (sizes.start() == sizes.end()).then_some(*sizes.start())
}

impl Wishes {
    /// `sources` are by input name.
    pub fn apply(&self, sources: &BTreeMap<&str, &Source>, session: &mut Session) -> Result<()> {
        let model = model_of(session);
        let inputs = model.inputs();
        let dimensions = Ranges::of(&model).dimensions;
        // One photo is a batch of one.
        let has_photo = sources.values().any(|source| matches!(source, Source::Photo(_)));
        session.set_batch(if has_photo { model.batches().next() } else { model.batches().last() }.unwrap_or(1))?;

        let stated = |name: &String| match sources.get(&**name) {
            Some(Source::Tensor(tensor)) => Some(tensor.shape.clone()),
            _ => self.shapes.get(name)?.0.iter().map(single).collect(),
        };
        let shapes: Vec<_> = inputs.iter().map(|input| stated(&input.name)).collect();
        for (input, shape) in shapes.iter().enumerate().filter_map(|(input, shape)| Some((input, shape.as_ref()?))) {
            session.set_shape(input, shape)?;
        }
        let mut may_fit: Vec<_> = inputs
            .iter()
            .zip(&shapes)
            .map(|(input, shape)| shape.is_none() && sources.contains_key(&*input.name))
            .collect();
        let mut stated_sizes = Vec::new();
        for dimension in &dimensions {
            let in_shape = dimension.places.iter().find_map(|&(input, axis)| Some(shapes[input].as_ref()?[axis]));
            stated_sizes.push(in_shape.or_else(|| self.dimensions.get(&dimension.name).and_then(single)));
            let Some(&Some(size)) = stated_sizes.last() else { continue };
            for &(input, axis) in dimension.places.iter().filter(|place| shapes[place.0].is_none()) {
                let mut shape = session.input(input)?.shape().to_vec();
                shape[axis] = size;
                session.set_shape(input, &shape)?;
                may_fit[input] &= dimension.is_batch;
            }
        }
        for (input, info) in inputs.iter().enumerate().filter(|&(input, _)| may_fit[input]) {
            if let Some(Source::Photo(photo)) = sources.get(&*info.name) {
                session.fit_shape(input, &frame(photo)?)?;
            }
        }
        let largest = |(dimension, stated): (&DimensionInfo, Option<usize>)| {
            let is_fitted = dimension.places.iter().any(|&(input, _)| may_fit[input]);
            (stated.is_none() && !is_fitted).then_some(*dimension.sizes.end())
        };
        Ok(session.choose_sizes(&dimensions.iter().zip(stated_sizes).map(largest).collect::<Vec<_>>())?)
    }
}
