use std::fmt;
use std::io;
use std::net::{TcpListener, ToSocketAddrs, UdpSocket};
use std::str::FromStr;
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;

/// The process that is being replaced may still be letting go of the port.
const BIND_PATIENCE: Duration = Duration::from_secs(2);

/// `HOST:PORT`. A port alone is on 127.0.0.1.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

millrace_model::text_option!(Address, "address");

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').unwrap_or(("127.0.0.1", text));
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_host = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._:%".contains(c));
        let wrong = || format!("`{text}` is not an address; write HOST:PORT, with a port from 1 to 65535");
        let port = port.parse().ok().filter(|port| *port > 0 && is_host).ok_or_else(wrong)?;
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Address {
    fn bind(&self, kind: Type) -> io::Result<Socket> {
        let deadline = Instant::now() + BIND_PATIENCE;
        let bind = || {
            // As in Java, a name with both kinds of address means its IPv4 one.
            let found = (&*self.host, self.port).to_socket_addrs()?.min_by_key(|address| address.is_ipv6());
            let address = found.ok_or(io::ErrorKind::AddrNotAvailable)?;
            let socket = Socket::new(Domain::for_address(address), kind, None)?;
            socket.set_reuse_address(kind == Type::STREAM)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            if kind == Type::STREAM {
                socket.listen(4096)?;
            }
            io::Result::Ok(socket)
        };
        loop {
            match bind() {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                bound => {
                    let protocol = if kind == Type::STREAM { "TCP" } else { "UDP" };
                    return bound
                        .map_err(|error| io::Error::other(format!("cannot listen on {self} ({protocol}): {error}")));
                }
            }
        }
    }

    pub fn bind_tcp(&self) -> io::Result<TcpListener> {
        self.bind(Type::STREAM).map(Into::into)
    }

    pub fn bind_udp(&self) -> io::Result<UdpSocket> {
        let socket = self.bind(Type::DGRAM)?;
        // A burst that does not fit here is dropped by the system. It grants no more than `net.core.rmem_max`.
        socket.set_recv_buffer_size(16 << 20).ok();
        Ok(socket.into())
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect((&*self.host, self.port)).await.inspect(tune)
    }
}

/// Sends small replies at once, and notices a peer that has vanished without a word.
pub fn tune(stream: &TcpStream) {
    stream.set_nodelay(true).ok();
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120))).ok();
}
