//! Pooling.

use edge_plan::op::{Axis, PoolStep};
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Ranking, Reduction};

use super::window;
use crate::graph::{Constant, Op, Shape, Size, Value};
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

fn sliding(c: &Call) -> Result<(Vec<Axis>, Shape)> {
    let sizes = required(c.integers("kernel_shape")?, "kernel_shape")?;
    window::sliding(c, window::spatial_sizes(c.input(0)?)?, &sizes, c.flag("ceil_mode", false)?)
}

fn pool(c: &Call, x: &Value, whole: PoolStep, output: &[Size]) -> Result<Value> {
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
    if (taps <= separate_taps && !is_narrow) || output.iter().all(|&size| size == Size::ONE) {
        return step(x, whole, [&x.shape[..2], output].concat());
    }
    let mut axes: Vec<_> = (0..output.len()).collect();
    if !is_narrow {
        axes.reverse();
    }
    axes.into_iter().try_fold(x.clone(), |x, index| {
        let mut window = vec![Axis::POINT; output.len()];
        let mut shape = x.shape.clone();
        let does_nothing = window[index] == whole.window[index] && shape[index + 2] == output[index];
        window[index] = whole.window[index];
        shape[index + 2] = output[index];
        if does_nothing { Ok(x) } else { step(&x, PoolStep { window, ..whole }, shape) }
    })
}

pub(super) fn average(c: &Call, x: &Value) -> Result<Value> {
    let (window, output) = sliding(c)?;
    let counts_padding = c.flag("count_include_pad", false)?;
    // ONNX's reference counts the taps past the padding, and ONNX Runtime does not. Undilated, PyTorch settles it.
    const DISPUTED: &str = "engines disagree on the average of a dilated window that passes the padding\nhelp: set count_include_pad to 0, or pad explicitly";
    for ((axis, &outputs), &input) in window.iter().zip(&output).zip(&x.shape[2..]) {
        if counts_padding && axis.dilation > 1 {
            let padded =
                c.size(Binary::Add, c.size(Binary::Add, input, c.pad_before(axis)), Size::of(axis.pad_after.into()));
            let stays_within = c.size(Binary::LessEqual, c.reach(axis, outputs), padded);
            ensure!(stays_within != Size::ZERO, Unsupported, "{DISPUTED}");
            c.require(stays_within, DISPUTED)?;
        }
    }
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
        let patches = |x: &Value, fill: f64| c.patches(x, &window, &output, &Constant::number(x.dtype, fill).into());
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
