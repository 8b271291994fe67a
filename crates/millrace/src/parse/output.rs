//! Rows on standard output.

use std::io::{self, Write};

use millrace_codecs::{Encoder, Format, Room, json};
use millrace_model::{Batch, Origin, Rows};
use millrace_tables::Bound;
use serde_json::value::RawValue;

use crate::cli::RowFormat;
use crate::grid;

/// A table is printed in pages of this many rows, each aligned by itself.
const PAGE_ROWS: usize = 1000;

#[derive(Default)]
struct Page {
    name: String,
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

pub struct Output {
    format: RowFormat,
    encoder: Encoder,
    /// One for each table.
    pages: Vec<Page>,
    origin: Origin,
}

impl Output {
    pub fn new(format: RowFormat, tables: &[Bound]) -> Self {
        let encoding = match format {
            RowFormat::Table | RowFormat::Json => Format::Json,
            RowFormat::Ums => Format::Ums,
            RowFormat::Csv => Format::Csv,
        };
        let pages = tables.iter().map(|bound| Page { name: bound.table.name.clone(), ..Page::default() }).collect();
        Self {
            format,
            encoder: Encoder { format: Some(encoding), ..Encoder::default() },
            pages,
            origin: Origin { incarnation: 1, ..Origin::default() },
        }
    }

    pub fn add(&mut self, table: usize, rows: Rows) -> io::Result<()> {
        let batch = Batch::Rows(rows);
        let mut text = self.encoder.heading(&batch).filter(|_| self.origin.offset == 0).unwrap_or_default();
        self.encoder.encode(&batch, self.origin, Room::ALL, &mut text);
        self.origin.offset += 1;
        let mut lines = text.split_inclusive(|byte| *byte == b'\n');
        match self.format {
            RowFormat::Table => lines.try_for_each(|line| self.add_to_page(table, line)),
            RowFormat::Json if self.pages.len() > 1 => {
                let mut start = b"{\"_table\":".to_vec();
                json::write_string(&mut start, &self.pages[table].name);
                let tagged = lines.flat_map(|line| [&start[..], if line == b"{}\n" { b"" } else { b"," }, &line[1..]]);
                io::stdout().write_all(&tagged.collect::<Vec<_>>().concat())
            }
            _ => io::stdout().write_all(&text),
        }
    }

    /// Goes by way of JSON, so that the columns that only the data names are shown like the others.
    fn add_to_page(&mut self, table: usize, line: &[u8]) -> io::Result<()> {
        let page = &mut self.pages[table];
        let mut row = Vec::new();
        for (key, rest) in json::top_level_values(line) {
            let name = json::as_text(&format!("\"{}\"", String::from_utf8_lossy(key))).into_owned();
            let value = serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>().next().and_then(Result::ok);
            let column = page.headings.iter().position(|known| *known == name).unwrap_or_else(|| {
                page.headings.push(name);
                page.headings.len() - 1
            });
            row.resize(row.len().max(column + 1), String::new());
            row[column] = value
                .map(RawValue::get)
                .filter(|json| *json != "null")
                .map(json::as_text)
                .unwrap_or_default()
                .into_owned();
        }
        page.rows.push(row);
        if page.rows.len() == PAGE_ROWS { self.print_page(table) } else { Ok(()) }
    }

    fn print_page(&mut self, table: usize) -> io::Result<()> {
        let (out, several) = (&mut io::BufWriter::new(io::stdout().lock()), self.pages.len() > 1);
        let page = &mut self.pages[table];
        if several {
            writeln!(out, "\n{}:", page.name)?;
        }
        let headings = std::mem::take(&mut page.headings);
        grid::print(
            out,
            &headings.iter().map(String::as_str).collect::<Vec<_>>(),
            &std::mem::take(&mut page.rows),
            grid::terminal_width(),
        )?;
        out.flush()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let started: Vec<usize> = (0..self.pages.len()).filter(|table| !self.pages[*table].rows.is_empty()).collect();
        started.into_iter().try_for_each(|table| self.print_page(table))
    }
}
