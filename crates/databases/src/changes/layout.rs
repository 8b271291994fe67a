//! A table's name and columns, and turning a change into rows.

use std::fmt;
use std::sync::Arc;

use millrace_model::{Column, ColumnType, Form, Namespace, Op, Row, Rows, RowsBuilder, TableSchema};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub table: String,
}

impl Name {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }
}

impl fmt::Display for Name {
    /// As a configuration has it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", Namespace::part(&self.schema), Namespace::part(&self.table))
    }
}

/// A table's columns at some position of its log.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub columns: Vec<Column>,
    pub forms: Vec<Form>,
    /// In the order of the columns.
    pub key: Vec<usize>,
}

impl Layout {
    pub fn push(&mut self, name: impl Into<String>, (kind, form): (ColumnType, Form)) {
        self.columns.push(Column::new(name, kind));
        self.forms.push(form);
    }

    /// A table without a key is told apart by all its columns.
    pub fn with_key(mut self, key: impl IntoIterator<Item = usize>) -> Arc<Self> {
        self.key.extend(key);
        self.key.sort_unstable();
        if self.key.is_empty() {
            self.key.extend(0..self.columns.len());
        }
        Arc::new(self)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn of(schema: &TableSchema) -> Self {
        let forms = (0..schema.columns.len()).map(|at| schema.form(at)).collect();
        Self { columns: schema.columns.clone(), forms, key: schema.key.clone() }
    }

    /// Its namespace is a stand-in.
    pub fn schema(&self) -> TableSchema {
        let namespace = Namespace::for_table("", "", ("", ""), 0, None);
        TableSchema {
            key: self.key.clone(),
            forms: self.forms.clone(),
            is_changes: true,
            ..TableSchema::new(namespace, self.columns.clone())
        }
    }
}

/// Rows of one table and one layout, on their way to a batch.
pub struct Part {
    pub layout: Arc<Layout>,
    builder: RowsBuilder,
    /// A row may have left for another shard, whose later rows must not overtake these.
    pub has_delete: bool,
}

impl Part {
    pub fn new(layout: Arc<Layout>) -> Self {
        Self { builder: RowsBuilder::new(Arc::new(layout.schema()), 0), layout, has_delete: false }
    }

    pub fn push(&mut self, row: &Row, op: Op, micros: i64) {
        self.has_delete |= op == Op::Delete;
        self.builder.push_row(row, micros, "", op, 0);
    }

    /// A changed key is a delete and an insert. Returns whether it was one.
    pub fn update(&mut self, old: Option<&Row>, new: &mut Row, micros: i64, with_before: bool) -> bool {
        let Some(old) = old else {
            self.push(new, Op::Update, micros);
            return false;
        };
        new.fill_from(old);
        let is_moved = self.layout.key.iter().any(|at| !old.is_unchanged(*at) && old.get(*at) != new.get(*at));
        if is_moved || with_before {
            self.push(old, if is_moved { Op::Delete } else { Op::Before }, micros);
        }
        self.push(new, if is_moved { Op::Insert } else { Op::Update }, micros);
        is_moved
    }

    pub fn bytes(&self) -> usize {
        self.builder.bytes()
    }

    pub fn is_full(&self) -> bool {
        self.builder.is_full()
    }

    pub fn take(&mut self) -> Option<Rows> {
        self.has_delete = false;
        (!self.builder.is_empty()).then(|| self.builder.finish())
    }
}
