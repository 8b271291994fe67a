//! Bare clients, for what no real client would send and for reading answers byte by byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

pub fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(90))).and(stream.set_nodelay(true)).unwrap();
    stream
}

/// Sends bytes, ends its side, and returns all that comes back before the other side ends.
pub fn exchange(port: u16, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut stream, mut answer) = (connect(port), Vec::new());
    stream.write_all(bytes.as_ref()).and(stream.shutdown(Shutdown::Write)).ok();
    stream.read_to_end(&mut answer).ok();
    answer
}

pub fn answers(port: u16, lines: &str) -> String {
    String::from_utf8(exchange(port, lines)).unwrap()
}

/// The status and the body of the answer.
pub fn http(port: u16, start: &str, headers: &str, body: impl AsRef<[u8]>) -> (u16, String) {
    let head = format!(
        "{start} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n",
        body.as_ref().len()
    );
    let answer = String::from_utf8(exchange(port, [head.as_bytes(), body.as_ref()].concat())).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

pub fn post(port: u16, body: impl AsRef<[u8]>) -> u16 {
    http(port, "POST /", "", body).0
}

pub fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A first Avro call with one event, whose body is `hi`. The answer's last byte is 0 for OK and 2 for FAILED.
pub fn avro_call() -> Vec<u8> {
    let hash = 0x86aadae2c45474c0fe93ffd0f2350a65_u128.to_be_bytes();
    let call = [&hash[..], b"\0", &hash, b"\x02\0\0\x16appendBatch\x02\0\x04hi\0"].concat();
    [&[0, 0, 0, 1, 0, 0, 0, 1][..], &framed(&call)].concat()
}

/// Scribe's `Log` with these categories and messages. The answer ends with 0 for OK or 1 for TRY_LATER, and a 0.
pub fn scribe_call(entries: &[(&str, &str)]) -> Vec<u8> {
    let entry = |(category, message): &(&str, &str)| {
        [b"\x0b\0\x01", &framed(category.as_bytes())[..], b"\x0b\0\x02", &framed(message.as_bytes()), b"\0"].concat()
    };
    let all: Vec<u8> = entries.iter().flat_map(entry).collect();
    framed(
        &[b"\0\0\0\x03Log\x01\0\0\0\x01\x0f\0\x01\x0c", &(entries.len() as u32).to_be_bytes()[..], &all, b"\0"]
            .concat(),
    )
}

pub fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// A stand-in web server, which lets `answer` choose the status for each request's head and body.
pub fn serve_http(answer: impl Fn(&str, &str) -> u16 + Send + 'static) -> u16 {
    serve_bodies(move |head, body| (answer(head, body), "said".to_owned()))
}

/// The same, with a body for each answer.
pub fn serve_bodies(answer: impl Fn(&str, &str) -> (u16, String) + Send + 'static) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<String> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let len = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
            let mut body = String::new();
            reader.take(len).read_to_string(&mut body).ok();
            let (status, body) = answer(&head.join("\n"), &body);
            write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .ok();
        }
    });
    port
}
