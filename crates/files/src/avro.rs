//! Avro container files of Flume's `Event` records. Each write is one block, so a committed length is a whole file.

use apache_avro::Codec;
use millrace_model::varint;
use schemars::JsonSchema;
use serde::Deserialize;

const SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":[{"name":"headers","type":{"type":"map","values":"string"}},"#,
    r#"{"name":"body","type":"bytes"}]}"#
);

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AvroCodec {
    #[default]
    None,
    Deflate,
    Snappy,
    Zstandard,
}

impl AvroCodec {
    fn parts(self) -> (&'static str, Codec) {
        match self {
            Self::None => ("null", Codec::Null),
            Self::Deflate => ("deflate", Codec::Deflate(Default::default())),
            Self::Snappy => ("snappy", Codec::Snappy),
            Self::Zstandard => ("zstandard", Codec::Zstandard(Default::default())),
        }
    }

    pub fn write_header(self, out: &mut Vec<u8>, marker: [u8; 16]) {
        out.extend(b"Obj\x01\x04");
        ["avro.schema", SCHEMA, "avro.codec", self.parts().0]
            .iter()
            .for_each(|text| varint::push_bytes(out, text.as_bytes()));
        out.extend([0].into_iter().chain(marker));
    }

    pub fn write_block(
        self,
        out: &mut Vec<u8>,
        mut records: Vec<u8>,
        count: usize,
        marker: [u8; 16],
    ) -> std::io::Result<()> {
        self.parts().1.compress(&mut records).map_err(std::io::Error::other)?;
        varint::push(out, count as i64);
        varint::push_bytes(out, &records);
        out.extend(marker);
        Ok(())
    }
}
