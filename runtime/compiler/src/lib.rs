//! Turns a Program into a plan of loop kernels and library steps. It knows no instruction set, no
//! gradients and no user's data.

pub mod kernel;
