//! NumPy arrays over a session's memory.

use std::ptr::null_mut;

use edge_engine::ElementType;
use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::errors::{WrongTypeError, raised};

/// An input or an output of a model.
pub struct Port {
    pub name: String,
    element_type: ElementType,
    dtype: Py<PyArrayDescr>,
}

pub type Array<'py> = Bound<'py, PyUntypedArray>;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Port {
    pub fn new(py: Python, name: String, element_type: ElementType) -> PyResult<Self> {
        Ok(Self { name, element_type, dtype: PyArrayDescr::new(py, element_type.to_string())?.unbind() })
    }

    /// An array that keeps `owner` alive.
    ///
    /// # Safety
    /// `start` is aligned, and valid for this shape of the port's type, for as long as `owner` lives.
    pub unsafe fn view<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        start: *const u8,
        shape: &[usize],
        access: Access,
    ) -> PyResult<Array<'py>> {
        let py = owner.py();
        // SAFETY: the caller's contract. NumPy copies the sizes, which are far below `isize::MAX`, and takes over the
        // references to the type and to the owner.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                PY_ARRAY_API.get_type_object(py, NpyTypes::PyArray_Type),
                self.dtype.bind(py).clone().into_dtype_ptr(),
                shape.len() as i32,
                shape.as_ptr().cast::<npy_intp>().cast_mut(),
                null_mut(),
                start.cast_mut().cast(),
                if access == Access::Write { NPY_ARRAY_WRITEABLE } else { 0 },
                null_mut(),
            );
            let array: Array = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
            succeeded(py, PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.clone().into_ptr()))?;
            Ok(array)
        }
    }

    /// Gives an input the shape and the values of an array, in any layout and order of bytes.
    pub fn fill(&self, session: &mut edge_engine::Session, position: usize, array: &Array) -> PyResult<()> {
        let py = array.py();
        let given = array.dtype();
        let own = self.dtype.bind(py);
        if (given.kind(), given.itemsize()) != (own.kind(), own.itemsize()) {
            let Self { name, element_type, .. } = self;
            return Err(WrongTypeError::new_err(format!(
                "input {name:?} takes {element_type}, but was given {given}\nhelp: convert it with .astype(\"{element_type}\")"
            )));
        }
        session.set_shape(position, array.shape()).map_err(raised)?;
        let input = session.input(position).map_err(raised)?;
        let shape = input.shape().to_vec();
        // SAFETY: the view is dropped before the session is given back. NumPy allows for arrays that overlap.
        unsafe {
            let target = self.view(py.None().bind(py), input.as_mut_bytes().as_mut_ptr(), &shape, Access::Write)?;
            succeeded(py, PY_ARRAY_API.PyArray_CopyInto(py, target.as_array_ptr(), array.as_array_ptr()))
        }
    }
}

fn succeeded(py: Python, status: i32) -> PyResult<()> {
    if status < 0 { Err(PyErr::fetch(py)) } else { Ok(()) }
}
