//! One client's requests, answered in order.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use millrace_net::Address;

use crate::access::Access;
use crate::api::{API_VERSIONS, APIS, PRODUCE, PRODUCE_VERSIONS, SASL_AUTHENTICATE, SASL_HANDSHAKE};
use crate::broker::Broker;
use crate::fetch::Scanners;
use crate::produce::Pending;
use crate::sasl::Login;
use crate::socket::Socket;
use crate::wire::{Reader, Writer, malformed};

/// As in Apache Kafka.
const REQUEST_MAX: usize = 100 << 20;
const IDLE: Duration = Duration::from_secs(600);
/// The limit of any request but Produce.
const SMALL_MAX: usize = 2 << 20;
/// What a connection may hold without borrowing, and all that it may send before it has logged in.
const FREE_BYTES: usize = 32 << 10;
const GATHERING: Duration = Duration::from_micros(400);
const LOGIN_TIME: Duration = Duration::from_secs(10);

/// What is known of the other end.
pub struct Client<'a> {
    pub broker: &'a Broker,
    pub peer: IpAddr,
    /// The name that it gives itself.
    pub id: String,
    /// Where it is told that the broker is.
    pub advertised: Address,
    pub login: Login,
    pub access: Access,
    pub scanners: Scanners,
}

pub fn serve(broker: &Broker, stream: Arc<TcpStream>) {
    let (Ok(peer), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else { return };
    let (settings, peer) = (&broker.settings, peer.ip().to_canonical());
    let advertised = settings.advertise.clone().unwrap_or_else(|| match settings.listen.host.parse::<IpAddr>() {
        Ok(_) => Address { host: local.ip().to_canonical().to_string(), port: local.port() },
        Err(_) => settings.listen.clone(),
    });
    let login = if settings.users.is_empty() { Login::Done } else { Login::Needed };
    let client = Client {
        broker,
        peer,
        id: String::new(),
        advertised,
        login,
        access: Access::All,
        scanners: Scanners::default(),
    };
    let served = Socket::new(stream, settings.tls.as_ref()).and_then(|socket| {
        let mut connection = Connection { client, socket, pending: Pending::new(broker), opened: Instant::now() };
        let served = connection.run();
        // A producer that wants no answers may have gone as soon as it had sent.
        connection.flush().ok();
        served
    });
    match served {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Other) => {
            broker.complain("connections dropped", &format!("the Kafka client at {peer} was dropped: {error}"));
        }
        _ => {}
    }
}

struct Connection<'a> {
    client: Client<'a>,
    socket: Socket,
    /// Produce requests that came one after another, and will share a commit.
    pending: Pending<'a>,
    opened: Instant,
}

impl Connection<'_> {
    fn run(&mut self) -> io::Result<()> {
        while !self.client.broker.is_stopping() && !matches!(self.client.login, Login::Failed) {
            if !self.pending.is_empty() && (self.pending.is_full() || !self.expects_more()) {
                self.flush()?;
            }
            let len = self.length()?;
            let budget = &self.client.broker.arriving;
            let loan = match budget.try_borrow(len.saturating_sub(FREE_BYTES)) {
                Some(loan) => loan,
                None => self.flush().map(|()| budget.borrow(len.saturating_sub(FREE_BYTES)))?,
            };
            let request = self.socket.request(len)?;
            self.answer(request)?;
            self.pending.hold(loan);
        }
        Ok(())
    }

    /// A client that keeps several requests in flight is given a moment for the next, since a sync costs far more.
    fn expects_more(&mut self) -> bool {
        if !self.socket.has_more() && self.pending.may_grow() {
            std::thread::sleep(GATHERING);
        }
        self.socket.has_more()
    }

    fn length(&mut self) -> io::Result<usize> {
        let is_in = matches!(self.client.login, Login::Done);
        let len = self.socket.length(if is_in { Instant::now() + IDLE } else { self.opened + LOGIN_TIME })?;
        match len.to_be_bytes() {
            _ if len as usize <= if is_in { REQUEST_MAX } else { FREE_BYTES } => Ok(len as usize),
            [0x16, 3, ..] => Err(malformed("it speaks TLS, and the port has no `tls`")),
            text if text.iter().all(u8::is_ascii_alphabetic) || &text == b"GET " => {
                Err(malformed("it does not speak Kafka's protocol"))
            }
            _ => Err(malformed(format!("a request of {len} bytes is too large"))),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let (replies, result) = self.pending.commit(self.client.peer);
        self.socket.write(&replies).and(result)
    }

    fn answer(&mut self, request: Bytes) -> io::Result<()> {
        if self.client.login.is_bare() {
            let token = self.client.log_in(&request).map_err(|_| io::Error::from(ErrorKind::PermissionDenied))?;
            return self.socket.write(&[&(token.len() as u32).to_be_bytes()[..], &token].concat());
        }
        let (len, mut request) = (request.len(), Reader::new(request));
        let (key, version, correlation) = (request.i16()?, request.i16()?, request.i32()?);
        (self.client.id, request.version) = (request.text()?, version);
        let mut reply = Writer::reply(correlation, version);
        if !matches!(self.client.login, Login::Done)
            && ![API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE].contains(&key)
        {
            return Err(malformed("it has not logged in; the port has `users`, so it needs SASL"));
        }
        self.client.access.admit(self.client.broker, key).map_err(malformed)?;
        if key == PRODUCE && PRODUCE_VERSIONS.contains(&version) {
            return self.pending.add(&mut request, reply);
        }
        self.flush()?;
        // The protocol has no error for this: a client must ask only for what ApiVersions offers.
        let unknown = || malformed(format!("version {version} of request {key} is not supported"));
        let api = APIS.iter().find(|(own, versions, _)| *own == key && versions.contains(&version));
        let (.., answer) = api.ok_or_else(unknown)?;
        if len > SMALL_MAX {
            return Err(malformed(format!("a request of {len} bytes is too large")));
        }
        answer(&mut self.client, &mut request, &mut reply)?;
        self.socket.send(reply)
    }
}
