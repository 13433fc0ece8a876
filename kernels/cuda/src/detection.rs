//! Kernels that find a count. Their operands are those of the CPU's.

use std::fmt::Write;

use edge_vocabulary::{Refusal, Suppression, require};

use crate::module::File;
use crate::parameters::{Parameters, constants, extents};
use crate::{Kernels, THREADS, Tensor};

/// Each block adds up the findings of all before it.
const MOST_BLOCKS: usize = 4096;
/// The most boxes that one thread may have to look at in turn.
const MOST_IN_TURN: usize = 1 << 23;

/// `count` receives how many it finds.
pub fn nonzero(input: &Tensor, output: &Tensor, count: u32) -> Kernels {
    let elements = input.elements();
    let share = elements.most.div_ceil(MOST_BLOCKS * THREADS).max(4);
    let blocks = elements.most.div_ceil(share * THREADS).max(1);
    let mut parameters = Parameters::default();
    parameters.offsets_by("at", &Vec::from_iter(0..input.rank()), &input.extents(), &[&input.strides]);
    extents!(parameters, ELEMENTS = elements);
    constants!(parameters, SHARE = share, BLOCKS = blocks, COUNT = count);
    constants!(parameters, CAPACITY = output.dims[1], PLACE_STRIDE = output.strides[1]);
    let mut body = String::new();
    for axis in (0..input.rank()).rev() {
        let size = input.extent(axis).value();
        let _ = write!(body, "to[{}] = at % {size}; at /= {size}; ", axis as isize * output.strides[0]);
    }
    parameters.function("void write_coordinates(const Arguments& arguments, unsigned at, Long* to)", body);
    let launch =
        |function| parameters.clone().kernel("cuda-nonzero", (function, File::Detection), blocks * THREADS, 40 * share);
    Kernels { launches: ["count_flags", "list_flags"].map(launch).into(), workspace_bytes: blocks * size_of::<u32>() }
}

/// `count` receives how many it keeps.
pub fn suppress(suppression: Suppression, inputs: &[Tensor], output: &Tensor, count: u32) -> Result<Kernels, Refusal> {
    let [boxes, scores] = [&inputs[0], &inputs[1]];
    let blocks = scores.dims[0] * scores.dims[1];
    let turns = scores.dims[2].div_ceil(THREADS);
    let most_kept = suppression.most_per_class.min(scores.dims[2]);
    require!(blocks <= MOST_BLOCKS && turns * most_kept <= MOST_IN_TURN, "it has too many boxes for the GPU's kernel");
    let mut parameters = Parameters::default();
    extents!(parameters, PICTURES = scores.extent(0), CLASSES = scores.extent(1), BOXES = scores.extent(2));
    constants!(
        parameters,
        BOXES_STRIDE = boxes.strides[0],
        BOX_STRIDE = boxes.strides[1],
        FIELD_STRIDE = boxes.strides[2]
    );
    constants!(
        parameters,
        SCORES_STRIDE = scores.strides[0],
        CLASS_STRIDE = scores.strides[1],
        SCORE_STRIDE = scores.strides[2]
    );
    constants!(parameters, CENTRED = suppression.centred, HAS_LIMIT = inputs.len() > 4, MOST_KEPT = most_kept);
    constants!(parameters, BLOCKS = blocks, ROOM = turns * THREADS, COUNT = count, CAPACITY = output.dims[0]);
    constants!(parameters, PLACE_STRIDE = output.strides[0], COLUMN_STRIDE = output.strides[1]);
    let launch = |function| {
        parameters.clone().kernel("cuda-nms", (function, File::Detection), blocks * THREADS, turns * most_kept)
    };
    let workspace_bytes = blocks * (1 + turns * THREADS + most_kept) * size_of::<u32>();
    Ok(Kernels { launches: ["suppress", "list_kept"].map(launch).into(), workspace_bytes })
}
