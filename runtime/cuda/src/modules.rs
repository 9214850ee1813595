//! From source to loaded kernels: found in the process, or on disk, or else compiled in parallel.

use std::hash::{Hash, Hasher};
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::time::Duration;

use cudarc::driver::sys::{CUcontext, CUfunction, CUmodule};
use ferrax_ir::Result;
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use crate::Gpu;
use crate::disk::{BinaryKey, Disk};
use crate::driver::{DriverHandle, driver, written};
use crate::nvrtc::Nvrtc;
use crate::queue::GpuWatch;
use crate::source::PRELUDE;

/// NVRTC recurses deeply on long kernels.
const COMPILER_STACK: usize = 64 << 20;

/// A loaded kernel. Two are equal if they are the same one.
pub struct LoadedKernel {
    pub entry: DriverHandle<CUfunction>,
    module: DriverHandle<CUmodule>,
    context: DriverHandle<CUcontext>,
}

impl PartialEq for LoadedKernel {
    fn eq(&self, other: &Self) -> bool {
        self.entry.0 == other.entry.0
    }
}

impl Eq for LoadedKernel {}

impl Hash for LoadedKernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.entry.0.hash(state);
    }
}

impl Drop for LoadedKernel {
    fn drop(&mut self) {
        // SAFETY: queued commands and graphs hold their functions. A failure only leaks the module.
        let _ = self.context.enter(|| unsafe { driver!(cuModuleUnload(self.module.0)) });
    }
}

pub struct Modules {
    nvrtc: Nvrtc,
    disk: Option<Disk>,
    /// Has taken in all that a binary depends on, but for its own source.
    digest: Sha256,
    /// A kernel stays loaded for as long as a compiled Program has it.
    loaded: Mutex<FxHashMap<BinaryKey, Weak<LoadedKernel>>>,
}

impl Modules {
    pub fn new(nvrtc: Nvrtc) -> Self {
        let digest = Sha256::new().chain_update(nvrtc.identity()).chain_update(PRELUDE);
        Self { nvrtc, disk: Disk::from_environment(), digest, loaded: Mutex::default() }
    }

    fn image(&self, key: &BinaryKey, source: &str) -> Result<Vec<u8>> {
        if let Some(image) = self.disk.as_ref().and_then(|disk| disk.read(key)) {
            return Ok(image);
        }
        let image = self.nvrtc.compile(&format!("{PRELUDE}{source}"))?;
        self.disk.iter().for_each(|disk| disk.write(key, &image));
        Ok(image)
    }
}

impl Gpu {
    /// The function `kernel` of each source.
    pub(crate) fn load(&self, sources: &[String]) -> Result<Vec<Arc<LoadedKernel>>> {
        let modules = &self.modules;
        let loaded = || modules.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let keys: Vec<BinaryKey> = sources
            .iter()
            .map(|source| modules.digest.clone().chain_update(source).finalize().into())
            .collect();
        let mut functions: Vec<_> = keys.iter().map(|key| loaded().get(key)?.upgrade()).collect();
        let missing: Vec<usize> =
            (0..sources.len()).filter(|&at| functions[at].is_none()).collect();
        let (next, (sender, images)) = (AtomicUsize::new(0), mpsc::channel());
        let workers =
            std::thread::available_parallelism().map_or(1, NonZero::get).min(missing.len());
        std::thread::scope(|scope| {
            // Dropping the receiver, after an error, stops the workers at their next kernel.
            let (images, watch) = (images, GpuWatch::new(&self.poll));
            for sender in vec![sender; workers] {
                let (missing, next, keys) = (&missing, &next, &keys);
                let work = move || {
                    while let Some(&at) = missing.get(next.fetch_add(1, Relaxed))
                        && sender.send((at, modules.image(&keys[at], &sources[at]))).is_ok()
                    {
                    }
                };
                let worker = std::thread::Builder::new()
                    .stack_size(COMPILER_STACK)
                    .spawn_scoped(scope, work);
                worker.map_err(|error| {
                    ferrax_ir::Error::Runtime(format!("cannot start a thread: {error}."))
                })?;
            }
            loop {
                match images.recv_timeout(Duration::from_millis(20)) {
                    Ok((at, image)) => functions[at] = Some(self.function(&image?)?),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => {
                        return Ok::<_, ferrax_ir::Error>(());
                    }
                }
                watch.tick()?;
            }
        })?;
        let functions: Vec<_> = functions.into_iter().flatten().collect();
        let mut loaded = loaded();
        if loaded.len() + missing.len() > loaded.capacity() {
            loaded.retain(|_, function| function.strong_count() > 0);
        }
        loaded.extend(missing.iter().map(|&at| (keys[at], Arc::downgrade(&functions[at]))));
        Ok(functions)
    }

    fn function(&self, image: &[u8]) -> Result<Arc<LoadedKernel>> {
        // SAFETY: the image is NVRTC's own, and each call writes the handle that it is asked for.
        self.context.enter(|| unsafe {
            let module =
                written(|module| driver!(cuModuleLoadData(module, image.as_ptr().cast())))?;
            let mut function = LoadedKernel {
                entry: DriverHandle(std::ptr::null_mut()),
                module: DriverHandle(module),
                context: self.context,
            };
            driver!(cuModuleGetFunction(&mut function.entry.0, module, c"kernel".as_ptr()))?;
            Ok(Arc::new(function))
        })
    }
}
