use std::sync::Arc;

use millrace_codecs::{Encoder, Room};
use millrace_model::{Batch, Column, ColumnType, Form, Namespace, Op, Origin, Rows, RowsBuilder, TableSchema, Value};
use millrace_rules::FieldTest;
use serde_json::{Value as Json, from_value, json};

use super::*;

fn table(columns: &[(&str, ColumnType)], rows: &[(Op, &[Value<'_>])]) -> Rows {
    let columns: Vec<_> = columns.iter().map(|(name, kind)| Column::new(*name, *kind)).collect();
    let forms = columns.iter().map(|column| from_value(json!(column.name)).unwrap_or(Form::Plain)).collect();
    let schema =
        TableSchema { forms, key: vec![0], ..TableSchema::new(Namespace::for_log("a.b.c.d", 0).unwrap(), columns) };
    let mut builder = RowsBuilder::new(Arc::new(schema), 0);
    rows.iter().for_each(|(op, values)| builder.push(values, 0, "", *op, 0));
    builder.finish()
}

fn lines(rows: Rows) -> Vec<Json> {
    let mut out = Vec::new();
    Encoder::default().encode(&Batch::Rows(rows), Origin::default(), Room::ALL, &mut out);
    serde_json::Deserializer::from_slice(&out).into_iter().map(Result::unwrap).collect()
}

fn masks(options: Json) -> Masks {
    Masks::new(from_value(options).unwrap()).unwrap()
}

fn masked(options: Json, rows: &Rows) -> (Vec<Json>, Vec<String>) {
    let masker = masks(options).fit(rows.schema(), None).unwrap();
    let (rows, withheld) = masker.apply(rows, &Arc::new(masker.schema.clone()));
    (lines(rows), withheld.into_iter().map(|own| own.reason).collect())
}

fn one(mask: Json, name: &str, kind: ColumnType, value: Value<'_>) -> Json {
    let rows =
        table(&[(name, kind), ("other", ColumnType::String)], &[(Op::Insert, &[value, Value::Text("gggggggggg")])]);
    masked(json!({ name: mask }), &rows).0[0][name].clone()
}

#[test]
fn hashes_are_those_of_dbus() {
    let text = |mask, text| one(mask, "c", ColumnType::String, Value::Text(text));
    assert_eq!(text(json!("md5"), "first_cui1"), "bb2a79aba0ee82075958002b06136677");
    assert_eq!(text(json!("murmur3"), "first_cui1"), "ca744a6bbecd7be3ecadf6c4d4c4735d");
    for salt in [json!({ "salt": "gggggggggg" }), json!({ "with_column": "OTHER" })] {
        assert_eq!(text(json!({ "md5": salt }), "last_cui2"), "f3256641e959a92151c8100d8d8bacde");
    }
    for (mask, long, int) in
        [("md5", -1239849712126473986_i64, 2111097086), ("murmur3", -325141997553733678, 1849667538)]
    {
        assert_eq!(one(json!(mask), "long", ColumnType::Long, Value::Long(982)), long);
        assert_eq!(one(json!(mask), "int", ColumnType::Long, Value::Long(982)), int);
    }
    // Read as JSON, it would be rounded.
    let mut decimal = millrace_model::Row::default();
    assert!(hash::push_number(hash::Hash::Md5.of(b"982"), "decimal", &mut decimal));
    let Value::Text(digits) = decimal.get(0) else { panic!("a decimal is text") };
    assert_eq!(digits.parse(), Ok(-1239849712126473986_f64 / 3.0));
    assert_eq!(one(json!("md5"), "date", ColumnType::String, Value::Text("2020-01-02")), "1970-01-01");
    assert_eq!([1.0, 0.00025, 1.5e7, 12.25].map(hash::java_text), ["1.0", "2.5E-4", "1.5E7", "12.25"]);
}

#[test]
fn each_mask_hides_what_it_should_and_leaves_null() {
    let phone = json!({ "regex": { "pattern": r"(\d{3})\d{4}(\d{4})", "with": "$1****$2" } });
    let lua = json!({ "lua": { "code": "function mask(value) return value:upper() end" } });
    for (mask, text, expected) in [
        (json!("default"), "x", json!("*")),
        (json!("drop"), "x", Json::Null),
        (json!({ "replace": "y" }), "x", json!("y")),
        (phone.clone(), "13812345678", json!("138****5678")),
        (phone.clone(), "call 13812345678", json!("*")),
        (phone.clone(), "13812345678\n", json!("*")),
        (json!({ "keep": { "first": 1, "last": 2 } }), "张三丰先生", json!("张**先生")),
        (json!({ "keep": { "first": 1, "last": 2 } }), "abc", json!("***")),
        // RFC 4231, case 2.
        (
            json!({ "hmac": { "secret": "Jefe", "length": 16 } }),
            "what do ya want for nothing?",
            json!("5bdcc146bf60754e"),
        ),
        (lua, "x", json!("X")),
    ] {
        assert_eq!(one(mask.clone(), "c", ColumnType::String, Value::Text(text)), expected, "{mask}");
        assert_eq!(one(mask, "c", ColumnType::String, Value::Null), Json::Null);
    }
    assert_eq!(one(phone, "c", ColumnType::Long, Value::Long(13812345678)), "138****5678");
}

#[test]
fn what_goes_wrong_lets_no_value_out() {
    let rows =
        table(&[("c", ColumnType::Long)], &[(Op::Insert, &[Value::Long(1)]), (Op::Insert, &[Value::Long(4711)])]);
    for fault in ["error(value)", "return 'no number'", "while true do end"] {
        let code = format!("function mask(value) if value > 1 then {fault} end return 0 end");
        let expected = (vec![json!({ "c": 0 })], vec!["the mask of `c` failed, so the row is withheld".to_owned()]);
        assert_eq!(masked(json!({ "c": { "lua": { "code": code } } }), &rows), expected);
    }
    for options in
        [json!({ "d": "md5" }), json!({ "c": { "md5": { "with_column": "d" } } }), json!({ "c": { "replace": "x" } })]
    {
        assert!(masks(options).fit(rows.schema(), None).is_err());
    }
}

#[test]
fn columns_that_the_data_names_are_masked_too() {
    let rows =
        table(&[("_fields", ColumnType::Json)], &[(Op::Insert, &[Value::Text(r#"{"a":1,"Card":{"n":4},"c":"x"}"#)])]);
    assert_eq!(masked(json!({ "card": "default", "c": "drop" }), &rows).0, [json!({ "a": 1, "Card": "*" })]);
}

#[test]
fn a_tenant_sees_rows_enter_and_leave_its_filter_and_cannot_salt_with_a_clear_value() {
    let columns = [("id", ColumnType::Long), ("region", ColumnType::String), ("phone", ColumnType::String)];
    let [eu, us] = ["eu", "us"].map(|region| [Value::Long(1), Value::Text(region), Value::Text("555")]);
    let changes = [(Op::Insert, &us[..]), (Op::Before, &us), (Op::Update, &eu), (Op::Before, &eu), (Op::Update, &us)];
    let rows = table(&columns, &changes);
    let grant = |own| {
        let tests = vec![FieldTest::new(from_value(json!({ "column": "region", "equals": "eu" })).unwrap()).unwrap()];
        let (columns, forced) = (Some(vec!["id".to_owned(), "phone".to_owned()]), masks(json!({ "phone": "default" })));
        Granted::new(
            &Arc::new(Grant { tests, columns, forced, own: masks(own) }),
            rows.schema(),
            rows.schema().namespace.clone(),
        )
    };
    let (shown, _) = grant(json!({})).unwrap().apply(&rows);
    assert_eq!((shown.ops().to_vec(), lines(shown)), (b"id".to_vec(), vec![json!({ "id": 1, "phone": "*" }); 2]));
    let salted = grant(json!({ "id": { "md5": { "with_column": "region" } } })).unwrap();
    assert_eq!((salted.flaws.len(), lines(salted.apply(&rows).0)), (1, vec![json!({ "id": 0, "phone": "*" }); 2]));
}
