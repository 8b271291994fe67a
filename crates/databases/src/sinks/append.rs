//! Appending rows exactly once.
//!
//! With each piece of a batch goes a receipt, in the same transaction. A piece that has one is not written again. Once
//! the sink's position has passed it, the receipt is deleted, so that a `topic seek` writes the rows anew.

use millrace_model::{Origin, digest};
use millrace_runtime::stage::{Checkpoint, Context, Failure, State, Txn};

use super::link::Link;
use super::target::{Cells, Target, names, own_table};

const TABLE: &str = "millrace_receipts_1";
const SETTLED: &[u8] = b"settled";

/// A digest of the sink and the partition, a record's offset, and the first row.
type Piece = [i64; 3];

pub struct Receipts {
    stage: String,
    generation: Option<i64>,
    /// Those of the open transaction of Millrace's, and those that the position has passed.
    open: Vec<Piece>,
    settled: Vec<Piece>,
    /// Those that a restart would take for settled.
    stored: Vec<Piece>,
    checkpoint: Checkpoint,
}

fn is(piece: &Piece) -> String {
    format!("input = {} AND record = {} AND first_row = {}", piece[0], piece[1], piece[2])
}

impl Receipts {
    pub fn new(context: &Context, state: &State, checkpoint: Checkpoint) -> Result<Self, Failure> {
        let settled: Vec<_> =
            state.get(SETTLED).map(|json| serde_json::from_slice(json)).transpose()?.unwrap_or_default();
        let generation = context.generation.map(|own| own as i64);
        Ok(Self {
            stage: context.stage.clone(),
            generation,
            open: Vec::new(),
            stored: settled.clone(),
            settled,
            checkpoint,
        })
    }

    pub fn set_up(link: &mut Link, may: bool) -> Result<(), Failure> {
        own_table(link, may, TABLE, (&["input", "record", "first_row"], "amount"))
    }

    /// In a cluster, the receipt at -1 holds the generation of the last task that has written.
    fn fence(link: &mut Link, input: i64, generation: i64) -> Result<(), Failure> {
        let upsert = link.dialect.upsert(TABLE, &["input", "record", "first_row"], &[], "amount");
        link.run(format!("INSERT INTO {TABLE} VALUES ({input}, -1, 0, {generation}) {upsert}"))?;
        let is_last = link.ask(format!("SELECT amount FROM {TABLE} WHERE {}", is(&[input, -1, 0])))?
            == [[generation.to_string()]];
        if is_last { Ok(()) } else { Err("another worker has taken over".into()) }
    }

    fn delete_settled(&self, link: &mut Link) -> Result<(), Failure> {
        let conditions = |some: &[Piece]| Vec::from_iter(some.iter().map(is)).join(") OR (");
        self.settled
            .chunks(100)
            .try_for_each(|some| link.run(format!("DELETE FROM {TABLE} WHERE ({})", conditions(some))))
    }

    /// Returns how many rows are there now, which may be more or fewer than it was given.
    pub fn append(
        &mut self,
        link: &mut Link,
        target: &Target,
        cells: &Cells<'_>,
        origin: Origin,
    ) -> Result<usize, Failure> {
        let input = digest(format!("{} {} {}", self.stage, origin.incarnation, origin.partition)) as i64;
        let piece @ [_, record, first] = [input, origin.offset as i64, origin.row.into()];
        // After a seek, its new receipt must not be taken for the old one.
        if self.stored.contains(&piece) {
            self.delete_settled(link)?;
            self.checkpoint.save(SETTLED, None)?;
            self.stored.clear();
        }
        let count = link.transact(|link| {
            self.generation.map_or(Ok(()), |generation| Self::fence(link, input, generation))?;
            self.delete_settled(link)?;
            if let Some([count]) = link.ask(format!("SELECT amount FROM {TABLE} WHERE {}", is(&piece)))?.pop() {
                return Ok(count.parse()?);
            }
            let (fields, count) = (Vec::from_iter(&target.fields), cells.rows.len());
            let receipt = link.run(format!("INSERT INTO {TABLE} VALUES ({input}, {record}, {first}, {count})"));
            receipt.map_err(|why| why.to_string())?;
            let tuples =
                (0..count).map(|row| target.tuple(cells, &fields, row, None)).collect::<Result<Vec<_>, _>>()?;
            link.run_for_all(
                &format!("INSERT INTO {} ({}) VALUES", target.name, names(&fields).join(", ")),
                tuples,
                "",
            )?;
            Ok(count)
        })?;
        self.settled.clear();
        self.open.push(piece);
        Ok(count)
    }

    pub fn prepare(&self, txn: &mut Txn) -> Result<(), Failure> {
        if !self.open.is_empty() {
            txn.put(SETTLED, serde_json::to_vec(&self.open)?);
        }
        Ok(())
    }

    pub fn committed(&mut self) {
        if !self.open.is_empty() {
            self.stored.clone_from(&self.open);
        }
        self.settled.append(&mut self.open);
    }
}
