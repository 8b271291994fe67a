use millrace_runtime::Labels;

use super::*;

fn lines(options: serde_json::Value) -> Lines {
    Lines::new(serde_json::from_value(options).unwrap()).unwrap()
}

/// The events and the overlong lines, with the input offered in random pieces and the carry stored in between.
fn decode(lines: &Lines, raw: &[u8], seed: u64) -> (Vec<String>, Vec<Vec<u8>>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut carry, mut out, mut stamper) = (Carry::default(), Gathered::default(), Labels::default().stamper(0));
    let (mut from, mut to) = (0, 0);
    while to < raw.len() {
        to = raw.len().min(to + rng.usize(1..=2 << (seed % 12)));
        let mut decoder = Decoder { lines, carry: &mut carry, stamper: &mut stamper, out: &mut out };
        from += decoder.feed(&raw[from..to], to == raw.len());
        carry = postcard::from_bytes(&postcard::to_stdvec(&carry).unwrap()).unwrap();
    }
    Decoder { lines, carry: &mut carry, stamper: &mut stamper, out: &mut out }.flush(true);
    let mut overlong: Vec<Vec<u8>> = Vec::new();
    for (piece, first) in out.overlong {
        overlong.extend(first.then(Vec::new));
        overlong.last_mut().unwrap().extend(piece);
    }
    (
        out.events
            .finish(Arc::default())
            .iter()
            .map(|event| String::from_utf8_lossy(event.body).into_owned())
            .collect(),
        overlong,
    )
}

fn assert_events(options: serde_json::Value, raw: &[u8], expected: &[&str]) {
    for seed in 0..36 {
        assert_eq!(decode(&lines(options.clone()), raw, seed).0, expected, "seed {seed}");
    }
}

#[test]
fn marks_line_ends_and_nuls_do_not_reach_an_event() {
    let text = "\u{feff}上一行\r\n\n\0\0\0a\0b\rc\n\u{0a0a}last";
    let expected = ["上一行", "", "a\0b\rc", "\u{0a0a}last"];
    let le: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let be: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for raw in [text.as_bytes(), &le, &be] {
        assert_events(serde_json::json!({ "encoding": "gbk" }), raw, &expected);
    }
}

#[test]
fn carriage_returns_alone_end_lines_where_no_line_feed_follows() {
    assert_events(serde_json::json!({}), b"a\rb\r", &["a", "b"]);
}

#[test]
fn an_overlong_line_is_set_aside_whole_and_costs_no_other() {
    let long = "x".repeat(5000);
    let raw = format!("a\n{long}\nb\n{}\n{long}", "y".repeat(1024));
    for seed in 0..36 {
        let (events, overlong) = decode(&lines(serde_json::json!({ "max_line_size": "1KiB" })), raw.as_bytes(), seed);
        assert_eq!(events, ["a", "b", &"y".repeat(1024)]);
        assert_eq!(overlong, [long.as_bytes(); 2]);
    }
}

#[test]
fn the_presets_keep_traces_whole() {
    let java = [
        "10:00 ERROR failed\njava.lang.IllegalStateException: x\n\tat a.B.c(B.java:1)\nCaused by: java.io.IOException\n\t... 3 more",
        "java.lang.OutOfMemoryError\n\tat a.B.c(B.java:1)",
        "10:01 INFO next",
    ];
    let python = [
        "ERROR failed\nTraceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 1\n\nDuring handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  File \"a.py\", line 3\nValueError",
        "Traceback (most recent call last):\n  File \"b.py\", line 1\nOSError: x",
        "INFO next",
    ];
    let go = [
        "starting (v1)",
        "panic: boom\n[signal SIGSEGV]\n\ngoroutine 1 [running]:\nmain.(*T).f(0x1, {0x2, 0x3})\n\t/a.go:5 +0x1\ncreated by main.main in goroutine 1\n\t/a.go:9\nexit status 2",
        "2026/12/25 restarted (again)",
    ];
    for (preset, events) in [("java", java), ("python", python), ("go", go)] {
        assert_events(serde_json::json!({ "multiline": preset }), events.join("\n").as_bytes(), &events);
    }
}

#[test]
fn a_group_is_split_at_its_limit() {
    let options = serde_json::json!({ "multiline": { "start": "^\\d", "max_lines": 2 } });
    assert_events(options, b"a\n1\nb\nc\n2\n", &["a", "1\nb", "c", "2"]);
}

#[test]
fn a_containers_outputs_are_joined_apart() {
    let cri = "2026-01-01T00:00:00Z stdout P a\n2026-01-01T00:00:00Z stderr F e\n2026-01-01T00:00:00Z stdout F  b\n2026-01-01T00:00:00Z stdout F\nodd\n";
    assert_events(serde_json::json!({ "format": "cri" }), cri.as_bytes(), &["e", "a b", "", "odd"]);
    let docker = "{\"log\":\"a\",\"stream\":\"stdout\"}\n{\"log\":\"e\\r\\n\",\"stream\":\"stderr\"}\n{\"log\":\"\\u003cb\\n\",\"stream\":\"stdout\"}\n";
    assert_events(serde_json::json!({ "format": "docker" }), docker.as_bytes(), &["e", "a<b"]);
}

#[test]
fn the_kubelets_paths_name_the_container() {
    for path in ["/var/log/pods/shop_web-1_0a1b/my-app/0.log", "/var/log/containers/web-1_shop_my-app-0a1b2c.log"] {
        let mut shared = Shared::default();
        add_kubernetes_headers(path.as_ref(), &mut shared);
        assert_eq!(shared.headers.iter().map(|(_, value)| value).collect::<Vec<_>>(), ["shop", "web-1", "my-app"]);
    }
}
