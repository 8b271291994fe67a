use super::*;

fn script(body: &str) -> Script {
    let code = format!("function f(x) if x == 'fine' then return 'fine' end {body} end");
    Script::new(ScriptOptions { code: Some(code), max_memory: Some(Size(8 << 20)), ..Default::default() }, "f").unwrap()
}

/// The result for a first argument. The script must still work for the next.
fn outcome(body: &str) -> Result<Value, String> {
    let mut results = script(body).call(vec!["x".into(), "fine".into()]).unwrap();
    assert_eq!(results.pop(), Some(Ok("fine".into())), "{body}");
    results.pop().unwrap()
}

#[test]
fn nothing_outside_the_script_can_be_reached() {
    let names = "io or os or require or package or debug or coroutine or load or loadfile or dofile or string.dump";
    assert_eq!(outcome(&format!("return {names}")), Ok(Value::Nil));
}

#[test]
fn every_way_to_run_too_long_or_too_large_fails_that_call_alone() {
    for (body, cause) in [
        ("while true do end", "`timeout`"),
        ("while true do pcall(function() while true do end end) end", "`timeout`"),
        ("local s = x while true do s = s .. s end", "`max_memory`"),
        ("setmetatable({}, {__gc = function() while true do end end})", "`__gc`"),
        ("local t = {} t.t = t return t", "nested too deeply"),
        ("local t = {} t.t = t return json.encode(t)", "nested too deeply"),
        ("local t, s = {}, x:rep(1 << 20) for i = 1, 100 do t[i] = s end return t", "larger than"),
        ("return 1 + f(x)", "memory"),
        ("return x:rep(300):find('.-.-.-.-.-y')", "library function"),
        ("error('mine')", "code:1: mine"),
    ] {
        let error = outcome(body).unwrap_err();
        assert!(error.contains(cause) || (cause == "memory" && error.contains("script")), "{body}: {error}");
    }
}

#[test]
fn json_keeps_large_integers_nulls_and_empty_lists() {
    let json = r#"{"a":9007199254740993,"b":null,"c":[]}"#;
    assert_eq!(outcome(&format!("return json.encode(json.decode('{json}'))")), Ok(json.into()));
    assert_eq!(outcome("return json.decode('{')"), Ok(Value::Nil));
}

#[test]
fn a_script_that_cannot_work_says_why() {
    let new = |code: &str| Script::new(ScriptOptions { code: Some(code.to_owned()), ..Default::default() }, "f");
    assert!(new("\nfunction f(").err().unwrap().message.contains("code:2:"));
    assert!(new("").unwrap().call(Vec::new()).unwrap_err().contains("must define a function `f`"));
}
