//! Matrix products through cuBLAS. cudarc cannot be told where to find it.

use std::ffi::{c_int, c_longlong, c_void};

use cudarc::cublas::sys::{
    cublasComputeType_t as Compute, cublasGemmAlgo_t as Algorithm, cublasHandle_t, cublasMath_t,
    cublasOperation_t as Operation, cudaDataType_t as Data,
};
use cudarc::driver::sys::CUstream;
use ferrax_ir::{DType, Result, bail};

use crate::driver::{DriverHandle, written};
use crate::libraries::{NvidiaLibrary, functions};

/// What NVIDIA recommends for Hopper, and more than for any earlier GPU.
pub const WORKSPACE: usize = 32 << 20;

functions!(Functions {
    create = "cublasCreate_v2"(*mut cublasHandle_t);
    set_math_mode = "cublasSetMathMode"(cublasHandle_t, cublasMath_t);
    set_stream = "cublasSetStream_v2"(cublasHandle_t, CUstream);
    set_workspace = "cublasSetWorkspace_v2"(cublasHandle_t, u64, usize);
    gemm = "cublasGemmEx"(
        cublasHandle_t, Operation, Operation, c_int, c_int, c_int, *const c_void,
        u64, Data, c_int, u64, Data, c_int, *const c_void, u64, Data, c_int, Compute, Algorithm,
    );
    batched_gemm = "cublasGemmStridedBatchedEx"(
        cublasHandle_t, Operation, Operation, c_int, c_int, c_int, *const c_void,
        u64, Data, c_int, c_longlong, u64, Data, c_int, c_longlong, *const c_void,
        u64, Data, c_int, c_longlong, c_int, Compute, Algorithm,
    );
});

/// How a stack of matrices lies, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    /// Whether columns are contiguous, and not rows.
    pub by_columns: bool,
    /// From one contiguous line to the next.
    pub leading: c_int,
    pub batch_stride: c_longlong,
}

/// `batch` products of `[m, k]` and `[k, n]`, with a row-major result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub dtype: DType,
    /// The same, or `F32` for half floats.
    pub result: DType,
    /// Whether single precision may be rounded to TensorFloat-32.
    pub tensor_floats: bool,
    pub batch: c_int,
    pub sizes: [c_int; 3],
    pub operands: [Matrices; 2],
}

pub fn find(newest: u32) -> Result<NvidiaLibrary> {
    NvidiaLibrary::find("cublas", "cublas", newest)
}

fn check(call: &str, status: c_int) -> Result<()> {
    let cause = match status {
        0 => return Ok(()),
        1 => "it could not start",
        3 => "the GPU is out of memory",
        7 => "an argument is invalid",
        8 | 15 => "this GPU does not support the operation",
        13 => "a kernel could not be launched",
        _ => "an internal error",
    };
    bail!(Runtime, "{call} failed with cuBLAS status {status}: {cause}.")
}

/// One GPU's cuBLAS. Its context must be current in every call.
pub struct Blas {
    functions: Functions,
    handle: DriverHandle<cublasHandle_t>,
    /// Its own would be allocated inside each graph.
    workspace: u64,
    stream: DriverHandle<CUstream>,
}

impl Blas {
    /// `allocate` gives [`WORKSPACE`] bytes, for ever.
    pub fn new(library: &NvidiaLibrary, allocate: impl FnOnce() -> Result<u64>) -> Result<Self> {
        let functions = Functions::load(library)?;
        // Without this, partial sums of half floats may be rounded to half.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        let workspace = allocate()?;
        // SAFETY: the first call writes the handle that the second takes.
        let handle = unsafe {
            let handle = written(|handle| check("cublasCreate", (functions.create)(handle)))?;
            check("cublasSetMathMode", (functions.set_math_mode)(handle, mode))?;
            DriverHandle(handle)
        };
        Ok(Self { functions, handle, workspace, stream: DriverHandle(std::ptr::null_mut()) })
    }

    /// # Safety
    /// The addresses must be those of the operands and the result when the stream gets there.
    pub unsafe fn multiply(
        &mut self,
        gemm: &Gemm,
        [a, b, out]: [u64; 3],
        stream: CUstream,
    ) -> Result<()> {
        let (functions, handle) = (&self.functions, self.handle.0);
        if self.stream.0 != stream {
            // SAFETY: the workspace is never freed. Setting the stream forgets it.
            unsafe {
                check("cublasSetStream", (functions.set_stream)(handle, stream))?;
                let status = (functions.set_workspace)(handle, self.workspace, WORKSPACE);
                check("cublasSetWorkspace", status)?;
            }
            self.stream.0 = stream;
        }
        let single = match gemm.tensor_floats {
            true => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            false => Compute::CUBLAS_COMPUTE_32F,
        };
        let (data, compute) = match gemm.dtype {
            DType::F16 => (Data::CUDA_R_16F, Compute::CUBLAS_COMPUTE_32F),
            DType::BF16 => (Data::CUDA_R_16BF, Compute::CUBLAS_COMPUTE_32F),
            DType::F32 => (Data::CUDA_R_32F, single),
            DType::C64 => (Data::CUDA_C_32F, single),
            DType::F64 => (Data::CUDA_R_64F, Compute::CUBLAS_COMPUTE_64F),
            DType::C128 => (Data::CUDA_C_64F, Compute::CUBLAS_COMPUTE_64F),
            other => bail!(Type, "cuBLAS does not multiply {other}."),
        };
        let output = if gemm.result == DType::F32 { Data::CUDA_R_32F } else { data };
        // One and zero, as real or complex numbers of the width that sums are made in.
        #[repr(align(16))]
        struct GemmScales<T>([T; 4]);
        let (narrow, wide) = (GemmScales([1f32, 0.0, 0.0, 0.0]), GemmScales([1f64, 0.0, 0.0, 0.0]));
        let [one, zero] = [0, 2].map(|at| match compute {
            Compute::CUBLAS_COMPUTE_64F => wide.0[at..].as_ptr().cast(),
            _ => narrow.0[at..].as_ptr().cast(),
        });
        // cuBLAS is column-major, so it is asked for the transpose: that of `b` times that of `a`.
        let (&[m, k, n], [left, right]) = (&gemm.sizes, &gemm.operands);
        let [first, second] = [right, left]
            .map(|x| if x.by_columns { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N });
        let algorithm = Algorithm::CUBLAS_GEMM_DFALT;
        // SAFETY: the caller vouches for the matrices, and the factors are read before it returns.
        #[rustfmt::skip]
        let status = unsafe {
            match gemm.batch {
                1 => (functions.gemm)(
                    handle, first, second, n, m, k, one,
                    b, data, right.leading,
                    a, data, left.leading, zero,
                    out, output, n, compute, algorithm,
                ),
                batch => (functions.batched_gemm)(
                    handle, first, second, n, m, k, one,
                    b, data, right.leading, right.batch_stride,
                    a, data, left.leading, left.batch_stride, zero,
                    out, output, n, i64::from(m) * i64::from(n), batch, compute, algorithm,
                ),
            }
        };
        check("cublasGemmEx", status)
    }
}
