//! Pooling.

use edge_plan::op::{Axis, PoolStep};
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Ranking, Reduction, Unary};

use super::elementwise::power;
use super::window;
use crate::graph::{Constant, Op, Shape, Size, Value};
use crate::onnx::call::{Call, required};
use crate::onnx::operator::{Operator, one, several};

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", |c| average(c, c.input(0)?)).note(
        "One to three spatial axes. With `count_include_pad`, a dilated window that `ceil_mode` lets pass the padding is refused.",
    ).in_float32(),
    one("GlobalAveragePool", |c| global(c, c.input(0)?, Reduction::Mean)),
    one("GlobalLpPool", |c| norm(c, |powers| global(c, powers, Reduction::Sum))),
    one("GlobalMaxPool", |c| global(c, c.input(0)?, Reduction::Max)),
    one("LpPool", |c| norm(c, |powers| window_sums(c, powers))).note("One to three spatial axes.").in_float32(),
    several("MaxPool", max_pool).note("One to three spatial axes. NaN is passed over.").in_float32(),
    one("MaxUnpool", unpool),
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

/// The root of the sums that `sum` takes of the input's powers.
fn norm(c: &Call, sum: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    let x = c.input(0)?;
    let order = c.positive("p", Some(2))? as f64;
    let raise = |x: &Value, exponent: f64| power(c, x, &Constant::number(x.dtype, exponent).into());
    raise(&sum(&raise(&c.unary(Unary::Abs, x)?, order)?)?, order.recip())
}

fn window_sums(c: &Call, x: &Value) -> Result<Value> {
    let (window, output) = sliding(c)?;
    // With its zeros filled in, every window has the same divisor.
    let padded = c.padded_for(x, &window, &output, &Constant::number(x.dtype, 0.0).into())?;
    let taps: f64 = window.iter().map(|axis| f64::from(axis.size)).product();
    let window = window.into_iter().map(Axis::unpadded).collect();
    c.mul(pool(c, &padded, PoolStep { window, average: true, ..PoolStep::default() }, &output)?, taps)
}

fn unpool(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let indices = c.input(1)?;
    c.require_same_shape(x, indices)?;
    let sizes = required(c.integers("kernel_shape")?, "kernel_shape")?;
    ensure!(sizes.len() + 2 == x.rank(), InvalidModel, "its window {sizes:?} does not match the input");
    let mut shape = x.shape.clone();
    for (size, axis) in shape[2..].iter_mut().zip(window::explicit(c, &sizes)?) {
        let pads = Size::of(i64::from(axis.pad_before) + i64::from(axis.pad_after));
        *size = c.size(Binary::Sub, c.reach(&axis, *size), pads);
    }
    let shape = c.limited(c.optional(2).map_or(Ok(shape), |given| c.sizes_of(given))?)?;
    let zeros = c.broadcast(&Constant::number(x.dtype, 0.0).into(), &[c.size_product(&shape)])?;
    let places = c.element_addresses(&zeros, &c.flatten(indices)?, 0)?;
    c.reshape(&c.scatter_at(&zeros, places, &c.flatten(x)?, None)?, shape)
}
