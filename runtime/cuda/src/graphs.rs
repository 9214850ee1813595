//! CUDA graphs, kept by the exact commands that they replay, addresses included.
//!
//! A training loop's buffers come back to the same addresses every step or two (see `memory`), so
//! its commands repeat. A list that is seen for the second time is captured.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUgraphExec, CUstream, CUstreamCaptureMode};
use ferrax_ir::{Lru, Result};

use crate::blas::Blas;
use crate::driver::{DriverHandle, driver, written};
use crate::queue::Command;

/// Fewer launches than this are as quick without a graph.
const LEAST_COMMANDS: usize = 4;
/// Room for the lists of a training step, which may be many, at each of its addresses.
const MOST_LISTS: usize = 256;

enum GraphState {
    Seen,
    Captured(DriverHandle<CUgraphExec>),
    /// It could not be captured, and is launched command by command.
    Refused,
}

impl Drop for GraphState {
    fn drop(&mut self) {
        if let Self::Captured(graph) = self {
            // SAFETY: the driver lets a launch in progress finish. A failure only leaks the graph.
            let _ = unsafe { driver!(cuGraphExecDestroy(graph.0)) };
        }
    }
}

pub struct Graphs {
    /// Used only for capturing, so that no other thread or library meets a stream in that mode.
    stream: DriverHandle<CUstream>,
    lists: Lru<Arc<[Command]>, GraphState>,
}

impl Graphs {
    pub fn new(stream: DriverHandle<CUstream>) -> Self {
        Self { stream, lists: Lru::new(MOST_LISTS) }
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
        let entry = match self.lists.get(commands) {
            Some(GraphState::Captured(graph)) => return Some(graph.0),
            Some(GraphState::Refused) => return None,
            Some(GraphState::Seen) => {
                self.capture(commands, blas).map_or(GraphState::Refused, GraphState::Captured)
            }
            None => GraphState::Seen,
        };
        let graph = if let GraphState::Captured(graph) = &entry { Some(graph.0) } else { None };
        drop(self.lists.insert(commands.clone(), entry));
        graph
    }

    fn capture(
        &self,
        commands: &[Command],
        blas: &mut Option<Blas>,
    ) -> Result<DriverHandle<CUgraphExec>> {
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
            executable.map(DriverHandle)
        }
    }
}
