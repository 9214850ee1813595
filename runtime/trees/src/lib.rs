//! Tree ensembles: reads XGBoost's models, and predicts with them.
//!
//! This crate knows no Python, no backend and no training: threads and memory come from a
//! [`Host`](ferrax_ir::host::Host). Leaves are added in the order of the trees, in single precision,
//! so a row's result does not depend on the rows around it, on the thread count or on the processor.
//!
//! ```
//! use std::sync::Arc;
//!
//! use ferrax_ir::host::Alone;
//! use ferrax_ir::{DType, Shape, Type, Value};
//! use ferrax_trees::{Forest, Predict};
//!
//! let model = br#"{"version": [3, 0, 0], "learner": {
//!     "learner_model_param": {"base_score": "5E-1", "num_class": "0", "num_feature": "1"},
//!     "objective": {"name": "reg:squarederror"},
//!     "gradient_booster": {"name": "gbtree", "model": {
//!         "iteration_indptr": [0, 1], "tree_info": [0], "trees": [{
//!             "left_children": [1, -1, -1], "right_children": [2, -1, -1],
//!             "split_indices": [0, 0, 0], "split_conditions": [3.0, -1.0, 1.0],
//!             "default_left": [1, 0, 0], "split_type": [0, 0, 0], "tree_param": {}}]}}}}"#;
//! let forest = Arc::new(Forest::read(model, &Alone)?);
//! let column = Type::new(DType::F32, Shape::of(&[3, 1]));
//! let x = Value::from_bytes(column, bytemuck::cast_slice(&[2.0, 3.0, f32::NAN]))?;
//! let y = Predict::new(forest, 0, 0)?.run(&Alone, &[x])?;
//! assert_eq!(y.as_bytes().map(bytemuck::cast_slice), Some(&[-0.5f32, 1.5, -0.5][..]));
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod engine;
mod forest;
mod link;
mod pace;
mod predict;
mod read;
mod saved;
mod tree;

pub use engine::Dense;
pub use forest::{Forest, Labels, ModelOrigin, Schema};
pub use link::Link;
pub use predict::Predict;
pub use tree::{NodeKind, Split, Test, Tree, TreeNode};
