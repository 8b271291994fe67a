//! An open file, plain or gzip, read by position.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use millrace_model::Millis;
use serde::{Deserialize, Serialize};

use crate::print::{HEAD, Print};
use crate::stream::GZIP_MAGIC;

/// Formats that rotation may leave under a matching name, and that would be read as noise.
const OTHER_ARCHIVES: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ\0", "xz"),
    (b"BZh91AY", "bzip2"),
    (b"PK\x03\x04", "zip"),
    (b"\x04\x22\x4d\x18", "lz4"),
];

/// What the file system knows a file by. Stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
    /// When it was created, or 0 where that is not kept.
    pub born: u64,
}

impl From<&Metadata> for Identity {
    fn from(meta: &Metadata) -> Self {
        let born = meta.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Self { device: meta.dev(), inode: meta.ino(), born: born.map_or(0, |since| since.as_nanos() as u64) }
    }
}

/// Changes whenever a file is written. Stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    nanos: i64,
}

impl Stamp {
    pub fn modified(self) -> Millis {
        self.nanos / 1_000_000
    }
}

impl From<&Metadata> for Stamp {
    fn from(meta: &Metadata) -> Self {
        Self { size: meta.len(), nanos: meta.mtime().saturating_mul(1_000_000_000).saturating_add(meta.mtime_nsec()) }
    }
}

/// Why a read gave less than was asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum End {
    /// For now.
    Plain,
    /// A gzip file's proper end.
    Complete,
    /// A gzip file that is still being written, or is damaged.
    Broken(String),
}

struct Inflater {
    decoder: MultiGzDecoder<BufReader<File>>,
    /// What has been inflated from `start` on.
    kept: Vec<u8>,
    start: u64,
    end: Option<End>,
}

impl Inflater {
    fn fill(&mut self, len: usize) {
        let wanted = len.saturating_sub(self.kept.len());
        if self.end.is_none() && wanted > 0 {
            self.end = match self.decoder.by_ref().take(wanted as u64).read_to_end(&mut self.kept) {
                Ok(read) if read == wanted => None,
                Ok(_) => Some(End::Complete),
                Err(error) => Some(End::Broken(error.to_string())),
            };
        }
    }

    fn skip_to(&mut self, position: u64) {
        while self.start < position {
            self.fill(((position - self.start) as usize).min(256 << 10));
            let dropped = self.kept.len().min((position - self.start) as usize);
            if dropped == 0 {
                return;
            }
            self.kept.drain(..dropped);
            self.start += dropped as u64;
        }
    }
}

pub struct Reader {
    file: File,
    /// Not known until the file has two bytes.
    gzip: Option<bool>,
    inflater: Option<Box<Inflater>>,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        // If the name has just become a pipe, opening it must not wait for a writer.
        let file = File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(path)?;
        Ok(Self { file, gzip: None, inflater: None })
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    pub fn is_gzip(&mut self) -> bool {
        let mut magic = [0; 2];
        if self.gzip.is_none() && self.file.read_exact_at(&mut magic, 0).is_ok() {
            self.gzip = Some(magic == GZIP_MAGIC);
        }
        self.gzip == Some(true)
    }

    /// Gives its bytes as they are, even if they are gzip.
    pub fn read_as_it_is(&mut self) {
        self.gzip = Some(false);
    }

    pub fn is_inflating(&self) -> bool {
        self.inflater.is_some()
    }

    /// Frees the memory of inflating. The next read of a gzip file starts it again from the beginning.
    pub fn rest(&mut self) {
        self.inflater = None;
    }

    /// Reads `len` bytes of the contents into the start of `buffer`, which only grows. Also says why, if it got fewer.
    pub fn read<'b>(
        &mut self,
        position: u64,
        len: usize,
        buffer: &'b mut Vec<u8>,
    ) -> io::Result<(&'b [u8], Option<End>)> {
        buffer.resize(buffer.len().max(len), 0);
        if !self.is_gzip() {
            let mut filled = 0;
            while filled < len {
                match self.file.read_at(&mut buffer[filled..len], position + filled as u64) {
                    Ok(0) => return Ok((&buffer[..filled], Some(End::Plain))),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    read => filled += read?,
                }
            }
            return Ok((&buffer[..len], None));
        }
        let inflater = match self.inflater.take().filter(|inflater| inflater.start <= position) {
            Some(inflater) => inflater,
            None => {
                let mut file = self.file.try_clone()?;
                file.rewind()?;
                Box::new(Inflater {
                    decoder: MultiGzDecoder::new(BufReader::with_capacity(32 << 10, file)),
                    kept: Vec::new(),
                    start: 0,
                    end: None,
                })
            }
        };
        let inflater = self.inflater.insert(inflater);
        inflater.skip_to(position);
        inflater.fill(len);
        let filled = len.min(inflater.kept.len());
        buffer[..filled].copy_from_slice(&inflater.kept[..filled]);
        Ok((&buffer[..filled], inflater.end.clone().filter(|_| filled < len)))
    }

    pub fn head(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.read(0, HEAD, &mut Vec::new())?.0.to_vec())
    }

    /// Whether the contents start with all that `print` has read. `None` if they start alike but are shorter.
    pub fn continues(&mut self, print: &Print) -> io::Result<Option<bool>> {
        let head = self.head()?;
        if !print.agrees(&head, &crate::print::first_lines(&head)) {
            return Ok(Some(false));
        }
        let mut buffer = Vec::new();
        let (overlap, end) = self.read(print.offset - print.overlap() as u64, print.overlap(), &mut buffer)?;
        Ok(end.is_none().then(|| print.is_continued_by(overlap)))
    }
}

/// The name of the format, if these first bytes are those of an archive that cannot be read.
pub fn other_archive(head: &[u8]) -> Option<&'static str> {
    OTHER_ARCHIVES.iter().find(|(magic, _)| head.starts_with(magic)).map(|(_, name)| *name)
}
