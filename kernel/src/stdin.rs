//! Asking the client that sent the running cell for a line of input.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use jupyter_protocol::InputRequest;
use serde_json::Value;

use crate::channels::Channel;
use crate::inbox::Request;
use crate::kernel::JupyterKernel;
use crate::lock;
use crate::message::{Message, Outgoing};
use crate::transport::peer::Wire;

#[derive(Default)]
struct StdinState {
    /// The running cell and its client's identity, if it allows input.
    cell: Option<(Arc<Message>, Arc<[u8]>)>,
    /// The id of the `input_request` that awaits its answer.
    asked: Option<String>,
    answer: Option<String>,
}

#[derive(Default)]
pub struct Stdin {
    state: Mutex<StdinState>,
    changed: Condvar,
}

impl Stdin {
    pub fn direct_to(&self, request: Option<&Request>) {
        *lock(&self.state) = StdinState {
            cell: request.map(|r| (r.message.clone(), r.client.identity.clone())),
            ..StdinState::default()
        };
        self.changed.notify_all();
    }

    pub fn receive(&self, reply: &Message) {
        let field = |json: &str, name: &str| {
            let object: Value = serde_json::from_str(json).ok()?;
            Some(object[name].as_str()?.to_owned())
        };
        let mut state = lock(&self.state);
        // Not every client names the prompt that it answers.
        let stale = field(&reply.parent_header, "msg_type").is_some_and(|t| t == "input_request")
            && field(&reply.parent_header, "msg_id") != state.asked;
        if reply.msg_type == "input_reply" && state.asked.is_some() && !stale {
            state.answer = Some(field(&reply.content, "value").unwrap_or_default());
            self.changed.notify_all();
        }
    }
}

/// A question on its way to the user.
pub struct Prompt<'a> {
    kernel: &'a JupyterKernel,
    msg_id: String,
    /// Kept until the client's stdin socket has connected.
    unsent: Option<(Arc<[u8]>, Wire)>,
}

impl JupyterKernel {
    /// Returns `None` unless a cell is running and its client takes input requests.
    pub fn prompt(&self, request: &InputRequest) -> Option<Prompt<'_>> {
        let shared = &self.shared;
        shared.output.finish();
        let mut state = lock(&shared.stdin.state);
        let (cell, identity) = state.cell.clone()?;
        let msg_id = shared.session.new_msg_id();
        let message = Outgoing::new("input_request", request);
        let wire = (shared.session).encode(&cell.envelope, &msg_id, &cell.header, &message);
        state.asked = Some(msg_id.clone());
        state.answer = None;
        Some(Prompt { kernel: self, msg_id, unsent: Some((identity, Arc::new(wire))) })
    }
}

impl Prompt<'_> {
    /// What frontends answer for an end of file. It is also the answer if the cell ends first.
    pub const END_OF_FILE: &'static str = "\x04";

    /// Waits up to `timeout` for the answer.
    pub fn wait(&mut self, timeout: Duration) -> Option<String> {
        let shared = &self.kernel.shared;
        self.unsent.take_if(|(identity, wire)| shared.routes.send(Channel::Stdin, identity, wire));
        let is_open = |state: &StdinState| state.asked.as_ref() == Some(&self.msg_id);
        let unanswered = |state: &mut StdinState| is_open(state) && state.answer.is_none();
        let (mut state, _) = (shared.stdin.changed)
            .wait_timeout_while(lock(&shared.stdin.state), timeout, unanswered)
            .unwrap_or_else(PoisonError::into_inner);
        match is_open(&state) {
            true => state.answer.take(),
            false => Some(Self::END_OF_FILE.into()),
        }
    }
}
