//! What released versions have stored. These files never change; a new format gets a new one.

use millrace_testkit::peers::tool;
use millrace_testkit::servers::script;

use crate::site::Site;

fn unpacked(saved: &[u8]) -> Site {
    let site = Site::new("");
    site.write("saved", saved);
    site.finish(site.here(std::process::Command::new("tar")).args(["-xzf", "saved"])).expect(0);
    site
}

/// Two lines are stored there, and the first has been read.
#[test]
fn a_folder_of_format_1_opens_with_its_events_and_positions() {
    let site = unpacked(include_bytes!("format-1.tar.gz"));
    assert_eq!(site.once().stdout, "{\"word\":\"unread\",\"n\":\"2\"}\n");
    assert_eq!(site.run("topic tail app -c m.yaml").expect(0).stdout, "read 1\nunread 2\n");
    assert!(site.read("data/FORMAT").contains("format 2"));
}

/// Three of its four lines have been read. The first two have been replayed, and the third has been counted by an alert.
#[test]
fn a_folder_of_format_2_opens_with_its_catalog_open_windows_joins_alerts_archive_and_replay() {
    let site = unpacked(include_bytes!("format-2.tar.gz"));
    site.pipe("topic produce app --header host=web1 -c m.yaml", "2026-01-01T00:00:05Z b 1\n").expect(0);
    site.once();
    assert_eq!(site.query("SELECT n FROM t ORDER BY _time"), "1\n2\n9\n6\n1\n");
    assert_eq!(site.query("SELECT word, count, mean, kinds FROM sums ORDER BY 1"), "a,3,3.0,3\nb,2,5.0,2\n");
    assert_eq!(site.query("SELECT n, next FROM pairs ORDER BY 1, 2"), "1,2\n1,6\n2,6\n9,1\n");
    site.run("topic tail _alerts -c m.yaml").expect(0).says(&["many", "firing"]);
    site.run("user list -c m.yaml").expect(0).says(&["oncall"]);

    std::fs::remove_dir_all(site.path("data")).unwrap();
    site.once();
    assert_eq!(site.query("SELECT n FROM t ORDER BY _time"), "1\n2\n9\n6\n1\n");
}

#[test]
fn a_catalog_of_the_first_migration_opens_with_its_definitions() {
    let Some(mut sqlite) = tool("sqlite3") else { return };
    let site = Site::new("server: { listen: 7420 }");
    site.once();
    site.list("data")
        .iter()
        .filter(|name| name.starts_with("catalog.db"))
        .for_each(|name| site.remove(&format!("data/{name}")));
    sqlite.arg(site.path("data/catalog.db"));
    let rows = "CREATE TABLE millrace_migrations (version BIGINT NOT NULL PRIMARY KEY); INSERT INTO millrace_migrations VALUES (1);
INSERT INTO millrace_versions VALUES ('lists', 'fatal', 3, '[\"panic\"]', 'admin', 1, '');";
    script(sqlite, &[include_str!("../../../catalog/migrations/1.sql"), rows].concat()).unwrap();
    site.run("api GET definitions/lists/fatal -c m.yaml").expect(0).says(&["panic", "\"version\":3"]);
    site.run("api GET labels -c m.yaml").expect(0);
}
