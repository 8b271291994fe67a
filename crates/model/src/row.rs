//! One row that owns its values, for those who decode a row before they know what to do with it.

use std::ops::Range;

use crate::Value;

#[derive(Debug, Clone)]
enum Cell {
    Plain(Value<'static>),
    Text(Range<usize>),
    Binary(Range<usize>),
    Unchanged,
}

/// Clearing it keeps its memory.
#[derive(Debug, Clone, Default)]
pub struct Row {
    cells: Vec<Cell>,
    text: String,
    bytes: Vec<u8>,
}

impl Row {
    pub fn clear(&mut self) {
        self.cells.clear();
        self.text.clear();
        self.bytes.clear();
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        let plain = match value {
            Value::Text(text) => return self.push_text(|out| out.push_str(text)),
            Value::Binary(bytes) => return self.push_binary(|out| out.extend_from_slice(bytes)),
            Value::Null => Value::Null,
            Value::Long(number) => Value::Long(number),
            Value::Double(number) => Value::Double(number),
            Value::Boolean(flag) => Value::Boolean(flag),
            Value::Date(days) => Value::Date(days),
            Value::Datetime(micros) => Value::Datetime(micros),
        };
        self.cells.push(Cell::Plain(plain));
    }

    /// Adds the text that `write` appends.
    #[inline]
    pub fn push_text<T>(&mut self, write: impl FnOnce(&mut String) -> T) -> T {
        let start = self.text.len();
        let result = write(&mut self.text);
        self.cells.push(Cell::Text(start..self.text.len()));
        result
    }

    #[inline]
    pub fn push_binary<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.bytes.len();
        let result = write(&mut self.bytes);
        self.cells.push(Cell::Binary(start..self.bytes.len()));
        result
    }

    /// Adds a column that an update has left as it was, and whose value is not known.
    pub fn push_unchanged(&mut self) {
        self.cells.push(Cell::Unchanged);
    }

    /// An unchanged column reads as null.
    #[inline]
    pub fn get(&self, column: usize) -> Value<'_> {
        match &self.cells[column] {
            Cell::Plain(value) => *value,
            Cell::Text(range) => Value::Text(&self.text[range.clone()]),
            Cell::Binary(range) => Value::Binary(&self.bytes[range.clone()]),
            Cell::Unchanged => Value::Null,
        }
    }

    #[inline]
    pub fn is_unchanged(&self, column: usize) -> bool {
        matches!(self.cells[column], Cell::Unchanged)
    }

    /// Takes the values of its unchanged columns from an earlier state of the row.
    pub fn fill_from(&mut self, earlier: &Self) {
        for column in 0..self.len() {
            if self.is_unchanged(column) && !earlier.is_unchanged(column) {
                self.push(earlier.get(column));
                self.cells.swap_remove(column);
            }
        }
    }
}
