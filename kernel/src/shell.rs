//! Serving shell requests: `busy`, the executor's work, all output, the reply, `idle`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use jupyter_protocol::{ExecuteRequest, ExecutionState, ReplyError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::executor::{Executed, Executor, Query, error};
use crate::inbox::Request;
use crate::kernel::{JupyterKernel, KernelState};
use crate::message::{Message, Outgoing};
use crate::process;
use crate::session::timestamp;

/// "Run all" sends its cells in a burst, and the first can fail before the last has arrived.
/// A burst ends at a gap this long.
const BURST_GAP: Duration = Duration::from_millis(20);
const LONGEST_BURST: Duration = Duration::from_millis(500);

impl JupyterKernel {
    /// Serves requests until the kernel is told to stop.
    pub fn serve(&self, executor: &dyn Executor) {
        let shared = &*self.shared;
        let mut shell = Shell { shared, executor, abort_through: 0 };
        while !shared.inbox.is_stopping() {
            let _ = guarded(|| {
                executor.wait(shared.inbox.doorbell());
                Ok(())
            });
            if shared.output.is_congested() {
                std::thread::sleep(Duration::from_millis(2));
            } else if !shared.inbox.is_stopping()
                && let Some(request) = shared.inbox.pop()
            {
                shell.handle(&request);
            }
        }
    }

    /// Delivers one waiting comm message from inside [`Executor::execute`], so that a cell can
    /// await a widget. No status is published: an `idle` would tell clients that the cell is done.
    pub fn serve_comm(&self, executor: &dyn Executor) {
        if let Some(request) = self.shared.inbox.pop_comm() {
            let cell = self.output().switch_to(request.message.clone());
            deliver_comm(&self.shared, executor, &request);
            self.output().switch_to(cell);
        }
    }
}

struct Shell<'a> {
    shared: &'a KernelState,
    executor: &'a dyn Executor,
    /// Cells up to this request number were queued behind one that failed.
    abort_through: u64,
}

#[derive(Serialize)]
struct ExecuteReply {
    status: &'static str,
    execution_count: u64,
    #[serde(flatten)]
    error: Option<ReplyError>,
    user_expressions: Box<RawValue>,
    payload: Vec<Box<RawValue>>,
}

impl Shell<'_> {
    fn handle(&mut self, request: &Request) {
        let (shared, message) = (self.shared, &request.message);
        let mut latest_cell = shared.output.switch_to(message.clone());
        shared.iopub.status(&message.header, ExecutionState::Busy);
        let reply_type = reply_type(message);
        let reply = match &*message.msg_type {
            _ if message.is_comm() => {
                deliver_comm(shared, self.executor, request);
                Ok(None)
            }
            "execute_request" => parse_cell(message).map(|cell| {
                if !cell.silent && request.number > self.abort_through {
                    latest_cell = message.clone();
                }
                Some(self.execute(request, &cell))
            }),
            "kernel_info_request" | "shutdown_request" => Ok(shared.administer(message)),
            _ => parse_query(message)
                .and_then(|query| guarded(|| self.executor.answer(message, &query)))
                .map(|content| Some(Outgoing::from_json(&reply_type, content))),
        };
        shared.output.switch_to(latest_cell);
        if let Some(reply) = reply.unwrap_or_else(|error| Some(self.refuse(&reply_type, error))) {
            shared.reply(&request.client, message, &reply);
        }
        shared.iopub.status(&message.header, ExecutionState::Idle);
    }

    fn refuse<'a>(&self, reply_type: &'a str, error: ReplyError) -> Outgoing<'a> {
        let mut content = json!(error);
        content["status"] = "error".into();
        if reply_type == "execute_reply" {
            content["execution_count"] = self.last_count().into();
        }
        Outgoing::new(reply_type, &content)
    }

    fn next_count(&self) -> u64 {
        guarded(|| Ok(self.executor.execution_count())).unwrap_or(0)
    }

    fn last_count(&self) -> u64 {
        self.next_count().saturating_sub(1)
    }

    fn execute(&mut self, request: &Request, cell: &ExecuteRequest) -> Outgoing<'static> {
        let started = timestamp();
        let (status, mut executed) = if request.number <= self.abort_through {
            ("aborted", Executed::default())
        } else {
            let executed = self.run(request, cell);
            if executed.error.is_some() && cell.stop_on_error && !cell.silent {
                self.abort_through = self.end_of_burst();
            }
            (executed.error.as_ref().map_or("ok", |_| "error"), executed)
        };
        executed.metadata.insert("started".into(), started.into());
        executed.metadata.insert("status".into(), status.into());
        let empty = || RawValue::from_string("{}".into()).expect("{} is JSON");
        let reply = ExecuteReply {
            status,
            execution_count: self.last_count(),
            error: executed.error,
            user_expressions: executed.user_expressions.unwrap_or_else(empty),
            payload: executed.payload,
        };
        Outgoing {
            metadata: Value::from(executed.metadata).to_string().into(),
            ..Outgoing::new("execute_reply", &reply)
        }
    }

    fn run(&self, request: &Request, cell: &ExecuteRequest) -> Executed {
        let KernelState { output, stdin, .. } = self.shared;
        if !cell.silent {
            let input = json!({"code": cell.code, "execution_count": self.next_count()});
            output.publish(&Outgoing::new("execute_input", &input), None);
        }
        stdin.direct_to(cell.allow_stdin.then_some(request));
        let executed = guarded(|| self.executor.execute(&request.message, cell));
        stdin.direct_to(None);
        executed.unwrap_or_else(|error| {
            output.publish(&Outgoing::new("error", &error), None);
            Executed { error: Some(error), ..Executed::default() }
        })
    }

    /// The number of the last request that was sent before its client could know of a failure.
    fn end_of_burst(&self) -> u64 {
        let start = Instant::now();
        loop {
            let (number, arrival) = self.shared.inbox.newest();
            let quiet = arrival.map_or(BURST_GAP, |arrival| arrival.elapsed());
            if quiet >= BURST_GAP || start.elapsed() > LONGEST_BURST {
                return number;
            }
            std::thread::sleep(BURST_GAP - quiet);
        }
    }
}

