//! How large a graph is once each use of a function is written out, as compiling does.
//!
//! Functions are shared, so a short file could otherwise describe more nodes than any pass can visit.

use ferrax_ir::{Result, ensure};

/// How deep functions may nest. Reading them recurses.
const DEEPEST: usize = 64;
/// Several times what the longest document can hold without sharing.
const MOST_NODES: usize = 1 << 21;

pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth <= DEEPEST, Value, "loops, branches and calls nest over {DEEPEST} deep.");
    Ok(())
}

pub fn check_nodes(count: usize) -> Result<()> {
    ensure!(count <= MOST_NODES, Value, "written out, the graph has over {MOST_NODES} nodes.");
    Ok(())
}
