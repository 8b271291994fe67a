use std::process::Command;

use super::kafka::{FORMAT, kafka_class_path, kafka_settings};
use super::{Home, Server};
use crate::peers::{free_port, java, succeed, tool};

struct Broker {
    port: u16,
    server: Option<Server>,
    home: Home,
}

impl Broker {
    fn spawn(&mut self) {
        let mut java = java(kafka_class_path, &self.home.0).unwrap();
        self.server = Some(self.home.spawn(java.args(["-Xmx384m", "kafka.Kafka", "server.properties"])));
    }
}

/// Apache Kafka on three brokers. Each topic has three replicas, and a write needs two.
pub struct Brokers([Broker; 3]);

impl Brokers {
    pub fn new() -> Option<Self> {
        let (_, controllers) = (tool("kcat")?, [(); 3].map(|()| free_port()));
        let mut all = Self([(); 3].map(|()| Broker { port: free_port(), server: None, home: Home::new() }));
        let voters = [0, 1, 2].map(|id| format!("{id}@127.0.0.1:{}", controllers[id])).join(",");
        for (id, broker) in all.0.iter_mut().enumerate() {
            // Of two lines with one key, the later counts.
            let own = format!(
                "node.id={id}\ncontroller.quorum.voters={voters}\ndefault.replication.factor=3\nmin.insync.replicas=2
offsets.topic.replication.factor=3\noffsets.topic.num.partitions=3\ntransaction.state.log.replication.factor=3
transaction.state.log.min.isr=2\ntransaction.state.log.num.partitions=3\n"
            );
            broker.home.write("server.properties", &(kafka_settings(broker.port, controllers[id]) + &own));
            succeed(java(kafka_class_path, &broker.home.0)?.current_dir(&broker.home.0).args(FORMAT.split(' ')));
            broker.spawn();
        }
        all.wait_for_all();
        Some(all)
    }

    fn wait_for_all(&self) {
        let listing = || String::from_utf8_lossy(&self.kcat("-L -m 2").output().unwrap().stdout).into_owned();
        self.0[0].home.wait_until("Kafka", || listing().contains(" 3 brokers:"));
    }

    pub fn kill(&mut self, id: usize) {
        self.0[id].server = None;
    }

    pub fn start(&mut self, id: usize) {
        self.0[id].spawn();
        self.wait_for_all();
    }

    /// With commas between them.
    pub fn addresses(&self) -> String {
        self.0.each_ref().map(|broker| format!("127.0.0.1:{}", broker.port)).join(",")
    }

    pub fn kcat(&self, args: &str) -> Command {
        let mut kcat = tool("kcat").unwrap();
        kcat.args(["-b", &self.addresses()]).args(args.split(' '));
        kcat
    }
}
