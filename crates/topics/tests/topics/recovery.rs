//! Damage, failed syncs and a full disk, on a simulated file system.

use std::path::Path;
use std::sync::Arc;

use millrace_log::fs::{Fs, Open};
use millrace_model::options::{Size, Span};
use millrace_testkit::{Fault, Loss, ManualClock, SimFs, Worker, events, layout};
use millrace_topics::{CommitError, Embedded, FolderError, Role, Store, SyncPolicy, TopicConfig, Txn};

use crate::open;

/// A store with ten batches of ten events, which `one` has yet to read.
fn filled(topic: &TopicConfig) -> (SimFs, Arc<dyn Store>) {
    let fs = SimFs::default();
    let store = open(&fs, ManualClock::new());
    store.configure(&layout(topic, &["one"])).unwrap();
    let writer = Worker::new(&store, "writer");
    (0..10).for_each(|batch| writer.write(batch * 10..batch * 10 + 10).unwrap());
    (fs, store)
}

fn overwrite(fs: &SimFs, path: &Path, position: usize, bytes: &[u8]) {
    fs.open(path, Open::Write).unwrap().write_at(position as u64, &[bytes]).unwrap();
}

fn reader(fs: &SimFs) -> Worker {
    let store = open(fs, ManualClock::new());
    store.configure(&layout(&TopicConfig::default(), &["one"])).unwrap();
    Worker::new(&store, "one")
}

#[test]
fn b1_damage_anywhere_in_a_segment_costs_at_most_its_batches() {
    let (original, _store) = filled(&TopicConfig::default());
    let (path, bytes) = original.files(".seg").remove(0);
    for position in (0..bytes.len()).step_by(13) {
        let fs = original.restart(Loss::None);
        overwrite(&fs, &path, position, &[!bytes[position]]);
        let reader = reader(&fs);
        Worker::new(&reader.store, "writer").write(100..110).unwrap();
        let (read, (_, lost, _)) = (reader.drain(), reader.ledger());
        assert!(
            read.is_sorted() && read.ends_with(&[109]) && read.len() as u64 + lost == 110,
            "at {position}: {read:?}"
        );
        // The segment's own header is not needed to read it.
        assert_eq!((lost, fs.files("set-aside/").len()), if position < 32 { (0, 0) } else { (10, 1) }, "at {position}");
        assert_eq!(reader.store.verify("a").unwrap().gaps.len() as u64, lost / 10);
    }
}

#[test]
fn b1_a_segment_that_is_cut_short_or_missing_is_counted_and_passed() {
    let (original, _store) = filled(&TopicConfig { max_size: Some(Size(8000)), ..TopicConfig::default() });
    let segments = original.files(".seg");
    assert!(segments.len() > 2);
    for (path, bytes) in segments {
        for len in [None, Some(0), Some(bytes.len() as u64 - 1)] {
            let fs = original.restart(Loss::None);
            len.map_or_else(|| fs.remove(&path), |len| fs.open(&path, Open::Write).unwrap().set_len(len)).unwrap();
            let reader = reader(&fs);
            Worker::new(&reader.store, "writer").write(100..110).unwrap();
            let (read, (_, lost, _)) = (reader.drain(), reader.ledger());
            assert!(
                read.is_sorted() && read.len() as u64 + lost == 110 && (10..=30).contains(&lost),
                "{path:?} {len:?}: {read:?}"
            );
        }
    }
}

#[test]
fn b3_a_full_disk_refuses_the_write_lets_readers_drain_and_then_resumes() {
    let (fs, store) = filled(&TopicConfig::default());
    let mut layout = layout(&TopicConfig::default(), &["one"]);
    layout.disk.keep_free = Some(Size(0));
    store.configure(&layout).unwrap();
    fs.set_capacity(Some(fs.used()));
    let (writer, reader) = (Worker::new(&store, "writer"), Worker::new(&store, "one"));
    let Err(CommitError::Full { txn, cause }) = writer.write(100..110) else { panic!("there is no room") };
    assert!(cause.contains("the disk is full"), "{cause}");
    // Far more commits than one generation of the commit log holds.
    for count in 0..300u32 {
        let mut txn = Txn::new(Role::Reader);
        txn.put("state", count.to_le_bytes().repeat(1000));
        reader.commit(txn).unwrap();
    }
    assert_eq!(reader.drain(), (0..100).collect::<Vec<_>>());
    writer.commit(*txn).unwrap();
    assert_eq!(self::reader(&fs.restart(Loss::All)).drain(), (100..110).collect::<Vec<_>>());
}

