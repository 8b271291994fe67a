//! Avro containers: the files that a spool folder may hold, and Java Flume's tracker.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use apache_avro::rabin::Rabin;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Error, Reader, Schema};
use millrace_model::Shared;

pub const TRACKER: &str = ".flumespool-main.meta";

pub struct AvroFile {
    reader: Reader<'static, BufReader<File>>,
    schema: Schema,
}

fn reader(file: File) -> Result<Reader<'static, BufReader<File>>, Error> {
    apache_avro::util::max_allocation_bytes(64 << 20);
    Reader::new(BufReader::new(file))
}

impl AvroFile {
    /// Opens it after its first `skipped` records.
    pub fn open(file: File, skipped: u64) -> Result<Self, Error> {
        let mut reader = reader(file)?;
        reader.by_ref().take(skipped as usize).try_for_each(|record| record.map(drop))?;
        Ok(Self { schema: reader.writer_schema().clone(), reader })
    }

    pub fn describe(&self, with_schema: bool, shared: &mut Shared) {
        let hash = || self.schema.fingerprint::<Rabin>().to_string();
        match with_schema {
            true => {
                shared.set_header("flume.avro.schema.literal", serde_json::to_string(&self.schema).unwrap_or_default())
            }
            false => shared.set_header("flume.avro.schema.hash", hash()),
        }
    }

    /// Gives `each` the next records, encoded, while it returns true. Returns whether there may be more.
    pub fn read(&mut self, mut each: impl FnMut(&[u8]) -> bool) -> Result<bool, Error> {
        let writer = GenericDatumWriter::builder(&self.schema).build()?;
        for record in &mut self.reader {
            if !each(&writer.write_value_to_vec(record?)?) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The name of the file that Java Flume was reading when it stopped, and the offset to go on from.
pub fn flumes_position(tracker_dir: &Path) -> Option<(PathBuf, u64)> {
    let reader = reader(File::open(tracker_dir.join(TRACKER)).ok()?).ok()?;
    let path = PathBuf::from(str::from_utf8(reader.user_metadata().get("file")?).ok()?);
    let Value::Record(fields) = reader.map_while(Result::ok).last()? else { return None };
    let (_, Value::Long(offset)) = fields.first()? else { return None };
    Some((if path.is_absolute() { path } else { path.file_name()?.into() }, (*offset).try_into().ok()?))
}
