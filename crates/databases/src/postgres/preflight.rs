//! Whether a server can be captured, and from where.

use millrace_runtime::stage::Failure;
use pgwire_replication::Lsn;
use sqlx::PgConnection;

use super::{Place, Server, ask, ask_one, literal, lsn, quote};
use crate::capture::Lost;

/// Amazon's servers have a role in the place of the attribute.
const FACTS: &str = "SELECT current_setting('server_version_num'), current_setting('wal_level'), \
    rolreplication OR rolsuper OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'member')) \
    FROM pg_roles WHERE rolname = current_user";

/// What a publication of the wanted tables would be for.
fn published(server: &Server) -> String {
    let each = server.selection.patterns().map(|pattern| match pattern.split_once('.') {
        Some((schema, table)) if !pattern.contains('*') => Some(format!("TABLE {}.{}", quote(schema), quote(table))),
        _ => None,
    });
    each.collect::<Option<Vec<_>>>().map_or("ALL TABLES".to_owned(), |all| all.join(", ").replace(", TABLE ", ", "))
}

/// Fails with all that is missing, and the statements that mend it.
pub async fn check(server: &Server, connection: &mut PgConnection) -> Result<(), Failure> {
    let ([version, level, may_replicate], name) = (ask_one(connection, FACTS.to_owned()).await?, server.publication());
    let all = format!(
        "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = '{name}'"
    );
    let ([is_whole], user) = (ask_one(connection, all).await?, quote(&server.endpoint.user));
    let missing = [
        (version.parse().unwrap_or(0) < 140_000, "PostgreSQL 14 or later is needed".to_owned()),
        (
            level != "logical",
            format!("`wal_level` is {level}: run `ALTER SYSTEM SET wal_level = logical;`, and restart it"),
        ),
        (may_replicate != "t", format!("its user may not read the log: run `ALTER ROLE {user} REPLICATION;`")),
        (
            is_whole.is_empty(),
            format!(
                "it has no publication `{name}`: run `CREATE PUBLICATION {name} FOR {} WITH (publish_via_partition_root = true);`",
                published(server)
            ),
        ),
        (
            is_whole == "f",
            format!(
                "its publication leaves out some changes: run `ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate');`"
            ),
        ),
    ];
    match &missing.into_iter().filter(|(is_so, _)| *is_so).map(|(_, what)| what).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        missing => {
            Err(format!("the database at {} cannot be captured; {}", server.endpoint, missing.join("; ")).into())
        }
    }
}

/// Checks a stored place against the slot. Without one, it makes the slot if need be, and begins where that is.
pub async fn place(
    server: &Server,
    stored: Option<Place>,
    system: String,
    connection: &mut PgConnection,
) -> Result<Place, Failure> {
    let slot =
        server.options.slot.as_ref().or(stored.as_ref().map(|place| &place.slot)).unwrap_or(&server.usual_slot).clone();
    let facts = "confirmed_flush_lsn, wal_status = 'lost', plugin = 'pgoutput' AND database = current_database()";
    let [confirmed, is_lost, is_ours] =
        ask_one(connection, format!("SELECT {facts} FROM pg_replication_slots WHERE slot_name = {}", literal(&slot)))
            .await?;
    if is_ours == "f" {
        return Err(format!(
            "the replication slot `{slot}` is another database's or plugin's; give the source another `slot`"
        )
        .into());
    }
    if let Some(place) = stored {
        let from = Lsn::from_u64(place.lsn);
        return Err(Lost(match () {
            () if place.system != system => format!("the position {from} is in the log of another database system"),
            () if is_ours.is_empty() => {
                format!("the replication slot `{slot}` is gone, and with it the log from {from} on")
            }
            () if is_lost == "t" => {
                format!("the server has given up the replication slot `{slot}`, and dropped its log from {from} on")
            }
            () if lsn(&confirmed) > place.lsn => {
                format!("the replication slot `{slot}` has moved on, so the log from {from} to {confirmed} is gone")
            }
            () => return Ok(Place { slot, ..place }),
        })
        .into());
    }
    if is_lost == "t" {
        ask::<0>(connection, format!("SELECT pg_drop_replication_slot('{slot}')")).await?;
    }
    ask::<0>(connection, "SET lock_timeout = 0".to_owned()).await?;
    let [start] = match is_ours.is_empty() || is_lost == "t" {
        // It waits for the transactions that are open.
        true => {
            ask_one(connection, format!("SELECT lsn FROM pg_create_logical_replication_slot('{slot}', 'pgoutput')"))
                .await?
        }
        false => [confirmed],
    };
    Ok(Place { system, slot, lsn: lsn(&start) })
}
