//! One suite, on SQLite and on a real PostgreSQL.

use millrace_catalog::*;
use millrace_testkit::peers::Postgres;
use serde_json::{Value, json};

const NOW: i64 = 1_800_000_000_000;
const DAY: i64 = 86_400_000;

fn entry(book: Book, id: &str, at: i64, subject: &str) -> Entry {
    let (detail, kind) = ("k\0é".to_owned(), "firing".to_owned());
    Entry { book, id: id.into(), at, subject: subject.into(), detail, kind, body: id.into() }
}

async fn definitions(catalog: &Catalog) {
    let version = |name: &str, version, body: Value| Version {
        section: "alerts".into(),
        name: name.into(),
        version,
        body,
        author: "admin".into(),
        at: NOW + version,
        note: "é".into(),
    };
    let draft = Draft {
        section: "alerts".into(),
        name: "a".into(),
        body: json!({ "z": "\0", "a": 1 }),
        author: "x".into(),
        at: 1,
    };
    catalog.put_draft(&Draft { at: 0, ..draft.clone() }).await.unwrap();
    catalog.put_draft(&draft).await.unwrap();
    assert_eq!(catalog.drafts().await.unwrap(), std::slice::from_ref(&draft));
    let [first, second, other] =
        [version("a", 1, draft.body.clone()), version("a", 2, Value::Null), version("b", 1, json!([]))];
    catalog.publish(std::slice::from_ref(&first), &[entry(Book::Audit, "01", NOW, "")], None).await.unwrap();
    assert!(catalog.drafts().await.unwrap().is_empty());

    let refused = catalog.publish(&[other.clone(), first.clone()], &[entry(Book::Audit, "02", NOW, "")], None).await;
    assert!(matches!(refused, Err(Error::Conflict)));
    assert_eq!(catalog.latest().await.unwrap(), std::slice::from_ref(&first));
    assert_eq!(catalog.entries(Book::Audit, &Filter { limit: 9, ..Filter::default() }).await.unwrap(), ["01"]);

    assert!(matches!(catalog.publish(std::slice::from_ref(&other), &[], Some(0)).await, Err(Error::Conflict)));
    catalog.publish(&[second.clone(), other.clone()], &[], Some(1)).await.unwrap();
    assert_eq!(catalog.latest().await.unwrap(), [other, second.clone()]);
    assert_eq!(catalog.versions("alerts", "a", i64::MAX).await.unwrap(), [second, first]);
    assert_eq!(catalog.versions("alerts", "a", 1).await.unwrap()[0].body.to_string(), r#"{"z":"\u0000","a":1}"#);
}

async fn accounts(catalog: &Catalog) {
    let user = User { name: "ops".into(), role: Role::Admin, password: String::new(), created: NOW };
    catalog.add_user(&user).await.unwrap();
    assert!(matches!(catalog.add_user(&user).await, Err(Error::Conflict)));
    assert_eq!((catalog.users().await.unwrap(), catalog.user("o\0").await.unwrap()), (vec![user], None));
    for (at, kind) in [PassKind::Session, PassKind::Session, PassKind::Session, PassKind::Token].into_iter().enumerate()
    {
        let (hash, owner, name, created) = (at.to_string(), "ops".into(), "n".into(), at as i64);
        catalog
            .add_pass(&Pass { hash, kind, owner, name, role: Role::Editor, created, expires: NOW + 1, used: 0 }, 2)
            .await
            .unwrap();
    }
    let roles = async |now| {
        let mut roles = Vec::new();
        for hash in ["0", "1", "2", "3"] {
            roles.push(catalog.pass(hash, now).await.unwrap().map(|pass| pass.role));
        }
        roles
    };
    assert_eq!(roles(NOW).await, [None, Some(Role::Editor), Some(Role::Editor), Some(Role::Editor)]);
    catalog.set_role("ops", Role::Viewer).await.unwrap();
    catalog.set_password("ops", "hash", "2").await.unwrap();
    assert_eq!(roles(NOW).await, [None, None, Some(Role::Viewer), Some(Role::Viewer)]);
    catalog.touch_pass("2", NOW, NOW + 2).await.unwrap();
    assert_eq!(roles(NOW + 1).await, [None, None, Some(Role::Viewer), None]);
    assert_eq!((catalog.remove_pass("2").await.unwrap(), catalog.remove_pass("2").await.unwrap()), (true, false));
    catalog.remove_user("ops").await.unwrap();
    assert!(catalog.tokens(0).await.unwrap().is_empty());
}

async fn history(catalog: &Catalog) {
    let entries = [("09", NOW - 91 * DAY, "a"), ("0a", NOW - 1, "b"), ("10", NOW, "a")]
        .map(|(id, at, subject)| entry(Book::Alerts, id, at, subject));
    catalog.record(&entries).await.unwrap();
    catalog.record(&entries).await.unwrap();
    let (find, all) = (
        async |filter: Filter| catalog.entries(Book::Alerts, &filter).await.unwrap(),
        Filter { limit: 9, ..Filter::default() },
    );
    assert_eq!(find(all.clone()).await, ["10", "0a", "09"]);
    assert_eq!(find(Filter { subject: "a".into(), detail: "k\0é".into(), ..all.clone() }).await, ["10", "09"]);
    assert_eq!(find(Filter { before: "10".into(), limit: 1, ..all.clone() }).await, ["0a"]);
    assert_eq!(find(Filter { since: NOW, kind: "firing".into(), ..all.clone() }).await, ["10"]);
    catalog.tidy(NOW).await.unwrap();
    assert_eq!(find(all).await, ["10", "0a"]);
}

async fn counts(catalog: &Catalog) {
    let count = |at, host: &str, rows| Count {
        at,
        host: host.into(),
        rows,
        errors: 1,
        unknown: 2,
        delay_sum: 1e19,
        delay_max: rows,
    };
    let counts = [
        count(NOW - 8 * DAY, "a", 1),
        count(NOW - 6 * DAY, "a", 2),
        count(NOW, "a", 8),
        count(NOW + 9, "a", 4),
        count(NOW, "b", 16),
    ];
    catalog.count(&counts.map(|count| ("t".to_owned(), count))).await.unwrap();
    catalog.tidy(NOW).await.unwrap();
    let both = Count { rows: 12, errors: 2, unknown: 4, delay_sum: 2e19, ..count(NOW, "a", 8) };
    assert_eq!(catalog.series("t", Some("a"), NOW - 3_600_000, NOW).await.unwrap(), (60_000, vec![both]));
    let (step, week) = catalog.series("t", None, 0, NOW).await.unwrap();
    assert_eq!((step, week.iter().map(|count| count.rows).collect::<Vec<_>>()), (1_800_000, vec![2, 28]));
    let hosts = catalog.hosts("t", 0, NOW).await.unwrap();
    assert_eq!(hosts.iter().map(|count| (&*count.host, count.rows)).collect::<Vec<_>>(), [("b", 16), ("a", 14)]);

    let layout = |version, at| Layout { table: "t".into(), version, columns: format!("[{version}]"), at };
    for each in [layout(0, 1), layout(0, 2), layout(1, 3)] {
        catalog.note_layout(&each).await.unwrap();
    }
    assert_eq!(catalog.layouts().await.unwrap(), [layout(1, 3), layout(0, 1)]);
}

async fn agents(catalog: &Catalog) {
    let token = Enrolment { hash: "t".into(), name: "web".into(), author: "ops".into(), created: 1, expires: NOW + 1 };
    catalog.add_enrolment(&token).await.unwrap();
    assert_eq!(
        (catalog.enrolments(NOW).await.unwrap(), catalog.enrolments(NOW + 1).await.unwrap()),
        (vec![token], vec![])
    );
    let agent = |hash: &str, heard| Agent {
        name: "a".into(),
        hash: hash.into(),
        enrolled: 1,
        heard,
        address: "::1".into(),
        report: "{}".into(),
    };
    assert!(catalog.add_agent(&agent("old", 0), NOW).await.unwrap());
    assert!(catalog.hear_agent(&agent("old", NOW)).await.unwrap());
    assert!(!catalog.add_agent(&agent("new", 0), NOW).await.unwrap(), "the name is taken while it reports");
    assert_eq!(catalog.silent_agents(NOW + 1).await.unwrap(), [("a".to_owned(), NOW)]);
    assert!(catalog.add_agent(&agent("new", 0), NOW + 1).await.unwrap());
    assert!(!catalog.hear_agent(&agent("old", NOW + 2)).await.unwrap());
    assert_eq!(catalog.agents().await.unwrap(), [agent("new", NOW)]);
}

/// Takes over a catalog that has been through the suite.
async fn absorb(catalog: &Catalog, from: &Catalog) {
    let user = User { name: "a".into(), role: Role::Admin, password: "x".into(), created: 1 };
    from.add_user(&user).await.unwrap();
    catalog.add_user(&User { created: 2, ..user }).await.unwrap();
    assert!(matches!(catalog.absorb(from).await, Err(Error::Clash(what)) if what == "users/a"));
    assert!(catalog.latest().await.unwrap().is_empty());
    catalog.remove_user("a").await.unwrap();
    let all = async |own: &Catalog| {
        let audit = own.entries(Book::Audit, &Filter { limit: 9, ..Filter::default() }).await;
        format!(
            "{:?}",
            (own.latest().await, own.users().await, own.agents().await, own.hosts("t", 0, NOW).await, audit)
        )
    };
    for _ in 0..2 {
        catalog.absorb(from).await.unwrap();
        assert_eq!(all(catalog).await, all(from).await);
    }
}

fn check(location: Location, url: &str) {
    millrace_net::runtime().unwrap().block_on(async {
        let (catalog, other) = (Catalog::new(location.clone()), Catalog::new(location.clone()));
        if matches!(location, Location::Postgres(_)) {
            let (first, second) = tokio::join!(catalog.ping(), other.ping());
            first.and(second).unwrap();
        }
        definitions(&catalog).await;
        accounts(&catalog).await;
        history(&catalog).await;
        counts(&catalog).await;
        agents(&catalog).await;
        let folder = tempfile::tempdir().unwrap();
        absorb(&Catalog::new(Location::Sqlite(folder.path().join("new.db"))), &catalog).await;
        assert_eq!(other.latest().await.unwrap().len(), 2);

        let pool = sqlx::AnyPool::connect(url).await.unwrap();
        sqlx::query("INSERT INTO millrace_migrations VALUES (99)").execute(&pool).await.unwrap();
        assert!(matches!(Catalog::new(location).ping().await, Err(Error::Newer(99))));
    });
}

#[test]
fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/catalog.db");
    check(Location::Sqlite(path.clone()), &format!("sqlite://{}", path.display()));
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);
}

#[test]
fn postgres() {
    let Some(server) = Postgres::new() else { return };
    check(Location::Postgres(server.url()), &server.url());
}
