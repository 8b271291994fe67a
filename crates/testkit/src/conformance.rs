//! What every [`Store`] must do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::options::{Size, Span, Start};
use millrace_model::{
    Batch, Column, ColumnType, Control, EventsBuilder, Namespace, Op, RowsBuilder, Shared, TableSchema, Value,
};
use millrace_topics::{
    Claim, CommitError, Cursor, Layout, Lease, Packed, Place, Reader, Retention, Role, State, Store, TaskId,
    TopicConfig, Txn, Waker, WhenFull,
};

use crate::ManualClock;

const PATIENCE: Duration = Duration::from_secs(60);

/// A kind of store under test.
pub trait Harness {
    /// An empty store that tells the time by `clock`.
    fn create(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store>;
    /// The last store as the next process finds it, after this one has crashed.
    fn restart(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store>;
    /// The options that put a topic into this store.
    fn topic(&self) -> TopicConfig;
    /// Whether its events outlive the process.
    fn is_durable(&self) -> bool;
    /// Whether a server keeps its topics, with limits of size and age that are that server's own.
    fn is_remote(&self) -> bool {
        false
    }
}

/// A batch of these numbers as text, each with itself as its time.
pub fn events(numbers: std::ops::Range<i64>) -> Batch {
    let mut builder = EventsBuilder::default();
    numbers.for_each(|number| builder.push(format!("{number:0>20}").as_bytes(), number));
    Batch::Events(builder.finish(Arc::default()))
}

/// The numbers in a batch that [`events`] made.
pub fn bodies(batch: &Batch) -> Vec<i64> {
    let Batch::Events(events) = batch else { panic!("expected events, found {batch:?}") };
    events.iter().map(|event| str::from_utf8(event.body).unwrap().parse().unwrap()).collect()
}

/// Topics `a` and `b`, and these groups reading `a`.
pub fn layout(topic: &TopicConfig, groups: &[&str]) -> Layout {
    let reader = |group: &&str| Reader {
        group: (*group).to_owned(),
        topic: "a".to_owned(),
        start: Start::Earliest,
        max_lag: None,
    };
    Layout {
        topics: ["a", "b"].map(|name| (name.to_owned(), topic.clone())).into(),
        stages: groups.iter().map(|group| (*group).to_owned()).collect(),
        readers: groups.iter().map(reader).collect(),
        ..Layout::default()
    }
}

/// A claimed task.
pub struct Worker {
    pub store: Arc<dyn Store>,
    pub claim: Claim,
    pub state: State,
    waker: Waker,
    name: String,
}

impl Worker {
    pub fn new(store: &Arc<dyn Store>, name: &str) -> Self {
        let waker = Waker::default();
        let restored = store.claim(&TaskId { stage: name.to_owned(), partition: 0 }, waker.clone()).unwrap();
        Self { store: store.clone(), claim: restored.claim, state: restored.state, waker, name: name.to_owned() }
    }

    pub fn commit(&self, txn: Txn) -> Result<(), CommitError> {
        self.store.commit(self.claim, txn)
    }

    pub fn write(&self, numbers: std::ops::Range<i64>) -> Result<(), CommitError> {
        let mut txn = Txn::new(Role::Source);
        txn.write("a", 0, &events(numbers)).unwrap();
        self.commit(txn)
    }

    pub fn cursor(&self, group: &str) -> Box<dyn Cursor> {
        self.store.cursor(self.claim, group, "a", 0).unwrap()
    }

    /// Reads and commits all that its group has left of `a`.
    pub fn drain(&self) -> Vec<i64> {
        let (mut cursor, mut txn, mut numbers) = (self.cursor(&self.name), Txn::new(Role::Reader), Vec::new());
        let deadline = Instant::now() + PATIENCE;
        loop {
            while let Some((delivery, lease)) = cursor.next(&mut txn).unwrap() {
                numbers.extend(bodies(&delivery.batch));
                txn.ledger.done += delivery.batch.items() as u64;
                txn.consume(lease);
            }
            self.commit(std::mem::replace(&mut txn, Txn::new(Role::Reader))).unwrap();
            // A server hands out what it has a little later.
            let report = self.store.report().unwrap();
            if report.groups.iter().all(|group| group.group != self.name || group.partition > 0 || group.lag == 0) {
                return numbers;
            }
            assert!(Instant::now() < deadline, "{report:?}");
            self.waker.wait(PATIENCE / 600);
        }
    }

    /// What was done, lost and pending, if the ledger balances.
    pub fn ledger(&self) -> (u64, u64, u64) {
        let ledger = self.store.report().unwrap().stage(&self.name).unwrap().clone();
        assert!(ledger.counts.balances(), "{ledger:?}");
        (ledger.counts.done, ledger.counts.lost, ledger.pending)
    }
}

fn all(numbers: std::ops::Range<i64>) -> Vec<i64> {
    numbers.collect()
}

fn lease(cursor: &mut dyn Cursor) -> (Vec<i64>, Lease) {
    let attempts = (0..6000).map(|attempt| std::thread::sleep(PATIENCE / 6000 * attempt.min(1)));
    let (delivery, lease) =
        attempts.filter_map(|()| cursor.next(&mut Txn::default()).unwrap()).next().expect("a batch");
    (bodies(&delivery.batch), lease)
}

fn acknowledge(worker: &Worker, lease: Lease) -> Result<(), CommitError> {
    let mut txn = Txn::new(Role::Reader);
    txn.consume(lease);
    worker.commit(txn)
}

struct Case<'a> {
    harness: &'a mut dyn Harness,
    clock: Arc<ManualClock>,
    store: Arc<dyn Store>,
    topic: TopicConfig,
}

impl Case<'_> {
    fn configure(&self, change: impl FnOnce(&mut TopicConfig), groups: &[&str]) -> Worker {
        let mut topic = self.topic.clone();
        change(&mut topic);
        self.store.configure(&layout(&topic, groups)).unwrap();
        self.worker("writer")
    }

