//! CUDA graphs, kept by the exact commands that they replay, addresses included.
//!
//! A training loop's buffers come back to the same addresses every step or two (see `memory`), so
//! its commands repeat. A list that is seen for the second time is captured.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUgraphExec, CUstream, CUstreamCaptureMode};
use ferrax_ir::Result;
use rustc_hash::FxHashMap;

use crate::blas::Blas;
use crate::driver::{Handle, driver, written};
use crate::queue::Command;

/// Fewer launches than this are as quick without a graph.
const LEAST_COMMANDS: usize = 4;
/// The lists in each of two generations. One that goes unused for a generation is forgotten.
const GENERATION: usize = 128;

enum Entry {
    Seen,
    Captured(Handle<CUgraphExec>),
    /// It could not be captured, and is launched command by command.
    Refused,
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Self::Captured(graph) = self {
            // SAFETY: the driver lets a launch in progress finish. A failure only leaks the graph.
            let _ = unsafe { driver!(cuGraphExecDestroy(graph.0)) };
        }
    }
}

pub struct Graphs {
    /// Used only for capturing, so that no other thread or library meets a stream in that mode.
    stream: Handle<CUstream>,
    young: FxHashMap<Arc<[Command]>, Entry>,
    old: FxHashMap<Arc<[Command]>, Entry>,
}

impl Graphs {
    pub fn new(stream: Handle<CUstream>) -> Self {
        Self { stream, young: FxHashMap::default(), old: FxHashMap::default() }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.stream);
    }

    /// The graph to launch in place of `commands`, if they have one by now.
    pub fn find(
        &mut self,
        commands: &Arc<[Command]>,
        blas: &mut Option<Blas>,
    ) -> Option<CUgraphExec> {
        if commands.len() < LEAST_COMMANDS {
            return None;
        }
        let entry = match self.young.remove(commands).or_else(|| self.old.remove(commands)) {
            None => Entry::Seen,
            Some(Entry::Seen) => {
                self.capture(commands, blas).map_or(Entry::Refused, Entry::Captured)
            }
            Some(settled) => settled,
        };
        if self.young.len() >= GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        let graph = if let Entry::Captured(graph) = &entry { Some(graph.0) } else { None };
        self.young.insert(commands.clone(), entry);
        graph
    }

    fn capture(
        &self,
        commands: &[Command],
        blas: &mut Option<Blas>,
    ) -> Result<Handle<CUgraphExec>> {
        let (stream, mut graph) = (self.stream.0, null_mut());
        // SAFETY: captured commands do not run, and the graph is destroyed only once.
        unsafe {
            driver!(cuStreamBeginCapture_v2(
                stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
            ))?;
            let issued = commands.iter().try_for_each(|command| command.issue(blas, stream));
            driver!(cuStreamEndCapture(stream, &mut graph))?;
            let executable = issued.and_then(|()| {
                written(|made| driver!(cuGraphInstantiateWithFlags(made, graph, 0)))
            });
            driver!(cuGraphDestroy(graph))?;
            executable.map(Handle)
        }
    }
}
