//! The input's lines as RFC 5424 messages over one TCP connection. Each program parses them, and writes each one's
//! time, host, application, process id and text to a file.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::input::Input;
use super::process::Process;

/// The host, application and process id of a message. They change from one to the next, as they would at a relay.
fn sender(number: usize) -> String {
    format!("web{} {} {}", number % 7, ["nginx", "datanode", "sshd"][number % 3], 1000 + number % 211)
}

pub fn write_messages(input: &Input, path: &Path) -> Result<()> {
    let mut out = BufWriter::new(std::fs::File::create(path)?);
    for (number, line) in BufReader::new(std::fs::File::open(&input.path)?).lines().enumerate() {
        let (minute, second, millis) = (number / 60_000 % 60, number / 1000 % 60, number % 1000);
        writeln!(
            out,
            "<{}>1 2026-01-01T00:{minute:02}:{second:02}.{millis:03}Z {} - - {}",
            131 + number % 4,
            sender(number),
            line?
        )?;
    }
    Ok(out.flush()?)
}

/// The connection is kept until the output is whole, since some programs drop what a closed one has left.
pub fn send(messages: &Path, port: u16, process: &mut Process) -> Result<TcpStream> {
    loop {
        if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) {
            std::io::copy(&mut std::fs::File::open(messages)?, &mut stream)?;
            return Ok(stream);
        }
        process.check()?;
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn verify(input: &Input, output: &Path) -> Result<()> {
    let mut written = BufReader::new(std::fs::File::open(output)?).lines();
    for (number, line) in BufReader::new(std::fs::File::open(&input.path)?).lines().enumerate() {
        let (found, expected) =
            (written.next().transpose()?.unwrap_or_default(), format!("{} {}", sender(number), line?));
        ensure!(
            found.starts_with("2026-01-01T00:") && found.split_once(' ').is_some_and(|(_, rest)| rest == expected),
            "line {number} is wrong: {found}"
        );
    }
    ensure!(written.next().is_none(), "the output has more lines than the input");
    Ok(())
}
