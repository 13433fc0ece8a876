//! Filling, running and reading.

use std::sync::{Mutex, MutexGuard};

use edge_engine::{TensorInfo, Transform};
use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::{Access, Array, Port};
use crate::errors::{InvalidArgumentError, RunError, WrongTypeError, raised};
use crate::frame::Frame;

/// Its memory never moves, and is freed only with it. Each view holds a reference to it.
#[pyclass(frozen, module = "edge_engine._native")]
pub struct Session {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    stream: Mutex<Stream>,
}

struct Stream {
    session: edge_engine::Session,
    /// For each input, whether the caller has given it values, or had the chance to.
    is_given: Vec<bool>,
}

#[derive(FromPyObject)]
enum Key {
    #[pyo3(annotation = "str")]
    Name(PyBackedStr),
    #[pyo3(annotation = "int")]
    Position(usize),
}

impl Key {
    fn find(&self, ports: &[Port], role: &str) -> PyResult<usize> {
        let found = match self {
            Self::Name(name) => {
                ports.iter().position(|port| port.name == **name).ok_or_else(|| format!("{:?}", &**name))
            }
            &Self::Position(position) => ports.get(position).map(|_| position).ok_or_else(|| position.to_string()),
        };
        found.map_err(|key| {
            let names: Vec<_> = ports.iter().map(|port| &port.name).collect();
            InvalidArgumentError::new_err(format!("the model has no {role} {key}\nhelp: its {role}s are {names:?}"))
        })
    }
}

/// Its picture, its corners, its score, its class and the rest of its row.
type Detection = (usize, [f32; 4], f32, usize, Vec<f32>);

pub fn ports(py: Python, tensors: Vec<TensorInfo>) -> PyResult<Vec<Port>> {
    tensors.into_iter().map(|tensor| Port::new(py, tensor.name, tensor.element_type)).collect()
}

/// Gives an input the sizes and the values of an array, a scalar of NumPy's or a frame.
pub fn feed(session: &mut edge_engine::Session, port: &Port, position: usize, value: &Bound<PyAny>) -> PyResult<()> {
    let py = value.py();
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        return port.fill(session, position, array);
    }
    if value.hasattr(intern!(py, "__array__"))? {
        return port.fill(session, position, value.call_method0(intern!(py, "__array__"))?.cast()?);
    }
    if !value.hasattr(intern!(py, "planes"))? {
        let given = value.get_type().name()?;
        return Err(WrongTypeError::new_err(format!("input {:?} takes an array or a Frame, not a {given}", port.name)));
    }
    let frame: Frame = value.extract()?;
    let frame = frame.borrow()?;
    py.detach(|| session.fit_shape(position, &frame).and_then(|()| session.input(position)?.fill_from(&frame)))
        .map(drop)
        .map_err(raised)
}

impl Session {
    pub fn new(py: Python, model: &edge_engine::Model, session: edge_engine::Session) -> PyResult<Self> {
        let inputs = ports(py, model.inputs())?;
        let stream = Mutex::new(Stream { session, is_given: vec![false; inputs.len()] });
        Ok(Self { inputs, outputs: ports(py, model.outputs())?, stream })
    }

    /// Waiting could deadlock on the interpreter's lock, and two streams in one session would mix their inputs.
    fn stream(&self) -> PyResult<MutexGuard<'_, Stream>> {
        self.stream
            .try_lock()
            .map_err(|_| RunError::new_err("another thread is using the session\nhelp: give each thread its own"))
    }

    fn output_view<'py>(this: &Bound<'py, Self>, stream: &Stream, position: usize) -> PyResult<Array<'py>> {
        let output = stream.session.output(position).map_err(raised)?;
        // SAFETY: an output's memory is aligned, holds its shape, and lasts as long as its session.
        unsafe { this.get().outputs[position].view(this, output.as_bytes().as_ptr(), output.shape(), Access::Read) }
    }
}