#[test]
fn b4_either_copy_of_the_commit_log_is_enough() {
    let (original, store) = filled(&TopicConfig::default());
    assert_eq!(Worker::new(&store, "one").drain().len(), 100);
    Worker::new(&store, "writer").write(100..110).unwrap();
    for name in ["/data/commits.a", "/data/commits.b", "/data/FORMAT"] {
        for harm in 0..4 {
            let (fs, path) = (original.restart(Loss::None), Path::new(name));
            match harm {
                0 => fs.remove(path).unwrap(),
                1 => fs.open(path, Open::Write).unwrap().set_len(0).unwrap(),
                2 => overwrite(&fs, path, 0, &vec![0; fs.stat(path).unwrap().len as usize]),
                _ => overwrite(&fs, path, 1000, b"damage"),
            }
            assert_eq!(reader(&fs).drain(), (100..110).collect::<Vec<_>>(), "{name}, {harm}");
        }
    }
}

#[test]
fn b4_data_beyond_lost_commits_is_adopted_and_never_cut() {
    let (original, _store) = filled(&TopicConfig::default());
    for (position, harm) in [(0, vec![0; 256 << 10]), (1000, b"damage".to_vec())] {
        let fs = original.restart(Loss::None);
        ["/data/commits.a", "/data/commits.b"]
            .into_iter()
            .for_each(|path| overwrite(&fs, path.as_ref(), position, &harm));
        drop(reader(&fs));
        assert_eq!(reader(&fs.restart(Loss::All)).drain(), (0..100).collect::<Vec<_>>());
    }
}

#[test]
fn b5_the_limit_holds_across_restarts() {
    let topic = TopicConfig { max_size: Some(Size(5000)), ..TopicConfig::default() };
    let (mut fs, _store) = filled(&topic);
    for _ in 0..5 {
        fs = fs.restart(Loss::All);
        let writer = Worker::new(&open(&fs, ManualClock::new()), "writer");
        assert!((0..5).any(|_| matches!(writer.write(0..10), Err(CommitError::Full { .. }))));
        assert!(fs.files(".seg").iter().map(|(_, bytes)| bytes.len()).sum::<usize>() <= 5000);
    }
}

#[test]
fn a_segment_of_another_folder_is_set_aside_whole() {
    let ((fs, _store), (other, _other_store)) = (filled(&TopicConfig::default()), filled(&TopicConfig::default()));
    let (fs, foreign) = (fs.restart(Loss::None), other.files(".seg").remove(0).1);
    overwrite(&fs, &fs.files(".seg")[0].0.with_file_name(format!("{:020}.seg", 100)), 0, &foreign);
    assert_eq!(reader(&fs).drain().len(), 100);
    assert_eq!(fs.files("set-aside/").remove(0).1, foreign);
}

#[test]
fn a_second_holder_and_a_newer_format_are_refused_without_a_change() {
    let (fs, _store) = filled(&TopicConfig::default());
    let open = |fs: &SimFs| Embedded::open(Arc::new(fs.clone()), "/data".as_ref(), ManualClock::new()).err();
    assert!(matches!(open(&fs), Some(FolderError::InUse(_))));
    let fs = fs.restart(Loss::None);
    overwrite(&fs, "/data/FORMAT".as_ref(), 0, b"Millrace data folder\nformat 9\n");
    let before = fs.operations();
    assert!(matches!(open(&fs), Some(FolderError::Newer { found: 9, .. })));
    assert_eq!(fs.operations(), before);
}

#[test]
fn a_failed_sync_fences_every_task_and_is_not_retried() {
    let (fs, store) = filled(&TopicConfig::default());
    let (writer, bystander) = (Worker::new(&store, "writer"), Worker::new(&store, "one"));
    // The append succeeds, and its sync fails.
    fs.inject(2, Fault::Fail);
    assert!(matches!(writer.write(100..110), Err(CommitError::InDoubt(_))));
    assert!(matches!(bystander.write(0..1), Err(CommitError::Fenced)));
    Worker::new(&store, "writer").write(100..110).unwrap();
    assert_eq!(reader(&fs.restart(Loss::All)).drain(), (0..110).collect::<Vec<_>>());
}

