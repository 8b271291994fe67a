use super::*;

fn parse(text: impl AsRef<[u8]>) -> Properties {
    let mut properties = Properties::default();
    properties.add("f", text.as_ref());
    properties
}

fn environment() -> Environment {
    let variables = [("PORT", "4141"), ("NAME", "PORT"), ("HOME", "/h")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into();
    Environment {
        variables,
        properties: [("p".to_owned(), "sys".to_owned())].into(),
        cwd: "/c".into(),
        ..Environment::default()
    }
}

/// The YAML and the messages for an agent with a channel `c`, a source `r`, a sink `k`, and these lines.
fn translated(lines: &str) -> (String, String) {
    let start = "a.channels=c d\na.channels.c.type=memory\na.channels.d.type=memory\na.sources=r\na.sources.r.type=seq\n\
        a.sources.r.channels=c d\na.sinks=k\na.sinks.k.type=null\na.sinks.k.channel=c\n";
    let (mut properties, mut problems) = (parse(start), Problems::default());
    properties.add("g", lines.as_bytes());
    let agent = Agent::translate(&properties, "a", &environment(), &mut problems);
    (agent.tree.to_yaml(), problems.render_files(properties.files()))
}

#[test]
fn the_lexical_rules_are_javas() {
    let text = "\u{feff}! c \\\r a = 1\rb:2\r\nc 3\nd\\ e\\=f = = x\\\n   y\\\\\ng=\\d\\\\d\\t\\ud83d\\ude00 \nh=\"q\" # no\ni\na=last";
    let pairs: Vec<_> = parse(text).pairs().map(|(key, value)| format!("{key}|{value}")).collect();
    assert_eq!(pairs, ["a|last", "b|2", "c|3", "d e=f|= xy\\", "g|d\\d\t😀", "h|\"q\" # no", "i|"]);
    assert_eq!(parse(b"# \xff\xfe\nk=\xe4\xb8\xad").pairs().next(), Some(("k", "中")));
    assert_eq!(parse("k=\\u12").problems.len(), 1);
}

#[test]
fn what_is_escaped_as_java_would_comes_back() {
    let mut rng = fastrand::Rng::with_seed(16);
    let chars: Vec<char> = "ab =:#!\\\t\n\ré中😀".chars().collect();
    for _ in 0..2000 {
        let mut text =
            || format!("x{}x", (0..rng.usize(..8)).map(|_| chars[rng.usize(..chars.len())]).collect::<String>());
        let (key, value) = (text(), text());
        let mut escape = |text: &str| -> String {
            let one = |c: char| match c {
                _ if c < ' ' || rng.u8(..4) == 0 => {
                    c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
                }
                _ if c.is_alphanumeric() => format!("{c}{}", ["", "\\\n \t", "\\\r\n"][rng.usize(..3)]),
                _ => format!("\\{c}"),
            };
            text.chars().map(one).collect()
        };
        let line = format!("{}={}", escape(&key), escape(&value));
        assert_eq!(parse(&line).pairs().collect::<Vec<_>>(), [(&*key, &*value)], "{line}");
    }
}

#[test]
fn references_are_filled_in_and_unknown_ones_stay() {
    let value =
        "${env:${env:NAME}} ${sys:p} ${other} ${env:NO:-${sys:p}} $${env:PORT} ${SHELL_VAR} ${E['PORT']} ${loop} ${";
    let properties = parse("other=${sys:p}!\nloop=${loop}");
    let filters = [("E".to_owned(), substitute::Filter::Environment)].into();
    let filled = substitute::Lookups { environment: &environment(), properties: &properties.all, filters }.fill(value);
    assert_eq!(filled.text, "4141 sys sys! sys ${env:PORT} ${SHELL_VAR} 4141 ${loop} ${");
    let (yaml, _) = translated("a.sources.r.type=netcat\na.sources.r.bind=h\na.sources.r.port=${env:PORT}");
    assert!(yaml.contains("listen: 'h:${env:PORT}'"), "{yaml}");
}

#[test]
fn slips_that_tutorials_spread_do_what_was_meant_with_a_warning() {
    let group = "a.sinks=k j\na.sinks.j.type=null\na.sinks.j.channel=c\na.sinkgroups=g\na.sinkgroups.g.sinks=k j\n\
        a.sinkgroups.g.processor.type=load_balance\na.sinkgroups.g.processor.backoff=true\n";
    for (lines, meant, warning) in [
        ("a.channels.c.capacity = 7   ## 容量", "capacity: 7\n", "g:1:25: a properties file has no trailing comments"),
        ("a.channels.c.capacity = 7 # seven", "capacity: 7\n", "no trailing comments"),
        (
            "a.sinks.k.type=file_roll\na.sinks.k.directory=out",
            "dir: /c/out\n",
            "`directory` is taken for `sink.directory`",
        ),
        (
            "a.sources.r.selector.type=multiplexing\na.sources.r.selector.mapping.default=d",
            "to: [d]",
            "taken for `default`",
        ),
        (
            &format!("{group}a.sinkgroups.g.processor.selector.maxTimeout=5"),
            "max_backoff: 5ms",
            "`selector.maxTimeOut`",
        ),
        ("a.sources.r.interceptors=i\na.sources.r.interceptors.i.type=UUID", "- uuid: {}", "no short name"),
        (
            "a.sources.r.interceptors=i2\na.sources.r.interceptors.i2 = timestamp",
            "- timestamp: {}",
            "taken for `i2.type`",
        ),
        ("a.channels.c.capasity=7", "capacity: 100\n", "did you mean `capacity`?"),
    ] {
        let (yaml, messages) = translated(lines);
        assert!(yaml.contains(meant) && messages.contains(warning), "{lines}\n{yaml}\n{messages}");
        assert_eq!((messages.matches("warning:").count(), messages.contains("error:")), (1, false), "{messages}");
    }
    assert_eq!(translated("").1, "");
}

#[test]
fn no_message_shows_a_secret() {
    let (_, messages) =
        translated("a.sinks.k.keystore-password=hunter2\na.sinks.k.url=http://me:hunter2@h/?key=hunter2");
    assert_eq!((messages.matches("unknown key").count(), messages.contains("hunter2")), (2, false), "{messages}");
}

#[test]
fn any_damage_to_a_file_gives_a_tree_and_messages() {
    let file = "a.sources.r.type=TAILDIR\na.sources.r.filegroups=g\na.sources.r.filegroups.g=/é/${env:PORT}.*\n\
        a.sources.r.interceptors=i\na.sources.r.interceptors.i.type=remove_header\na.sources.r.interceptors.i.fromList=a, b\n\
        a.channels.c.type=jdbc\na.channels.c.driver.url=jdbc:postgresql:db\na.sinks.k.type=file_roll\na.sinks.k.sink.directory=%Y";
    let (mut rng, chars) = (fastrand::Rng::with_seed(17), file.chars().collect::<Vec<_>>());
    for _ in 0..1500 {
        let mut damaged = chars.clone();
        for _ in 0..4 {
            let at = rng.usize(..damaged.len());
            damaged[at] = rng.choice("\\\n\r =.#${}é\u{a0}-0".chars().collect::<Vec<_>>()).unwrap();
        }
        let (yaml, messages) = translated(&damaged.into_iter().collect::<String>());
        assert!(
            yaml.contains("sinks:") || messages.contains("error:") || messages.contains("not listed"),
            "{yaml}\n{messages}"
        );
    }
}
