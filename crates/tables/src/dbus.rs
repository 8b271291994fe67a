//! The rule groups that DBus exports, as a table's options.

use millrace_pipeline::{Node, Place};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    group_name: String,
    #[serde(default)]
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    rule_type_name: String,
    /// Its argument lines, as JSON text.
    #[serde(default)]
    rule_grammar: Value,
}

/// One line of an operator's arguments.
#[derive(Clone, Copy)]
struct Line<'a>(&'a Value);

impl Line<'_> {
    fn get(self, key: &str) -> Option<String> {
        match &self.0[key] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        }
    }

    fn text(self) -> String {
        self.get("ruleParamter").unwrap_or_default()
    }

    fn is(self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    fn scope(self) -> String {
        self.get("ruleScope").unwrap_or_default().replace(' ', "")
    }

    fn position(self) -> Result<usize, String> {
        self.scope().parse().map_err(|_| format!("`{}` is not a column's position", self.scope()))
    }

    /// DBus leaves the end of a range out, and Millrace includes it.
    fn columns(self) -> Result<Vec<String>, String> {
        let scope = self.scope();
        let number =
            |text: &str| text.parse::<i32>().map(i64::from).map_err(|_| format!("`{scope}` selects no columns"));
        match scope.split_once(':') {
            _ if scope == "*" => Ok(vec![scope.clone()]),
            None => scope.split(',').map(|part| Ok(number(part)?.to_string())).collect(),
            Some((start, "")) => Ok(vec![format!("{}:", number(start)?)]),
            Some((start, end)) => match (number(start)?, number(end)?) {
                (start, end) if end == 0 || (start >= end && (start < 0) == (end < 0)) => {
                    Err(format!("`{scope}` selects no columns"))
                }
                (start, end) => Ok(vec![format!("{start}:{}", end - 1)]),
            },
        }
    }

    fn condition(self, (key, value): (&str, Value)) -> Value {
        let test = if self.is("ruleType", "regex") { "regex" } else { "contains" };
        json!({ key: value, test: self.text(), "not": self.is("ruleOperate", "!=").then_some(true) })
    }

    /// The step for this line alone; null if it would do nothing.
    fn step(self, operator: &str) -> Result<Value, String> {
        let (column, text, operate) = (self.columns()?, self.text(), self.get("ruleOperate"));
        let given = || Some(text.clone()).filter(|text| !text.is_empty());
        let bound = |which: &str, index: &str, marker: &str| match self.get(which) {
            Some(text) if self.is(&format!("{which}Type"), "string") => {
                (marker.to_owned(), json!(Some(text).filter(|text| !text.is_empty())))
            }
            text => (index.to_owned(), json!(text.map(|text| text.trim().parse::<i32>().unwrap_or(0)))),
        };
        Ok(match operator {
            "split" if self.is("ruleType", "string") => json!({ "split": { "column": column, "separator": given() } }),
            "split" => json!({ "split": { "column": column, "regex": given() } }),
            "trim" if self.get("ruleParamter").as_deref() == Some("") => Value::Null,
            "trim" => {
                json!({ "trim": { "column": column, "chars": given(), "side": operate.filter(|side| !side.is_empty()) } })
            }
            "replace" | "prefixOrAppend" if text.is_empty() => Value::Null,
            "replace" => {
                let search = if self.is("ruleType", "regex") { "regex" } else { "text" };
                json!({ "replace": { "column": column, search: text, "with": operate.filter(|with| !with.is_empty()) } })
            }
            "subString" => {
                let ((from, start), (to, end)) =
                    (bound("subStart", "start", "from"), bound("subEnd", "end", "through"));
                json!({ "sub_string": { "column": column, from: start, to: end } })
            }
            "concat" => json!({ "concat": { "column": column, "separator": given() } }),
            "prefixOrAppend" => {
                let side = if self.is("ruleOperate", "before") { "prefix" } else { "append" };
                json!({ "prefix_or_append": { "column": column, side: text } })
            }
            "regexExtract" => json!({ "regex_extract": { "column": column, "regex": text } }),
            "jsonPath" => {
                let path = standard_path(&text);
                json!({ "json_path": { "column": column, "path": path } })
            }
            _ => {
                let path = Some(text.trim_start_matches('$').trim_start_matches('.')).filter(|path| !path.is_empty());
                json!({ "flatten_json_array": { "column": column, "path": path } })
            }
        })
    }
}

/// Jayway's JSONPath needs no `$`, and takes any name after a dot.
fn standard_path(path: &str) -> String {
    let path = if path.starts_with('$') { path.to_owned() } else { format!("$.{path}") };
    let part = |part: &str| {
        let (name, rest) = part.split_at(part.find('[').unwrap_or(part.len()));
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_*".contains(c))
            && !name.starts_with(|c: char| c.is_ascii_digit());
        if is_plain { format!(".{part}") } else { format!("[{}]{rest}", json!(name)) }
    };
    match path.contains(['?', '(', '\'', '"']) || path.contains("..") {
        true => path,
        false => path.split('.').take(1).map(String::from).chain(path.split('.').skip(1).map(part)).collect(),
    }
}

fn by_position<'a>(lines: &[Line<'a>]) -> Result<Vec<(usize, Line<'a>)>, String> {
    let mut placed = lines.iter().map(|line| Ok((line.position()?, *line))).collect::<Result<Vec<_>, String>>()?;
    placed.sort_by_key(|(position, _)| *position);
    Ok(placed)
}

