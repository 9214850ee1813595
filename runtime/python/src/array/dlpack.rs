//! DLPack capsules, in the versioned form of 1.0 and the legacy one.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use ferrax_runtime::ir::{
    Buffer, DType, Device, Dim, Kinds, MAX_RANK, Shape, Strides, Type, Value, ensure, extent,
    row_major,
};
use ferrax_runtime::{HostView, dense, duplicate, gpu, upload};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use super::{AnyOperand, Loan, Wrapped};
use crate::error::Outcome;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_MANAGED: i32 = 13;
const READ_ONLY: u64 = 1;

#[repr(C)]
struct DlTensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: DlTensor,
}

trait Managed: Sized + 'static {
    const NAME: &CStr;
    const USED: &CStr;

    fn new(tensor: DlTensor) -> Self;
    fn tensor(&self) -> Option<&DlTensor>;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED: &CStr = c"used_dltensor";

    fn new(tensor: DlTensor) -> Self {
        Self { tensor, context: std::ptr::null_mut(), deleter: Some(delete_export) }
    }

    fn tensor(&self) -> Option<&DlTensor> {
        Some(&self.tensor)
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED: &CStr = c"used_dltensor_versioned";

    fn new(tensor: DlTensor) -> Self {
        Self {
            version: [1, 0],
            context: std::ptr::null_mut(),
            deleter: Some(delete_export),
            flags: READ_ONLY,
            tensor,
        }
    }

    fn tensor(&self) -> Option<&DlTensor> {
        (self.version[0] == 1).then_some(&self.tensor)
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

fn type_code(dtype: DType) -> Option<(u8, u8)> {
    let families = [
        (Kinds::SIGNED, 0),
        (Kinds::UNSIGNED, 1),
        (Kinds::FLOAT, 2),
        (Kinds::COMPLEX, 5),
        (Kinds::BOOL, 6),
    ];
    let (_, code) = families.into_iter().find(|(kinds, _)| dtype.is(*kinds))?;
    let code = match dtype {
        DType::BF16 => 4,
        DType::F8E4M3FN => 10,
        DType::F8E5M2 => 12,
        _ => code,
    };
    Some((code, 8 * dtype.bytes() as u8))
}

/// The header comes first, so that a pointer to it is a pointer to the whole.
#[repr(C)]
struct ManagedExport<M> {
    header: M,
    pinned: (Loan, Vec<i64>, Vec<i64>),
}

unsafe extern "C" fn delete_export<M>(header: *mut M) {
    // SAFETY: `export` leaked this box, and the protocol calls the deleter once.
    drop(unsafe { Box::from_raw(header.cast::<ManagedExport<M>>()) });
}

unsafe extern "C" fn drop_unused_capsule<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule when it takes the tensor, so under this name it is ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete_export::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn export<M: Managed>(
    py: Python<'_>,
    value: Value,
    stream: Option<usize>,
) -> Outcome<Bound<'_, PyAny>> {
    let dtype = value.ty().dtype;
    let (code, bits) = type_code(dtype)
        .ok_or_else(|| PyBufferError::new_err(format!("DLPack has no type for {dtype}.")))?;
    let shape: Vec<_> = value.ty().shape.sizes().iter().map(|size| *size as i64).collect();
    let strides: Vec<_> = value.strides().iter().map(|stride| *stride as i64).collect();
    let (data, rank) = (value.address(), shape.len() as i32);
    let tensor = DlTensor {
        data,
        device: match value.device() {
            Device::Cpu => [CPU, 0],
            Device::Cuda(index) => [CUDA, index as i32],
        },
        rank,
        code,
        bits,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let export = Box::into_raw(Box::new(ManagedExport {
        header: M::new(tensor),
        pinned: (Loan::on(value, stream)?, shape, strides),
    }));
    // SAFETY: the name is static, and the result is a new reference or null.
    Ok(unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(export.cast(), M::NAME.as_ptr(), Some(drop_unused_capsule::<M>)),
        )
    }?)
}

/// On a GPU, the consumer's `stream` is made to wait for the array.
#[pyfunction]
pub fn to_dlpack(
    py: Python<'_>,
    array: AnyOperand,
    versioned: bool,
    stream: Option<usize>,
) -> Outcome<Bound<'_, PyAny>> {
    let value = array.0.into_value()?;
    if versioned {
        export::<Versioned>(py, value, stream)
    } else {
        export::<Legacy>(py, value, stream)
    }
}

/// A producer's tensor, which is given back when this is dropped.
struct Lease<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter, and nothing else is done with the tensor.
unsafe impl<M: Managed> Send for Lease<M> {}
// SAFETY: a shared lease offers no operation.
unsafe impl<M: Managed> Sync for Lease<M> {}

