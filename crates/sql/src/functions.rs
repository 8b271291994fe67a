//! The functions that Millrace adds to SQL.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, ListBuilder, StringArray, StringBuilder};
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use millrace_codecs::{json, lossy, write_value};
use millrace_model::{Column, ColumnType, Op, Row, RowsBuilder, Value};
use millrace_script::{Script, Value as Lua};
use serde_json::value::RawValue;

use crate::arrays::{as_rows, cast, hashes, instants, loose, sql_type};
use crate::columns::Reader;

/// They say which rows make a group, and have no value for one row.
pub const GROUPINGS: [&str; 4] = ["hop", "session", "sequence", "absent"];

type Body = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

struct Function {
    name: String,
    signature: Signature,
    returns: DataType,
    body: Box<Body>,
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.iter().map(|own| own.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        (self.body)(&arrays, call.number_rows).map(ColumnarValue::Array)
    }
}

fn function(
    (name, signature, returns): (&str, Signature, DataType),
    body: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    Function { name: name.to_owned(), signature, returns, body: Box::new(body) }.into()
}

/// The length of an `INTERVAL`.
pub fn micros(value: &ScalarValue) -> Result<i64> {
    const DAY: i64 = 86_400_000_000;
    match value {
        ScalarValue::IntervalMonthDayNano(Some(own)) if own.months == 0 && own.days.unsigned_abs() <= 36_500 => {
            Ok(i64::from(own.days) * DAY + own.nanoseconds / 1000)
        }
        _ => plan_err!("a length of time is written as `INTERVAL '5 minutes'`, in days at most, and `{value}` is not"),
    }
}

pub fn floor(time: i64, step: i64, origin: i64) -> i64 {
    time.saturating_sub(time.saturating_sub(origin).rem_euclid(step))
}

fn tumble(arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let times = cast(&arguments[0], &ColumnType::Datetime.arrow())?;
    match if rows == 0 { 1 } else { micros(&ScalarValue::try_from_array(&arguments[1], 0)?)? } {
        ..=0 => exec_err!("a window is longer than no time"),
        size => {
            Ok(Arc::new(instants(times.as_primitive::<TimestampMicrosecondType>().unary(|time| floor(time, size, 0)))))
        }
    }
}

/// What lies at a path of keys and positions, joined by dots.
fn descend<'a>(text: &'a str, path: &str) -> Option<&'a str> {
    let steps = path.trim_start_matches('$').split(['.', '[', ']']).filter(|step| !step.is_empty());
    let step = |text: &'a str, step: &str| match text.trim_start().starts_with('[') {
        true => Some(serde_json::from_str::<Vec<&RawValue>>(text).ok()?.get(step.parse::<usize>().ok()?)?.get()),
        false => {
            Some(serde_json::from_str::<std::collections::HashMap<String, &RawValue>>(text).ok()?.get(step)?.get())
        }
    };
    steps.into_iter().try_fold(text, step).filter(|json| *json != "null")
}

/// For each row, the JSON at its path.
fn found<T>(arguments: &[ArrayRef], with: impl FnOnce(&mut dyn Iterator<Item = Option<&str>>) -> T) -> Result<T> {
    let texts = arguments.iter().map(|own| cast(own, &DataType::Utf8)).collect::<Result<Vec<_>>>()?;
    let path = |row| texts.get(1).map_or("", |paths| paths.as_string::<i32>().value(row));
    Ok(with(&mut texts[0].as_string::<i32>().iter().enumerate().map(|(row, text)| descend(text?, path(row)))))
}

fn json_text(arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
    found(arguments, |all| Arc::new(all.map(|own| own.map(json::as_text)).collect::<StringArray>()) as ArrayRef)
}

fn json_items(arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
    found(arguments, |all| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        for items in all.map(|own| serde_json::from_str::<Vec<Option<&RawValue>>>(own?).ok()) {
            lists.append_option(
                items.map(|items| items.into_iter().map(|item| item.map(|own| json::as_text(own.get())))),
            );
        }
        Arc::new(lists.finish()) as ArrayRef
    })
}

pub fn built_in() -> Vec<ScalarUDF> {
    let (any, time) = (|count| Signature::any(count, Volatility::Immutable), ColumnType::Datetime.arrow());
    let with_path = || Signature::one_of([1, 2].map(|count| any(count).type_signature).into(), Volatility::Immutable);
    let grouping = |name: &'static str| {
        let returns = if name == "absent" { DataType::Boolean } else { time.clone() };
        let refuse = move |_: &[ArrayRef], _| exec_err!("`{name}` is only for the GROUP BY of a flow");
        function((name, Signature::variadic_any(Volatility::Immutable), returns), refuse)
    };
    let others = [
        function(("tumble", any(2), time.clone()), tumble),
        function(("json_text", with_path(), DataType::Utf8), json_text),
        function(("json_items", with_path(), DataType::new_list(DataType::Utf8, true)), json_items),
    ];
    GROUPINGS.map(grouping).into_iter().chain(others).collect()
}

fn to_lua(value: Value<'_>) -> Lua {
    match value {
        Value::Null => Lua::Nil,
        Value::Long(number) => Lua::Integer(number),
        Value::Double(number) => Lua::Number(number),
        Value::Boolean(flag) => Lua::Boolean(flag),
        Value::Binary(bytes) => Lua::Text(bytes.into()),
        other => {
            let mut text = Vec::new();
            write_value(&mut text, other);
            Lua::Text(text)
        }
    }
}

/// It is volatile, so that planning never runs the script.
pub fn lua(name: &str, script: Script, returns: ColumnType) -> ScalarUDF {
    let result = Column::new(format!("{name}()"), returns);
    let any = Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Volatile);
    function((name, any, sql_type(returns)), move |arguments, len| {
        let rows = as_rows(arguments, len)?;
        let views: Vec<_> = rows.columns().collect();
        let list =
            |row| Lua::Table((1..).zip(&views).map(|(at, view)| (Lua::Integer(at), to_lua(view.get(row)))).collect());
        let results = script.call((0..len).map(list).collect()).map_err(|why| DataFusionError::External(why.into()))?;
        let (mut builder, mut out) = (RowsBuilder::new(loose(vec![result.clone()])?, len), Row::default());
        let mut reader = Reader::default();
        for value in results {
            out.clear();
            match value {
                Err(why) => return exec_err!("`{}` failed: {why}", result.name),
                Ok(Lua::Table(_)) => return exec_err!("`{}` gave a table, and no {}", result.name, returns.name()),
                Ok(Lua::Text(bytes)) if returns == ColumnType::Binary => out.push(Value::Binary(&bytes)),
                Ok(Lua::Text(bytes)) => reader.push(Some(&lossy(&bytes)), &result, 0, &mut out)?,
                Ok(value) => reader.push(value.to_text().as_deref(), &result, 0, &mut out)?,
            }
            builder.push_row(&out, 0, "", Op::Insert, 0);
        }
        cast(&builder.finish().arrays().columns[0], &sql_type(returns))
    })
}

/// Not for statements: what a join pairs its rows by.
pub fn key_hash() -> ScalarUDF {
    let hash = |keys: &[ArrayRef], len| Ok(Arc::new(Int64Array::from(hashes(keys, len, true)?)) as ArrayRef);
    function(("key_hash", Signature::variadic_any(Volatility::Immutable), DataType::Int64), hash)
}