fn steps(operator: &str, lines: &[Line<'_>], mut warn: impl FnMut(&str)) -> Result<Vec<Value>, String> {
    let texts = |lines: &mut dyn Iterator<Item = Line<'_>>| lines.map(Line::text).collect::<Vec<_>>();
    let step = match (operator, lines) {
        ("excludeField", _) => json!({ "exclude_field": {} }),
        ("flattenUms", _) => json!({ "flatten_ums": { "namespace": texts(&mut lines.iter().copied()) } }),
        (_, []) => return Err("it has no arguments".to_owned()),
        ("toIndex", _) => json!({ "to_index": texts(&mut by_position(lines)?.into_iter().map(|(_, line)| line)) }),
        ("keyFilter", _) => {
            json!({ "key_filter": lines.iter().map(|line| line.condition(("key", json!(line.get("filterKey"))))).collect::<Vec<_>>() })
        }
        ("filter", [.., last]) => {
            let columns = last.columns()?;
            let column = columns.last().map_or("", |column| column.rsplit(':').next().unwrap_or(column));
            if lines.len() > 1 || columns != [column] || column == "*" {
                warn("in DBus only its last test has effect, and so only that is kept");
            }
            json!({ "filter": last.condition(("column", json!(if ["", "*"].contains(&column) { "-1" } else { column }))) })
        }
        ("select", _) => {
            json!({ "select": lines.iter().map(|line| line.columns()).collect::<Result<Vec<_>, _>>()?.concat() })
        }
        ("saveAs", _) => {
            let placed = by_position(lines)?;
            if placed.iter().any(|(position, _)| *position >= lines.len()) {
                warn("DBus leaves out a column whose position is not below the number of columns; here it is saved");
            }
            let kind =
                |line: Line<'_>| line.get("type").map(|kind| kind.to_lowercase()).filter(|kind| kind != "string");
            let column = |(position, line): (usize, Line<'_>)| json!({ "column": position, "name": line.get("name"), "type": kind(line) });
            json!({ "save_as": placed.into_iter().map(column).collect::<Vec<_>>() })
        }
        // Every line counts the columns as they were before the first.
        ("split" | "regexExtract", _) => {
            let mut lines = lines.to_vec();
            lines.sort_by_key(|line| {
                line.scope().parse::<i32>().map(|at| (at < 0, std::cmp::Reverse(at.unsigned_abs()))).ok()
            });
            return lines.iter().map(|line| line.step(operator)).collect();
        }
        ("trim" | "replace" | "subString" | "concat" | "prefixOrAppend" | "jsonPath" | "flattenJsonArray", _) => {
            return lines.iter().map(|line| line.step(operator)).collect();
        }
        _ => return Err("DBus has no such operator".to_owned()),
    };
    Ok(vec![step])
}

/// Nulls are left out, and a list of one column is that column.
fn node(key: &str, value: &Value) -> Option<Node> {
    let place = Place::default();
    Some(match value {
        Value::Null => return None,
        Value::String(text) => Node::scalar(text, place),
        Value::Array(items) if items.len() == 1 && key == "column" => node("", &items[0])?,
        Value::Array(items) => Node::list(items.iter().filter_map(|item| node("", item)).collect(), place),
        Value::Object(keys) => keys.iter().fold(Node::map(place), |map, (key, value)| map.with(key, node(key, value))),
        other => Node::scalar(other.to_string(), place),
    })
}

/// A configuration with one table of this name, which reads the topic `raw`; and what a person should know.
pub fn import(export: &str, table: &str) -> Result<(Node, Vec<String>), String> {
    let exported: Vec<Group> =
        serde_json::from_str(export).map_err(|error| format!("these are not DBus's rule groups: {error}"))?;
    let (mut groups, mut warnings) = (Vec::new(), Vec::new());
    for Group { group_name: name, rules } in &exported {
        let mut all = Vec::new();
        for (Rule { rule_type_name: operator, rule_grammar }, number) in rules.iter().zip(1..) {
            let about = |why: &str| format!("group `{name}`, rule {number} (`{operator}`): {why}");
            let grammar = match rule_grammar {
                Value::String(text) if !text.is_empty() => serde_json::from_str(text)
                    .map_err(|error| about(&format!("its arguments are not JSON: {error}")))?,
                other => other.clone(),
            };
            let lines: Vec<Line<'_>> = grammar.as_array().into_iter().flatten().map(Line).collect();
            all.extend(steps(operator, &lines, |why| warnings.push(about(why))).map_err(|why| about(&why))?);
        }
        if rules.last().is_none_or(|rule| rule.rule_type_name != "saveAs") {
            warnings
                .push(format!("group `{name}` does not end in `saveAs`, so DBus gives it no columns; add a `save_as`"));
        }
        groups.push(json!({ "name": name, "steps": all }));
    }
    if groups.len() > 1 {
        warnings.push(
            "the first group that matches a line takes it; DBus with `multiTable=true` makes a row for each".to_owned(),
        );
    }
    let config = json!({ "topics": { "raw": {} }, "tables": { table: { "from": "raw", "groups": groups } } });
    Ok((node("", &config).unwrap_or(Node::map(Place::default())), warnings))
}
