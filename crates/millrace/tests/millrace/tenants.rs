//! Tenants get what they are granted, and can reach nothing else.

use std::io::Read;
use std::time::{Duration, Instant};

use millrace_testkit::peers::{free_port, tool};
use millrace_testkit::servers::Make;
use serde_json::{Value, json};

use crate::capture::{Db, changes, messages};
use crate::client::{Caller, each};
use crate::site::{Site, json_lines};

const PEOPLE: &str = "sources: { app: { type: tail, paths: logs/* } }
tables: { people: { from: app, steps: [{ pattern: '{region} {name} {phone} {pay}' }] } }\n";
/// All that `eu` must never see starts so.
const LINES: &str = "eu ann CLEAR-555 CLEAR-pay\nus CLEAR-bob CLEAR-777 CLEAR-pay\nCLEAR-unknown\n";

/// The stream's first message with rows, after `cause` has run.
fn tail(caller: &Caller, path: &str, cause: impl FnOnce()) -> String {
    let (mut stream, mut text, mut cause) = (caller.open("GET", path, ""), String::new(), Some(cause));
    while !text.contains("\"values\"") {
        let mut piece = [0; 4096];
        let len = stream.read(&mut piece).unwrap();
        assert!(len > 0, "{text}");
        text += &String::from_utf8_lossy(&piece[..len]);
        cause.take_if(|_| text.contains("data:")).into_iter().for_each(|cause| cause());
    }
    text
}

