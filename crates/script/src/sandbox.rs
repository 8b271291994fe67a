//! A Lua state that can reach nothing outside itself.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mlua::chunk::ChunkMode;
use mlua::{Function, HookTriggers, Lua, LuaOptions, LuaSerdeExt, StdLib, VmState};
use rustix::time::{ClockId, clock_gettime};

use crate::{Source, Value};

const HOOK_INSTRUCTIONS: u32 = 10_000;

/// Closes the ways around the hook: catching its error, and finalizers, in which hooks do not run.
const GUARDS: &str = r#"
local check, protected, set_metatable, raw_get, raise = ..., pcall, setmetatable, rawget, error
local function pass(...) check() return ... end
function pcall(...) return pass(protected(...)) end
function setmetatable(value, meta)
  if meta ~= nil and raw_get(meta, "__gc") ~= nil then raise("`__gc` is not available", 2) end
  return set_metatable(value, meta)
end
xpcall, dofile, loadfile, load, warn, string.dump = nil
"#;

/// The processor time that this thread has used. Unlike the clock's, it does not run on while the machine is busy.
fn spent() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn describe(error: &mlua::Error) -> String {
    match error {
        mlua::Error::MemoryError(_) => "the script needs more than its `max_memory`".to_owned(),
        mlua::Error::CallbackError { cause, .. } => describe(cause),
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
            message.lines().next().unwrap_or_default().chars().take(500).collect()
        }
        other => other.to_string(),
    }
}

fn load(lua: &Lua, source: &Source) -> mlua::Result<Function> {
    lua.load(&source.code).set_name(format!("={}", source.name)).set_mode(ChunkMode::Text).into_function()
}

pub fn compile(source: &Source) -> Result<(), String> {
    let lua = Lua::new_with(StdLib::NONE, LuaOptions::default());
    lua.and_then(|lua| load(&lua, source).map(drop)).map_err(|error| describe(&error))
}

pub struct Sandbox {
    lua: Lua,
    function: Function,
    /// When the current call's time is up. The hook sets it, so that a short call never reads the clock.
    deadline: Rc<Cell<Option<Duration>>>,
}

impl Sandbox {
    /// Runs the script's top level.
    pub fn new(source: &Source) -> Result<Self, String> {
        Self::build(source).map_err(|error| format!("cannot start {}: {}", source.name, describe(&error)))
    }

    fn build(source: &Source) -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8, LuaOptions::default())?;
        let (deadline, timeout) = (Rc::new(Cell::new(None)), source.timeout);
        let watched = deadline.clone();
        let check = move || match watched.get() {
            Some(deadline) if spent() > deadline => {
                Err(mlua::Error::runtime(format!("the script ran longer than its `timeout`, which is {timeout:?}")))
            }
            _ => Ok(()),
        };
        let (in_hook, started) = (check.clone(), deadline.clone());
        lua.load(GUARDS).call::<()>(lua.create_function(move |_, ()| check())?)?;
        add_functions(&lua, source)?;
        lua.set_memory_limit(source.memory)?;
        lua.set_global_hook(HookTriggers::new().every_nth_instruction(HOOK_INSTRUCTIONS), move |_, _| {
            started.set(started.get().or_else(|| Some(spent().saturating_add(timeout))));
            in_hook().map(|()| VmState::Continue)
        })?;
        load(&lua, source)?.call::<()>(())?;
        let missing = |_| mlua::Error::runtime(format!("it must define a function `{}`", source.function));
        let function = lua.globals().raw_get(source.function).map_err(missing)?;
        Ok(Self { lua, function, deadline })
    }

    pub fn call(&self, argument: &Value) -> Result<Value, String> {
        self.deadline.set(None);
        let result = argument.to_lua(&self.lua).and_then(|argument| self.function.call(argument));
        result.and_then(|value| Value::from_lua(&value)).map_err(|error| {
            if matches!(error, mlua::Error::MemoryError(_)) {
                self.lua.gc_collect().ok();
            }
            describe(&error)
        })
    }
}

fn add_functions(lua: &Lua, source: &Source) -> mlua::Result<()> {
    let decode = lua.create_function(|lua, text: mlua::BorrowedBytes| {
        match serde_json::from_slice::<serde_json::Value>(&text) {
            Ok(json) => Ok((lua.to_value(&json)?, None)),
            Err(error) => Ok((mlua::Nil, Some(error.to_string()))),
        }
    })?;
    let encode = lua.create_function(|_, value: mlua::Value| {
        // Only to refuse what is too deep or too large.
        Value::bounded(&value, 128, &mut (64 << 20))?;
        serde_json::to_string(&value.to_serializable().sort_keys(true)).map_err(mlua::Error::runtime)
    })?;
    let json = lua.create_table_from([("decode", decode), ("encode", encode)])?;
    json.set("null", lua.null())?;
    let name = source.name.clone();
    let print = lua.create_function(move |_, values: mlua::MultiValue| {
        let texts = values.iter().take(64).map(|value| Ok(value.to_string()?.chars().take(4096).collect::<String>()));
        tracing::info!(script = name, "{:?}", texts.collect::<mlua::Result<Vec<_>>>()?.join(" "));
        Ok(())
    })?;
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let globals = lua.globals();
    globals.set("json", json)?;
    globals.set("print", print)?;
    globals.set("now", lua.create_function(move |_, ()| Ok(now()))?)?;
    globals.set("config", lua.create_table_from(source.config.iter().cloned())?)
}
