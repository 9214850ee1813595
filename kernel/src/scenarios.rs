//! The kernel over real sockets, with no interpreter behind it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use jupyter_protocol::{ExecuteRequest, ReplyError};
use serde_json::{Value, json};

use crate::session::{JupyterSession, SigningKey};
use crate::transport::zmtp::{self, Decoder, PeerEvent};
use crate::{Connection, Executed, Executor, JupyterKernel, Message, Outgoing, Settings, Stream};

/// Prints its cell, then panics if the cell asks for it.
struct Fragile<'a>(&'a JupyterKernel);

impl Executor for Fragile<'_> {
    fn execution_count(&self) -> u64 {
        1
    }

    fn execute(&self, _: &Arc<Message>, cell: &ExecuteRequest) -> Result<Executed, ReplyError> {
        self.0.output().write(Stream::Stdout, cell.code.as_bytes(), None);
        assert!(cell.code != "panic", "as asked");
        Ok(Executed::default())
    }
}

struct Socket {
    stream: UnixStream,
    decoder: Decoder,
    session: JupyterSession,
}

impl Socket {
    fn connect(path: String, socket_type: &str) -> Self {
        let mut stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(&[zmtp::greeting(), zmtp::ready(socket_type)].concat()).unwrap();
        let session = JupyterSession::new(SigningKey::new("hmac-sha256", b"secret").unwrap());
        Self { stream, decoder: Decoder::new(1 << 20), session }
    }

    fn send(&mut self, msg_type: &str, content: Value) {
        let (msg_id, message) = (self.session.new_msg_id(), Outgoing::new(msg_type, &content));
        let wire = self.session.encode(&[""; 0], &msg_id, "{}", &message);
        self.stream.write_all(&wire).unwrap();
    }

    /// The next message's type, then the named field of its content.
    fn receive(&mut self, field: &str) -> String {
        loop {
            let mut byte = [0];
            self.stream.read_exact(&mut byte).unwrap();
            if let Some(PeerEvent::Message(frames)) = self.decoder.next(&mut &byte[..]).unwrap() {
                let message = self.session.decode(frames).unwrap();
                let content: Value = serde_json::from_str(&message.content).unwrap();
                return format!("{} {}", message.msg_type, content[field].as_str().unwrap_or("?"));
            }
        }
    }
}

#[test]
fn a_panic_gives_an_error_reply_then_idle_and_the_kernel_goes_on() {
    let prefix = std::env::temp_dir().join(format!("ferrax-panic-{}", std::process::id()));
    let file = json!({
        "transport": "ipc", "ip": prefix, "key": "secret",
        "shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5,
    });
    let settings = Settings { interrupt: || {}, ..Settings::default() };
    let kernel =
        JupyterKernel::start(&Connection::parse(&file.to_string()).unwrap(), settings).unwrap();
    let server = std::thread::spawn(move || {
        kernel.serve(&Fragile(&kernel));
        kernel.close();
    });
    let mut shell = Socket::connect(format!("{}-1", prefix.display()), "DEALER");
    let mut iopub = Socket::connect(format!("{}-2", prefix.display()), "SUB");

    // What is published before the first subscription is kept for it.
    shell.send("execute_request", json!({"code": "panic"}));
    assert_eq!(shell.receive("evalue"), "execute_reply as asked");
    // A subscription as ZMTP 3.0 writes it.
    iopub.stream.write_all(&zmtp::message(&[[1]])).unwrap();
    for (field, expected) in [
        ("subscription", "iopub_welcome "),
        ("execution_state", "status starting"),
        ("execution_state", "status busy"),
        ("code", "execute_input panic"),
        ("text", "stream panic"),
        ("ename", "error Panic"),
        ("execution_state", "status idle"),
    ] {
        assert_eq!(iopub.receive(field), expected);
    }

    shell.send("execute_request", json!({"code": "fine"}));
    assert_eq!(shell.receive("status"), "execute_reply ok");
    shell.send("shutdown_request", json!({"restart": false}));
    assert_eq!(shell.receive("status"), "shutdown_reply ok");
    server.join().unwrap();
}
