//! NVRTC, which turns CUDA C into a binary. cudarc cannot be told where to find it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null;

use ferrax_ir::{Result, bail, ensure};

use crate::driver::written;
use crate::libraries::{NvidiaLibrary, functions};

type NvrtcProgram = *mut c_void;
type Texts = *const *const c_char;

functions!(Functions {
    version = "nvrtcVersion"(*mut c_int, *mut c_int);
    count_architectures = "nvrtcGetNumSupportedArchs"(*mut c_int);
    architectures = "nvrtcGetSupportedArchs"(*mut c_int);
    create = "nvrtcCreateProgram"(*mut NvrtcProgram, *const c_char, *const c_char, c_int, Texts, Texts);
    compile = "nvrtcCompileProgram"(NvrtcProgram, c_int, Texts);
    log_size = "nvrtcGetProgramLogSize"(NvrtcProgram, *mut usize);
    log = "nvrtcGetProgramLog"(NvrtcProgram, *mut u8);
    cubin_size = "nvrtcGetCUBINSize"(NvrtcProgram, *mut usize);
    cubin = "nvrtcGetCUBIN"(NvrtcProgram, *mut u8);
    ptx_size = "nvrtcGetPTXSize"(NvrtcProgram, *mut usize);
    ptx = "nvrtcGetPTX"(NvrtcProgram, *mut u8);
    destroy = "nvrtcDestroyProgram"(*mut NvrtcProgram);
});

/// The compiler has already chosen which multiply-adds to contract.
const OPTIONS: [&CStr; 3] =
    [c"--std=c++17", c"--fmad=false", c"--device-as-default-execution-space"];

/// NVRTC, set up for one architecture.
pub struct Nvrtc {
    functions: Functions,
    pub path: PathBuf,
    pub version: (c_int, c_int),
    /// Whether the GPU is newer than NVRTC, so that the driver has to finish the work from PTX.
    by_ptx: bool,
    architecture: CString,
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, Runtime, "NVRTC failed with error {status}.");
    Ok(())
}

impl Nvrtc {
    /// The newest that suits the driver, and knows `architecture` (90 for sm_90) or an earlier one.
    pub fn load(newest: u32, architecture: c_int) -> Result<Self> {
        let library = NvidiaLibrary::find("nvrtc", "cuda_nvrtc", newest)?;
        let (functions, mut version) = (Functions::load(&library)?, (0, 0));
        // SAFETY: each call writes what its pointers have room for.
        let known = unsafe {
            check((functions.version)(&mut version.0, &mut version.1))?;
            let count = written(|count| check((functions.count_architectures)(count)))?;
            let mut known = vec![0; count as usize];
            check((functions.architectures)(known.as_mut_ptr()))?;
            known
        };
        let Some(nearest) = known.into_iter().filter(|&known| known <= architecture).max() else {
            // CUDA 13 dropped Volta.
            if version.0 > 12 && newest > 12 {
                return Self::load(12, architecture);
            }
            bail!(Runtime, "{} cannot compile for sm_{architecture}.", library.path.display());
        };
        // The wheel of NVRTC 13.0 does not look in its own folder, and would compile nothing.
        library.load_neighbour(&format!("libnvrtc-builtins.so.{}.{}", version.0, version.1));
        let by_ptx = nearest != architecture;
        let option =
            format!("--gpu-architecture={}_{nearest}", if by_ptx { "compute" } else { "sm" });
        let architecture = CString::new(option).expect("it has no zero byte");
        Ok(Self { functions, path: library.path, version, by_ptx, architecture })
    }

    /// Everything but the source that a binary depends on.
    pub fn identity(&self) -> String {
        format!("{:?} {:?} {OPTIONS:?}", self.version, self.architecture)
    }

    /// Returns a cubin, or PTX that ends in a zero byte.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let (functions, text) =
            (&self.functions, CString::new(source).expect("it has no zero byte"));
        let options = [&self.architecture[..]].into_iter().chain(OPTIONS);
        // It leaves out declarations that no kernel uses, which saves a fifth of a short compilation.
        let options = options.chain((self.version >= (12, 4)).then_some(c"--minimal"));
        let options: Vec<_> = options.map(CStr::as_ptr).collect();
        // SAFETY: the program is this thread's own until it is destroyed, the strings outlive it,
        // and each output is read into as many bytes as NVRTC says that it has.
        unsafe {
            let mut program = written(|program| {
                check((functions.create)(
                    program,
                    text.as_ptr(),
                    c"kernel.cu".as_ptr(),
                    0,
                    null(),
                    null(),
                ))
            })?;
            let output =
                |size: unsafe extern "C" fn(NvrtcProgram, *mut usize) -> c_int,
                 read: unsafe extern "C" fn(NvrtcProgram, *mut u8) -> c_int| {
                    let mut bytes = vec![0; written(|length| check(size(program, length)))?];
                    check(read(program, bytes.as_mut_ptr())).map(|()| bytes)
                };
            let image = match (functions.compile)(program, options.len() as c_int, options.as_ptr())
            {
                0 if self.by_ptx => output(functions.ptx_size, functions.ptx),
                0 => output(functions.cubin_size, functions.cubin),
                status => output(functions.log_size, functions.log).and_then(|log| {
                    let log = String::from_utf8_lossy(&log);
                    bail!(
                        Runtime,
                        "NVRTC failed with error {status}:\n{}",
                        log.trim_end_matches('\0')
                    )
                }),
            };
            check((functions.destroy)(&mut program)).and(image)
        }
    }
}
