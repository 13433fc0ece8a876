//! Products of two computed matrices.

use edge_vocabulary::DType;

use crate::gemm::{Matrix, Multiplication, Right, Sizes};
use crate::module::File;
use crate::parameters::{Parameters, constants, repeating, type_name};
use crate::tiles::{Fetch, Results};
use crate::{Gpu, Kernels, Tensor};

pub fn matmul(gpu: Gpu, rank: usize, operands: [&Tensor; 2], output: &Tensor) -> Kernels {
    let mut own = multiplication(operands, output);
    add_start(&mut own.parameters, "right", 1, operands[1].dtype);
    own.kernels(gpu, rank, File::Gemm)
}

/// Adds the function that gives an operand's first element in a batch.
fn add_start(parameters: &mut Parameters, name: &str, slot: usize, dtype: DType) {
    let element = type_name(dtype);
    parameters.function(
        format_args!("const {element}* {name}(const Arguments& arguments, unsigned batch)"),
        format_args!("return arguments.in<{element}>({slot}) + batch{}(arguments, batch);", slot + 1),
    );
}

/// It multiplies in the right operand's type, and sums in float32. The left one is rounded as it is fetched.
pub(crate) fn multiplication([left, right]: [&Tensor; 2], output: &Tensor) -> Multiplication {
    let row = output.rank() - 2;
    let column = output.rank() - 1;
    let dtype = right.dtype;
    let outer = &output.extents()[..row];
    let sizes = Sizes {
        batches: outer.iter().product(),
        rows: output.extent(row),
        columns: output.extent(column),
        depth: left.extent(column),
    };
    let fetch = |operand: &Tensor, axis: usize| {
        let elements = if operand.dtype == dtype { operand.aligned_along(axis, sizes.depth.factor) } else { 0 };
        let fetch = Fetch::in_pieces(elements, dtype);
        // One float is a piece only where the next follows it.
        Fetch { piece: fetch.piece.filter(|_| dtype != DType::F32 || operand.is_unit(axis)), ..fetch }
    };
    let results = Results { dtype: output.dtype, constants: 0, residual_bytes: 0 };
    let product = sizes.product(dtype, [fetch(left, column), fetch(right, row)], results);

    let mut parameters = Parameters::default();
    parameters.offsets("batch", outer, &[&output.strides, &repeating(left), &repeating(right)]);
    constants!(parameters, OUTPUT_STRIDE = output.strides[row], ASYMMETRIC = false, HAS_WEIGHTS = false);
    constants!(parameters, OUTPUT_ALIGNED = output.aligned_along(column, sizes.columns.factor));
    parameters.alias("Output", type_name(output.dtype));
    parameters.alias("Results", "PlainResults<Self>");
    let rows = Matrix { stored: left.dtype, line_stride: left.strides[row], depth_stride: left.strides[column] };
    let columns = Matrix { stored: dtype, line_stride: right.strides[column], depth_stride: right.strides[row] };
    parameters.alias("Left", rows.type_name(product.left));
    add_start(&mut parameters, "left", 0, left.dtype);
    Multiplication { product, sizes, parameters, right: Right::Matrix(columns) }
}
