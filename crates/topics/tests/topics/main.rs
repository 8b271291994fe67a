mod recovery;

use std::sync::Arc;

use millrace_log::fs::OsFs;
use millrace_testkit::{Harness, Loss, ManualClock, SimFs, check_store};
use millrace_topics::{Compression, Embedded, Store, StoreKind, TopicConfig};

fn open(fs: &SimFs, clock: Arc<ManualClock>) -> Arc<dyn Store> {
    Arc::new(Embedded::open(Arc::new(fs.clone()), "/data".as_ref(), clock).unwrap())
}

struct Simulated(SimFs, TopicConfig);

impl Harness for Simulated {
    fn create(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        self.0 = SimFs::default();
        open(&self.0, clock)
    }

    fn restart(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        self.0 = self.0.restart(Loss::All);
        open(&self.0, clock)
    }

    fn topic(&self) -> TopicConfig {
        self.1.clone()
    }

    fn is_durable(&self) -> bool {
        self.1.store == StoreKind::Disk
    }
}

struct RealDisk(tempfile::TempDir);

impl Harness for RealDisk {
    fn create(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        self.0 = tempfile::tempdir().unwrap();
        Arc::new(Embedded::open(Arc::new(OsFs), self.0.path(), clock).unwrap())
    }

    fn restart(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        // The old store still has its lock, as a crashed process would not.
        std::fs::remove_file(self.0.path().join("lock")).unwrap();
        Arc::new(Embedded::open(Arc::new(OsFs), self.0.path(), clock).unwrap())
    }

    fn topic(&self) -> TopicConfig {
        TopicConfig::default()
    }

    fn is_durable(&self) -> bool {
        true
    }
}

#[test]
fn the_disk_store_conforms() {
    check_store(&mut RealDisk(tempfile::tempdir().unwrap()));
}

#[test]
fn the_memory_store_conforms() {
    check_store(&mut Simulated(SimFs::default(), TopicConfig { store: StoreKind::Memory, ..TopicConfig::default() }));
}

#[test]
fn the_disk_store_conforms_with_each_compression_across_a_power_cut() {
    for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
        check_store(&mut Simulated(SimFs::default(), TopicConfig { compression, ..TopicConfig::default() }));
    }
}
