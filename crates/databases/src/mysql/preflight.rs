//! Whether a server can be captured, and from where.

use std::collections::HashMap;

use millrace_runtime::stage::Failure;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::place::{Place, parse_domains};
use super::table_map::Dialect;
use super::{Server, code};
use crate::capture::Lost;

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'log_bin', 'binlog_format', \
    'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options', 'gtid_mode', 'server_uuid', 'server_id', \
    'log_slave_updates', 'log_replica_updates', 'lower_case_table_names', 'binlog_expire_logs_seconds')";
const SYNTAX: u16 = 1064;
const DENIED: u16 = 1227;

pub struct Facts(HashMap<String, String>);

/// The first row of a statement that newer servers know by another name.
async fn show(connection: &mut Conn, [new, old]: [&str; 2]) -> mysql_async::Result<Option<Row>> {
    match connection.query_first(new).await {
        Err(error) if code(&error) == SYNTAX => connection.query_first(old).await,
        shown => shown,
    }
}

/// The file and the offset at which the log ends, and MySQL's GTIDs up to there.
pub async fn end(connection: &mut Conn) -> mysql_async::Result<(String, u64, String)> {
    let row = show(connection, ["SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"]).await?;
    let text = |at: usize| row.as_ref().and_then(|row| row.get_opt::<String, _>(at)?.ok()).unwrap_or_default();
    Ok((text(0), text(1).parse().unwrap_or(0), text(4)))
}

/// Each file of the log, with its size.
pub async fn files(connection: &mut Conn) -> mysql_async::Result<Vec<(String, u64)>> {
    let rows: Vec<Row> = connection.query("SHOW BINARY LOGS").await?;
    Ok(rows.iter().filter_map(|row| Some((row.get_opt(0)?.ok()?, row.get_opt(1)?.ok()?))).collect())
}

/// The account, as `GRANT` wants it.
pub async fn account(connection: &mut Conn) -> mysql_async::Result<String> {
    let account: String = connection.query_first("SELECT CURRENT_USER()").await?.unwrap_or_default();
    Ok(account.rsplit_once('@').map_or(account.clone(), |(user, host)| format!("'{user}'@'{host}'")))
}

