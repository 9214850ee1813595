//! Requests that the kernel answers without its executor.

use jupyter_protocol::{ExecutionState, ShutdownRequest};
use serde_json::json;

use crate::channels::Client;
use crate::executor::error;
use crate::kernel::KernelState;
use crate::message::{Message, Outgoing};
use crate::shell::reply_type;

impl KernelState {
    /// Answers on the I/O thread, whatever the executor is doing.
    pub(crate) fn control(&self, client: &Client, message: &Message) {
        // The process may end as soon as a shutdown begins, so its reply must get out first.
        let _unfinished = crate::lock(&self.answering);
        self.iopub.status(&message.header, ExecutionState::Busy);
        let reply_type = reply_type(message);
        let reply = self.administer(message).unwrap_or_else(|| {
            let mut content = json!(error("UnsupportedRequest", &message.msg_type));
            content["status"] = "error".into();
            Outgoing::new(&reply_type, &content)
        });
        self.reply(client, message, &reply);
        self.iopub.status(&message.header, ExecutionState::Idle);
    }

    /// Acts on a request about the kernel itself, and returns the reply.
    pub(crate) fn administer(&self, message: &Message) -> Option<Outgoing<'_>> {
        Some(match &*message.msg_type {
            "kernel_info_request" => Outgoing::from_json("kernel_info_reply", &self.info),
            "interrupt_request" => {
                (self.settings.interrupt)();
                Outgoing::new("interrupt_reply", &json!({"status": "ok"}))
            }
            "shutdown_request" => {
                let ShutdownRequest { restart } =
                    serde_json::from_str(&message.content).unwrap_or_default();
                let content = json!({"status": "ok", "restart": restart});
                let reply = Outgoing::new("shutdown_reply", &content);
                self.iopub.publish(&message.header, &reply);
                self.shut_down();
                reply
            }
            _ => return None,
        })
    }
}
