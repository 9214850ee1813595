//! What the compiler is told of a CPU.

use ferrax_ir::Target;

pub const TARGET: Target = Target {
    // AVX2, in `f32`.
    lanes: 8,
    threads: 8,
    teams: None,
    cache_bytes: 512 << 10,
    working_bytes: 4 << 20,
    // Beyond the near caches.
    streamed_bytes: Some(512 << 10),
    // Vectors and no more, since other threads may be busy. A product also has two FMA units.
    kernel_speed: 8,
    product_speed: 32,
    routine_speed: 1,
    least_product_bytes: 4,
    // Their totals still fit the sixteen vector registers.
    jammed_reductions: 4,
    // No longer than Stop can wait.
    most_example_work: 1 << 24,
    kernels_call: true,
    claims: crate::library::claims,
};
