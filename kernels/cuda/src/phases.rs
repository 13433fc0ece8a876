//! The phases of a transposed convolution in one kernel. Their blocks take turns, so the input is read from memory once.

use std::fmt::Write;

use edge_vocabulary::Packing;

use crate::convolution::{Layer, implicit_product};
use crate::gemm::Multiplication;
use crate::module::File;
use crate::parameters::{Parameters, extents};
use crate::tiles::{Product, Tile};
use crate::{Gpu, Kernel, THREADS};

/// Its sizes are fixed.
pub struct Phase<'a> {
    pub layer: Layer<'a>,
    /// How many bytes each of its inputs, and its output, lies from the first phase's.
    pub inputs: Vec<i64>,
    pub output: i64,
}

/// For each arrangement that all can take, their tiles. The fastest comes first.
fn ranked_tiles(gpu: Gpu, products: &[Product]) -> Vec<(f64, Vec<Tile>)> {
    let for_all = |arrangement: Tile| {
        // Each is estimated as if all were like it.
        let among_others =
            |own: &Product| Product { batches: own.batches * products.len(), takes_whole_depth: true, ..*own };
        let each: Vec<_> =
            products.iter().map(|own| among_others(own).best_depth(gpu, arrangement)).collect::<Option<_>>()?;
        Some((each.iter().map(|own| own.0).sum::<f64>(), each.into_iter().map(|own| own.1).collect()))
    };
    let mut ranked: Vec<_> = products[0].arrangements(gpu).into_iter().filter_map(for_all).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked
}

/// None unless all are products. `rank` picks among the tiles.
pub fn phases(gpu: Gpu, rank: usize, phases: &[Phase]) -> Option<Kernel> {
    let as_product = |own: &Phase| (own.layer.conv.packing == Packing::Rows).then(|| implicit_product(gpu, own.layer));
    let members: Vec<_> = phases.iter().map(as_product).collect::<Option<_>>()?;
    let products: Vec<_> = members.iter().map(|own| own.product).collect();
    let ranked = ranked_tiles(gpu, &products);
    let (_, tiles) = ranked.get(rank % ranked.len().max(1))?;
    let most =
        |measure: fn(&Product, Tile) -> usize| products.iter().zip(tiles).map(|(own, &tile)| measure(own, tile)).max();
    let shared_bytes = most(Product::shared_bytes)?;

    let mut all = Parameters::default();
    let mut body = String::new();
    for (number, ((member, phase), &tile)) in members.into_iter().zip(phases).zip(tiles).enumerate() {
        let Multiplication { product, mut parameters, right, .. } = member;
        extents!(parameters, BATCHES = product.batches, M = product.rows, N = product.columns, K = product.depth);
        product.add_tile(&mut parameters, tile, right, shared_bytes);
        all.nest(&format!("Phase{number}"), &parameters);
        let _ = write!(body, "\n        if (phase == {number} && arguments.block() < {}) {{", product.blocks(tile));
        for (slot, bytes) in phase.inputs.iter().enumerate() {
            let _ = write!(body, " arguments.input({slot}) += {bytes}ll;");
        }
        let _ = write!(body, " arguments.output += {}ll; return multiply<Phase{number}>(arguments); }}", phase.output);
    }
    extents!(all, PHASES = phases.len());
    all.function("void multiply_phase(Arguments arguments, unsigned phase)", body);
    let threads = most(Product::blocks)? * phases.len() * THREADS;
    let cost = most(|product, tile| tile.cost(product.depth))?;
    Some(all.kernel(tiles[0].method.name(), ("multiply_phases", File::Convolution), threads, cost).keeping_registers())
}