fn deliver_comm(shared: &KernelState, executor: &dyn Executor, request: &Request) {
    if let Err(ReplyError { ename, evalue, .. }) = guarded(|| executor.comm(&request.message)) {
        let msg_type = &request.message.msg_type;
        shared.log.warn(format!("{msg_type} failed: {ename}: {evalue}"));
    }
}

/// Calls into the executor. A panic becomes an error, and a child forked there ends here.
fn guarded<T>(call: impl FnOnce() -> Result<T, ReplyError>) -> Result<T, ReplyError> {
    let result = catch_unwind(AssertUnwindSafe(call));
    process::exit_if_forked();
    result.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(error("Panic", text.unwrap_or("no message")))
    })
}

pub(crate) fn reply_type(request: &Message) -> String {
    format!("{}_reply", request.msg_type.trim_end_matches("_request"))
}

/// Parses a request's content. Fields that are absent or null are taken from `defaults`.
fn parse<T: DeserializeOwned>(
    message: &Message,
    defaults: impl FnOnce(&Map<String, Value>) -> Value,
) -> Result<T, ReplyError> {
    let invalid = |cause| error("InvalidRequest", format!("{}: {cause}", message.msg_type));
    let mut given: Map<_, _> = serde_json::from_str(&message.content).map_err(invalid)?;
    given.retain(|_, value| !value.is_null());
    let mut content = defaults(&given);
    for (name, value) in given {
        content[name] = value;
    }
    serde_json::from_value(content).map_err(invalid)
}

pub(crate) fn parse_cell(message: &Message) -> Result<ExecuteRequest, ReplyError> {
    parse(message, |_| json!({"silent": false, "store_history": true, "allow_stdin": false}))
}

pub(crate) fn parse_query(message: &Message) -> Result<Query, ReplyError> {
    let none = |_: &Map<_, _>| json!({});
    let cursor_at_end = |given: &Map<String, Value>| {
        let code = given.get("code").and_then(Value::as_str).unwrap_or("");
        json!({"cursor_pos": code.chars().count(), "detail_level": 0})
    };
    match &*message.msg_type {
        "complete_request" => parse(message, cursor_at_end).map(Query::Complete),
        "inspect_request" => parse(message, cursor_at_end).map(Query::Inspect),
        "is_complete_request" => parse(message, none).map(Query::IsComplete),
        "history_request" => parse(message, |_| json!({"raw": true})).map(Query::History),
        "comm_info_request" => parse(message, none).map(Query::CommInfo),
        other => Err(error("UnsupportedRequest", other)),
    }
}
