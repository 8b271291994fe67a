//! Queries: one `SELECT`, within limits, over tables that the caller names and nothing else.
//!
//! DataFusion can neither be stopped in the middle of a join, nor be kept from building a huge value. So a statement
//! runs in a process of its own, with a limit on its memory, which is killed when its time is up. It asks for rows.

mod answer;
mod provider;
pub mod worker;

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use millrace_model::{Column, Rows};
use millrace_runtime::stage::Failure;
use parking_lot::Mutex;

pub use self::answer::{Answer, Heading, headings, to_json};
use self::worker::{Ask, Order, receive, send};
use crate::archive::layout::DAY;
use crate::columns::{Draft, rows_of};
use crate::history::{History, Subject, refused};
use crate::statement::{NO_MEMORY, Statement, explain};

/// The keys in open columns are learnt from so many of the first rows, and as many of the last day's.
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

/// It has `None` now and then while no rows are found, so that its reader can give up.
pub type Batches<'a> = Box<dyn Iterator<Item = Result<Option<Rows>, Failure>> + 'a>;

pub trait Source {
    /// `None` if only its rows tell.
    fn columns(&self) -> Option<Vec<Column>>;

    /// Gives at least the rows whose time, in microseconds, is among `times`.
    fn scan(&self, times: Range<i64>) -> Result<Batches<'_>, Failure>;
}

struct Stored(History, Subject, Option<Vec<Column>>);

impl Source for Stored {
    fn columns(&self) -> Option<Vec<Column>> {
        self.2.clone()
    }

    fn scan(&self, times: Range<i64>) -> Result<Batches<'_>, Failure> {
        let scans = self.0.read(&self.1, times, None)?.into_iter();
        let deliveries = scans.flat_map(|mut scan| std::iter::from_fn(move || scan.next().transpose()));
        Ok(Box::new(deliveries.map(|own| Ok(rows_of(&own?.batch)?.filter(|rows| !rows.is_empty())))))
    }
}

impl History {
    /// `columns` are the table's present ones, if the running pipeline knows them.
    pub fn source(&self, name: &str, columns: Option<Vec<Column>>) -> Result<Arc<dyn Source>, Failure> {
        Ok(Arc::new(Stored(self.clone(), self.subject(name)?, self.tables().remove(name).flatten().or(columns))))
    }
}

/// Those of its latest version, and the keys in its open columns.
fn columns(name: &str, source: &dyn Source, deadline: Instant) -> Result<Vec<Column>, Failure> {
    let (known, mut latest, mut draft) = (source.columns(), None::<Rows>, Draft::default());
    let is_open = known.as_ref().is_some_and(|all| all.iter().any(Column::is_open));
    let starts = [(i64::MIN, is_open || known.is_none()), (jiff::Timestamp::now().as_microsecond() - DAY, is_open)];
    for (start, _) in starts.into_iter().filter(|(_, is_needed)| *is_needed) {
        let mut seen = 0;
        for rows in source.scan(start..i64::MAX)?.take_while(|_| Instant::now() < deadline) {
            let Some(rows) = rows? else { continue };
            (seen < DRAFT_ROWS).then(|| draft.add_open(&rows));
            seen += rows.len();
            let version = |rows: &Rows| rows.schema().namespace.version();
            latest = latest.take().filter(|latest| version(latest) > version(&rows)).or(Some(rows));
            if is_open && seen >= DRAFT_ROWS {
                break;
            }
        }
    }
    let own = known.or(latest.map(|rows| rows.schema().columns.clone()));
    let own = own.ok_or_else(|| refused(format!("`{name}` has had no rows yet, so its columns are not known")))?;
    let drafted = Vec::from_iter(draft.finish().into_iter().filter(|new| own.iter().all(|own| own.name != new.name)));
    Ok([own, drafted].concat())
}

/// Gives the worker the rows that it asks for, until it has the answer. `None` if it has ended before.
fn serve(
    child: &Mutex<Child>,
    order: &Order,
    sources: &[Arc<dyn Source>],
    deadline: Instant,
) -> Result<Option<Answer>, Failure> {
    let (input, output) = {
        let child = &mut *child.lock();
        (child.stdin.take(), child.stdout.take().map(BufReader::new))
    };
    let ((mut input, mut output), mut scans) = (input.zip(output).ok_or("the worker has no pipes")?, HashMap::new());
    let mut reply = serde_json::to_vec(order)?;
    while send(&mut input, &reply).and_then(|()| input.flush()).is_ok()
        && let Ok(asked) = receive(&mut output)
    {
        reply = Vec::new();
        match serde_json::from_slice(&asked)? {
            Ask::Open(scan, table, times) => drop(scans.insert(scan, sources[table].scan(times)?)),
            Ask::Next(scan) => {
                let batches = scans.get_mut(&scan).into_iter().flatten().take_while(|_| Instant::now() < deadline);
                match batches.filter_map(Result::transpose).next().transpose()? {
                    Some(rows) => reply = rows.to_record()?.records().to_vec(),
                    None if Instant::now() >= deadline => break,
                    None => drop(scans.remove(&scan)),
                }
            }
            Ask::Refused(why) => return Err(refused(why)),
            Ask::Answered(answer) => return Ok(Some(answer)),
        }
    }
    Ok(None)
}

/// `find` gives the table of a name, or refuses it. This program must call [`worker::work`] for [`worker::COMMAND`].
pub fn query(
    sql: &str,
    limits: Limits,
    find: impl Fn(&str) -> Result<Arc<dyn Source>, Failure>,
) -> Result<Answer, Failure> {
    let (statement, deadline) =
        (Statement::new(sql).map_err(|error| refused(explain(&error)))?, Instant::now() + limits.time);
    let (names, mut tables) = (statement.facts.tables, Vec::new());
    let sources = names.iter().map(|name| find(name)).collect::<Result<Vec<_>, _>>()?;
    for (name, source) in names.into_iter().zip(&sources) {
        tables.push((name.clone(), columns(&name, &**source, deadline)?));
    }
    let order = Order {
        sql: sql.to_owned(),
        rows: limits.rows,
        memory: limits.memory,
        seconds: limits.time.as_secs() + 1,
        tables,
    };
    let mut command = Command::new("/proc/self/exe");
    command.arg(worker::COMMAND).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let (child, (done, waiting)) = (&Mutex::new(command.spawn()?), mpsc::sync_channel::<()>(0));
    let served = std::thread::scope(|scope| {
        scope.spawn(move || {
            (waiting.recv_timeout(deadline.saturating_duration_since(Instant::now())), child.lock().kill())
        });
        (serve(child, &order, &sources, deadline), drop(done)).0
    });
    child.lock().wait()?;
    served?.ok_or_else(|| match Instant::now() >= deadline {
        true => refused(format!("it has taken longer than {:?}; narrow it by `_time`, or allow it more", limits.time)),
        false => refused(NO_MEMORY),
    })
}