#[test]
fn a_tenant_reaches_no_other_data_and_no_clear_value_by_any_route_or_the_kafka_port() {
    let (Some(_), port, kafka) = (tool("kcat"), free_port(), free_port()) else { return };
    let site = Site::new(&format!(
        "server: {{ listen: {port}, kafka: {{ listen: {kafka}, users: {{ root: CLEAR-root }} }} }}\n{PEOPLE}"
    ));
    let _daemon = site.start();
    let (admin, ann) = (Caller::with_role(&site, port, "admin"), Caller::with_role(&site, port, "tenant"));
    let mask = json!({ "phone": { "md5": { "salt": "CLEAR-salt", "length": 6 } } });
    let grant = json!({ "columns": ["name", "phone"], "where": { "column": "region", "equals": "eu" }, "mask": mask });
    let eu = json!({ "users": ["tenant"], "password": "own", "tables": { "people": grant } });
    admin.define("tenants/eu", eu.clone());
    admin.define("tenants/CLEAR-us", json!({ "password": "CLEAR-password", "tables": { "people": null } }));
    site.write("logs/a", LINES);
    let own = "tenants/eu/tables/people";
    site.wait_until("both have rows", || each(&admin.get("tenants"), "/tables/0/rows") == [2, 1]);
    let row = ann.get(&format!("{own}/events"))["events"][0]["text"].as_str().unwrap().to_owned();
    assert!(row.starts_with(r#"{"name":"ann","phone":""#) && row.len() == 31, "{row}");

    let names = [
        "eu",
        "CLEAR-us",
        "people",
        "app",
        "eu.people",
        "CLEAR-us.people",
        "_dead",
        "_unknown",
        "tenants",
        "..%2Fapp",
        "*",
    ];
    let (document, mut answered) = (ann.get("openapi.json"), Vec::new());
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in
            item.as_object().unwrap().keys().map(|method| method.to_uppercase()).filter(|_| path != "/api/v1/session")
        {
            let fill = |paths: Vec<String>| {
                let parts = paths.iter().filter_map(|path| Some((path.split_once('{')?.0, path.split_once('}')?.1)));
                Some(
                    parts
                        .flat_map(|(before, after)| names.map(|name| format!("{before}{name}{after}")))
                        .collect::<Vec<_>>(),
                )
                .filter(|all| !all.is_empty())
                .unwrap_or(paths)
            };
            for own in fill(fill(vec![path.clone()])).iter().filter(|own| !own.ends_with("eu/tables/people/tail")) {
                let answer = ann.send(&method, own, if method == "GET" { "" } else { "{}" });
                assert!(
                    !answer
                        .text
                        .replace("CLEAR-us", if own.contains("CLEAR-us") { "" } else { "CLEAR" })
                        .contains("CLEAR"),
                    "{method} {own}: {}",
                    answer.text
                );
                answered
                    .extend((answer.status < 300).then(|| format!("{method} {}", own.trim_start_matches("/api/v1/"))));
            }
        }
    }
    answered.sort();
    let expected = format!(
        "GET /healthz|GET /readyz|GET openapi.json|GET query/tables|GET tenants|GET {own}/events|GET {own}/masks|GET tokens|PUT {own}/masks"
    );
    assert_eq!(answered.join("|"), expected);
    for name in names {
        let answer = ann.call("POST", "query", json!({ "sql": format!(r#"SELECT * FROM "{name}""#) }));
        let is_own = ["people", "eu.people"].contains(&name);
        assert_eq!(
            (answer.status, answer.text.contains(&row[23..29])),
            (if is_own { 200 } else { 422 }, is_own),
            "{name}"
        );
        assert!(!answer.text.replace(name, "").contains("CLEAR"), "{}", answer.text);
    }
    assert!(each(&ann.get(&format!("{own}/events?search=CLEAR"))["events"], "").is_empty());
    ann.call("POST", "tokens", json!({ "name": "more", "role": "viewer" })).expect(403);

    // Its own masks come on top, and can neither run code nor read a secret.
    let put = |masks: Value| ann.call("PUT", &format!("{own}/masks"), masks).status;
    assert_eq!(
        [json!({ "lua": { "code": "" } }), json!({ "lua": "x" }), json!({ "replace": "${env:HOME}" })]
            .map(|mask| put(json!({ "name": mask }))),
        [403; 3]
    );
    assert_eq!(put(json!({ "name": "default", "phone": { "regex": { "pattern": "(.*)", "with": "<$1>" } } })), 200);
    let live = tail(&ann, &format!("{own}/tail"), || site.append("logs/a", LINES));
    assert!(
        live.contains(r#"["name","*"]"#) && live.contains(&format!("<{}>", &row[23..29])) && !live.contains("CLEAR"),
        "{live}"
    );
    assert!(each(&admin.get("audit"), "/target").contains(&json!("tenant_masks/eu.people")));

    let kcat = |login: &str, args: &str| {
        let (user, password) = login.split_once(':').unwrap();
        let login = format!(
            "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=SCRAM-SHA-256 -X sasl.username={user} -X sasl.password={password}"
        );
        let mut kcat = site.here(std::process::Command::new("timeout"));
        site.finish(
            kcat.args(
                format!("20 kcat -b 127.0.0.1:{kafka} -m 2 -X message.timeout.ms=1000 {login} {args}").split(' '),
            ),
        )
    };
    assert_eq!(
        each(&serde_json::from_str::<Value>(&kcat("eu:own", "-L -J").stdout).unwrap()["topics"], "/topic"),
        ["eu.people"]
    );
    let in_group = "-G g -e -q -X auto.offset.reset=earliest eu.people";
    assert_eq!(kcat("root:CLEAR-root", in_group).stdout.lines().count(), 3);
    let read = kcat("eu:own", in_group).expect(0).stdout;
    let kinds = [("data", 0), ("termination", 0), ("data", 1)];
    assert!(
        messages(&read).iter().zip(kinds).all(|(own, (kind, version))| own
            .starts_with(&format!("data_increment_{kind} log.millrace!eu.app.people.{version}."))),
        "{read}"
    );
    assert!(read.lines().count() == 3 && !read.contains("CLEAR"), "its group is not the other user's: {read}");
    for topic in ["app", "people", "CLEAR-us.people", "_unknown", "new"] {
        let refused = kcat("eu:own", &format!("-C -e -t {topic}")).expect(1).says(&["authorization failed"]);
        assert_eq!(refused.stdout, "");
    }
    site.write("line", "forged");
    assert_ne!(kcat("eu:own", "-P -t eu.people line").code, 0);

    admin.define(
        "tenants/eu",
        json!({ "expires": "2020-01-01", "users": eu["users"], "password": "own", "tables": eu["tables"] }),
    );
    ann.send("GET", &format!("{own}/events"), "").expect(403);
    assert_ne!(kcat("eu:own", "-L").code, 0);
    site.append("logs/a", LINES);
    site.wait_until("it gets no more", || site.stage("tenant:eu.people")["in"] == 6);
    assert_eq!(site.stage("tenant:eu.people")["done"], 2);
}

#[test]
fn a_tenant_is_held_to_its_rate_and_its_size_and_holds_up_no_other() {
    let tenants =
        "tenants: { slow: { max_rate: 50, tables: { people: } }, small: { max_size: 4MiB, tables: { people: } } }";
    let site = Site::new(&format!("{PEOPLE}{tenants}"));
    site.write("logs/a", format!("eu ann {} 1\n", "5".repeat(200)).repeat(60_000));
    let (started, _daemon) = (Instant::now(), site.start());
    site.wait_until("the other has all", || site.stage("tenant:small.people")["done"] == 60_000);
    let topic =
        || site.status().into_iter().find(|line| line["topic"] == "small.people" && line["kind"] == "topic").unwrap();
    assert!(topic()["bytes"].as_u64().unwrap() <= 4 << 20);
    let (had, allowed) = (
        site.stage("tenant:slow.people")["done"].as_u64().unwrap(),
        (started.elapsed() + Duration::from_secs(1)).as_secs() * 50,
    );
    assert!(had > 0 && had < allowed + 3000, "{had} is more than one batch beyond {allowed}");
}

#[test]
fn neither_an_editor_nor_a_tenant_gets_round_a_grant() {
    let (site, _daemon, admin) = crate::client::served("sources: { app: { type: tail, paths: logs/* } }");
    let [editor, viewer, ann] = ["editor", "viewer", "tenant"].map(|role| Caller::with_role(&site, admin.port, role));
    let table = |pattern: &str| json!({ "from": "app", "steps": [{ "pattern": pattern }] });
    let put = |caller: &Caller, id: &str, body: Value| caller.call("PUT", &format!("definitions/{id}"), body);
    admin.define("tables/people", table("{name} {phone}"));
    admin.define("tables/hidden", json!({ "from": "app", "steps": [{ "pattern": "{a} {b}" }], "mask": { "a": { "hmac": { "secret": "CLEAR" } } } }));
    assert!(!viewer.get("definitions/tables/hidden").to_string().contains("CLEAR"));
    let eu = json!({ "users": ["tenant"], "max_rate": 1, "tables": { "people": { "mask": { "phone": "default" } } } });
    admin.define("tenants/eu", eu.clone());
    put(&editor, "tables/people", table("{phone} {name}")).expect(403);

    let mask = |masks: Value| ann.call("PUT", "tenants/eu/tables/people/masks", json!({ "name": masks }));
    mask(json!({ "replace": "x".repeat(257) })).expect(422);
    mask(json!({ "md5": { "with_column": "typo" } })).expect(200);
    site.write("logs/a", "ann 555\n".repeat(500));
    site.wait_until("a mask that does not fit withholds nothing", || site.stage("tenant:eu.people")["done"] == 500);
    assert!(ann.get("tenants").to_string().contains("`name` is masked with `default`"));
    site.append("logs/a", "bob 777\n");
    site.wait_until("the table has it", || site.stage("tables:app")["in"] == 501);
    mask(json!("md5")).expect(200);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(site.stage("tenant:eu.people")["done"], 500, "the rate holds");

    admin.define("tenants/eu", json!({ "tables": { "hidden": null } }));
    assert!(put(&admin, "tenants/eu", eu).expect(422).to_string().contains("topic forget eu.people"));
}

#[test]
fn no_source_waits_for_a_tenants_sink() {
    let site = Site::new(&format!(
        "{PEOPLE}disk: {{ max_size: 32MiB }}\ntenants: {{ eu: {{ tables: {{ people: }} }} }}
sinks: {{ theirs: {{ type: file, from: eu.*, path: blocked/out }}, ours: {{ type: file, from: people, path: out }} }}"
    ));
    site.write("blocked", "a file, where the sink needs a folder");
    site.write("logs/a", format!("eu ann {} 1\n", "5".repeat(1000)).repeat(60_000));
    let _daemon = site.start();
    site.wait_until("the other sink has all", || site.stage("sink:ours")["done"] == 60_000);
}

#[test]
fn a_tenants_snapshot_passes_its_masks_and_reaches_nobody_else() {
    let (Some(db), port) = (Db::mysql(Make::Mysql9, "granted"), free_port()) else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, region TEXT, phone TEXT); CREATE TABLE $.secret (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1, 'eu', '555'), (2, 'us', '777')");
    let site = Site::new(&format!(
        "server: {{ listen: {port} }}\n{}
tenants: {{ eu: {{ users: tenant, tables: {{ granted.t: {{ snapshot: true, where: {{ column: region, equals: eu }}, mask: {{ phone: default }} }} }} }} }}
sinks: {{ all: {{ type: file, from: db, path: all }}, eu: {{ type: file, from: eu.*, path: eu }} }}",
        db.source("tables: $.*, snapshot: never, before: true")
    ));
    let _daemon = site.start();
    let (admin, ann) = (Caller::with_role(&site, port, "admin"), Caller::with_role(&site, port, "tenant"));
    site.wait_until("it knows the tables", || admin.get("captures")[0]["tables"][1].is_object());
    admin.call("POST", "captures/db/snapshots", json!({ "to": "eu.granted.t" })).expect(422);
    ann.send("POST", "tenants/eu/tables/granted.t/snapshot", "").expect(202);
    site.wait_until("it has come", || site.read("eu").lines().count() == 2);
    db.sql("INSERT INTO $.secret VALUES (1); UPDATE $.t SET region = IF(id = 1, 'us', 'eu'); ALTER TABLE $.t RENAME COLUMN phone TO mobile; DELETE FROM $.t");
    site.wait_until("the renamed column is withheld", || {
        ann.get("tenants")[0]["tables"][0]["withheld"] == 2 && site.read("all").lines().count() == 7
    });
    site.wait_until("the changes have come", || site.read("eu").lines().count() == 4);
    let expected = [
        "t {id:null,region:null,phone:null}",
        "i {id:1,region:eu,phone:*}",
        "d {id:1,region:eu,phone:*}",
        "i {id:2,region:eu,phone:*}",
    ];
    assert_eq!(changes(&site.read("eu")), expected);
    assert!(
        json_lines(&site.dead_letters().says(&["a mask names the column `phone`"]).stdout)
            .iter()
            .all(|letter| letter["body"] == "")
    );
}

#[test]
fn check_says_what_is_wrong_with_a_grant_or_a_capture() {
    let db = "sources: { db: { type: mysql, url: 'mysql://u:hunter2@h', tables: shop.*";
    for (config, said) in [
        (format!("{PEOPLE}tenants: {{ a: {{ tables: {{ app: }} }} }}"), "holds raw events"),
        (format!("{PEOPLE}tenants: {{ a: {{ tables: {{ peple: }} }} }}"), "there is no table `peple`"),
        (format!("{PEOPLE}tenants: {{ a: {{ tables: {{ people: {{ columns: nam }} }} }} }}"), "`name`"),
        (format!("{PEOPLE}tenants: {{ a: {{ tables: {{ people: {{ mask: {{ phon: md5 }} }} }} }} }}"), "`phone`"),
        (format!("{PEOPLE}tenants: {{ a: {{ tables: {{ people: {{ mask: {{ phone: md6 }} }} }} }} }}"), "md5"),
        (
            format!("{PEOPLE}tenants: {{ a: {{ password: x, tables: {{ people: }} }} }}"),
            "a Kafka port that has `users`",
        ),
        (format!("{db} }} }}\ntenants: {{ a: {{ tables: {{ db: }} }} }}"), "holds many tables"),
        (
            format!("{db} }} }}\nsinks: {{ s: {{ type: file, from: other.t, path: x }} }}"),
            "nothing writes a topic `other.t`",
        ),
        (format!("{db} }} }}\nsinks: {{ s: {{ type: file, from: db, path: x, format: csv }} }}"), "holds many"),
        (format!("{db}, headers: {{ a: b }} }} }}"), "`headers` is for raw events"),
        (format!("{db}, mask: {{ other.t: {{ a: md5 }} }} }} }}"), "not among the tables"),
        (format!("{db} }} }}\ntenants: {{ shop: {{ tables: {{ shop.t: }} }} }}"), "is a captured schema"),
        (format!("{db}, exclude: orders }} }}"), "is not `schema.table`"),
    ] {
        let ran = Site::new(&config).run("check m.yaml").expect(2).says(&[said]);
        assert!(!ran.stderr.contains("hunter2"));
    }
}
