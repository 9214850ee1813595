//! Finding NVRTC and cuBLAS, in NVIDIA's wheels or on the system.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use ferrax_ir::{Error, Result, bail};

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Names the folders that may hold the package `nvidia`, which NVIDIA's wheels install.
pub fn set_package_folders(folders: Vec<PathBuf>) {
    *PACKAGE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner) = folders;
}

pub struct NvidiaLibrary {
    pub path: PathBuf,
    /// Never unloaded, so that its functions can be kept.
    loaded: &'static libloading::Library,
}

impl NvidiaLibrary {
    /// The newest `lib{stem}` that a driver for CUDA `newest` can run. `wheel` is its folder in the
    /// wheels of CUDA 12.
    pub fn find(stem: &str, wheel: &str, newest: u32) -> Result<Self> {
        let majors = || (12..=newest.min(13)).rev();
        let within = |folder: PathBuf| {
            majors().map(move |major| folder.join(format!("lib{stem}.so.{major}")))
        };
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let packages = PACKAGE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let wheels = packages.iter().flat_map(|folder| {
            ["cu13", wheel].map(|package| folder.join("nvidia").join(package).join("lib"))
        });
        let toolkit = PathBuf::from(variable("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
        // An empty folder leaves the search to the system's loader.
        let folders: Vec<PathBuf> = match variable("FERRAX_CUDA_LIBRARIES") {
            Some(folders) => std::env::split_paths(&folders).collect(),
            None => wheels.chain([PathBuf::new(), toolkit.join("lib64")]).collect(),
        };
        let mut refusal = None;
        for path in folders.into_iter().flat_map(within) {
            // SAFETY: NVIDIA's libraries may be loaded at any time, on any thread.
            match unsafe { libloading::Library::new(&path) } {
                Ok(loaded) => return Ok(Self { path, loaded: Box::leak(Box::new(loaded)) }),
                Err(error) if path.exists() => _ = refusal.get_or_insert((path, error)),
                Err(_) => {}
            }
        }
        let fix = format!("Fix: pip install \"ferrax[cuda{}]\"", newest.min(13));
        match refusal {
            Some((path, error)) => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                bail!(Runtime, "{} cannot be loaded: {cause}.\n{fix}", path.display())
            }
            None => bail!(Runtime, "NVIDIA's library lib{stem} was not found.\n{fix}"),
        }
    }

    /// Loads a library that lies beside this one, if it is there, for this one to find by its name.
    pub fn load_neighbour(&self, name: &str) {
        // SAFETY: NVIDIA's libraries may be loaded at any time, on any thread.
        std::mem::forget(unsafe { libloading::Library::new(self.path.with_file_name(name)) });
    }

    /// # Safety
    /// `F` must be the type of the function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        unsafe { self.loaded.get::<F>(name) }.map(|function| *function).map_err(|_| {
            Error::Runtime(format!("{} has no {name}.\nFix: upgrade it.", self.path.display()))
        })
    }
}

/// Declares a struct of a library's functions, each of which returns a status.
macro_rules! functions {
    ($table:ident { $($field:ident = $name:literal($($argument:ty),* $(,)?);)* }) => {
        struct $table {
            $($field: unsafe extern "C" fn($($argument),*) -> std::ffi::c_int,)*
        }

        impl $table {
            fn load(library: &$crate::libraries::NvidiaLibrary) -> ferrax_ir::Result<Self> {
                // SAFETY: the declarations follow the library's header.
                Ok(unsafe { Self { $($field: library.function($name)?,)* } })
            }
        }
    };
}
pub(crate) use functions;
