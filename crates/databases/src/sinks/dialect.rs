//! Where the three differ: names, types, values, and the questions about a table.

use std::fmt::Write;

use millrace_codecs::{lossy, write_value};
use millrace_model::{ColumnType, Form, Value};

use super::link::Refused;

/// The characters of four bytes that fit into an index of InnoDB's, with room for columns of other types.
const KEY_CHARACTERS: usize = 760;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Mysql,
    Mariadb,
    Sqlite,
}

impl Dialect {
    pub fn is_mysql(self) -> bool {
        matches!(self, Self::Mysql | Self::Mariadb)
    }

    pub fn quote(self, name: &str) -> String {
        let mark = if self.is_mysql() { "`" } else { "\"" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    /// For a column of a key, `among` is how many that has.
    pub fn column(self, (kind, form): (ColumnType, Form), among: Option<usize>) -> String {
        let [postgres, mysql, sqlite] = match (form, kind) {
            (Form::Unsigned, _) => ["numeric(20)", "BIGINT UNSIGNED", "TEXT"],
            (Form::Date, _) | (_, ColumnType::Date) => ["date", "DATE", "TEXT"],
            (Form::Datetime, _) => ["timestamp", "DATETIME(6)", "TEXT"],
            (_, ColumnType::Datetime) => ["timestamptz", "DATETIME(6)", "TEXT"],
            (_, ColumnType::Long) => ["bigint", "BIGINT", "INTEGER"],
            (_, ColumnType::Double) => ["double precision", "DOUBLE", "REAL"],
            (_, ColumnType::Decimal) => ["numeric", "DECIMAL(65, 30)", "TEXT"],
            (_, ColumnType::Boolean) => ["boolean", "BOOLEAN", "INTEGER"],
            (_, ColumnType::Json) => ["jsonb", "JSON", "TEXT"],
            (_, ColumnType::Binary) => ["bytea", "LONGBLOB", "BLOB"],
            (_, ColumnType::String) => ["text", "LONGTEXT", "TEXT"],
        };
        match (self, mysql, among) {
            (Self::Postgres, ..) => postgres.to_owned(),
            (Self::Sqlite, ..) => sqlite.to_owned(),
            (_, "LONGTEXT" | "JSON", Some(count)) => format!("VARCHAR({})", KEY_CHARACTERS / count),
            (_, "LONGBLOB", Some(count)) => format!("VARBINARY({})", 4 * KEY_CHARACTERS / count),
            _ => mysql.to_owned(),
        }
    }

    /// So that keys which differ only in case or in blanks stay apart.
    pub fn table_options(self) -> &'static str {
        match self {
            Self::Mysql => " ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin",
            Self::Mariadb => " ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin",
            _ => "",
        }
    }

    /// A backslash never stands in plain quotes, so the text stays text in any mode of the server.
    pub fn text(self, text: &str) -> String {
        match (self, text.contains(['\\', '\0'])) {
            (_, false) => format!("'{}'", text.replace('\'', "''")),
            (Self::Postgres, _) => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
            (Self::Sqlite, _) => format!("CAST(X'{}' AS TEXT)", hex::encode(text)),
            _ => format!("_utf8mb4 X'{}'", hex::encode(text)),
        }
    }

    pub fn push(self, value: Value<'_>, out: &mut String) -> Result<(), Refused> {
        let written = || {
            let mut text = Vec::new();
            write_value(&mut text, value);
            lossy(&text).into_owned()
        };
        match (value, self) {
            (Value::Null, _) => *out += "NULL",
            (Value::Text(text), Self::Postgres) if text.contains('\0') => {
                return Err(Refused("PostgreSQL cannot hold the character NUL".to_owned()));
            }
            (Value::Text(text), _) => *out += &self.text(text),
            (Value::Binary(bytes), Self::Postgres) => _ = write!(out, "E'\\\\x{}'", hex::encode(bytes)),
            (Value::Binary(bytes), _) => _ = write!(out, "X'{}'", hex::encode(bytes)),
            // In quotes, it takes the type of its column.
            (_, Self::Postgres) => *out += &self.text(&written()),
            (Value::Datetime(_), Self::Mysql | Self::Mariadb) => {
                *out += &self.text(written().replace('T', " ").trim_end_matches('Z'))
            }
            (Value::Long(number), _) => _ = write!(out, "{number}"),
            (Value::Double(number), _) if number.is_finite() => _ = write!(out, "{number:e}"),
            (Value::Boolean(flag), _) => _ = write!(out, "{}", u8::from(flag)),
            _ => *out += &self.text(&written()),
        }
        Ok(())
    }

    /// What makes an insert replace these columns of the row with its key, if `id` is higher than that row's.
    pub fn upsert(self, table: &str, key: &[&str], columns: &[&str], id: &str) -> String {
        let others = columns.iter().filter(|own| **own != id && !key.contains(own)).chain([&id]);
        if self.is_mysql() {
            // Each assignment sees those before it, so the id's is the last.
            let each = others.map(|own| format!("{own} = IF({id} >= VALUES({id}), {own}, VALUES({own}))"));
            return format!("ON DUPLICATE KEY UPDATE {}", Vec::from_iter(each).join(", "));
        }
        let each = Vec::from_iter(others.map(|own| format!("{own} = excluded.{own}"))).join(", ");
        let is_older = format!("{table}.{id} IS NULL OR {table}.{id} < excluded.{id}");
        format!("ON CONFLICT ({}) DO UPDATE SET {each} WHERE {is_older}", key.join(", "))
    }

    fn among(self, schema: Option<&str>, table: &str) -> String {
        let schema = schema.map_or("DATABASE()".to_owned(), |own| self.text(own));
        format!("WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {}", self.text(table))
    }

    /// For MySQL. It gives a row if the table cannot roll back.
    pub fn ask_if_untransactional(self, schema: Option<&str>, table: &str) -> String {
        let engines = "SELECT ENGINE FROM information_schema.ENGINES WHERE TRANSACTIONS = 'NO'";
        format!("SELECT 1 FROM information_schema.TABLES {} AND ENGINE IN ({engines})", self.among(schema, table))
    }

    /// Two queries about a table. One gives each column's name, its type, and 1 if an insert needs a value for it. The
    /// other gives each unique index with each of its columns.
    pub fn questions(self, schema: Option<&str>, table: &str) -> [String; 2] {
        match self {
            Self::Postgres => {
                let name = Vec::from_iter(schema.into_iter().chain([table]).map(|own| self.quote(own))).join(".");
                let id = format!("to_regclass({})", self.text(&name));
                [
                    format!(
                        "SELECT attname, format_type(atttypid, NULL), (attnotnull AND NOT atthasdef AND attidentity = '')::int \
                        FROM pg_attribute WHERE attrelid = {id} AND attnum > 0 AND NOT attisdropped"
                    ),
                    format!(
                        "SELECT indexrelid, attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
                        AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) WHERE indrelid = {id} AND indisunique AND indpred IS NULL"
                    ),
                ]
            }
            Self::Sqlite => {
                let of = format!("({}, {})", self.text(table), self.text(schema.unwrap_or("main")));
                [
                    format!(
                        "SELECT name, '', \"notnull\" AND dflt_value IS NULL AND pk = 0 FROM pragma_table_info{of}"
                    ),
                    format!(
                        "SELECT '', name FROM pragma_table_info{of} WHERE pk > 0 UNION ALL SELECT list.name, part.name \
                        FROM pragma_index_list{of} list, pragma_index_info(list.name) part WHERE \"unique\" AND NOT partial"
                    ),
                ]
            }
            Self::Mysql | Self::Mariadb => {
                let among = self.among(schema, table);
                [
                    format!(
                        "SELECT COLUMN_NAME, DATA_TYPE, IS_NULLABLE = 'NO' AND COLUMN_DEFAULT IS NULL AND EXTRA = '' \
                        FROM information_schema.COLUMNS {among}"
                    ),
                    format!(
                        "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS {among} AND NON_UNIQUE = 0"
                    ),
                ]
            }
        }
    }
}
