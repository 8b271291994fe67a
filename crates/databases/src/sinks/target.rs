//! A table in the database, made to fit one version of the rows that go to it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use millrace_model::{ColumnType, ColumnView, Form, Op, Rows, TableSchema, Value};
use millrace_runtime::stage::Failure;
use millrace_runtime::writing::{Deletes, Latest, WriteOptions};

use super::dialect::Dialect;
use super::link::{Link, Refused};

const NAME_BYTES_MAX: usize = 63;
const WHOLE_KEY: &str = "ums_key_";
const INTEGERS: [&str; 6] = ["bigint", "integer", "int", "mediumint", "smallint", "tinyint"];

/// What a column is filled with.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Own(usize),
    Time,
    Host,
    Op,
    Seq,
    /// The names of the columns that an update has left out.
    Unchanged,
    /// The id again, under the name by which a merge compares it.
    Id,
    Active,
    /// A digest of all columns, where those are the key: they may be null, or too long for an index.
    WholeKey,
}

pub struct Field {
    /// As the database has it, in quotes.
    pub name: String,
    pub fill: Fill,
    pub is_key: bool,
}

pub struct Target {
    /// In quotes.
    pub name: String,
    pub fields: Vec<Field>,
    /// Of the rows' own columns. Empty if rows are appended.
    pub key: Vec<usize>,
    dialect: Dialect,
    /// How many dates of MySQL's with a zero in them have become null.
    pub zero_dates: Cell<u64>,
}

/// A batch, ready to be read cell by cell.
pub struct Cells<'a> {
    pub rows: &'a Rows,
    views: Vec<ColumnView<'a>>,
}

impl<'a> Cells<'a> {
    pub fn new(rows: &'a Rows) -> Self {
        Self { rows, views: rows.columns().collect() }
    }
}

fn wanted(
    options: &WriteOptions,
    schema: &TableSchema,
    merges: bool,
    by_whole: bool,
) -> Vec<(String, Fill, (ColumnType, Form))> {
    let (all, is_log) = (options.system_columns, schema.is_changes && !merges);
    let added = [
        (all, "_time", Fill::Time, ColumnType::Datetime),
        (all, "_host", Fill::Host, ColumnType::String),
        (all || is_log, "_op", Fill::Op, ColumnType::String),
        (all || is_log, "_seq", Fill::Seq, ColumnType::Long),
        (is_log && schema.may_omit, "_unchanged", Fill::Unchanged, ColumnType::String),
        (merges, "ums_id_", Fill::Id, ColumnType::Long),
        (merges, "ums_ts_", Fill::Time, ColumnType::Datetime),
        (merges && options.deletes == Some(Deletes::Soft), "ums_active_", Fill::Active, ColumnType::Long),
        (by_whole, WHOLE_KEY, Fill::WholeKey, ColumnType::String),
    ];
    let added = Vec::from_iter(
        added.into_iter().filter(|own| own.0).map(|(_, name, fill, kind)| (name.to_owned(), fill, (kind, Form::Plain))),
    );
    let own = schema.columns.iter().enumerate().map(|(at, column)| {
        let clashes = added.iter().any(|(name, ..)| name.eq_ignore_ascii_case(&column.name));
        (column.name.clone() + if clashes { "_" } else { "" }, Fill::Own(at), (column.kind, schema.form(at)))
    });
    own.chain(added.clone()).collect()
}

/// Runs a definition, or says that it is needed.
pub fn define(link: &mut Link, may: bool, statement: String) -> Result<(), Failure> {
    if !may {
        return Err(format!("it needs `{statement};`, which `create: false` leaves to you").into());
    }
    // Whatever goes wrong here is no row's fault.
    Ok(link.run(statement.clone()).map_err(|why| format!("`{statement};` fails: {why}"))?)
}

/// Makes one of the sink's own tables, unless it is there. Its first columns are its key, and all are numbers.
pub fn own_table(link: &mut Link, may: bool, name: &str, (key, last): (&[&str], &str)) -> Result<(), Failure> {
    let [columns, _] = link.dialect.questions(None, name);
    if !link.ask::<3>(columns)?.is_empty() {
        return Ok(());
    }
    let each: String = key.iter().chain([&last]).map(|own| format!("{own} BIGINT NOT NULL, ")).collect();
    let more = link.dialect.table_options();
    define(link, may, format!("CREATE TABLE IF NOT EXISTS {name} ({each}PRIMARY KEY ({})){more}", key.join(", ")))
}

