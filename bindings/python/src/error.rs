//! Turns the library's errors into the classes of `selvedge.errors`.

use pyo3::prelude::*;
use selvedge::{Error, ErrorKind};

fn instance(py: Python<'_>, kind: ErrorKind, text: String) -> PyResult<Bound<'_, PyAny>> {
    let errors = py.import("selvedge.errors")?;
    errors.getattr(format!("{kind:?}")).or_else(|_| errors.getattr("Error"))?.call1((text,))
}

/// The same for one of the library's, with its `errno` if it has one.
pub fn instance_for<'py>(
    py: Python<'py>,
    error: &Error,
    text: String,
) -> PyResult<Bound<'py, PyAny>> {
    let exception = instance(py, error.kind(), text)?;
    if let Some(number) = error.raw_os_error() {
        exception.setattr("errno", number)?;
    }
    Ok(exception)
}

/// An error of the binding's own.
#[cold]
pub fn new(kind: ErrorKind, text: impl Into<String>) -> PyErr {
    Python::attach(|py| instance(py, kind, text.into()).map_or_else(|it| it, PyErr::from_value))
}

#[cold]
pub fn invalid(text: impl Into<String>) -> PyErr {
    new(ErrorKind::InvalidInput, text)
}

#[cold]
pub fn inherited() -> PyErr {
    invalid("this was made before a fork, and is the parent's; make a new worker in the child")
}

/// For an error that no worker has had a part in.
#[cold]
pub fn plain(error: Error) -> PyErr {
    Python::attach(|py| {
        instance_for(py, &error, error.to_string()).map_or_else(|it| it, PyErr::from_value)
    })
}