#[test]
fn with_an_interval_a_source_is_answered_early_and_readers_wait_for_the_sync() {
    let (fs, clock) = (SimFs::default(), ManualClock::new());
    let store = open(&fs, clock.clone());
    store
        .configure(&layout(
            &TopicConfig { sync: SyncPolicy::Every(Span::seconds(5)), ..TopicConfig::default() },
            &["one"],
        ))
        .unwrap();
    let (writer, reader) = (Worker::new(&store, "writer"), Worker::new(&store, "one"));
    let mut cursor = reader.cursor("one");
    writer.write(0..10).unwrap();
    for (millis, visible) in [(4000, false), (1000, true)] {
        clock.advance(millis);
        store.maintain().unwrap();
        assert_eq!(cursor.next(&mut Txn::default()).unwrap().is_some(), visible);
    }
}

#[test]
fn a_processor_has_a_reserve_when_sources_must_wait() {
    let (_fs, store) = filled(&TopicConfig::default());
    let mut layout = layout(&TopicConfig::default(), &["one"]);
    layout.disk.max_size = Some(Size(4200));
    store.configure(&layout).unwrap();
    for (role, fits) in [(Role::Source, false), (Role::Reader, true)] {
        let mut txn = Txn::new(role);
        txn.write("b", 0, &events(0..10)).unwrap();
        assert_eq!(Worker::new(&store, "writer").commit(txn).is_ok(), fits);
    }
}

#[test]
fn commits_from_many_threads_all_land_in_their_own_order() {
    let (_fs, store) = filled(&TopicConfig::default());
    std::thread::scope(|scope| {
        for thread in 1..=8 {
            let writer = Worker::new(&store, &format!("writer {thread}"));
            scope.spawn(move || {
                (thread * 1000..thread * 1000 + 50).for_each(|number| writer.write(number..number + 1).unwrap())
            });
        }
    });
    let read = Worker::new(&store, "one").drain();
    assert_eq!(read.len(), 500);
    assert!((1..=8).all(|thread| read.iter().filter(|number| **number / 1000 == thread).is_sorted()));
}

#[test]
fn a_deleted_open_segment_and_zeroed_ones_cost_only_what_they_held() {
    let (fs, store) = filled(&TopicConfig::default());
    fs.remove(&fs.files(".seg")[0].0).unwrap();
    Worker::new(&store, "writer").write(100..110).unwrap();
    assert_eq!(reader(&fs.restart(Loss::None)).drain(), (100..110).collect::<Vec<_>>());

    let (fs, _store) = filled(&TopicConfig { max_size: Some(Size(8000)), ..TopicConfig::default() });
    let fs = fs.restart(Loss::None);
    fs.files(".seg")[1..].iter().for_each(|(path, bytes)| overwrite(&fs, path, 0, &vec![0; bytes.len()]));
    let reader = reader(&fs);
    Worker::new(&reader.store, "writer").write(100..110).unwrap();
    assert_eq!((reader.drain().len(), reader.ledger()), (40, (40, 70, 0)));
}

#[test]
fn on_a_small_disk_unknown_lines_give_way_and_a_processor_outlasts_other_writers() {
    let (fs, clock) = (SimFs::default(), ManualClock::new());
    fs.set_capacity(Some(2 << 20));
    let (store, mut layout) =
        (open(&fs, clock), layout(&TopicConfig { is_table: true, ..TopicConfig::default() }, &["one"]));
    layout.topics.insert("_unknown".to_owned(), TopicConfig::default());
    store.configure(&layout).unwrap();
    store.maintain().unwrap();
    let worker = Worker::new(&store, "one");
    let write = |topic: &str, role| {
        let mut txn = Txn::new(role);
        txn.write(topic, 0, &events(0..1000)).unwrap();
        worker.commit(txn)
    };
    for _ in 0..100 {
        write("b", Role::Source).unwrap();
        write("_unknown", Role::Reader).unwrap();
    }
    while fs.open("/filler".as_ref(), Open::Append).unwrap().append(&[0; 4096]).is_ok() {}
    // Whatever can be freed is taken by the other writer too.
    while write("a", Role::Source).is_ok() {}
    while fs.open("/filler".as_ref(), Open::Append).unwrap().append(&[0; 4096]).is_ok() {}
    write("b", Role::Reader).unwrap();
}

#[test]
fn a_topic_that_holds_unread_events_is_not_replaced() {
    let topic = TopicConfig { partitions: Some(2), ..TopicConfig::default() };
    let store = open(&SimFs::default(), ManualClock::new());
    store.configure(&layout(&topic, &[])).unwrap();
    Worker::new(&store, "writer").write(0..10).unwrap();
    assert!(
        store.configure(&layout(&TopicConfig::default(), &[])).unwrap_err().to_string().contains("nothing has read")
    );
}