#[pymethods]
impl Session {
    /// Gives copies of the outputs that are wanted, or else of all.
    fn run<'py>(
        this: &Bound<'py, Self>,
        inputs: &Bound<PyDict>,
        wanted: Option<Vec<Key>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let own = this.get();
        let wanted: Vec<_> = match wanted {
            Some(keys) => keys.iter().map(|key| key.find(&own.outputs, "output")).collect::<PyResult<_>>()?,
            None => (0..own.outputs.len()).collect(),
        };
        let stream = &mut *own.stream()?;
        for (key, value) in
            inputs.items().iter().map(|item| item.extract::<(Key, Bound<PyAny>)>()).collect::<PyResult<Vec<_>>>()?
        {
            let position = key.find(&own.inputs, "input")?;
            feed(&mut stream.session, &own.inputs[position], position, &value)?;
            stream.is_given[position] = true;
        }
        if let Some(position) = stream.is_given.iter().position(|is_given| !is_given) {
            return Err(InvalidArgumentError::new_err(format!(
                "input {:?} was never given",
                own.inputs[position].name
            )));
        }
        this.py().detach(|| stream.session.run()).map_err(raised)?;
        let copy = |position| Self::output_view(this, stream, position)?.call_method0(intern!(this.py(), "copy"));
        wanted.into_iter().map(copy).collect()
    }

    fn input<'py>(this: &Bound<'py, Self>, key: Key) -> PyResult<Array<'py>> {
        let own = this.get();
        let position = key.find(&own.inputs, "input")?;
        let stream = &mut *own.stream()?;
        stream.is_given[position] = true;
        let input = stream.session.input(position).map_err(raised)?;
        let shape = input.shape().to_vec();
        // SAFETY: an input's memory is aligned, holds its shape, and lasts as long as its session.
        unsafe { own.inputs[position].view(this, input.as_mut_bytes().as_mut_ptr(), &shape, Access::Write) }
    }

    fn output<'py>(this: &Bound<'py, Self>, key: Key) -> PyResult<Array<'py>> {
        Self::output_view(this, &*this.get().stream()?, key.find(&this.get().outputs, "output")?)
    }

    fn set_shape(&self, key: Key, shape: Vec<usize>) -> PyResult<()> {
        self.stream()?.session.set_shape(key.find(&self.inputs, "input")?, &shape).map_err(raised)
    }

    fn fit_shape(&self, key: Key, frame: Frame) -> PyResult<()> {
        self.stream()?.session.fit_shape(key.find(&self.inputs, "input")?, &frame.borrow()?).map_err(raised)
    }

    /// Gives the matrix that leads back to the frame.
    fn fill(&self, py: Python, key: Key, frame: Frame, picture: usize) -> PyResult<[[f32; 3]; 2]> {
        let position = key.find(&self.inputs, "input")?;
        let frame = frame.borrow()?;
        let stream = &mut *self.stream()?;
        let Transform { scale, offset, shear, .. } =
            py.detach(|| stream.session.input(position)?.fill_picture_from(picture, &frame)).map_err(raised)?;
        stream.is_given[position] = true;
        Ok([[scale[0], shear[0], offset[0]], [shear[1], scale[1], offset[1]]])
    }

    fn detections(&self) -> PyResult<Vec<Detection>> {
        let stream = self.stream()?;
        let found = stream.session.detections().map_err(raised)?;
        Ok(found.map(|own| (own.picture, own.corners, own.score, own.class, own.extra.to_vec())).collect())
    }

    fn tie(&self, output: Key, input: Key) -> PyResult<()> {
        let input = input.find(&self.inputs, "input")?;
        let mut stream = self.stream()?;
        stream.session.tie(output.find(&self.outputs, "output")?, input).map_err(raised)?;
        stream.is_given[input] = true;
        Ok(())
    }

    fn reset_state(&self) -> PyResult<()> {
        self.stream().map(|mut stream| stream.session.reset_state())
    }

    fn state_length(&self) -> PyResult<usize> {
        Ok(self.stream()?.session.state_length())
    }

    fn truncate_state(&self, length: usize) -> PyResult<()> {
        self.stream()?.session.truncate_state(length).map_err(raised)
    }

    fn set_seed(&self, seed: u64) -> PyResult<()> {
        self.stream().map(|mut stream| stream.session.set_seed(seed))
    }
}
