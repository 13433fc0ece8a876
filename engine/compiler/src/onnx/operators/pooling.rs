//! Pooling.

use edge_plan::op::{Axis, PoolStep};
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{DType, Ranking, Reduction};

use super::window;
use crate::graph::{Constant, Op, Size, Value, fixed_shape};
use crate::onnx::call::{Call, required};
use crate::onnx::operator::{Operator, one, several};

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", |c| average(c, c.input(0)?)).note(
        "One to three spatial axes. With `count_include_pad`, a dilated window that `ceil_mode` lets pass the padding is refused.",
    ).in_float32(),
    one("GlobalAveragePool", |c| global(c, c.input(0)?, Reduction::Mean)),
    one("GlobalMaxPool", |c| global(c, c.input(0)?, Reduction::Max)),
    several("MaxPool", max_pool).note("One to three spatial axes. NaN is passed over.").in_float32(),
];

pub(super) fn global(c: &Call, x: &Value, reduction: Reduction) -> Result<Value> {
    c.reduce(reduction, x, &(2..x.rank()).collect::<Vec<_>>())
}

fn sliding(c: &Call) -> Result<(Vec<Axis>, Vec<usize>)> {
    let sizes = required(c.integers("kernel_shape")?, "kernel_shape")?;
    window::sliding(c, &window::spatial_dims(c, c.input(0)?)?, &sizes, c.flag("ceil_mode", false)?)
}

fn pool(c: &Call, x: &Value, whole: PoolStep, output: &[usize]) -> Result<Value> {
    if x.dtype != DType::U8 || whole.average {
        c.require_float(x)?;
    }
    let step = |x: &Value, pool: PoolStep, shape: Vec<Size>| {
        c.push(Op::Step { op: StepOp::Pool(pool), inner: Some(1) }, [x], x.dtype, shape)
    };
    // Wide windows that overlap cost less one axis at a time.
    let taps: f64 = whole.window.iter().map(|axis| f64::from(axis.size)).product();
    let mut separate_taps = 0.0;
    let mut pixels = 1.0;
    for axis in &whole.window {
        separate_taps += pixels * f64::from(axis.size + 2);
        pixels *= f64::from(axis.stride);
    }
    // With few channels, only the last axis leaves vectors part empty, so it goes last, when least is left.
    let is_narrow = x.shape[1].capacity() <= 8 && taps > 4.0;
    if (taps <= separate_taps && !is_narrow) || output.iter().all(|&size| size == 1) {
        return step(x, whole, [&x.shape[..2], &fixed_shape(output)].concat());
    }
    let mut axes: Vec<_> = (0..output.len()).collect();
    if !is_narrow {
        axes.reverse();
    }
    axes.into_iter().try_fold(x.clone(), |x, index| {
        let mut window = vec![Axis { size: 1, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 }; output.len()];
        let mut shape = x.shape.clone();
        let does_nothing = window[index] == whole.window[index] && shape[index + 2] == output[index].into();
        window[index] = whole.window[index];
        shape[index + 2] = output[index].into();
        if does_nothing { Ok(x) } else { step(&x, PoolStep { window, ..whole }, shape) }
    })
}

pub(super) fn average(c: &Call, x: &Value) -> Result<Value> {
    let (window, output) = sliding(c)?;
    let counts_padding = c.flag("count_include_pad", false)?;
    // ONNX's reference counts the taps past the padding, and ONNX Runtime does not. Undilated, PyTorch settles it.
    let is_disputed = |((axis, &outputs), input): ((&Axis, &usize), &Size)| {
        let reach = (outputs as i64 - 1) * i64::from(axis.stride) + window::extent(axis);
        axis.dilation > 1 && reach > input.known() + i64::from(axis.pad_before) + i64::from(axis.pad_after)
    };
    ensure!(
        !(counts_padding && window.iter().zip(&output).zip(&x.shape[2..]).any(is_disputed)),
        Unsupported,
        "engines disagree on the average of a dilated window that passes the padding\nhelp: set count_include_pad to 0, or pad explicitly"
    );
    pool(c, x, PoolStep { window, average: true, counts_padding, ..PoolStep::default() }, &output)
}

fn max_pool(c: &Call) -> Result<Vec<Value>> {
    let x = c.input(0)?;
    let (window, output) = sliding(c)?;
    let by_columns = c.flag("storage_order", false)?;
    let largest = |x: &Value| pool(c, x, PoolStep { window: window.clone(), ..PoolStep::default() }, &output);
    let mut results = vec![match x.dtype {
        DType::U8 | DType::I8 => c.signed_as(&largest(&c.unsigned(x)?)?, x.dtype)?,
        _ => largest(x)?,
    }];
    if c.wanted > 1 {
        let x = c.cast(x, DType::F32)?;
        let patches = |x: &Value, fill: f64| {
            c.patches(x, &window, &fixed_shape(&output), &Constant::number(x.dtype, fill).into())
        };
        let best = c.rank_elements(
            &patches(&x, f64::NEG_INFINITY)?,
            Ranking { axis: 2, smallest: false, last_wins: false },
            Size::ONE,
        )?;
        let mut order: Vec<_> = (0..x.rank()).collect();
        if by_columns {
            order[2..].reverse();
        }
        let numbers = c.reshape(
            &c.positions(c.size_product(&x.shape), 0, 1)?,
            order.iter().map(|&axis| x.shape[axis]).collect(),
        )?;
        let numbers = patches(&c.transpose(&numbers, &order)?, -1.0)?;
        results.push(c.squeeze(&c.gather_at(&numbers, c.element_addresses(&numbers, &best, 2)?)?, &[2])?);
    }
    Ok(results)
}
