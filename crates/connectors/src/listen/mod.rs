//! What every listener does: its ports, TLS, limits, and the way from its connections to its task.
//!
//! Connections run on the async runtime and outlive the task, which a failed commit rebuilds. Each turns its input
//! into batches and puts them into the [`Hub`]. The task takes them out, and answers once they are committed.

mod access;
mod hub;
mod inbox;
mod lines;
mod link;
mod sender;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::options::{Invalid, List, Size, Span};
use millrace_net::tls::{Acceptor, TlsOptions};
use millrace_net::{Address, Stream, within};
use millrace_runtime::stage::{Context, Failure, Source, SourcePlan, State};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use self::access::Rule;
pub use self::hub::{Feed, Hub, Limits, Reservation};
pub use self::lines::{Ends, Line, Splitter};
pub use self::link::Link;
pub use self::sender::{Draft, Sender};

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ListenOptions {
    /// Where it listens, as `HOST:PORT`. A port alone is on 127.0.0.1.
    listen: List<Address>,
    /// Default: no TLS.
    tls: Option<TlsOptions>,
    /// Who may send. The first rule that fits decides, and a sender that none fits is allowed.
    #[serde(default)]
    access: List<Rule>,
    /// One more is closed at once. Default: 4096.
    max_connections: Option<u32>,
    /// The largest request or line, after inflating. From `1KiB` to `64MiB`. Default: `32MiB` for a request, and
    /// `4MiB` for a line.
    max_message_size: Option<Size>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct WaitOptions {
    /// How long a request waits for room in a full topic before its sender is told to try again. Default: `3s`.
    wait: Option<Span>,
}

impl WaitOptions {
    pub fn manner(&self) -> Manner {
        Manner::Refuses(self.wait.unwrap_or(Span::seconds(3)).0)
    }
}

/// What a protocol can tell its senders.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// Nothing, so what was read must be stored.
    Silent,
    /// That their events are stored.
    Acknowledges,
    /// Also, after this long without room, that they are not.
    Refuses(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Udp,
    Both,
}

pub trait Protocol: Send + Sync + 'static {
    /// Whether its messages are lines, rather than requests of many events.
    const LINES: bool = false;

    /// Puts TLS, and whatever else the protocol has, around a new connection.
    fn wrap(&self, stream: TcpStream, tls: Option<&Acceptor>) -> impl Future<Output = io::Result<Stream>> + Send {
        secure(Box::new(stream), tls)
    }

    /// An error closes that connection, and is reported.
    fn serve(&self, link: Link, sender: Sender) -> impl Future<Output = io::Result<()>> + Send;

    /// Adds a datagram's events.
    fn datagram(&self, _bytes: &[u8], _sender: &mut Sender) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub async fn secure(stream: Stream, tls: Option<&Acceptor>) -> io::Result<Stream> {
    match tls {
        Some(tls) => tls.accept(stream).await,
        None => Ok(stream),
    }
}

struct Server<P> {
    protocol: P,
    tls: Option<Acceptor>,
    access: Vec<Rule>,
    max_connections: usize,
}

type Sockets = (Vec<std::net::TcpListener>, Vec<std::net::UdpSocket>);

pub struct Listener<P> {
    server: Arc<Server<P>>,
    tcp: Vec<Address>,
    udp: Vec<Address>,
    /// Bound, and not yet handed to the runtime.
    sockets: Mutex<Option<Sockets>>,
    feed: Feed,
}

impl ListenOptions {
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn plan<P: Protocol>(
        self,
        protocol: P,
        transport: Transport,
        manner: Manner,
        base: &Path,
    ) -> Result<Arc<dyn SourcePlan>, Invalid> {
        if self.listen.is_empty() {
            return Err(Invalid::new("`listen` is empty").within("listen"));
        }
        if self.tls.is_some() && transport != Transport::Tcp {
            return Err(Invalid::new("there is no TLS over UDP").help("use `protocol: tcp`").within("tls"));
        }
        let size = self.max_message_size.map_or(if P::LINES { 4 << 20 } else { 32 << 20 }, |size| size.0 as usize);
        let limits = Limits::new(size, manner).map_err(|invalid| invalid.within("max_message_size"))?;
        let tls = self.tls.map(|tls| Acceptor::for_listener(tls, base)).transpose()?;
        let max_connections = self.max_connections.unwrap_or(4096) as usize;
        let unless = |other: Transport| if transport == other { Vec::new() } else { self.listen.to_vec() };
        let (tcp, udp) = (unless(Transport::Udp), unless(Transport::Tcp));
        let server = Arc::new(Server { protocol, tls, access: self.access.0, max_connections });
        Ok(Arc::new(Listener { server, tcp, udp, sockets: Mutex::default(), feed: Feed::new(limits) }))
    }
}

impl<P> Listener<P> {
    fn bind(&self) -> io::Result<Sockets> {
        self.server.tls.as_ref().map(Acceptor::config).transpose()?;
        let tcp = self.tcp.iter().map(Address::bind_tcp).collect::<Result<_, _>>()?;
        Ok((tcp, self.udp.iter().map(Address::bind_udp).collect::<Result<_, _>>()?))
    }
}

impl<P: Protocol> SourcePlan for Listener<P> {
    fn start(&self) -> Result<(), Failure> {
        *self.sockets.lock() = Some(self.bind()?);
        Ok(())
    }

    fn open(&self, context: Context, _: State) -> Result<Box<dyn Source>, Failure> {
        self.feed.open(context, |hub| {
            // A listener holds nothing to read.
            if hub.context.once {
                return Ok(());
            }
            let (tcp, udp) = self.sockets.lock().take().map_or_else(|| self.bind(), Ok)?;
            let slots = Arc::new(Semaphore::new(self.server.max_connections));
            for listener in tcp {
                hub.spawn(self.server.clone().accept(TcpListener::from_std(listener)?, slots.clone(), hub.clone()));
            }
            for socket in udp {
                hub.spawn(self.server.clone().receive(UdpSocket::from_std(socket)?, hub.clone()));
            }
            Ok(())
        })
    }

    fn stop(&self) {
        *self.sockets.lock() = None;
        self.feed.stop();
    }

    fn exclusive(&self) -> Vec<String> {
        let tcp = self.tcp.iter().map(|address| format!("{address} (TCP)"));
        tcp.chain(self.udp.iter().map(|address| format!("{address} (UDP)"))).collect()
    }
}

impl<P: Protocol> Server<P> {
    async fn accept(self: Arc<Self>, listener: TcpListener, slots: Arc<Semaphore>, hub: Arc<Hub>) {
        while let Some(accepted) = hub.until_stopped(listener.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    hub.complain("failed accepts", &format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            let Ok(slot) = slots.clone().try_acquire_owned() else {
                let message = format!("refused {}: `max_connections` is {}", peer.ip(), self.max_connections);
                hub.complain("connections refused by `max_connections`", &message);
                continue;
            };
            let (server, own) = (self.clone(), hub.clone());
            hub.spawn(async move {
                own.context.monitor.count("connections opened", 1);
                match server.converse(stream, peer, &own).await {
                    // Many senders never close properly.
                    Err(error) if error.kind() != io::ErrorKind::ConnectionReset => own.complain(
                        "connections closed on an error",
                        &format!("closed a connection from {}: {error}", peer.ip()),
                    ),
                    _ => {}
                }
                own.context.monitor.count("connections closed", 1);
                drop(slot);
            });
        }
    }

    async fn converse(&self, stream: TcpStream, peer: SocketAddr, hub: &Arc<Hub>) -> io::Result<()> {
        let local = stream.local_addr()?;
        if !access::allows(&self.access, peer.ip(), local.ip()).await {
            hub.complain("senders refused by `access`", &format!("refused {} by the rules in `access`", peer.ip()));
            return Ok(());
        }
        millrace_net::tune(&stream);
        // A health check connects and leaves, and a silent client costs nothing more than its socket.
        let has_layers = self.tls.is_some();
        if has_layers && hub.until_stopped(stream.peek(&mut [0])).await.transpose()?.is_none_or(|len| len == 0) {
            return Ok(());
        }
        let wrapping = self.protocol.wrap(stream, self.tls.as_ref());
        let stream = within(HANDSHAKE_TIME, "TLS handshake", wrapping).await?;
        self.protocol.serve(Link::new(stream, hub), Sender::new(hub, Some(peer), local.port())).await
    }

    async fn receive(self: Arc<Self>, socket: UdpSocket, hub: Arc<Hub>) {
        let Ok(local) = socket.local_addr() else { return };
        let (mut buffer, mut sender) = (vec![0; 64 << 10], Sender::new(&hub, None, local.port()));
        while let Some(Ok(())) = hub.until_stopped(socket.readable()).await {
            for _ in 0..1024 {
                let Ok((len, peer)) = socket.try_recv_from(&mut buffer) else { break };
                sender.set_peer(SocketAddr::new(peer.ip().to_canonical(), peer.port()));
                if access::allows(&self.access, sender.peer.ip(), local.ip()).await {
                    self.protocol.datagram(&buffer[..len], &mut sender).await;
                } else {
                    hub.complain(
                        "senders refused by `access`",
                        &format!("refused {} by the rules in `access`", peer.ip()),
                    );
                }
                if sender.draft.is_large() {
                    break;
                }
            }
            sender.send().await;
            tokio::task::coop::consume_budget().await;
        }
    }
}
