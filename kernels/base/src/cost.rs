//! What the algorithms' cost models share. The unit is the time of one multiply-add in a full vector.
//!
//! Costs of floats leave the batch out, so that the plans of all batches choose alike and share their weights.

use edge_vocabulary::KernelSet;

use crate::algorithm::ConvShape;

/// The share of the shorter of arithmetic and reading that the longer does not hide. An estimate, set by hand on x86.
const UNHIDDEN_SHARE: f64 = 0.4;
/// Multiply-adds in the time that a core reads one float of weights from memory. An estimate, set by hand on x86.
const PRODUCTS_PER_WEIGHT_ON_X86: f64 = 20.0;
/// The same on boards, estimated from data sheets: about 8 when one core runs, and 25 when four share the memory.
const PRODUCTS_PER_WEIGHT_ON_BOARDS: f64 = 12.0;
/// Finding a tap's run anew for each group, in input channels. It is `TAP_CYCLES / PRODUCT_CYCLES` of the planar model.
const CHANNELS_PER_TAP: f64 = 2.5;

fn is_x86(set: KernelSet) -> bool {
    matches!(set, KernelSet::Avx2 | KernelSet::Avx512 | KernelSet::Avx512Vnni)
}

/// How often weights that outgrow L2 come from memory, if so many blocks each read them. An x86 has a large L3.
pub fn passes(set: KernelSet, blocks: usize) -> usize {
    if is_x86(set) { 1 } else { blocks.max(1) }
}

/// So many multiply-adds, on so many weights that are read from memory.
pub fn streamed(set: KernelSet, products: usize, weights: usize) -> f64 {
    let per_weight = if is_x86(set) { PRODUCTS_PER_WEIGHT_ON_X86 } else { PRODUCTS_PER_WEIGHT_ON_BOARDS };
    let products = products as f64;
    let reading = weights as f64 * per_weight;
    products.max(reading) + UNHIDDEN_SHARE * products.min(reading)
}

/// The layer by its definition, with every vector full.
pub fn defined(set: KernelSet, shape: &ConvShape) -> f64 {
    let [planes, height, width] = shape.window.size;
    let taps = height * width;
    let for_one_channel = if shape.dtype.is_float() {
        streamed(set, taps * shape.pixels(), taps)
    } else {
        // Bytes are read four times as fast, and their algorithms share one layout.
        (taps * (shape.batch * shape.pixels()).max(1)) as f64
    };
    for_one_channel * (planes * shape.inputs) as f64 * shape.outputs as f64 * shape.groups as f64
}

/// What a product's cost is multiplied by, where groups leave lanes empty and runs short.
pub fn of_groups(set: KernelSet, shape: &ConvShape) -> f64 {
    if shape.groups == 1 {
        return 1.0;
    }
    let emptiness = shape.outputs.next_multiple_of(set.lanes()) as f64 / shape.outputs as f64;
    emptiness * (1.0 + CHANNELS_PER_TAP / shape.inputs as f64)
}

/// One matrix product for each group.
pub fn product_by_groups(set: KernelSet, shape: &ConvShape) -> f64 {
    defined(set, shape) * of_groups(set, shape)
}
