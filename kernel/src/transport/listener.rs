//! A listening socket that accepts a bounded number of peers.

use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::io::Interest;

use super::Registered;
use super::peer::Peer;
use crate::lock;

/// Five ports of these stay well inside the usual limit of 1,024 open files.
const MAX_PEERS: usize = 100;

pub fn bind_tcp(host: &str, port: u16) -> io::Result<Socket> {
    let host = if host == "*" { "0.0.0.0" } else { host };
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs()?;
    // ZeroMQ clients resolve a name to IPv4 unless told otherwise.
    let address = addresses.min_by_key(|address| address.is_ipv6());
    let address = address.ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket)
}

pub fn bind_ipc(path: &Path) -> io::Result<Socket> {
    // A killed kernel leaves its socket file behind.
    let is_socket = path.metadata().is_ok_and(|m| m.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    Ok(UnixListener::bind(path)?.into())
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

    pub async fn accept(&self) -> Arc<Peer> {
        loop {
            let accepted = self.socket.io.async_io(Interest::READABLE, Socket::accept);
            match accepted.await.and_then(|(socket, _)| Peer::new(socket)) {
                Ok(peer) => {
                    if let Some(peer) = self.admit(peer) {
                        return peer;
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
