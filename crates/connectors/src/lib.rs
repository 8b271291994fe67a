//! Light sinks and interceptors, a module each.

mod file;
mod output;
mod select;
mod stdout;

use millrace_runtime::Registry;

pub fn register(registry: Registry) -> Registry {
    registry.sink::<file::File>().sink::<stdout::Stdout>().interceptor::<select::Drop>().interceptor::<select::Filter>()
}
