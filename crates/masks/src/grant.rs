//! What a tenant gets of a table: some rows, some columns, the forced masks, and then its own.

use std::sync::Arc;

use millrace_codecs::Item;
use millrace_model::options::{Invalid, suggest};
use millrace_model::{Namespace, Op, Rows, TableSchema};
use millrace_rules::{FieldTest, Matcher};

use crate::{Masker, Masks, Withheld};

pub struct Grant {
    /// All must hold for a row.
    pub tests: Vec<FieldTest>,
    pub columns: Option<Vec<String>>,
    pub forced: Masks,
    /// They see only what the forced ones have left.
    pub own: Masks,
}

/// A grant, fitted to one version of its table.
pub struct Granted {
    grant: Arc<Grant>,
    forced: (Masker, Arc<TableSchema>),
    own: (Masker, Arc<TableSchema>),
    /// What is wrong with the tenant's own masks. That withholds no row.
    pub flaws: Vec<String>,
}

impl Granted {
    /// `namespace` is that of the tenant's rows. An error lies within an option of the grant.
    pub fn new(grant: &Arc<Grant>, table: &TableSchema, namespace: Namespace) -> Result<Self, Invalid> {
        let is_known =
            |name: &&String| *name == "host" || table.columns.iter().any(|own| own.is_open() || own.name == **name);
        if let Some(name) = grant.tests.iter().flat_map(|test| &test.fields).find(|name| !is_known(name)) {
            let choices = suggest(name, table.columns.iter().map(|own| own.name.as_str()));
            let why = format!("`where` names the column `{name}`, which the table does not have");
            return Err(Invalid::new(why).help(choices).within("where"));
        }
        let forced = grant.forced.fit(table, grant.columns.as_deref()).map_err(|invalid| invalid.within("mask"))?;
        let (own, flaws) = grant.own.or_default(&forced.schema);
        let own = own.fit(&forced.schema, None)?;
        let schemas = (forced.schema.clone(), TableSchema { namespace, ..own.schema.clone() });
        Ok(Self { grant: grant.clone(), forced: (forced, schemas.0.into()), own: (own, schemas.1.into()), flaws })
    }

    pub fn schema(&self) -> &Arc<TableSchema> {
        &self.own.1
    }

    /// The columns that its options name, and that the table lacks.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        self.forced.0.missing.iter().chain(&self.own.0.missing).map(String::as_str)
    }

    /// A row whose tested column is not known is not shown.
    fn is_shown(&self, rows: &Rows, row: usize, matcher: &mut Matcher) -> bool {
        let is_unknown = |name: &String| {
            rows.schema().columns.iter().position(|own| own.name == *name).is_some_and(|at| rows.is_unchanged(row, at))
        };
        self.grant.tests.iter().all(|test| {
            let values: Vec<_> =
                test.fields.iter().map(|name| Item::Row(rows, row).field(name).unwrap_or_default()).collect();
            !test.fields.iter().any(is_unknown) && test.holds(&values, matcher) == Some(true)
        })
    }

    /// An update that takes a row out of the filter is a delete, and one that brings it in is an insert. That can be
    /// told only where the row from before comes with it.
    fn choose(&self, rows: &Rows) -> Rows {
        let mut matcher = Matcher::default();
        let shown: Vec<bool> = (0..rows.len()).map(|row| self.is_shown(rows, row, &mut matcher)).collect();
        rows.rebuild(rows.schema(), |row, out| {
            let op = match rows.op(row) {
                Op::Truncate => Op::Truncate,
                _ if !shown[row] => return None,
                Op::Before if shown.get(row + 1) == Some(&false) => Op::Delete,
                Op::Update if row > 0 && rows.op(row - 1) == Op::Before && !shown[row - 1] => Op::Insert,
                op => op,
            };
            rows.read(row, out);
            Some(op)
        })
    }

    /// The tenant's rows; and for each that is withheld, its id and why.
    pub fn apply(&self, rows: &Rows) -> (Rows, Vec<(i64, String)>) {
        let mut rows = if self.grant.tests.is_empty() { rows.clone() } else { self.choose(rows) };
        let mut all = Vec::new();
        for (masker, schema) in [&self.forced, &self.own] {
            let (masked, withheld) = masker.apply(&rows, schema);
            all.extend(withheld.into_iter().map(|Withheld { row, reason }| (rows.seqs()[row], reason)));
            rows = masked;
        }
        rows.only_for = None;
        (rows, all)
    }
}