impl Target {
    /// Creates the table or adds its missing columns, and checks that the rows can go into it.
    pub fn fit(link: &mut Link, options: &WriteOptions, schema: &TableSchema) -> Result<Self, Failure> {
        let (dialect, key, (within, table)) = (link.dialect, options.key_for(schema)?, options.table_for(schema));
        let name = Vec::from_iter(within.iter().chain([&table]).map(|own| dialect.quote(own))).join(".");
        let [ask_columns, ask_keys] = dialect.questions(within.as_deref(), &table);
        let (mut present, may) = (link.ask::<3>(ask_columns)?, options.create != Some(false));
        let is_new = present.is_empty();
        let by_whole = options.key.is_empty()
            && !key.is_empty()
            && ((is_new && key.len() == schema.columns.len()) || present.iter().any(|[own, ..]| own == WHOLE_KEY));
        let (mut fields, mut missing) = (Vec::new(), Vec::new());
        for (column, fill, kind) in wanted(options, schema, !key.is_empty(), by_whole) {
            let is_key = if by_whole { fill == Fill::WholeKey } else { key.iter().any(|at| fill == Fill::Own(*at)) };
            let exact = present.iter().position(|[own, ..]| *own == column);
            let found = exact.or(present.iter().position(|[own, ..]| own.to_lowercase() == column.to_lowercase()));
            let declared = dialect.column(kind, is_key.then_some(if by_whole { 1 } else { key.len() }));
            let has_fraction = matches!(kind, (ColumnType::Double | ColumnType::Decimal, Form::Plain | Form::Float));
            let own = match found.map(|at| present.swap_remove(at)) {
                Some([own, is, _]) if has_fraction && INTEGERS.contains(&&*is) => {
                    return Err(
                        format!("the column `{own}` of {name} would round its values; make it {declared}").into()
                    );
                }
                Some([own, ..]) => dialect.quote(&own),
                None if column.len() > NAME_BYTES_MAX && dialect == Dialect::Postgres => {
                    return Err(format!("the name of the column `{column}` has over {NAME_BYTES_MAX} bytes").into());
                }
                None => {
                    missing.push(format!(
                        "{} {declared}{}",
                        dialect.quote(&column),
                        if is_key && is_new { " NOT NULL" } else { "" }
                    ));
                    dialect.quote(&column)
                }
            };
            fields.push(Field { name: own, fill, is_key });
        }
        let target = Self { name, fields, key, dialect, zero_dates: Cell::new(0) };
        let (name, key) = (&target.name, target.key_names());
        if let Some([own, ..]) = present.iter().find(|[.., is_needed]| is_needed == "1") {
            return Err(
                format!("{name} needs a value for `{own}`, which the rows do not have; give it a default").into()
            );
        } else if is_new {
            missing.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", "))));
            let more = dialect.table_options();
            define(link, may, format!("CREATE TABLE IF NOT EXISTS {name} ({}){more}", missing.join(", ")))?;
            return Ok(target);
        }
        if dialect.is_mysql() && link.ask::<1>(dialect.ask_if_untransactional(within.as_deref(), &table))?.len() == 1 {
            return Err(format!("{name} has no transactions; run `ALTER TABLE {name} ENGINE = InnoDB;`").into());
        }
        let mut indexes = BTreeMap::<_, BTreeSet<_>>::new();
        for [index, column] in link.ask(ask_keys)? {
            indexes.entry(index).or_default().insert(dialect.quote(&column));
        }
        let is_ours = |own: &BTreeSet<String>| own.len() == key.len() && key.iter().all(|name| own.contains(*name));
        if !key.is_empty() && !indexes.values().any(is_ours) {
            return Err(
                format!("{name} has no unique key on ({}), by which its rows are merged", key.join(", ")).into()
            );
        }
        missing.iter().try_for_each(|own| define(link, may, format!("ALTER TABLE {name} ADD COLUMN {own}")))?;
        Ok(target)
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.fields.iter().filter(|field| field.is_key).map(|field| &*field.name).collect()
    }

    pub fn named(&self, fill: Fill) -> Option<&str> {
        self.fields.iter().find(|field| field.fill == fill).map(|field| &*field.name)
    }

    /// A row's values for some fields, in brackets. With `latest`, those that it leaves unchanged are an earlier row's.
    pub fn tuple(
        &self,
        cells: &Cells<'_>,
        fields: &[&Field],
        row: usize,
        latest: Option<&Latest>,
    ) -> Result<String, Refused> {
        let (rows, mut out) = (cells.rows, String::from("("));
        for field in fields {
            let text;
            let value = match field.fill {
                Fill::Own(at) => match cells.views[at].get(latest.and_then(|own| own.giver(at)).unwrap_or(row)) {
                    Value::Text(day) if self.dialect == Dialect::Postgres && is_zero(day, rows.schema().form(at)) => {
                        self.zero_dates.update(|count| count + 1);
                        Value::Null
                    }
                    value => value,
                },
                Fill::Time => Value::Datetime(rows.times()[row]),
                Fill::Host => Value::Text(rows.host(row)),
                Fill::Op => Value::Text(str::from_utf8(&rows.ops()[row..=row]).unwrap_or_default()),
                Fill::Seq | Fill::Id => Value::Long(rows.seqs()[row]),
                Fill::Active => Value::Long((rows.op(row) != Op::Delete).into()),
                Fill::Unchanged => {
                    let left_out =
                        rows.schema().columns.iter().enumerate().filter(|(at, _)| rows.is_unchanged(row, *at));
                    text = Vec::from_iter(left_out.map(|(_, column)| &*column.name)).join(",");
                    Value::Text(&text)
                }
                Fill::WholeKey => {
                    let key = latest.map_or(&[][..], |own| &own.key);
                    text = hex::encode(&digest(&SHA256, key).as_ref()[..16]);
                    Value::Text(&text)
                }
            };
            // SQLite would make up a number for it.
            if field.is_key && value == Value::Null {
                return Err(Refused(format!("its key's column {} is null", field.name)));
            }
            self.dialect.push(value, &mut out)?;
            out.push(',');
        }
        out.pop();
        Ok(out + ")")
    }
}

fn is_zero(day: &str, form: Form) -> bool {
    matches!(form, Form::Date | Form::Datetime)
        && (day.starts_with("0000") || day.get(..10).is_some_and(|day| day.contains("-00")))
}

pub fn names<'a>(fields: &[&'a Field]) -> Vec<&'a str> {
    fields.iter().map(|field| &*field.name).collect()
}
