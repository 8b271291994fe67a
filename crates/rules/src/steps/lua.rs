//! `lua`: a script as a step.

use millrace_model::options::{Invalid, List, Pairs, Size, Span};
use millrace_script::{Script, ScriptOptions, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compiled, Operator, names, short_form};
use crate::row::{Cell, Context, Row, Stop};
use crate::shape::{Shape, Slot, check_names};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LuaStep {
    /// A script in `plugins.d` beside the configuration, by its name without `.lua`; or a path with a `/`.
    script: Option<String>,
    /// The script itself, in the place of `script`.
    code: Option<String>,
    /// The columns that it adds. It may change those that the row has without naming them here.
    columns: List<String>,
    /// What the script finds in its table `config`.
    config: Pairs,
    /// How much processor time one row may take. Default: `100ms`.
    timeout: Option<Span>,
    /// How much memory the script may hold on each thread. Default: `64MiB`.
    max_memory: Option<Size>,
}

short_form!(LuaStep, script: String);

struct Lua {
    script: Script,
    added: Vec<String>,
}

impl LuaStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let Self { script, code, columns, config, timeout, max_memory } = self;
        let script = Script::new(ScriptOptions { script, code, config, timeout, max_memory }, "transform")?;
        let added = names(&columns);
        let slots: Vec<Slot> = added.iter().map(|name| Slot::text(name)).collect();
        check_names(&slots).map_err(|invalid: Invalid| invalid.within("columns"))?;
        for slot in slots {
            if shape.slots.iter().all(|known| known.name != slot.name) {
                shape.slots.push(slot);
            }
        }
        Ok(Box::new(Lua { script, added }))
    }
}

impl Operator for Lua {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let key = |cell: &Cell<'_>, at: usize| {
            if cell.name.is_empty() { Value::Integer(at as i64) } else { cell.name.into() }
        };
        let columns = row
            .iter()
            .enumerate()
            .filter(|(_, cell)| !cell.is_null())
            .map(|(at, cell)| (key(cell, at), cell.text.into()));
        let headers = cx.event.headers().map(|(name, value)| (Value::from(&*format!("@{name}")), value.into()));
        let results = self.script.call(vec![Value::Table(columns.chain(headers).collect())]).map_err(Stop::Error)?;
        let result = match results.into_iter().next().transpose().map_err(Stop::Error)?.unwrap_or_default() {
            Value::Nil => return Err(Stop::Miss("the script returned nothing")),
            Value::Boolean(false) => return Err(Stop::Dropped),
            Value::Table(pairs) => pairs,
            _ => return Err(Stop::Error("`transform` must return the row, `false` or nothing".to_owned())),
        };
        for name in &self.added {
            if row.iter().all(|cell| cell.name != name) {
                row.push(Cell::NULL.named(name));
            }
        }
        let keys: Vec<Value> = row.iter().enumerate().map(|(at, cell)| key(cell, at)).collect();
        let mut strays = result.iter().filter(|(key, _)| !keys.contains(key)).filter_map(|(key, _)| key.to_text());
        if let Some(stray) = strays.find(|name| !name.starts_with('@')) {
            return Err(Stop::Error(format!("the script sets `{stray}`, which is not among the step's `columns`")));
        }
        for (cell, key) in row.iter_mut().zip(keys) {
            let value = result.iter().find(|(known, _)| *known == key).map_or(&Value::Nil, |(_, value)| value);
            match value.to_text() {
                Some(text) => cell.set(cx.build(|out| out.extend_from_slice(text.as_bytes()))?),
                None if *value == Value::Nil => *cell = cell.holding(Cell::NULL),
                None => {
                    return Err(Stop::Error(format!("the script sets `{}` to a table; use `json.encode`", cell.name)));
                }
            }
        }
        Ok(())
    }
}
