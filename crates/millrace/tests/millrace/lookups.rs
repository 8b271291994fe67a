//! Flows that join a lookup: a database's table, Redis, or a captured table.

use millrace_testkit::peers::free_port;
use millrace_testkit::servers::{Make, Redis};

use crate::capture::Db;
use crate::site::{Site, sorted};

const PEOPLE: &str = "CREATE TABLE $.people (id INT PRIMARY KEY, name VARCHAR(20), born DATE);
INSERT INTO $.people VALUES (1, 'Zoë', '1990-01-02'), (2, NULL, NULL), (3, 'hidden', NULL);";
const COLUMNS: &str = "columns: { id: long, name: string, born: date }";
const VISITS: &str = "a 1\nb 2\nc 3\nd 4\ne 1');--\nf 1\n";
const JOINED: &str = "a,Zoë,1990-01-02\nb,,\nc,,\nd,,\nf,Zoë,1990-01-02\n";

fn site(sources: &str, lookup: &str) -> Site {
    let sources = sources.strip_suffix(" }\n").map_or("sources: {".to_owned(), |start| format!("{start},"));
    let site = Site::new(&format!(
        "{sources} app: {{ type: tail, paths: logs/* }} }}\ntables: {{ v: {{ from: app, steps: [{{ pattern: '{{page}} {{who}}' }}] }} }}
flows:
  f:
    sql: SELECT page, name, born FROM v LEFT JOIN p ON CAST(who AS BIGINT) = p.id AND name <> 'hidden'
    lookups: {{ p: {{ {COLUMNS}, {lookup} }} }}"
    ));
    site.write("logs/a", VISITS);
    site
}

fn rows(site: &Site) -> String {
    sorted(&site.query("SELECT page, name, born FROM f"))
}

#[test]
fn rows_are_fetched_from_postgresql_and_mysql_and_a_server_that_is_down_costs_none() {
    for db in [Db::postgres(), Db::mysql(Make::Mysql9, "looked")].into_iter().flatten() {
        db.sql(PEOPLE);
        let url = if let ("mysql", url, _) = db.reach() { format!("{url}/{}", db.schema) } else { db.reach().1 };
        let options = |url: &str| format!("url: '{url}', table: {}.people, cache: 0s", db.schema);
        let down = options(&format!("postgres://app@127.0.0.1:{}/none", free_port()));
        let site = site("", &down);
        site.run("run -c m.yaml --once").expect(1).says(&["flow:f@v is failing"]);
        site.write("m.yaml", site.read("m.yaml").replace(&down, &options(&url)));
        site.once();
        assert_eq!((rows(&site), site.stage("flow:f@v")["dead"].as_u64()), (JOINED.to_owned(), Some(1)));
    }
}

#[test]
fn hashes_and_strings_are_fetched_from_redis() {
    let Some(redis) = Redis::new() else { return };
    ["HSET p:1 name Zoë born 1990-01-02", "HSET p:3 name hidden", "SET s:2 two"]
        .iter()
        .for_each(|command| redis.run(command));
    let server = format!("url: 'redis://127.0.0.1:{}', password: secret", redis.port);
    let site = site("", &format!("{server}, table: 'p:'"));
    let strings = format!("lookups: {{ s: {{ {server}, table: 's:', columns: {{ k: string, value: string }} }} }}");
    site.append("m.yaml", format!("\n  g: {{ sql: 'SELECT page, value FROM v JOIN s ON who = k', {strings} }}"));
    site.once();
    assert_eq!((rows(&site), site.query("SELECT page, value FROM g")), (JOINED.to_owned(), "b,two\n".to_owned()));
    site.write("m.yaml", site.read("m.yaml").replace("who = k", "who = value"));
    site.run("check m.yaml").expect(2).says(&["Redis is asked by key"]);
}

#[test]
fn a_captured_table_is_whole_before_the_first_row_and_its_copy_outlives_a_kill() {
    let Some(db) = Db::mysql(Make::Mysql9, "copied_up") else { return };
    db.sql(&format!("{PEOPLE} INSERT INTO $.people SELECT n + 10, 'filler', NULL FROM {}", db.numbers(5000)));
    let site = site(&db.source("tables: $.people, snapshot_chunk: 200"), &format!("from: {}.people", db.schema));
    let daemon = site.start();
    site.wait_until("all are joined", || site.stage("flow:f@v")["done"] == 5);
    drop(daemon);
    assert_eq!(rows(&site), JOINED);
    db.sql("UPDATE $.people SET name = 'Bo' WHERE id = 2; DELETE FROM $.people WHERE id = 1");
    site.once();
    site.append("logs/a", "g 1\nh 2\ni 5000\n");
    site.once();
    assert_eq!(rows(&site), format!("{JOINED}g,,\nh,Bo,\ni,filler,\n"));
}

#[test]
fn a_delete_of_postgresql_passes_a_filter_and_a_decimal_is_found_whatever_its_zeros() {
    let Some(db) = Db::postgres() else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, land TEXT, price NUMERIC); INSERT INTO $.t VALUES (1, 'eu', 10.5), (2, 'eu', 10), (3, 'eu', 7)");
    db.sql("CREATE TABLE $.l (m NUMERIC(10, 2), name TEXT); INSERT INTO $.l VALUES (10.5, 'a'), (10, 'b'), (7, 'c'), (7, 'd')");
    let lookup =
        format!("l: {{ url: '{}', table: {}.l, columns: {{ m: decimal, name: string }} }}", db.reach().1, db.schema);
    let config = |sql: &str| {
        format!(
            "{}flows: {{ f: {{ sql: \"{}\", lookups: {{ {lookup} }} }} }}",
            db.source("tables: $.t"),
            sql.replace('$', db.schema)
        )
    };
    let site = Site::new(&config("SELECT count(*) FROM $.t JOIN l ON m = price"));
    site.run("check m.yaml").expect(2).says(&["add a window"]);
    site.write("m.yaml", config("SELECT id, name FROM $.t JOIN l ON m = price WHERE land = 'eu'"));
    site.once();
    db.sql("DELETE FROM $.t WHERE id = 1");
    site.once();
    assert_eq!(site.query("SELECT _op, id, name FROM f ORDER BY _seq"), "i,1,a\ni,2,b\nd,1,\n");
    site.dead_letters().says(&["several rows of a lookup"]);
}
