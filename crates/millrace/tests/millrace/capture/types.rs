//! Every type of column, at its extremes, from the snapshot and from the log.

use std::collections::BTreeMap;

use base64::Engine;
use millrace_testkit::servers::Make;
use serde_json::value::RawValue;

use super::{Db, MYSQLS};

/// How a value is selected and compared.
#[derive(Clone, Copy)]
enum As {
    Text,
    Bytes,
    Number,
    Single,
    Other(&'static str),
}

/// A type, and values for it with `|` between them.
type Case = (&'static str, As, &'static str);

const INSTANT: As = As::Other(
    "IF(@ = 0, '1970-01-01T00:00:00Z', DATE_FORMAT(CONVERT_TZ(@, '+08:00', '+00:00'), '%Y-%m-%dT%H:%i:%s.%fZ'))",
);
const PLUS_ZERO: As = As::Other("@ + 0");

const MYSQL: &[Case] = &[
    ("YEAR", PLUS_ZERO, "1901|2155|0"),
    ("TINYINT", As::Text, "-128|127"),
    ("TINYINT UNSIGNED", As::Text, "255"),
    ("SMALLINT", As::Text, "-32768|32767"),
    ("SMALLINT UNSIGNED", As::Text, "65535"),
    ("MEDIUMINT", As::Text, "-5|-8388608|8388607"),
    ("MEDIUMINT UNSIGNED", As::Text, "16777215"),
    ("BIT(1)", PLUS_ZERO, "0|1"),
    ("BIT(33)", PLUS_ZERO, "8589934591"),
    ("BIT(64)", PLUS_ZERO, "18446744073709551615"),
    ("INT", As::Text, "-2147483648|2147483647"),
    ("INT UNSIGNED", As::Text, "4294967295"),
    ("FLOAT", As::Single, "-3.4028234e38|1.17549435e-38|0.1|16777217"),
    ("DOUBLE", As::Number, "-1.7976931348623157e308|2.2250738585072014e-308|0.1"),
    (
        "DECIMAL(65,30)",
        As::Text,
        "-99999999999999999999999999999999999.999999999999999999999999999999|0.000000000000000000000000000001|0",
    ),
    ("DECIMAL(10,2)", As::Text, "-0.5|12345678.90|100"),
    ("DECIMAL(9,9)", As::Text, "-0.999999999|0"),
    ("DECIMAL(18,0)", As::Text, "-999999999999999999|1000000000"),
    ("DECIMAL(6,2) ZEROFILL", As::Other("@ + 0.00"), "1.5"),
    ("BIGINT", As::Text, "-9223372036854775808|9223372036854775807"),
    ("BIGINT UNSIGNED", As::Text, "0|18446744073709551615"),
    ("DATE", As::Text, "'0000-00-00'|'2020-00-00'|'1000-01-01'|'9999-12-31'"),
    ("DATETIME", As::Text, "'0000-00-00 00:00:00'|'9999-12-31 23:59:59'|'2021-03-14 02:30:00'"),
    ("DATETIME(1)", As::Text, "'2020-02-29 01:02:03.4'"),
    ("DATETIME(6)", As::Text, "'1000-01-01 00:00:00.000001'|'9999-12-31 23:59:59.999999'"),
    ("TIMESTAMP NULL", INSTANT, "'0000-00-00 00:00:00'|'1970-01-01 08:00:01'|'2038-01-19 11:14:07'"),
    ("TIMESTAMP(3) NULL", INSTANT, "'2020-06-01 00:00:00.120'"),
    ("TIMESTAMP(6) NULL", INSTANT, "'2038-01-19 11:14:07.999999'"),
    ("TIME", As::Text, "'-838:59:59'|'838:59:59'|'00:00:00'|'-00:00:01'"),
    ("TIME(2)", As::Text, "'-00:00:00.01'|'-12:34:56.78'|'100:00:00.99'"),
    ("TIME(3)", As::Text, "'-00:00:01.001'|'-01:00:00'"),
    ("TIME(6)", As::Text, "'-838:59:58.999999'|'-00:00:00.000001'|'23:59:59.999999'"),
    ("GEOMETRY", As::Bytes, "ST_GeomFromText('LINESTRING(0 0, 1 2.5)')"),
    ("CHAR(5)", As::Text, "''|' a  '|'🙂成功'"),
    ("CHAR(255)", As::Text, "REPEAT('🙂', 255)"),
    ("CHAR(4) CHARACTER SET utf32", As::Text, "'🙂a '"),
    ("VARCHAR(20) CHARACTER SET latin1", As::Text, "'café €  '"),
    ("VARCHAR(20) CHARACTER SET gbk", As::Text, "'数据源'"),
    ("VARCHAR(20) CHARACTER SET utf16", As::Text, "'🙂ü'"),
    ("VARCHAR(300)", As::Text, r#"'a\0"\\\n\tb'|'\ufeff'|REPEAT('x', 300)"#),
    ("TINYTEXT CHARACTER SET cp1251", As::Text, "'Журнал'"),
    ("LONGTEXT", As::Text, "''|REPEAT('成', 300000)"),
    ("BINARY(4)", As::Bytes, "''|X'FF00'|X'00000020'"),
    ("BINARY(16)", As::Bytes, "X'0102'"),
    ("VARBINARY(300)", As::Bytes, "''|X'00FF00'"),
    ("MEDIUMBLOB", As::Bytes, "REPEAT(X'FE', 70000)"),
    ("ENUM('a', 'it''s', '成')", As::Text, "'a'|'it''s'|'成'|'none of them'"),
    ("ENUM('é', 'ü') CHARACTER SET latin1", As::Text, "'ü'"),
    ("SET('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i')", As::Text, "''|'a,i'"),
    (
        "JSON",
        As::Text,
        r#"'null'|'"a\\n\\u0001é"'|'{"b": [], "aa": {"c": [true, false, null, -1, 70000, 4294967296, 18446744073709551615]}}'"#,
    ),
    ("BIGINT AS (IFNULL(c1, 0) * 2 + 5) VIRTUAL", As::Text, "DEFAULT"),
];

const NOT_MARIADB: &[Case] = &[
    (
        "JSON",
        As::Text,
        "'[1.0, -0.5, 1e14, 1e15, 1.5e15, 1234567890123456.7, 1e-15, 1e-16, 1.25e-7, 1e308, -0.0]'|JSON_ARRAY(REPEAT('x', 70000), 70000, -3)",
    ),
    (
        "JSON",
        As::Text,
        "JSON_ARRAY(-1.50, DATE'2020-01-02', TIME'-01:02:03.5', TIMESTAMP'2020-01-02 03:04:05', CAST(REPEAT('a', 60) AS BINARY))",
    ),
];
const MYSQL9: &[Case] =
    &[("VECTOR(2)", As::Bytes, "STRING_TO_VECTOR('[1.5, -2]')"), ("VARCHAR(9) CHARACTER SET latin1", As::Text, "'é'")];
const MARIADB: &[Case] = &[
    ("UUID", As::Text, "'123e4567-e89b-12d3-a456-426655440000'|'00000000-0000-4000-8000-000000000000'"),
    ("INET6", As::Text, "'::'|'::1'|'2001:db8:0:1:1:1:1:0'|'::ffff:10.0.0.1'|'1:0:0:2:0:0:3:4'"),
    ("INET4", As::Text, "'10.0.0.0'"),
    ("TEXT UNIQUE", As::Text, "NULL"),
];

const POSTGRES: &[Case] = &[
    ("boolean", As::Text, "true|false"),
    ("smallint", As::Text, "-32768|32767"),
    ("integer", As::Text, "-2147483648"),
    ("bigint", As::Text, "-9223372036854775808|9223372036854775807"),
    ("real", As::Single, "'3.4028235e38'|0.1|'1e-45'|'NaN'|'-Infinity'"),
    ("double precision", As::Number, "'-1.7976931348623157e308'|0.30000000000000004|'Infinity'"),
    ("numeric", As::Text, "'NaN'|'-Infinity'|1e300|-0.000000000000000000000000000001|1.500"),
    ("money", As::Text, "'-92233720368547758.08'"),
    ("char(3)", As::Text, "'a'"),
    ("text", As::Text, r#"''|E'a"\\\n\t🙂'|repeat('成', 300000)"#),
    ("bytea", As::Bytes, r"''|'\x00ff'"),
    ("date", As::Text, "'4713-01-01 BC'|'5874897-12-31'|'infinity'"),
    ("timestamp", As::Text, "'294276-12-31 23:59:59.999999'|'2021-03-14 02:30:00'|'-infinity'"),
    (
        "timestamptz",
        As::Other("replace(to_json(@) #>> '{}', '+00:00', 'Z')"),
        "'2020-06-01 08:00:00.123456+08'|'0001-01-01 00:00:00Z'|'9999-12-31 23:59:59Z'|'infinity'",
    ),
    ("time", As::Text, "'24:00:00'"),
    ("timetz", As::Text, "'01:02:03.5-15:59'"),
    ("interval", As::Text, "'-178000000 years 1 microsecond'"),
    ("json", As::Text, r#"'{"b": 1.50,  "a": null}'|'"text"'"#),
    ("jsonb", As::Text, r#"'{"b": 1e30, "a": [1]}'"#),
    ("uuid", As::Text, "'123e4567-e89b-12d3-a456-426655440000'"),
    ("cidr", As::Text, "'2001:db8::/32'"),
    ("bit varying", As::Text, "B'1001'"),
    ("integer[]", As::Text, "'{{1,NULL},{3,4}}'"),
    ("tstzrange", As::Text, "'[2020-01-01 00:00+08,)'"),
    ("point", As::Text, "'(0.1,-2)'"),
    ("$.mood", As::Text, "'sad'"),
    ("$.positive", As::Text, "1"),
];

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Each value gets a row of its own, in one table with all the columns.
fn check(db: &Db, cases: &[Case], settings: &str) {
    let columns: String = cases.iter().enumerate().map(|(at, (kind, ..))| format!(", c{at} {kind}")).collect();
    db.sql(&format!("CREATE TABLE $.t (id INT PRIMARY KEY{columns})"));
    let values: Vec<_> =
        cases.iter().enumerate().flat_map(|(at, case)| case.2.split('|').map(move |value| (at, value))).collect();
    let insert = |first: usize| {
        let each = values
            .iter()
            .zip(first..)
            .map(|((at, value), id)| format!("INSERT INTO $.t (id, c{at}) VALUES ({id}, {value});"));
        db.sql(&each.fold(settings.to_owned(), |all, one| all + &one));
    };
    insert(0);
    let site = db.site("tables: $.t");
    let once = || site.finish(site.command("run -c m.yaml --once").env("TZ", "America/New_York")).expect(0);
    once();
    insert(values.len());
    once();
    assert_eq!(super::messages(&site.read("ums")).len(), 2, "the snapshot and the log have one version");

    let select = |(id, (at, _)): (usize, &(usize, &str))| {
        let (column, how) = (format!("c{at}"), cases[*at].1);
        let value = if let As::Other(own) = how { own.replace('@', &column) } else { column };
        let shown = match (db.as_mysql(), how) {
            (Some(_), As::Bytes) => format!("HEX({value})"),
            (Some(_), As::Single) => format!("HEX(CAST(CAST({value} AS DOUBLE) AS CHAR))"),
            (Some(_), _) => format!("HEX(CONVERT({value} USING utf8mb4))"),
            (None, As::Bytes) => format!("encode({value}, 'hex')"),
            (None, _) if cases[*at].0 == "boolean" => format!("encode(convert_to({value}::text, 'UTF8'), 'hex')"),
            (None, _) => format!("encode(convert_to(concat({value}), 'UTF8'), 'hex')"),
        };
        format!("SELECT {shown} FROM $.t WHERE id = {id};")
    };
    let (selected, out) = (
        db.sql(&values.iter().enumerate().map(select).fold(settings.to_owned(), |all, one| all + &one)),
        site.read("out"),
    );
    let rows: Vec<BTreeMap<&str, &RawValue>> = out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(rows.len(), 2 * values.len());
    let mut wrong = Vec::new();
    for (row, ((at, _), selected)) in rows.iter().zip(values.iter().zip(selected.lines()).cycle()) {
        let ((kind, how, _), json) = (cases[*at], row[&*format!("c{at}")].get());
        let is_json =
            kind.to_lowercase().starts_with("json") && db.as_mysql().is_none_or(|own| own.make != Make::Mariadb);
        let text = serde_json::from_str::<String>(json).ok().filter(|_| !is_json).unwrap_or(json.to_owned());
        let bytes: Vec<u8> =
            (0..selected.len() / 2).filter_map(|at| u8::from_str_radix(&selected[2 * at..][..2], 16).ok()).collect();
        let expected = if selected == "NULL" { "null".into() } else { String::from_utf8_lossy(&bytes) };
        let is_same = match how {
            As::Bytes => hex(&base64::prelude::BASE64_STANDARD.decode(&text).unwrap()) == hex(&bytes),
            As::Number => text.parse::<f64>().unwrap().to_bits() == expected.parse::<f64>().unwrap().to_bits(),
            As::Single => text.parse::<f32>().unwrap().to_bits() == expected.parse::<f32>().unwrap().to_bits(),
            _ if kind.starts_with("TIMESTAMP") => text.parse::<jiff::Timestamp>().unwrap() == expected.parse().unwrap(),
            _ => text == expected,
        };
        wrong.extend((!is_same).then(|| format!("row {}, {kind}: {text:.300} is not {expected:.300}", row["id"])));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn c2_every_type_of_mysql_and_mariadb_is_as_select_gives_it() {
    for (make, db) in MYSQLS.into_iter().filter_map(|make| Some((make, Db::mysql(make, "types")?))) {
        let (own, compressed) = match make {
            Make::Mysql8 => (NOT_MARIADB.to_vec(), ""),
            Make::Mysql9 => ([NOT_MARIADB, MYSQL9].concat(), "SET binlog_transaction_compression = ON;"),
            Make::Mariadb => (MARIADB.to_vec(), "SET GLOBAL log_bin_compress = ON;"),
        };
        check(&db, &[MYSQL, &own].concat(), &format!("SET sql_mode = ''; {compressed}"));
    }
}

#[test]
fn c2_every_type_of_postgresql_is_as_select_gives_it() {
    let Some(db) = Db::postgres() else { return };
    db.sql("CREATE TYPE $.mood AS ENUM ('sad'); CREATE DOMAIN $.positive AS integer CHECK (VALUE > 0)");
    check(&db, POSTGRES, "SET datestyle = ISO; SET timezone = UTC; SET lc_monetary = 'C';");
}

#[test]
fn a_snapshot_goes_by_any_type_of_key() {
    for db in Db::all("keys_of_any_type") {
        let own = match db.as_mysql() {
            Some(_) => "b VARBINARY(8), e ENUM('z', 'a'), t TIMESTAMP(3), f FLOAT, s VARCHAR(9) CHARACTER SET latin1",
            None => "b bytea, e text, t timestamptz, f real, s text",
        };
        let bytes = if db.as_mysql().is_some() { "UNHEX(HEX(250 + n % 3))" } else { "int4send(250 + n % 3)" };
        db.sql(&format!(
            "CREATE TABLE $.t (id INT, {own}, d DECIMAL(30, 2), PRIMARY KEY (e, b, t, f, s, d));
             INSERT INTO $.t SELECT n, {bytes}, CASE n % 2 WHEN 0 THEN 'z' ELSE 'a' END, TIMESTAMP '2020-01-01 00:00:00.5', n % 5 * 0.1,
                 CASE n % 7 WHEN 0 THEN 'é''\\\\' WHEN 1 THEN 'Z' ELSE 'a' END, 1000000000000000000000000 + n FROM {};
             CREATE TABLE $.keyless (id INT); INSERT INTO $.keyless VALUES (0)",
            db.numbers(400)
        ));
        let site = db.site("tables: $.*, snapshot_chunk: 7");
        site.once();
        let mut ids: Vec<_> =
            crate::site::json_lines(&site.read("out")).iter().map(|row| row["id"].as_i64().unwrap()).collect();
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(0..=400));
    }
}
