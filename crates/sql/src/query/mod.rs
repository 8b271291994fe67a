//! Queries: one `SELECT`, within limits, over tables that the caller names and nothing else.

mod answer;
mod provider;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, exec_err};
use futures_util::StreamExt;
use millrace_model::{Column, Rows};
use millrace_runtime::stage::Failure;

pub use self::answer::{Answer, Heading, headings, to_json};
use crate::arrays::{as_rows, stored_type};
use crate::columns::{Draft, rows_of};
use crate::history::{History, Subject, refused};
use crate::statement::{Statement, explain, session, with_stack};

/// The keys in open columns are learnt from so many rows.
const DRAFT_ROWS: usize = 20_000;

#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub time: Duration,
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rows: 10_000, time: Duration::from_secs(30), memory: 256 << 20 }
    }
}

/// Gets `None` now and then while no rows are found. Returns whether to go on.
pub type Each<'a> = dyn FnMut(Option<Rows>) -> Result<bool, Failure> + 'a;

pub trait Source: Send + Sync {
    /// `None` if only its rows tell.
    fn columns(&self) -> Option<Vec<Column>>;

    /// Gives at least the rows whose time, in microseconds, is among `times`.
    fn scan(&self, times: Range<i64>, each: &mut Each<'_>) -> Result<(), Failure>;
}

struct Stored(History, Subject, Option<Vec<Column>>);

impl Source for Stored {
    fn columns(&self) -> Option<Vec<Column>> {
        self.2.clone()
    }

    fn scan(&self, times: Range<i64>, each: &mut Each<'_>) -> Result<(), Failure> {
        for mut scan in self.0.read(&self.1, times, None)? {
            while let Some(delivery) = scan.next()? {
                if !each(if delivery.batch.items() > 0 { rows_of(&delivery.batch)? } else { None })? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

impl History {
    /// `columns` are the table's present ones, if the running pipeline knows them.
    pub fn source(&self, name: &str, columns: Option<Vec<Column>>) -> Result<Arc<dyn Source>, Failure> {
        Ok(Arc::new(Stored(self.clone(), self.subject(name)?, self.tables().remove(name).flatten().or(columns))))
    }
}

/// Those of its latest version, and the keys in its open columns.
fn columns(name: &str, source: &dyn Source, is_in_time: impl Fn() -> bool) -> Result<Vec<Column>, Failure> {
    let (known, mut latest, mut draft, mut seen) = (source.columns(), None::<Rows>, Draft::default(), 0);
    if known.as_ref().is_none_or(|all| all.iter().any(Column::is_open)) {
        source.scan(i64::MIN..i64::MAX, &mut |rows| {
            if let Some(rows) = rows {
                (seen < DRAFT_ROWS).then(|| draft.add_open(&rows));
                seen += rows.len();
                let version = |rows: &Rows| rows.schema().namespace.version();
                latest = latest.take().filter(|latest| version(latest) > version(&rows)).or(Some(rows));
            }
            Ok(is_in_time() && (known.is_none() || seen < DRAFT_ROWS))
        })?;
    }
    let own = known.or(latest.map(|rows| rows.schema().columns.clone()));
    let own = own.ok_or_else(|| refused(format!("`{name}` has had no rows yet, so its columns are not known")))?;
    let drafted = Vec::from_iter(draft.finish().into_iter().filter(|new| own.iter().all(|own| own.name != new.name)));
    Ok([own, drafted].concat())
}

/// `find` gives the table of a name, or refuses it.
pub fn query(
    sql: &str,
    limits: Limits,
    find: impl Fn(&str) -> Result<Arc<dyn Source>, Failure>,
) -> Result<Answer, Failure> {
    let sort = |error: DataFusionError| match error.find_root() {
        DataFusionError::External(_) | DataFusionError::IoError(_) => explain(&error).into(),
        _ => refused(explain(&error)),
    };
    let (statement, deadline, mut tables) =
        (Statement::new(sql).map_err(sort)?, tokio::time::Instant::now() + limits.time, Vec::new());
    for name in &statement.facts.tables {
        let source = find(name)?;
        let columns = columns(name, &*source, || tokio::time::Instant::now() < deadline)?;
        tables.push((name.clone(), Arc::new(provider::Table::new(source, &columns)) as Arc<dyn TableProvider>));
    }
    let work = async {
        let context = session(limits.memory, &[])?;
        let mut stream =
            context.execute_logical_plan(statement.plan(&context, tables)?).await?.execute_stream().await?;
        let columns = Vec::from_iter(
            stream.schema().fields().iter().map(|own| Column::new(own.name(), stored_type(own.data_type()))),
        );
        let mut answer = Answer::new(&columns);
        while !answer.is_cut
            && let Some(batch) = stream.next().await.transpose()?
        {
            answer.add(&as_rows(batch.columns(), batch.num_rows())?, limits.rows);
        }
        Ok(answer)
    };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let answer = runtime.block_on(async { tokio::time::timeout_at(deadline, work).await });
        runtime.shutdown_background();
        let late = || exec_err!("it has taken longer than {:?}; narrow it by `_time`, or allow it more", limits.time);
        answer.ok().filter(|_| tokio::time::Instant::now() < deadline).unwrap_or_else(late)
    };
    with_stack(run).map_err(sort)
}