impl Facts {
    pub async fn ask(connection: &mut Conn) -> mysql_async::Result<Self> {
        Ok(Self(connection.query::<(String, String), _>(VARIABLES).await?.into_iter().collect()))
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn is_mariadb(&self) -> bool {
        self.get("version").contains("MariaDB")
    }

    pub fn server(&self) -> String {
        self.0.get("server_uuid").map_or(self.get("server_id"), String::as_str).to_owned()
    }

    pub async fn dialect(&self, connection: &mut Conn) -> mysql_async::Result<Dialect> {
        let ask = |table| format!("SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table} WHERE ID IS NOT NULL");
        let mut charsets: Vec<(usize, String)> = connection.query(ask("COLLATIONS")).await?;
        // MariaDB 10.10 has collations that serve several character sets, and lists their ids only here.
        charsets.extend(connection.query(ask("COLLATION_CHARACTER_SET_APPLICABILITY")).await.unwrap_or_default());
        Ok(Dialect { is_mariadb: self.is_mariadb(), charsets: charsets.into_iter().collect() })
    }

    /// Fails with all that is missing, and the statements that mend it.
    pub async fn check(&self, server: &Server, connection: &mut Conn) -> Result<(), Failure> {
        let (account, mut missing) = (account(connection).await?, Vec::new());
        if !self.0.contains_key("binlog_row_metadata") {
            missing.push(format!("it is version {}, and MySQL 8 or MariaDB 10.5 is needed", self.get("version")));
        }
        if self.get("log_bin") != "ON" {
            missing.push(
                "it keeps no binary log: put `log_bin` and a `server_id` in its configuration, and restart it"
                    .to_owned(),
            );
        }
        let wanted = [
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("binlog_row_metadata", "FULL"),
            ("binlog_row_value_options", ""),
        ];
        for (name, value) in
            wanted.into_iter().filter(|(name, value)| self.0.get(*name).is_some_and(|own| own != value))
        {
            missing.push(match self.is_mariadb() {
                true => format!(
                    "`{name}` is {}: run `SET GLOBAL {name} = '{value}';`, and put it in its configuration",
                    self.get(name)
                ),
                false => format!("`{name}` is {}: run `SET PERSIST {name} = '{value}';`", self.get(name)),
            });
        }
        let grants: Vec<String> = connection.query("SHOW GRANTS").await?;
        let is_granted = |line: &String| {
            line.contains(" ON *.* ") && (line.contains("REPLICATION SLAVE") || line.contains("ALL PRIVILEGES"))
        };
        let may_look = end(connection).await.err().is_none_or(|error| code(&error) != DENIED);
        let lacking = [(!grants.iter().any(is_granted), "REPLICATION SLAVE"), (!may_look, "REPLICATION CLIENT")];
        if let rights @ [_, ..] =
            &lacking.iter().filter(|(lacks, _)| *lacks).map(|(_, right)| *right).collect::<Vec<_>>()[..]
        {
            missing
                .push(format!("its user may not read the log: run `GRANT {} ON *.* TO {account};`", rights.join(", ")));
        }
        if [self.get("log_replica_updates"), self.get("log_slave_updates")].contains(&"OFF")
            && show(connection, ["SHOW REPLICA STATUS", "SHOW SLAVE STATUS"]).await.is_ok_and(|row| row.is_some())
        {
            let name = if self.is_mariadb() { "log_slave_updates" } else { "log_replica_updates" };
            missing.push(format!(
                "it is a replica that does not log what it gets: put `{name}` in its configuration, and restart it"
            ));
        }
        match missing.is_empty() {
            true => Ok(()),
            false => {
                Err(format!("the database at {} cannot be captured; {}", server.endpoint, missing.join("; ")).into())
            }
        }
    }

    /// The log's end.
    pub async fn first_place(&self, connection: &mut Conn) -> mysql_async::Result<Place> {
        let (file, offset, gtids) = end(connection).await?;
        let mut place = Place { server: self.server(), file, offset, ..Place::default() };
        if self.is_mariadb() {
            place.domains =
                connection.query_first("SELECT @@gtid_binlog_pos").await?.map(|text: String| parse_domains(&text));
        } else if self.get("gtid_mode") == "ON" {
            place.gtids = Some(gtids.into());
        }
        Ok(place)
    }

    /// Fails with [`Lost`] if this server's log does not go on from a place. MariaDB says that itself.
    pub async fn check_place(
        &self,
        place: &Place,
        files: &[(String, u64)],
        connection: &mut Conn,
    ) -> Result<(), Failure> {
        let oldest = files.first().map_or("", |(file, _)| file);
        let why = match &place.gtids {
            _ if place.domains.is_some() != self.is_mariadb() => "the server is now of another make".to_owned(),
            None if self.is_mariadb() => return Ok(()),
            Some(_) if self.get("gtid_mode") != "ON" => {
                "the position is in GTIDs, and the server's `gtid_mode` is not ON".to_owned()
            }
            Some(_) => {
                let both = format!(
                    "SELECT GTID_SUBTRACT(@@gtid_purged, '{place}'), GTID_SUBTRACT('{place}', @@gtid_executed)"
                );
                match connection.query_first::<(String, String), _>(both).await?.unwrap_or_default() {
                    (purged, _) if !purged.is_empty() => {
                        format!("the server has purged transactions that were not read: {}", purged.replace('\n', ""))
                    }
                    (_, ahead) if !ahead.is_empty() => format!(
                        "the server lacks transactions that were read from another: {}",
                        ahead.replace('\n', "")
                    ),
                    _ => return Ok(()),
                }
            }
            None if place.server != self.server() => {
                format!("the position {place} is in the log of another server, which had no GTIDs")
            }
            None if files.iter().any(|(file, size)| *file == place.file && *size >= place.offset) => return Ok(()),
            None => format!("the server no longer has its log from {place} up to {oldest}"),
        };
        Err(Lost(why).into())
    }
}
