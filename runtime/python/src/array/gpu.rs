//! Sharing a GPU's memory with other libraries, for DLPack and the CUDA array interface.

use std::any::Any;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;

use ferrax_runtime::cuda::{self, Gpu};
use ferrax_runtime::gpu;
use ferrax_runtime::ir::backend::Backend;
use ferrax_runtime::ir::{self, Device, Dim, Shape, Type, Value, ensure};
use pyo3::ffi;
use pyo3::prelude::*;

use super::export;
use super::{AnyOperand, Wrapped};
use crate::error::Outcome;
use crate::types::NumpyDType;

/// Keeps an array's memory from being freed or overwritten while another library reads it.
#[pyclass(frozen, module = "ferrax._core")]
pub struct Loan {
    /// Dropped before the value.
    _order: Option<cuda::StreamLoan>,
    value: Value,
}

impl Loan {
    /// `stream` is the borrower's, which is made to wait for the array.
    pub fn on(value: Value, stream: Option<usize>) -> ir::Result<Self> {
        let order = match value.device() {
            Device::Cpu => None,
            // SAFETY: the protocols oblige a consumer to name a live stream of the array's device.
            Device::Cuda(index) => Some(unsafe { gpu(index)?.lend(stream) }?),
        };
        Ok(Self { _order: order, value })
    }
}

#[pymethods]
impl Loan {
    /// The strides in bytes, unless the array is dense.
    #[getter]
    fn strides(&self) -> Option<Vec<isize>> {
        self.value.layout().is_some().then(|| self.value.byte_strides().to_vec())
    }

    #[new]
    fn new(array: AnyOperand) -> Outcome<Self> {
        Ok(Self::on(array.0.into_value()?, None)?)
    }

    /// The memory of an array on the CPU, with the strides that it has.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> Outcome<()> {
        // SAFETY: the interpreter passes a view to fill.
        unsafe { export::fill_strided(this.get().value.clone(), this.into_any(), view, flags) }
    }

    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: the interpreter passes back a view that `fill_strided` filled.
        unsafe { export::release(view) }
    }
}

/// An array committed to `gpu`, in memory that `keeper` keeps. `strides` are in elements.
///
/// # Safety
/// Every element must be readable on `gpu` while `keeper` lives.
pub unsafe fn borrow(
    gpu: &'static Gpu,
    ty: Type,
    address: *mut u8,
    strides: &[isize],
    keeper: Box<dyn Any + Send + Sync>,
) -> ir::Result<Value> {
    ty.shape.check()?;
    let mut value = if ty.bytes() == 0 {
        Value::dense(ty, gpu.allocate(0)?.into_empty())
    } else {
        let is_aligned = (address as usize).is_multiple_of(ty.dtype.parts().0.bytes());
        let extent = ir::extent(&ty, strides).filter(|_| is_aligned && !address.is_null());
        let start = extent.and_then(|(before, _)| NonNull::new(address.wrapping_sub(before)));
        let Some((start, (before, span))) = start.zip(extent) else {
            ir::bail!(
                Value,
                "a GPU cannot read {ty} at the address {address:p}.\nFix: pass a copy of it."
            )
        };
        // SAFETY: these bytes run from the lowest element to the highest.
        Value::strided(ty, Arc::new(unsafe { gpu.borrow(start, span, keeper) }), before, strides)?
    };
    value.committed = true;
    Ok(value)
}

/// Shares the memory that the `__cuda_array_interface__` of `owner` describes, once `stream` has
/// written it. `strides` are in elements.
#[pyfunction]
pub fn from_cuda_memory(
    owner: Py<PyAny>,
    address: usize,
    shape: Vec<i64>,
    dtype: NumpyDType,
    strides: Option<Vec<isize>>,
    stream: Option<usize>,
) -> Outcome<Wrapped> {
    let ty = Type::new(dtype.0, shape.into_iter().map(Dim::Fixed).collect::<Shape>());
    ty.shape.check()?;
    let strides = strides.unwrap_or_else(|| ir::row_major(&ty.shape.sizes()).to_vec());
    ensure!(strides.len() == ty.rank(), Value, "{ty} cannot have strides {strides:?}.");
    // An empty array has no address to tell its device by.
    let gpu = gpu(if ty.bytes() == 0 { 0 } else { cuda::index_of_address(address)? })?;
    // SAFETY: the interface promises that the stream and the memory live as long as their owner.
    unsafe {
        stream.map_or(Ok(()), |stream| gpu.follow(stream))?;
        Ok(Wrapped(borrow(gpu, ty, address as *mut u8, &strides, Box::new(owner))?.into()))
    }
}
