//! What the kernel asks of a language.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use jupyter_protocol::{
    CommInfoRequest, CompleteRequest, ExecuteRequest, InspectRequest, IsCompleteRequest, ReplyError,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::message::Message;

/// Runs code for the kernel, on the thread that called [`serve`](crate::JupyterKernel::serve).
///
/// The kernel sends each request's `busy`, reply and `idle` itself, whatever happens here: an
/// `Err` or a panic becomes an error reply.
pub trait Executor {
    /// The number that the next cell will have.
    fn execution_count(&self) -> u64;

    fn execute(
        &self,
        message: &Arc<Message>,
        cell: &ExecuteRequest,
    ) -> Result<Executed, ReplyError>;

    /// Returns the content of the reply, as a JSON object.
    fn answer(&self, message: &Arc<Message>, _query: &Query) -> Result<String, ReplyError> {
        Err(error("NotImplemented", &message.msg_type))
    }

    /// Takes a `comm_open`, `comm_msg` or `comm_close`.
    fn comm(&self, _message: &Arc<Message>) -> Result<(), ReplyError> {
        Ok(())
    }

    /// Called before each request. Waits until `doorbell` is readable, and may return early.
    /// A language with an event loop runs it here.
    fn wait(&self, doorbell: BorrowedFd) {
        crate::pipe::poll([doorbell], libc::POLLIN, -1);
    }
}

pub(crate) fn error(name: &str, text: impl ToString) -> ReplyError {
    let evalue = text.to_string();
    ReplyError { ename: name.into(), traceback: vec![format!("{name}: {evalue}")], evalue }
}

/// The outcome of a cell that the executor ran, and whose error, if any, it has published.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Executed {
    pub error: Option<ReplyError>,
    pub user_expressions: Option<Box<RawValue>>,
    pub payload: Vec<Box<RawValue>>,
    /// Joins the metadata of the reply.
    pub metadata: Map<String, Value>,
}

/// A request that runs no cell. It serializes as its content, with every default filled in.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Query {
    Complete(CompleteRequest),
    Inspect(InspectRequest),
    IsComplete(IsCompleteRequest),
    History(HistoryQuery),
    CommInfo(CommInfoRequest),
}

/// A `history_request`, in which real clients omit nearly any field.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct HistoryQuery {
    pub hist_access_type: String,
    pub output: bool,
    pub raw: bool,
    pub session: i64,
    pub start: i64,
    pub stop: Option<i64>,
    pub n: Option<i64>,
    pub pattern: Option<String>,
    pub unique: bool,
}
