//! What the compiler is told of a GPU. These are estimates for a large one, and none has been tuned.

use ferrax_ir::Target;

pub const TARGET: Target = Target {
    // Only choices between axes depend on these two, and a GPU has the same preferences as a CPU.
    lanes: 8,
    cache_bytes: 512 << 10,
    // About 128 multiprocessors, each with 1,024 threads in eight blocks.
    threads: 1 << 17,
    teams: Some(1 << 10),
    working_bytes: 256 << 20,
    streamed_bytes: None,
    // All are 32 times a CPU's.
    kernel_speed: 256,
    product_speed: 1024,
    routine_speed: 32,
    least_product_bytes: 1,
    // Other threads hide the wait for loads.
    jammed_reductions: 1,
    // Atomic updates share out any scatter.
    most_example_work: 0,
    kernels_call: false,
    claims: |_, _| false,
};
