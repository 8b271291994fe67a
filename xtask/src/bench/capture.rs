//! Row changes from one binary log of MySQL's to a file of JSON Lines, beside Debezium's embedded engine.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use millrace_testkit::peers::debezium_class_path;
use millrace_testkit::servers::{Make, Mysql};
use rustix::process::Signal;

use super::process::Process;
use super::{Options, median};

const BULK: usize = 2000;
const TABLES: &str = "SET GLOBAL net_write_timeout = 3600; GRANT RELOAD, LOCK TABLES, SHOW DATABASES ON *.* TO app;
    CREATE SCHEMA shop; CREATE SCHEMA work; CREATE TABLE work.n (n INT PRIMARY KEY);
    SET cte_max_recursion_depth = 9999;
    INSERT INTO work.n WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 2000) SELECT n FROM c;
    CREATE TABLE shop.orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, customer INT, state ENUM('new', 'paid'),
        total DECIMAL(10, 2), placed DATETIME(3), note VARCHAR(200));";
const INSERT: &str = "INSERT INTO shop.orders (customer, state, total, placed, note)
    SELECT a.n, 'new', a.n * 1.25, NOW(3), CONCAT('Leave it at the door of number ', a.n, ', and ring the bell twice.')";

struct Reader {
    name: &'static str,
    process: Process,
    folder: tempfile::TempDir,
}

fn millrace(binary: &Path, server: &Mysql, scratch: &Path) -> Result<Reader> {
    let (folder, mut command) = (tempfile::tempdir_in(scratch)?, Command::new(binary));
    let source =
        format!("sources: {{ db: {{ type: mysql, url: '{}', tables: shop.orders, snapshot: never }} }}", server.url());
    std::fs::write(folder.path().join("m.yaml"), source + "\nsinks: { out: { type: file, from: db, path: out } }")?;
    command.args(["run", "-c", "m.yaml"]).current_dir(folder.path());
    Ok(Reader { name: "Millrace", process: Process::start(command, folder.path())?, folder })
}

fn debezium(server: &Mysql, scratch: &Path) -> Result<Reader> {
    let (folder, mut java) = (tempfile::tempdir_in(scratch)?, Command::new("java"));
    let settings = format!(
        "name=bench connector.class=io.debezium.connector.mysql.MySqlConnector topic.prefix=db database.hostname=127.0.0.1
        database.port={} database.user=app database.password=s:cr@t database.server.id=7 database.ssl.mode=disabled
        database.allowPublicKeyRetrieval=true table.include.list=shop.orders snapshot.mode=no_data include.schema.changes=false
        offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore offset.storage.file.filename=offsets
        schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory schema.history.internal.file.filename=history
        converter.schemas.enable=false",
        server.port
    );
    std::fs::write(
        folder.path().join("debezium.properties"),
        settings.split_whitespace().collect::<Vec<_>>().join("\n"),
    )?;
    std::fs::write(folder.path().join("Embedded.java"), include_str!("Embedded.java"))?;
    java.args(["-Xmx512m", "-XX:+UseSerialGC", "-cp", &debezium_class_path(), "Embedded.java"])
        .current_dir(folder.path());
    Ok(Reader { name: "Debezium 3.7", process: Process::start(java, folder.path())?, folder })
}

/// Waits until so many read the log.
fn settle(server: &Mysql, readers: &mut [Reader]) -> Result<()> {
    while server.sql("SHOW PROCESSLIST").matches("Binlog Dump").count() < readers.len() {
        std::thread::sleep(Duration::from_millis(200));
        readers.iter_mut().try_for_each(|reader| reader.process.check())?;
    }
    readers.iter_mut().try_for_each(|reader| reader.process.wait_until_idle())
}

/// The readers are paused while it is written, and then read it in turn. Returns the CPU seconds of each.
fn lot(server: &Mysql, readers: &mut [Reader], statements: &str, rows_so_far: usize) -> Result<Vec<f64>> {
    readers.iter().try_for_each(|reader| reader.process.signal(Signal::STOP))?;
    server.sql(statements);
    let read = |Reader { process, folder, .. }: &mut Reader| {
        let before = process.cpu_without_compilers()?;
        process.signal(Signal::CONT)?;
        process.wait_for_lines(&folder.path().join("out"), rows_so_far)?;
        Ok(process.cpu_without_compilers()? - before)
    };
    readers.iter_mut().map(read).collect()
}

pub fn run(binary: &Path, options: &Options, scratch: &Path) -> Result<()> {
    millrace_testkit::peers::want();
    let server = Mysql::new(Make::Mysql9).context("`capture` needs micromamba and MariaDB's client")?;
    server.sql(TABLES);
    let mut readers = vec![millrace(binary, &server, scratch)?];
    readers.extend((!options.alone).then(|| debezium(&server, scratch)).transpose()?);
    settle(&server, &mut readers)?;
    let (bulk, single, mut rows) = (options.lines / 5 / BULK, options.lines / 40, 0);
    let updates = (1..=single)
        .map(|id| format!("UPDATE shop.orders SET state = 'paid', total = total + 1 WHERE id = {};", id % BULK + 1));
    println!("\n| changes | program | rows per CPU-second | peak MiB | times Debezium |\n|---|---|--:|--:|--:|");
    for (name, statements, count) in [
        ("inserts, 2,000 in a transaction", format!("{INSERT} FROM work.n a;").repeat(bulk), bulk * BULK),
        ("updates, one in a transaction", updates.collect(), single),
    ] {
        let mut measure = |_| {
            rows += count;
            lot(&server, &mut readers, &statements, rows)
        };
        // The first lot warms the JVM.
        let runs = (0..=options.runs).map(&mut measure).collect::<Result<Vec<_>>>()?.split_off(1);
        for (at, Reader { name: program, process, .. }) in readers.iter().enumerate() {
            let (cpu, peer) = (median(&runs, |run| run[at]), median(&runs, |run| run[run.len() - 1]));
            println!(
                "| {name} | {program} | {:.0}k | {:.0} | {:.1} |",
                count as f64 / cpu / 1000.0,
                process.peak_mib()?,
                peer / cpu
            );
        }
    }
    readers.into_iter().try_for_each(|reader| reader.process.stop().map(drop))?;
    for count in [options.lines / 4, options.lines * 5 / 2] {
        let mut alone = [millrace(binary, &server, scratch)?];
        settle(&server, &mut alone)?;
        let statement = format!("{INSERT} FROM work.n a, work.n b, work.n c WHERE c.n <= 2 LIMIT {count}");
        let (cpu, [reader]) = (lot(&server, &mut alone, &statement, count)?[0], alone);
        println!(
            "| one transaction of {count} inserts | Millrace | {:.0}k | {:.0} | |",
            count as f64 / cpu / 1000.0,
            reader.process.stop()?.peak_mib
        );
    }
    Ok(())
}
