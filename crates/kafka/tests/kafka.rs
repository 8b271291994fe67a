use std::sync::Arc;

use millrace_kafka::WithKafka;
use millrace_model::options::List;
use millrace_net::kafka::Cluster;
use millrace_testkit::peers::succeed;
use millrace_testkit::servers::Kafka;
use millrace_testkit::{Harness, Loss, ManualClock, SimFs, check_store, layout};
use millrace_topics::{Embedded, RemoteOptions, Store, StoreKind, TopicConfig};

/// The data folder is on the simulated disk, so that a restart is a power cut.
struct InKafka(SimFs, Kafka, bool);

impl InKafka {
    fn open(&self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        Arc::new(WithKafka::new(Arc::new(Embedded::open(Arc::new(self.0.clone()), "/data".as_ref(), clock).unwrap())))
    }
}

impl Harness for InKafka {
    fn create(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        self.0 = SimFs::default();
        if std::mem::replace(&mut self.2, true) {
            succeed(&mut self.1.tool("TopicCommand --delete --topic a|b"));
        }
        self.open(clock)
    }

    fn restart(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        self.0 = self.0.restart(Loss::All);
        let store = self.open(clock);
        store.configure(&layout(&self.topic(), &["one"])).unwrap();
        store
    }

    /// The suite knows each offset, and a transaction's end would take one.
    fn topic(&self) -> TopicConfig {
        let kafka = Some(Cluster { brokers: List(vec![self.1.address()]), ..Cluster::default() });
        let remote = RemoteOptions { transactions: Some(false), ..RemoteOptions::default() };
        TopicConfig { store: StoreKind::Kafka, kafka, remote, partitions: Some(1), ..TopicConfig::default() }
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn is_remote(&self) -> bool {
        true
    }
}

#[test]
fn the_kafka_store_conforms() {
    let Some(kafka) = Kafka::new() else { return };
    check_store(&mut InKafka(SimFs::default(), kafka, false));
}