impl<M: Managed> Drop for Lease<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is valid until its deleter is called, which happens only here.
        unsafe {
            if let Some(deleter) = self.0.as_ref().deleter() {
                deleter(self.0.as_ptr());
            }
        }
    }
}

fn take<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<Lease<M>> {
    let capsule = capsule.as_ptr();
    // SAFETY: validity is checked first, and renaming tells the producer that the tensor is ours.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1).then_some(())?;
        let header = NonNull::new(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast())?;
        ffi::PyCapsule_SetName(capsule, M::USED.as_ptr());
        Some(Lease(header))
    }
}

fn import<M: Managed>(lease: Lease<M>, copy: Option<bool>) -> Outcome<Value> {
    let refuse =
        |reason: &str| PyBufferError::new_err(format!("cannot take this DLPack tensor: {reason}."));
    // SAFETY: the lease keeps the tensor valid.
    let tensor =
        unsafe { lease.0.as_ref() }.tensor().ok_or_else(|| refuse("its version is not 1"))?;
    let known =
        |dtype: &DType| tensor.lanes == 1 && type_code(*dtype) == Some((tensor.code, tensor.bits));
    let dtype =
        DType::ALL.into_iter().find(known).ok_or_else(|| refuse("ferrax has no such dtype"))?;
    if ![CPU, CUDA, CUDA_MANAGED].contains(&tensor.device[0])
        || !(0..=MAX_RANK as i32).contains(&tensor.rank)
    {
        return Err(refuse("it is not an array on the CPU or on a CUDA device").into());
    }
    let axes = |pointer: *const i64| {
        // SAFETY: a tensor has `rank` sizes, and as many strides unless they are null.
        (0..tensor.rank as usize).map(move |axis| unsafe { *pointer.add(axis) })
    };
    let ty = Type::new(dtype, axes(tensor.shape).map(Dim::Fixed).collect::<Shape>());
    ty.shape.check()?;
    let strides = if tensor.strides.is_null() {
        row_major(&ty.shape.sizes())
    } else {
        axes(tensor.strides).map(|stride| stride as isize).collect()
    };
    let (address, item) = (tensor.data.wrapping_add(tensor.byte_offset as usize), dtype.bytes());
    if tensor.device[0] != CPU {
        let gpu = gpu(tensor.device[1] as u32)?;
        // SAFETY: the producer keeps every element readable while the lease lives.
        let value = unsafe { super::gpu::borrow(gpu, ty, address, &strides, Box::new(lease)) }?;
        return Ok(if copy == Some(true) { copied(value)? } else { value });
    }

    let (_, span) = extent(&ty, &strides).ok_or_else(|| refuse("its strides are too large"))?;
    let is_shareable = || {
        let is_plain = (address as usize).is_multiple_of(dtype.parts().0.bytes())
            && strides.iter().all(|stride| *stride >= 0);
        // SAFETY: with no negative stride, these bytes run from the first element to the last.
        let bytes = || unsafe { std::slice::from_raw_parts(address, span) };
        // Foreign bools may hold bytes other than 0 and 1, which a copy corrects.
        is_plain && (dtype != DType::Bool || bytes().iter().all(|byte| *byte <= 1))
    };
    let shared =
        NonNull::new(address).filter(|_| ty.bytes() > 0 && copy != Some(true) && is_shareable());
    ensure!(
        shared.is_some() || ty.bytes() == 0 || copy != Some(false),
        Value,
        "from_dlpack must copy this {ty}: it is misaligned, has negative strides or holds invalid bools."
    );
    match shared {
        Some(start) => {
            // SAFETY: the producer keeps every element readable while the lease lives, and it is aligned.
            let buffer = unsafe { Buffer::foreign(start, span, Device::Cpu, Box::new(lease)) };
            Ok(Value::strided(ty, Arc::new(buffer), 0, &strides)?)
        }
        None => {
            let strides: Strides = strides.iter().map(|stride| stride * item as isize).collect();
            // SAFETY: the producer keeps every element readable while the lease lives.
            Ok(unsafe { upload(ty, &HostView { address, strides: &strides }) }?)
        }
    }
}

fn copied(value: Value) -> Outcome<Value> {
    Ok(if value.layout().is_some() { dense(value) } else { duplicate(&value) }?)
}

/// Shares the memory where it can, unless `copy` says otherwise.
#[pyfunction]
pub fn from_dlpack(capsule: &Bound<'_, PyAny>, copy: Option<bool>) -> Outcome<Wrapped> {
    let value = match (take::<Versioned>(capsule), take::<Legacy>(capsule)) {
        (Some(lease), _) => import(lease, copy)?,
        (_, Some(lease)) => import(lease, copy)?,
        _ => return Err(PyBufferError::new_err("this is not an unused DLPack capsule.").into()),
    };
    Ok(Wrapped(value.into()))
}
