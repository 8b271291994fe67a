pub fn register(registry: millrace_runtime::Registry) -> millrace_runtime::Registry {
    registry
}
