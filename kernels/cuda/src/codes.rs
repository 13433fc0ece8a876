//! Rows times a matrix of small codes. One kernel has a form for few rows and one for many, since their number may vary.

use edge_vocabulary::{Coding, DType};

use crate::extent::Amount;
use crate::gemm::Right;
use crate::matmul::multiplication;
use crate::module::File;
use crate::parameters::{constants, extents, type_name};
use crate::{Extent, Gpu, Kernel, THREADS, Tensor};

const FEW_ROWS: usize = 4;

/// The operands are those of the CPU's kernel. `rank` picks among the tiles.
pub fn coded_product(
    gpu: Gpu,
    rank: usize,
    coding: Coding,
    [input, codes, scales, zeros]: [&Tensor; 4],
    output: &Tensor,
) -> Kernel {
    let last = output.rank() - 1;
    let depth = input.dims[last];
    let mut weights = Tensor { counted: Vec::new(), ..input.clone() };
    weights.layout.dtype = if coding.takes_halves { DType::F16 } else { DType::F32 };
    weights.layout.strides.fill(0);
    let mut own = multiplication([input, &weights], output);
    own.right = Right::Codes;
    own.product.right.piece = None;
    own.product.takes_whole_depth = true;
    let (tile, many_blocks) = own.choose_tile(gpu, rank, FEW_ROWS * Coding::PANEL * size_of::<[f32; 4]>());

    let lines: Extent = output.extents()[..last].iter().product();
    let parameters = &mut own.parameters;
    parameters.offsets_by("line", &Vec::from_iter(0..last), &output.extents(), &[&output.strides, &input.strides]);
    extents!(parameters, LINES = lines);
    constants!(parameters, BITS = coding.bits, BLOCK = coding.block, BLOCKS = scales.dims[1], FEW_ROWS = FEW_ROWS);
    constants!(parameters, HAS_ZEROS = !zeros.is_empty(), INPUT_ALIGNED = input.aligned_along(last, depth));
    parameters.alias("Scale", type_name(scales.dtype));
    parameters.alias("Zero", type_name(if zeros.is_empty() { DType::U8 } else { zeros.dtype }));
    parameters.function("int right(const Arguments&, unsigned batch)", "return batch;");

    let panels = codes.dims[0];
    let blocks = match many_blocks.present {
        Some(many) => Amount {
            most: many_blocks.most.max(panels),
            present: Some(format!("({} <= {FEW_ROWS} ? {panels}u : {many})", lines.value())),
        },
        None => if lines.most <= FEW_ROWS { panels } else { many_blocks.most }.into(),
    };
    own.parameters
        .kernel("cuda-coded", ("multiply_codes", File::Codes), blocks * THREADS, tile.cost(depth))
        .keeping_registers()
}