    /// Makes a topic full with one batch of ten events.
    fn shrink(&self, topic: &mut TopicConfig, bytes: u64) {
        if self.harness.is_remote() { topic.capacity = Some(10) } else { topic.max_size = Some(Size(bytes)) }
    }

    fn worker(&self, name: &str) -> Worker {
        Worker::new(&self.store, name)
    }

    /// The events that `a` holds, once this much time has passed.
    fn held_after(&self, millis: i64) -> u64 {
        self.clock.advance(millis);
        self.store.maintain().unwrap();
        self.store.report().unwrap().topic("a").unwrap().items
    }
}

/// Panics at the first promise that the store breaks.
pub fn check_store(harness: &mut dyn Harness) {
    let cases: [fn(Case<'_>); 11] = [
        each_group_gets_everything_in_order,
        every_kind_of_batch_comes_back_whole,
        a_transaction_takes_effect_whole_or_not_at_all,
        a_new_claim_fences_the_old_and_gets_its_work,
        only_an_unbroken_prefix_of_leases_is_stored,
        a_commit_wakes_the_readers,
        a_route_chooses_a_partition,
        a_group_can_be_moved_by_offset_and_time,
        a_rename_keeps_positions_and_a_removal_pins_nothing,
        capacity_counts_unread_events_and_an_optional_write_never_waits,
        a_restart_keeps_state_and_accounts_for_every_event,
    ];
    let of_space: [fn(Case<'_>); 3] =
        [a_full_topic_waits_for_its_slowest_reader, dropping_is_opt_in_and_counted, retention_spares_unread_data];
    let is_remote = harness.is_remote();
    for case in cases.into_iter().chain(of_space.into_iter().filter(|_| !is_remote)) {
        let clock = ManualClock::new();
        let (store, retention) =
            (harness.create(clock.clone()), (!is_remote).then_some(Retention::For(Span::seconds(3600))));
        case(Case { store, topic: TopicConfig { retention, ..harness.topic() }, harness, clock });
    }
}

fn each_group_gets_everything_in_order(case: Case<'_>) {
    let writer = case.configure(|_| {}, &["one", "two"]);
    let (one, two) = (case.worker("one"), case.worker("two"));
    (0..5).for_each(|batch| writer.write(batch * 10..batch * 10 + 10).unwrap());
    assert_eq!((one.drain(), one.drain()), (all(0..50), vec![]));
    assert_eq!((one.ledger(), two.ledger()), ((50, 0, 0), (0, 0, 50)));

    let mut late = layout(&case.topic, &["one", "two", "late"]);
    late.readers[2].start = Start::Latest;
    case.store.configure(&late).unwrap();
    writer.write(50..60).unwrap();
    assert_eq!((two.drain(), case.worker("late").drain()), (all(0..60), all(50..60)));
}

fn every_kind_of_batch_comes_back_whole(case: Case<'_>) {
    let (writer, namespace) = (case.configure(|_| {}, &["one"]), Namespace::for_log("a.b.c.d", 1).unwrap());
    let shared = Shared {
        headers: vec![("host".into(), "h".into())],
        origin: Some(millrace_model::Origin { incarnation: 7, partition: 1, offset: 9, row: 0 }),
        zone: Some("UTC".into()),
        only_for: None,
    };
    let mut raw = EventsBuilder::default();
    raw.push_full(b"\xff\0", -5, Some(b"key"), [("own", "1")].into_iter());
    let schema = TableSchema::new(namespace.clone(), vec![Column::new("n", ColumnType::Long)]);
    let mut rows = RowsBuilder::new(Arc::new(schema), 3);
    (0..3).for_each(|number| rows.push(&[Value::Long(number)], 0, "h", Op::Insert, number));
    let mark = Control::Heartbeat { namespace, time: 7 };
    let mut txn = Txn::new(Role::Source);
    for batch in
        [Batch::Events(raw.finish(Arc::new(shared.clone()))), Batch::Rows(rows.finish()), Batch::Control(mark.clone())]
    {
        txn.write("a", 0, &batch).unwrap();
    }
    writer.commit(txn).unwrap();

    let read = case.store.browse("a", 0, Place::Earliest, usize::MAX).unwrap();
    let [Batch::Events(raw), Batch::Rows(rows), Batch::Control(control)] = [0, 1, 2].map(|at| &read[at].batch) else {
        panic!("{read:?}")
    };
    let event = raw.iter().next().unwrap();
    assert_eq!(
        (event.body, event.time, event.key, event.header("own"), event.shared()),
        (&b"\xff\0"[..], -5, Some(&b"key"[..]), Some("1"), &shared)
    );
    assert_eq!((rows.columns().next().unwrap().get(2), control), (Value::Long(2), &mark));
    // Offsets count records, and the ledger counts rows. What a server still holds can be counted only in records.
    let pending = if case.harness.is_remote() { 3 } else { 4 };
    assert_eq!((read[2].origin.offset, case.worker("one").ledger()), (2, (0, 0, pending)));
}

fn a_transaction_takes_effect_whole_or_not_at_all(case: Case<'_>) {
    let writer = case.configure(|topic| case.shrink(topic, 100), &["one"]);
    writer.write(0..10).unwrap();
    let mut txn = Txn::new(Role::Source);
    ["b", "a"].into_iter().for_each(|topic| txn.write(topic, 0, &events(10..20)).unwrap());
    txn.put("position", vec![20]);
    let Err(CommitError::Full { txn, cause }) = writer.commit(txn) else { panic!("it should not fit") };
    assert!(cause.contains("topic `a` is full") && cause.contains("`one`"), "{cause}");
    assert_eq!(case.store.report().unwrap().topic("b").unwrap().items, 0);

    assert_eq!(case.worker("one").drain(), all(0..10));
    writer.commit(*txn).unwrap();
    assert_eq!(case.store.report().unwrap().topic("b").unwrap().items, 10);
    assert_eq!(case.worker("writer").state, State::from([(b"position".to_vec(), vec![20])]));
}

fn a_new_claim_fences_the_old_and_gets_its_work(case: Case<'_>) {
    let writer = case.configure(|_| {}, &["one"]);
    writer.write(0..10).unwrap();
    let old = case.worker("one");
    let mut cursor = old.cursor("one");
    let (_, held) = lease(&mut *cursor);
    let new = case.worker("one");
    assert!(matches!(acknowledge(&old, held), Err(CommitError::Fenced)));
    assert!(matches!(old.write(10..20), Err(CommitError::Fenced)) && cursor.next(&mut Txn::default()).is_err());
    assert_eq!(new.drain(), all(0..10));
}

fn only_an_unbroken_prefix_of_leases_is_stored(case: Case<'_>) {
    let writer = case.configure(|_| {}, &["shared"]);
    (0..3).for_each(|batch| writer.write(batch * 10..batch * 10 + 10).unwrap());
    let (slow, quick) = (case.worker("slow"), case.worker("quick"));
    let (mut slow_cursor, mut quick_cursor) = (slow.cursor("shared"), quick.cursor("shared"));
    let offset = || case.store.report().unwrap().groups[0].offset;
    let ((first, _), (second, done)) = (lease(&mut *slow_cursor), lease(&mut *quick_cursor));
    assert_eq!((first, second), (all(0..10), all(10..20)));
    acknowledge(&quick, done).unwrap();
    assert_eq!(offset(), 0);

    case.store.release(slow.claim);
    let (again, done) = lease(&mut *quick_cursor);
    acknowledge(&quick, done).unwrap();
    assert_eq!((again, offset(), lease(&mut *quick_cursor).0), (all(0..10), 20, all(20..30)));
}

fn a_commit_wakes_the_readers(case: Case<'_>) {
    let (writer, reader) = (case.configure(|_| {}, &["one"]), case.worker("one"));
    let _cursor = reader.cursor("one");
    writer.write(0..1).unwrap();
    let (started, never) = (Instant::now(), Duration::from_secs(60));
    reader.waker.wait(never);
    assert!(started.elapsed() < never);
}

fn a_route_chooses_a_partition(case: Case<'_>) {
    let writer = case.configure(|topic| topic.partitions = Some(3), &["one"]);
    let mut txn = Txn::new(Role::Source);
    (0..7).for_each(|route| txn.write("a", route, &events(route.into()..i64::from(route) + 1)).unwrap());
    writer.commit(txn).unwrap();
    let partition = |number| case.store.browse("a", number, Place::Earliest, usize::MAX).unwrap();
    assert_eq!(partition(1).iter().flat_map(|delivery| bodies(&delivery.batch)).collect::<Vec<_>>(), [1, 4]);
    assert!(case.store.browse("a", 3, Place::Earliest, 1).is_err());
    let refused = case.store.configure(&layout(&case.topic, &["one"])).unwrap_err();
    assert!(refused.to_string().contains("lose partitions"), "{refused}");
}

fn a_full_topic_waits_for_its_slowest_reader(case: Case<'_>) {
    let writer = case.configure(|topic| topic.max_size = Some(Size(8000)), &["quick", "slow"]);
    let (quick, slow) = (case.worker("quick"), case.worker("slow"));
    let mut written = 0;
    while writer.write(written..written + 10).is_ok() {
        written += 10;
        assert!(quick.drain().len() == 10 && written < 10_000);
    }
    assert!(case.store.report().unwrap().topic("a").unwrap().bytes <= 8000);
    assert_eq!(slow.drain(), all(0..written));
    // Once it is empty, it takes even what is larger than it.
    writer.write(0..5000).unwrap();
    assert_eq!(case.store.report().unwrap().topic("a").unwrap().deleted.early, written as u64);
}

fn dropping_is_opt_in_and_counted(case: Case<'_>) {
    for by_lag in [false, true] {
        let group = if by_lag { "lagging" } else { "dropped" };
        let when_full = (!by_lag).then_some(WhenFull::DropOldest);
        let mut layout = layout(&TopicConfig { max_size: Some(Size(8000)), when_full, ..case.topic.clone() }, &[group]);
        (layout.readers[0].start, layout.readers[0].max_lag) = (Start::Latest, by_lag.then_some(2000));
        case.store.configure(&layout).unwrap();
        let (writer, reader) = (case.worker("writer"), case.worker(group));
        (0..200).for_each(|batch| writer.write(batch * 10..batch * 10 + 10).unwrap());
        let (_, lost, pending) = reader.ledger();
        assert!(lost > 0 && lost + pending == 2000);
        assert_eq!((reader.drain(), reader.ledger()), (all(lost as i64..2000), (pending, lost, 0)));
    }
}

fn retention_spares_unread_data(case: Case<'_>) {
    let (writer, reader) = (case.configure(|_| {}, &["one"]), case.worker("one"));
    writer.write(0..10).unwrap();
    assert_eq!((case.held_after(7_200_000), reader.drain()), (10, all(0..10)));
    writer.write(10..15).unwrap();
    assert_eq!((reader.drain(), case.held_after(2000), case.held_after(3_600_000)), (all(10..15), 5, 0));

    let writer = case.configure(|topic| topic.retention = Some(Retention::Consumed), &["one"]);
    writer.write(15..20).unwrap();
    assert_eq!((case.held_after(2000), reader.drain(), case.held_after(2000)), (5, all(15..20), 0));
}

fn a_group_can_be_moved_by_offset_and_time(case: Case<'_>) {
    let writer = case.configure(|_| {}, &["one"]);
    // Enough to need an index.
    (0..60).for_each(|batch| writer.write(1000 + batch * 1000..2000 + batch * 1000).unwrap());
    let moved = |to| (case.store.seek("one", "a", 0, to).unwrap(), case.worker("one").drain());
    assert_eq!(moved(Place::Offset(59_995)), (59_995, all(60_995..61_000)));
    assert_eq!(case.worker("one").ledger(), (5, 59_995, 0));
    assert_eq!(moved(Place::Time(45_678)), (44_678, all(45_678..61_000)));
    assert_eq!((moved(Place::Time(0)).0, moved(Place::Time(i64::MAX)).0, moved(Place::Latest).0), (0, 60_000, 60_000));
    assert_eq!(case.store.verify("a").unwrap().items, 60_000);
}

fn a_rename_keeps_positions_and_a_removal_pins_nothing(case: Case<'_>) {
    let writer = case.configure(|topic| case.shrink(topic, 1000), &["old", "removed"]);
    writer.write(0..10).unwrap();
    assert_eq!(case.worker("old").drain(), all(0..10));
    let mut renamed = layout(&case.topic, &["new"]);
    renamed.topics.values_mut().for_each(|topic| case.shrink(topic, 1000));
    renamed.renamed_stages.push(("old".into(), "new".into()));
    case.store.configure(&renamed).unwrap();
    for batch in 1..20 {
        writer.write(batch * 10..batch * 10 + 10).unwrap();
        assert_eq!(case.worker("new").drain(), all(batch * 10..batch * 10 + 10));
    }
    assert_eq!(case.worker("new").ledger(), (200, 0, 0));
    assert!(case.store.report().unwrap().stage("removed").unwrap().removed && case.store.forget("new").is_err());
    case.store.forget("removed").unwrap();
    assert!(case.store.report().unwrap().stage("removed").is_none());
}

fn capacity_counts_unread_events_and_an_optional_write_never_waits(case: Case<'_>) {
    let limit = |topic: &mut TopicConfig| topic.capacity = Some(8);
    let (writer, reader, a) = (case.configure(limit, &["one"]), case.worker("one"), ["a".to_owned()]);
    writer.write(0..5).unwrap();
    assert_eq!(case.store.room(&a), Ok(3));
    assert!(matches!(writer.write(5..9), Err(CommitError::Full { .. })));
    writer.write(5..8).unwrap();
    assert!(case.store.room(&a).is_err());
    let mut txn = Txn::new(Role::Source);
    txn.offer("a", 0, Packed::new(&events(8..9)).unwrap());
    txn.write("b", 0, &events(8..9)).unwrap();
    writer.commit(txn).unwrap();
    assert_eq!((reader.drain(), case.store.report().unwrap().topic("b").unwrap().unread), (all(0..8), 1));
    // An empty topic takes any one batch.
    writer.write(8..99).unwrap();
}

fn a_restart_keeps_state_and_accounts_for_every_event(case: Case<'_>) {
    let (writer, reader) = (case.configure(|_| {}, &["one"]), case.worker("one"));
    writer.write(0..10).unwrap();
    reader.drain();
    let mut txn = Txn::new(Role::Source);
    txn.write("a", 0, &events(10..20)).unwrap();
    txn.put("position", vec![20]);
    writer.commit(txn).unwrap();

    let store = case.harness.restart(case.clock.clone());
    drop((writer, reader, case.store));
    let (writer, reader) = (Worker::new(&store, "writer"), Worker::new(&store, "one"));
    assert_eq!(writer.state[&b"position"[..]], [20]);
    writer.write(20..30).unwrap();
    let expected = if case.harness.is_durable() { (all(10..30), (30, 0, 0)) } else { (all(20..30), (20, 10, 0)) };
    assert_eq!((reader.drain(), reader.ledger()), expected);
}
