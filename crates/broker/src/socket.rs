//! A client's socket, with or without TLS.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use millrace_net::tls::Acceptor;
use millrace_topics::Stored;
use rustls::{ServerConnection, StreamOwned};
use socket2::{SockRef, TcpKeepalive};

use crate::wire::Writer;

/// How long a request may take to arrive, and a reply to make no progress.
const TRANSFER: Duration = Duration::from_secs(60);
/// More than any TLS record that carries no data.
const SOME_REQUEST: u64 = 64;

/// Reads until a deadline, however the bytes are spread over the time.
struct Timed {
    stream: Arc<TcpStream>,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match (&*self.stream).read(buffer) {
                _ if Instant::now() > self.deadline => return Err(io::ErrorKind::TimedOut.into()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.stream).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Layers {
    Plain(Timed),
    Tls(Box<StreamOwned<ServerConnection, Timed>>),
}

impl Layers {
    fn timed(&mut self) -> &mut Timed {
        match self {
            Self::Plain(timed) => timed,
            Self::Tls(tls) => &mut tls.sock,
        }
    }
}

impl Read for Layers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(timed) => timed.read(buffer),
            Self::Tls(tls) => tls.read(buffer),
        }
    }
}

pub struct Socket(BufReader<Layers>);

impl Socket {
    pub fn new(stream: Arc<TcpStream>, tls: Option<&Acceptor>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        stream.set_write_timeout(Some(TRANSFER))?;
        SockRef::from(&*stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))?;
        let timed = Timed { stream, deadline: Instant::now() };
        let layers = match tls {
            Some(tls) => {
                let session = ServerConnection::new(tls.config()?).map_err(io::Error::other)?;
                Layers::Tls(Box::new(StreamOwned::new(session, timed)))
            }
            None => Layers::Plain(timed),
        };
        Ok(Self(BufReader::with_capacity(1024, layers)))
    }

    /// Whether another request has begun to arrive.
    pub fn has_more(&mut self) -> bool {
        !self.0.buffer().is_empty()
            || rustix::io::ioctl_fionread(&*self.0.get_mut().timed().stream).is_ok_and(|bytes| bytes > SOME_REQUEST)
    }

    /// The length of the next request.
    pub fn length(&mut self, deadline: Instant) -> io::Result<u32> {
        let mut length = [0; 4];
        self.0.get_mut().timed().deadline = deadline;
        self.0.read_exact(&mut length).map(|()| u32::from_be_bytes(length))
    }

    pub fn request(&mut self, len: usize) -> io::Result<Bytes> {
        let mut request = vec![0; len];
        self.0.get_mut().timed().deadline = Instant::now() + TRANSFER;
        self.0.read_exact(&mut request).map(|()| request.into())
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self.0.get_mut() {
            Layers::Plain(timed) => timed.write_all(bytes),
            Layers::Tls(tls) => tls.write_all(bytes).and_then(|()| tls.flush()),
        }
    }

    pub fn send(&mut self, mut reply: Writer) -> io::Result<()> {
        reply.seal()?;
        if reply.stored.is_empty() {
            return self.write(&reply.bytes);
        }
        // Corked, so that the pieces leave as full packets.
        let (stream, mut sent) = (self.0.get_mut().timed().stream.clone(), 0);
        SockRef::from(&*stream).set_tcp_cork(true)?;
        for (before, stored) in &reply.stored {
            self.write(&reply.bytes[sent..*before])?;
            self.send_stored(stored)?;
            sent = *before;
        }
        self.write(&reply.bytes[sent..])?;
        SockRef::from(&*stream).set_tcp_cork(false)
    }

    fn send_stored(&mut self, Stored { file, position, len, .. }: &Stored) -> io::Result<()> {
        let (mut position, end) = (*position, position + *len as u64);
        while position < end {
            let left = (end - position) as usize;
            let sent = match (self.0.get_ref(), file.descriptor()) {
                (Layers::Plain(timed), Some(file)) => {
                    rustix::io::retry_on_intr(|| rustix::fs::sendfile(&*timed.stream, file, Some(&mut position), left))?
                }
                _ => {
                    let piece = file.read_at(position, left.min(256 << 10))?;
                    position += piece.len() as u64;
                    self.write(&piece).map(|()| piece.len())?
                }
            };
            if sent == 0 {
                return Err(io::Error::other("a segment is shorter than what was committed to it"));
            }
        }
        Ok(())
    }
}
