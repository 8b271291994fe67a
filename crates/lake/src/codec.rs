//! Hadoop's compression codecs. Each call writes a whole stream, and its readers take one after another.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;

/// Fits the buffer of Hadoop's Snappy and LZ4 readers.
const BLOCK: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HadoopCodec {
    Gzip,
    Bzip2,
    /// Hadoop's blocks, not Snappy's own stream.
    Snappy,
    /// Hadoop's blocks, not LZ4's own frames.
    Lz4,
    /// zlib, which is Hadoop's `DefaultCodec`.
    Deflate,
}

impl HadoopCodec {
    /// Its file name extension, and its Java class.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Gzip => (".gz", "org.apache.hadoop.io.compress.GzipCodec"),
            Self::Bzip2 => (".bz2", "org.apache.hadoop.io.compress.BZip2Codec"),
            Self::Snappy => (".snappy", "org.apache.hadoop.io.compress.SnappyCodec"),
            Self::Lz4 => (".lz4", "org.apache.hadoop.io.compress.Lz4Codec"),
            Self::Deflate => (".deflate", "org.apache.hadoop.io.compress.DefaultCodec"),
        }
    }

    pub fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        fn through<W: Write>(mut encoder: W, bytes: &[u8]) -> io::Result<W> {
            encoder.write_all(bytes).map(|()| encoder)
        }
        let level = flate2::Compression::default();
        match self {
            Self::Gzip => through(flate2::write::GzEncoder::new(Vec::new(), level), bytes)?.finish(),
            Self::Deflate => through(flate2::write::ZlibEncoder::new(Vec::new(), level), bytes)?.finish(),
            Self::Bzip2 => {
                through(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best()), bytes)?.finish()
            }
            Self::Snappy => blocks(bytes, |block| Ok(snap::raw::Encoder::new().compress_vec(block)?)),
            Self::Lz4 => blocks(bytes, |block| Ok(lz4_flex::block::compress(block))),
        }
    }
}

fn blocks(bytes: &[u8], compress: impl Fn(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    for block in bytes.chunks(BLOCK) {
        let packed = compress(block)?;
        out.extend([block.len(), packed.len()].into_iter().flat_map(|len| (len as u32).to_be_bytes()));
        out.extend(packed);
    }
    Ok(out)
}
