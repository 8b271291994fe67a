use std::sync::Arc;

use millrace_testkit::peers::Postgres;
use millrace_testkit::{Harness, Loss, ManualClock, SimFs, check_store, layout};
use millrace_topics::{Embedded, Extras, Store, StoreKind, TopicConfig};

/// The data folder is on the simulated disk, so that a restart is a power cut.
struct Sql(SimFs, String);

impl Sql {
    fn open(&self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        let extras = Extras { open_shelf: Some(millrace_databases::open_shelf), ..Extras::default() };
        Arc::new(Embedded::open_with(Arc::new(self.0.clone()), "/data".as_ref(), clock, extras).unwrap())
    }
}

impl Harness for Sql {
    fn create(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        self.0 = SimFs::default();
        self.open(clock)
    }

    fn restart(&mut self, clock: Arc<ManualClock>) -> Arc<dyn Store> {
        self.0 = self.0.restart(Loss::All);
        let store = self.open(clock);
        // The URL is not stored, since it may hold a password.
        store.configure(&layout(&self.topic(), &["one"])).unwrap();
        store
    }

    fn topic(&self) -> TopicConfig {
        TopicConfig { store: StoreKind::Sql, url: Some(self.1.clone()), ..TopicConfig::default() }
    }

    fn is_durable(&self) -> bool {
        true
    }
}

#[test]
fn the_sql_store_conforms_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    check_store(&mut Sql(SimFs::default(), format!("sqlite:{}/new folder/100%.db", folder.path().display())));
}

#[test]
fn the_sql_store_conforms_on_postgresql() {
    let Some(postgres) = Postgres::new() else { return };
    check_store(&mut Sql(SimFs::default(), postgres.url()));
}
