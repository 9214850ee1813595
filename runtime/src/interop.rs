//! Arrays to and from ndarray.

use ferrax_ir::{DType, Result, Shape, Strides, Type, Value, ensure};
use ndarray::{ArrayD, ArrayView, Dimension};

use crate::{HostView, dense, to_host, upload};

/// A Rust number that is stored exactly as `DTYPE` is.
pub trait ArrayElement: bytemuck::Pod + sealed::Sealed {
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! scalars {
    ($($ty:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $ty {}

        impl ArrayElement for $ty {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

scalars!(u8: U8, u16: U16, u32: U32, u64: U64, i8: I8, i16: I16, i32: I32, i64: I64, f32: F32, f64: F64);

/// Copies a view with any strides.
pub fn from_ndarray<T: ArrayElement, D: Dimension>(view: ArrayView<'_, T, D>) -> Result<Value> {
    let strides: Strides =
        view.strides().iter().map(|stride| stride * size_of::<T>() as isize).collect();
    let source = HostView { address: view.as_ptr().cast(), strides: &strides };
    // SAFETY: a view is readable at every index of its shape.
    unsafe { upload(Type::new(T::DTYPE, Shape::of(view.shape())), &source) }
}

pub fn to_ndarray<T: ArrayElement>(value: &Value) -> Result<ArrayD<T>> {
    ensure!(
        value.ty().dtype == T::DTYPE,
        Type,
        "cannot read {} as {} elements.",
        value.ty(),
        T::DTYPE
    );
    let value = dense(to_host(value.clone())?)?;
    let elements = bytemuck::cast_slice(value.as_bytes().expect("a dense value on the host"));
    Ok(ArrayD::from_shape_vec(&value.ty().shape.sizes()[..], elements.to_vec())
        .expect("as many elements as the shape has"))
}
