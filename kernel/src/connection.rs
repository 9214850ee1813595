//! The connection file, and binding the ports it names.

use std::io;
use std::path::{Path, PathBuf};

use jupyter_protocol::{ConnectionInfo, Transport};
use serde_json::{Map, Value};
use socket2::Socket;

use crate::channels::Channel;
use crate::session::SigningKey;
use crate::transport::listener::{bind_ipc, bind_tcp};

/// Why the kernel cannot start, in one line.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot read the connection file {path:?}: {source}")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("the connection file is not valid: {reason}")]
    Invalid { reason: String },
    #[error("cannot listen on {address:?} for the {channel} channel: {source}")]
    Bind { channel: &'static str, address: String, source: io::Error },
    #[error("cannot start the kernel: {0}")]
    System(#[from] io::Error),
}

fn invalid(reason: impl ToString) -> StartError {
    let reason = reason.to_string();
    StartError::Invalid { reason }
}

/// Where to listen and how to sign.
pub struct Connection {
    info: ConnectionInfo,
    pub(crate) key: SigningKey,
}

impl Connection {
    pub fn read(path: &Path) -> Result<Self, StartError> {
        let text = std::fs::read_to_string(path)
            .map_err(|source| StartError::Unreadable { path: path.to_owned(), source })?;
        Self::parse(&text)
    }

    pub fn parse(text: &str) -> Result<Self, StartError> {
        let mut fields: Map<String, Value> = serde_json::from_str(text).map_err(invalid)?;
        let defaults =
            [("ip", "127.0.0.1"), ("transport", "tcp"), ("signature_scheme", "hmac-sha256")];
        for (name, default) in defaults {
            fields.entry(name).or_insert(default.into());
        }
        if fields.get("curve_secretkey").is_some_and(Value::is_string) {
            return Err(invalid("CURVE encryption is not supported"));
        }
        for (name, value) in fields.iter().filter(|(name, _)| name.ends_with("_port")) {
            if !matches!(value.as_u64(), Some(1..=65535)) {
                return Err(invalid(format!("{name} is {value}, not 1 to 65535")));
            }
        }
        let info: ConnectionInfo = serde_json::from_value(fields.into()).map_err(invalid)?;
        let scheme = &info.signature_scheme;
        let key = SigningKey::new(scheme, info.key.as_bytes()).ok_or_else(|| {
            invalid(format!(
                "signature_scheme is {scheme:?}, not \"hmac-sha256\" or \"hmac-sha512\""
            ))
        })?;
        Ok(Self { info, key })
    }

    fn port(&self, channel: Channel) -> u16 {
        match channel {
            Channel::Shell => self.info.shell_port,
            Channel::Control => self.info.control_port,
            Channel::Stdin => self.info.stdin_port,
            Channel::IoPub => self.info.iopub_port,
            Channel::Heartbeat => self.info.hb_port,
        }
    }

    /// The socket file of a channel, under the ipc transport.
    pub(crate) fn socket_file(&self, channel: Channel) -> Option<PathBuf> {
        let path = format!("{}-{}", self.info.ip, self.port(channel));
        (self.info.transport == Transport::IPC).then(|| path.into())
    }

    pub(crate) fn bind(&self, channel: Channel) -> Result<Socket, StartError> {
        let (host, port) = (&self.info.ip, self.port(channel));
        let (socket, address) = match self.socket_file(channel) {
            Some(path) => (bind_ipc(&path), path.display().to_string()),
            None => (bind_tcp(host, port), format!("{host}:{port}")),
        };
        socket.map_err(|source| StartError::Bind { channel: channel.name(), address, source })
    }
}
