//! The extension module `ferrax._core`: the only crate that knows Python. All of it is private to
//! the package `ferrax`, which gives users its names.

mod array;
mod arrow;
mod callback;
mod checkify;
mod context;
mod defined;
mod devices;
mod error;
mod hooks;
mod jit;
mod kernel;
mod memory;
mod model;
mod placement;
mod probe;
mod program;
mod refs;
mod sizes;
mod state;
mod stop;
mod tables;
mod transform;
mod tree;
mod trees;
mod types;
mod weights;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::{
            Array, Digest, Loan, Symbol, Ufunc, Value, asarray, card, digest, from_buffer,
            from_cuda_memory, from_dlpack, holding_arrays, index_outside, promote, result_type,
            to_dlpack, try_operand,
        },
        arrow::{ArrowBatches, arrow_parts},
        callback::{callback, custom_call, custom_linear},
        checkify::{Failures, checkify, index_use},
        context::{Context, Frame, check_stack},
        defined::bind_defined,
        devices::{
            beside, commit, default_device_number, device_of, find_blas, gpu_bytes, gpu_stream,
            host_bytes, is_idle, opened_gpus, release_gpu_memory, require_device,
            set_package_folders, survey_gpus, synchronize, to_default_device,
        },
        hooks::set_hooks,
        jit::{Dispatcher, Guards, end_epoch, same},
        memory::{buffer_of, host_memory, reachable, release_host_pool, thread_count},
        model::{Graph, check_feeds, forests_of, load_model, save_model, without_rules},
        placement::{
            constrain, device_placement, foresee_placements, inspect_placement, new_placement,
            read_placement, set_meshes, uses_placements,
        },
        probe::{
            finder_setting, measure_bandwidth, profile_clock, set_finder, set_progress,
            start_profile, stop_profile,
        },
        program::{Operation, Program, bind, bind_many, matrix_product, primitive_names},
        refs::{RefBase, new_ref, set_ref_shadow, write_refs},
        sizes::NamedSize,
        state::{
            on_thread_init, option, option_values, phase_times, read_state, set_default_device,
            set_extra_jit_context, set_option, set_post_hook, stats, unset_option, verified,
            x64_enabled,
        },
        tables::{
            ArrowReader, DelimitedLayout, DelimitedReader, LibsvmReader, count_codes,
            marked_encoding, sheet_text, summarize_column,
        },
        transform::{
            associative_scan, blocks_of, cond, jvp, linearize, record, scan, shard_map, slide,
            trace, vmap, while_loop,
        },
        tree::{TreeDef, flatten, tree_registry},
        trees::Forest,
        types::ArrayType,
        weights::{read_weights, write_weights},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        ferrax_runtime::set_embedder(&crate::context::Interpreter);
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("LARGE_BUFFER_BYTES", crate::jit::LARGE_BYTES)?;
        crate::kernel::register(module)
    }
}
