//! A connection on which each direction is one endless zlib stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const CHUNK: usize = 32 << 10;

/// It inflates only as much as is asked for, so a compression bomb meets the reader's own limits.
pub struct Zlib<S> {
    inner: S,
    inflate: Decompress,
    /// Compressed input, of which `read` bytes are used up.
    input: Vec<u8>,
    read: usize,
    level: Compression,
    /// Made at the first write, since it is large.
    deflate: Option<Compress>,
    /// Compressed output, of which `sent` bytes are written.
    output: Vec<u8>,
    sent: usize,
    unflushed: bool,
}

impl<S> Zlib<S> {
    /// `level` is from 0 to 9.
    pub fn new(inner: S, level: u32) -> Self {
        let (inflate, level) = (Decompress::new(true), Compression::new(level.min(9)));
        let (input, output) = Default::default();
        Self { inner, inflate, input, read: 0, level, deflate: None, output, sent: 0, unflushed: false }
    }

    fn compress(&mut self, mut bytes: &[u8], flush: FlushCompress) -> io::Result<()> {
        let deflate = self.deflate.get_or_insert_with(|| Compress::new(self.level, true));
        loop {
            self.output.reserve(bytes.len() / 2 + 1024);
            let before = deflate.total_in();
            deflate.compress_vec(bytes, &mut self.output, flush)?;
            bytes = &bytes[(deflate.total_in() - before) as usize..];
            if bytes.is_empty() && self.output.len() < self.output.capacity() {
                return Ok(());
            }
        }
    }
}

impl<S: AsyncWrite + Unpin> Zlib<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.output.len() {
            match ready!(Pin::new(&mut self.inner).poll_write(cx, &self.output[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        self.output.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Zlib<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while buf.remaining() > 0 {
            let before = (this.inflate.total_in(), this.inflate.total_out());
            let out = buf.initialize_unfilled_to(buf.remaining().min(4 * CHUNK));
            let status =
                this.inflate.decompress(&this.input[this.read..], out, FlushDecompress::None).map_err(|_| {
                    io::Error::new(
                        io::ErrorKind::InvalidData,
                        "the data is not deflated; both ends must use compression",
                    )
                })?;
            let (used, made) = (this.inflate.total_in() - before.0, this.inflate.total_out() - before.1);
            this.read += used as usize;
            buf.advance(made as usize);
            if made > 0 || status == Status::StreamEnd {
                break;
            }
            if used == 0 {
                let mut chunk = [std::mem::MaybeUninit::uninit(); CHUNK];
                let mut chunk = ReadBuf::uninit(&mut chunk);
                ready!(Pin::new(&mut this.inner).poll_read(cx, &mut chunk))?;
                if chunk.filled().is_empty() {
                    break;
                }
                this.input.drain(..std::mem::take(&mut this.read));
                this.input.extend_from_slice(chunk.filled());
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Zlib<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (this, bytes) = (self.get_mut(), &bytes[..bytes.len().min(8 * CHUNK)]);
        ready!(this.poll_send(cx))?;
        this.unflushed = true;
        Poll::Ready(this.compress(bytes, FlushCompress::None).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if std::mem::take(&mut this.unflushed) {
            this.compress(&[], FlushCompress::Sync)?;
        }
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn each_flushed_message_arrives_whole_however_the_bytes_are_cut() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..20 {
            let (near, far) = tokio::io::duplex(rng.usize(1..3000));
            let (mut near, mut far) = (Zlib::new(near, rng.u32(..10)), Zlib::new(far, 6));
            for _ in 0..5 {
                let (most, len) = (rng.u8(..), 1 << rng.usize(..17));
                let message: Vec<u8> = (0..len).map(|_| rng.u8(..=most)).collect();
                let mut read = vec![0; len];
                crate::runtime().unwrap().block_on(async {
                    let send = async { near.write_all(&message).await.and(near.flush().await) };
                    // The end of a flush carries no data, so the reader may finish without it.
                    let receive = async { far.read_exact(&mut read).await };
                    tokio::select! {
                        _ = async { send.await.unwrap(); std::future::pending::<()>().await } => {}
                        received = receive => drop(received.unwrap()),
                    }
                });
                assert_eq!(read, message);
            }
        }
    }
}
