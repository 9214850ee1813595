//! Who is at the other end of a TCP connection, as Linux records it.
//!
//! Subscribing to iopub takes no key, and every user of a machine can reach its loopback address.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr, UdpSocket};

use socket2::{Domain, Protocol, Socket, Type};

use super::listener::PeerRefusal;

/// Admits this process's user, root, and other machines.
pub fn check(socket: &Socket) -> Result<(), PeerRefusal> {
    // The mode of a Unix socket's file has kept others out already.
    let Some(ours) = socket.local_addr().map_err(|_| PeerRefusal::Unknown)?.as_socket() else {
        return Ok(());
    };
    let connected =
        || socket.peer_addr().ok().and_then(|x| x.as_socket()).ok_or(PeerRefusal::Unknown);
    let theirs = connected()?;
    let found = match ask(theirs, ours) {
        Ok(Some(entry)) => Some(entry),
        _ if !is_this_machine(theirs) => return Ok(()),
        // Some systems answer no such question, and still have the tables.
        _ => match tables().map_err(|_| PeerRefusal::Unknown)? {
            tables if tables.lines().any(|line| parse(line).is_some()) => {
                search(&tables, theirs, ours)
            }
            // Not even the listener is there, so this system tells nothing of anyone.
            _ => return Ok(()),
        },
    };
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    match found {
        Some(entry) => entry.judge(user),
        None if theirs.ip().to_canonical().is_loopback() => Err(PeerRefusal::Unknown),
        // Either its socket has been reset, or the system lets anyone bind any address.
        None => connected().map(drop),
    }
}

fn is_this_machine(mut address: SocketAddr) -> bool {
    address.set_port(0);
    !UdpSocket::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}

/// The system's record of one socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct SocketRecord {
    uid: u32,
    inode: u64,
}

impl SocketRecord {
    fn judge(self, user: u32) -> Result<(), PeerRefusal> {
        match self {
            Self { uid, .. } if uid != user && uid != 0 => Err(PeerRefusal::User(uid)),
            // A socket that has been closed may be listed as root's.
            Self { inode: 0, .. } => Err(PeerRefusal::Unknown),
            _ => Ok(()),
        }
    }
}

/// Looks up the socket from `source` to `destination` in the system's hash table. The layouts are
/// those of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`, in sock_diag(7).
fn ask(source: SocketAddr, destination: SocketAddr) -> io::Result<Option<SocketRecord>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST_BYTES: u32 = 72;
    const LOOPBACK_INTERFACE: u32 = 1;
    const TCP_LISTEN: u8 = 10;
    let octets = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let family = if source.ip().to_canonical().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    // A socket that is tied to no interface matches any.
    let interface = match source {
        SocketAddr::V6(address) if address.scope_id() != 0 => address.scope_id(),
        _ => LOOPBACK_INTERFACE,
    };
    let request: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8], // The sequence number and the sender.
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4], // In any state.
        &source.port().to_be_bytes(),
        &destination.port().to_be_bytes(),
        &octets(source),
        &octets(destination),
        &interface.to_ne_bytes(),
        &[0xff; 8], // With any cookie.
    ];
    let protocol = Protocol::from(libc::NETLINK_SOCK_DIAG);
    let mut netlink =
        Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM.nonblocking(), Some(protocol))?;
    // The answer is queued before this returns.
    netlink.send(&request.concat())?;
    let mut reply = [0; 88];
    let is_found = netlink.read(&mut reply)? == reply.len()
        && reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        // Without such a connection, the answer is whoever listens on the source's port.
        && reply[17] != TCP_LISTEN;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| reply[at + byte]));
    Ok(is_found.then(|| SocketRecord { uid: word(80), inode: word(84).into() }))
}

/// Every TCP socket of the machine, one to a line.
fn tables() -> io::Result<String> {
    let read = |path| match fs::read_to_string(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            Ok(String::new())
        }
        other => other,
    };
    Ok(read("/proc/net/tcp")? + &read("/proc/net/tcp6")?)
}

fn search(tables: &str, source: SocketAddr, destination: SocketAddr) -> Option<SocketRecord> {
    let wanted = [source, destination].map(|end| (end.ip().to_canonical(), end.port()));
    tables.lines().filter_map(parse).find_map(|(ends, entry)| (ends == wanted).then_some(entry))
}

fn parse(line: &str) -> Option<([(IpAddr, u16); 2], SocketRecord)> {
    let end = |text: &str| {
        let (address, port) = text.split_once(':')?;
        // Each four bytes are printed as a number, in the processor's order.
        let printed = hex::decode(address).ok()?;
        let words = printed.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word));
        let octets: Vec<u8> = words.flat_map(u32::to_ne_bytes).collect();
        let ip = match <[u8; 4]>::try_from(octets) {
            Ok(octets) => IpAddr::from(octets),
            Err(octets) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
        };
        Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
    };
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, source, destination, _, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
    let entry = SocketRecord { uid: uid.parse().ok()?, inode: inode.parse().ok()? };
    Some(([end(source)?, end(destination)?], entry))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;
    use std::time::Duration;

    use super::*;

    /// A client and the socket that accepted it, unless this machine has no such address.
    fn pair(listen: &str, connect: &str) -> Option<(TcpStream, Socket)> {
        let listener = TcpListener::bind((listen, 0)).ok()?;
        let client = TcpStream::connect((connect, listener.local_addr().unwrap().port())).ok()?;
        Some((client, listener.accept().unwrap().0.into()))
    }

    #[test]
    fn both_lookups_find_the_clients_own_socket() {
        let ends = [
            ("127.0.0.1", "127.0.0.1"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
            ("::", "127.0.0.1"),
            ("::1", "::1"),
        ];
        for (client, accepted) in ends.into_iter().filter_map(|(a, b)| pair(a, b)) {
            let file = fs::metadata(format!("/proc/self/fd/{}", client.as_raw_fd())).unwrap();
            let expected = Some(SocketRecord { uid: file.uid(), inode: file.ino() });
            let [theirs, ours] = [accepted.peer_addr(), accepted.local_addr()]
                .map(|address| address.unwrap().as_socket().unwrap());
            assert_eq!(ask(theirs, ours).unwrap(), expected);
            assert_eq!(search(&tables().unwrap(), theirs, ours), expected);
            assert_eq!(check(&accepted), Ok(()));
        }
    }

    #[test]
    fn a_listener_on_the_peers_port_is_not_the_peer() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(ask(address, address).unwrap(), None);
    }

    #[test]
    fn a_peer_that_has_closed_or_reset_is_refused() {
        for linger in [None, Some(Duration::ZERO)] {
            let (client, accepted) = pair("127.0.0.1", "127.0.0.1").unwrap();
            Socket::from(client).set_linger(linger).unwrap();
            assert_eq!(check(&accepted), Err(PeerRefusal::Unknown));
        }
    }

    #[test]
    fn only_the_user_and_root_are_admitted() {
        let verdict = |uid, inode| SocketRecord { uid, inode }.judge(1000);
        assert_eq!([verdict(1000, 7), verdict(0, 7)], [Ok(()), Ok(())]);
        assert_eq!(verdict(1001, 7), Err(PeerRefusal::User(1001)));
        assert_eq!(verdict(0, 0), Err(PeerRefusal::Unknown));
    }
}
