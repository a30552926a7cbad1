//! An address to listen on.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::str::FromStr;

use anyhow::anyhow;
use socket2::{Domain, Socket, Type};

/// The kernel would otherwise buffer megabytes for each client that stops reading.
const SEND_BUFFER: usize = 64 << 10;

/// `host:port`, or `:port` for every interface.
#[derive(Clone, Debug)]
pub struct Address {
    text: String,
    /// The first of these that the machine has is used.
    candidates: Vec<SocketAddr>,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let candidates = match text.strip_prefix(':').map(str::parse) {
            Some(Ok(port)) => vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ],
            _ => {
                let advice = |error| {
                    format!("{error}: write it like 127.0.0.1:10164, [::1]:10164 or :10164")
                };
                let mut found: Vec<_> = text.to_socket_addrs().map_err(advice)?.collect();
                found.sort_by_key(SocketAddr::is_ipv6);
                found
            }
        };
        Ok(Self {
            text: text.to_owned(),
            candidates,
        })
    }
}

impl Address {
    /// `flag` is the option that gave this address.
    pub fn listen(&self, flag: &str) -> anyhow::Result<TcpListener> {
        let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
        for &candidate in &self.candidates {
            match listen(candidate) {
                Ok(listener) => return Ok(listener),
                Err(error) => failure = error,
            }
            if failure.kind() == ErrorKind::AddrInUse {
                break;
            }
        }
        let advice = match failure.kind() {
            ErrorKind::AddrInUse => {
                "Another program has this port, perhaps another cpucache. Stop it, or choose"
            }
            ErrorKind::PermissionDenied => {
                "A port below 1024 needs CAP_NET_BIND_SERVICE. Grant that, or choose"
            }
            _ => "Choose",
        };
        Err(anyhow!(
            "cannot listen on {}: {failure}\n  {advice} another address with {flag}.",
            self.text
        ))
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket.into())
}
