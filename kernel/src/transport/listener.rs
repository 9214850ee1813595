//! A listening socket that accepts a bounded number of peers, and none of another user's.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::Interest;

use super::Registered;
use super::peer::Peer;
use crate::lock;

/// Five ports of these stay well inside the usual limit of 1,024 open files.
const MAX_PEERS: usize = 100;
const BACKLOG: i32 = 1024;

/// Why a connection was closed before anything was read from it or written to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum PeerRefusal {
    #[error("it belongs to another user, uid {0}")]
    User(u32),
    #[error("its user cannot be found, most likely because it has closed already")]
    Unknown,
}

pub fn bind_tcp(host: &str, port: u16) -> io::Result<Socket> {
    let host = if host == "*" { "0.0.0.0" } else { host };
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs()?;
    // ZeroMQ clients resolve a name to IPv4 unless told otherwise.
    let address = addresses.min_by_key(|address| address.is_ipv6());
    let address = address.ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

pub fn bind_ipc(path: &Path) -> io::Result<Socket> {
    // A killed kernel leaves its socket file behind.
    let is_socket = path.metadata().is_ok_and(|m| m.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err() {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect before `listen`.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

pub struct Listener {
    socket: Registered,
    /// Oldest first.
    peers: Mutex<Vec<Arc<Peer>>>,
}

impl Listener {
    pub fn new(socket: Socket) -> io::Result<Self> {
        Ok(Self { socket: Registered::new(socket)?, peers: Mutex::default() })
    }

    pub async fn accept(&self) -> Result<Arc<Peer>, PeerRefusal> {
        loop {
            let accepted = self.socket.io.async_io(Interest::READABLE, Socket::accept).await;
            #[cfg(target_os = "linux")]
            if let Ok((socket, _)) = &accepted {
                super::owner::check(socket)?;
            }
            match accepted.and_then(|(socket, _)| Peer::new(socket)) {
                Ok(peer) => {
                    if let Some(peer) = self.admit(peer) {
                        return Ok(peer);
                    }
                }
                // Most likely a cell has used up all descriptors, for now.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    fn admit(&self, peer: Peer) -> Option<Arc<Peer>> {
        let mut peers = lock(&self.peers);
        if peers.len() == MAX_PEERS {
            let stranger = peers.iter().position(|peer| !peer.is_established())?;
            peers.remove(stranger).close();
        }
        let peer = Arc::new(peer);
        peers.push(peer.clone());
        Some(peer)
    }

    pub fn remove(&self, peer: &Arc<Peer>) {
        peer.close();
        lock(&self.peers).retain(|other| !Arc::ptr_eq(other, peer));
    }

    pub fn is_drained(&self) -> bool {
        lock(&self.peers).iter().all(|peer| peer.is_drained())
    }
}
