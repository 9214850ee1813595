//! Code that is written for one device, and run on all those along a mesh axis.
//!
//! [`ShardMap`] stays whole through every transformation. Only when a Program is normalized does it
//! become batched code, in which the collectives are plain sums and gathers.

mod apart;
mod collective;
mod eager;
mod indices;
mod lowering;
mod retype;
mod shard_map;
mod summed_products;

pub(crate) use apart::bind_apart;
pub(crate) use eager::bind as bind_eagerly;
pub use lowering::without_shard_maps;
pub use shard_map::{ShardMap, shard_map};
