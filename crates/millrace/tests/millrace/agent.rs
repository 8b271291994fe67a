//! `agent`, and `check` and `convert` on Flume's files.

use millrace_testkit::peers::{free_port, is_listening};
use serde_json::{Value, json};

use crate::site::{Site, assert_same, json_lines, numbered};
use crate::wire::{answers, exchange, http, post};

/// An agent `a` with a source `r`, a channel `c` and a sink `k`, whose keys have blanks between them.
pub fn file(source: &str, channel: &str, sink: &str) -> String {
    let keys =
        |prefix: &str, keys: &str| keys.split_whitespace().map(|key| format!("a.{prefix}.{key}\n")).collect::<String>();
    let (source, sink) =
        (keys("sources.r", &format!("channels=c {source}")), keys("sinks.k", &format!("channel=c {sink}")));
    format!("\na.sources=r\na.channels=c\na.sinks=k\n{source}{}{sink}", keys("channels.c", channel))
}

const TO_JSON: &str = "type=file_roll sink.directory=out sink.serializer=json";

/// What an agent with these interceptors, each a name and its keys, makes of events that are posted to it.
fn intercepted(site: &Site, steps: &[(&str, &str)], more: &str, events: Value, count: usize) -> Vec<Value> {
    let port = free_port();
    let keys: String = steps
        .iter()
        .flat_map(|(name, keys)| keys.split(' ').map(move |key| format!(" interceptors.{name}.{key}")))
        .collect();
    let names: Vec<_> = steps.iter().map(|(name, _)| *name).collect();
    let source = format!("type=http bind=127.0.0.1 port={port}{keys}");
    site.write(
        "flume",
        format!("{}a.sources.r.interceptors={}\n{more}", file(&source, "type=memory", TO_JSON), names.join(" ")),
    );
    let agent = site.agent("flume");
    assert_eq!(post(port, events.to_string()), 200);
    site.wait_until("all is written", || site.read_all("out").matches('\n').count() >= count);
    agent.stop();
    site.run("status -c flume").expect(0).says(&["The ledger balances"]);
    json_lines(&site.read_all("out"))
}

#[test]
fn each_channel_type_and_a_lua_interceptor_give_the_same_output_after_convert() {
    let lua = "interceptors=i interceptors.i.type=com.example.Tag$Builder interceptors.i.tag=t";
    for (channel, more, prefix) in [
        ("type=memory", "", ""),
        ("type=file checkpointDir=checkpoint dataDirs=data", "", ""),
        ("type=SPILLABLEMEMORY memoryCapacity=10 overflowCapacity=500", "", ""),
        ("type=jdbc maximum.capacity=700", "", ""),
        ("type=memory", lua, "{tag=t} "),
    ] {
        let serializer = if prefix.is_empty() { "text" } else { "header_and_text" };
        let properties = file(
            &format!("type=spooldir spoolDir=spool {more}"),
            channel,
            &format!("type=file_roll sink.directory=out sink.serializer={serializer}"),
        );
        let expected: String = numbered(0..2000).lines().map(|line| format!("{prefix}{line}\n")).collect();
        for is_converted in [false, true] {
            let site = Site::new("");
            site.write("conf/flume", format!("{properties}a.plugins.com.example.Tag$Builder = lua tag\n"));
            site.write(
                "plugins.d/tag.lua",
                "function intercept(event) event.headers.tag = config.tag return event end",
            );
            site.write("spool/a", numbered(0..2000));
            if is_converted {
                site.write("m.yaml", site.run("convert conf/flume -n a").expect(0).stdout);
                site.once();
            } else {
                let agent = site.agent("conf/flume");
                site.wait_until(channel, || site.read_all("out").len() >= expected.len());
                agent.stop();
            }
            assert_same(&site.read_all("out"), &expected);
        }
    }
}

#[test]
fn flumes_interceptors_do_what_they_do_in_flume() {
    let millis = "serializers.b.type=org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer";
    let extractor = format!(
        r"type=regex_extractor regex=^(\\p{{Upper}}+):(\\S+) serializers=a,b serializers.a.name=level serializers.b.name=at {millis} serializers.b.pattern=yyyy-MM-dd"
    );
    let steps = [
        (
            "skip",
            r"type=regex_filter regex=(?ui)(?<=^)debug\\p{InCJKUnifiedIdeographs}\\p{javaLowerCase}$ excludeEvents=true",
        ),
        ("mask", r"type=search_replace searchPattern=(?<start>\\d\\d)\\d{4} replaceString=${start}\\$"),
        ("take", &extractor),
        ("keep", "type=static key=kept value=new"),
        (
            "over",
            "type=org.apache.flume.interceptor.StaticInterceptor$Builder key=replaced value=new preserveExisting=false",
        ),
        ("gone", "type=remove_header withName=a fromList=b,c matching=x.*"),
        ("time", "type=timestamp"),
        ("host", "type=host"),
        ("uuid", "type=org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder prefix=p-"),
    ];
    let headers =
        json!({ "kept": "old", "replaced": "old", "a": "", "c": "", "xy": "", "yx": "stays", "timestamp": "1" });
    let events = json!([{ "headers": headers, "body": "WARN:2026-01-01 pin 123456" }, { "body": "Debug中x\r" }, { "body": "BAD:date" }, { "body": "plain" }]);
    let site = Site::new("");
    let mut found = intercepted(&site, &steps, "", events, 2);
    let ids: Vec<String> = found
        .iter_mut()
        .map(|event| {
            let mut take = |name: &str| {
                event["header"].as_object_mut().unwrap().remove(name).unwrap().as_str().unwrap().to_owned()
            };
            assert!(
                take("timestamp").parse::<i64>().unwrap() > 1 << 40 && take("host").parse::<std::net::IpAddr>().is_ok()
            );
            take("id")
        })
        .collect();
    assert!(ids[0] != ids[1] && ids.iter().all(|id| id.len() == 38 && id.starts_with("p-")));
    let first = json!({ "kept": "old", "replaced": "new", "yx": "stays", "level": "WARN", "at": "1767225600000" });
    let second = json!({ "header": { "kept": "new", "replaced": "new" }, "body": "plain" });
    assert_eq!(found, [json!({ "header": first, "body": "WARN:2026-01-01 pin 12$" }), second]);
    site.run("topic tail _dead -c flume").says(&["BAD:date", "is not a time in the format `yyyy-MM-dd`"]);
}

#[test]
fn one_line_maps_a_java_interceptor_to_json_and_without_it_the_start_is_refused_with_that_advice() {
    let (site, class) = (Site::new(""), "com.example.Etl$Builder");
    site.write(
        "flume",
        file(&format!("type=seq interceptors=i interceptors.i.type={class}"), "type=memory", "type=null"),
    );
    site.run("agent -n a -f flume")
        .expect(2)
        .says(&["flume:8:33", &format!("`a.plugins.{class} = json HEADER=FIELD ...`")]);
    let bodies = [r#"{"ts":1767225600,"a":{"table":"orders"}}"#, "{broken", "7", r#"{"ts":"2026-01-01 00:00:01"}"#];
    let line = format!("a.plugins.{class} = json timestamp=ts table=a.table");
    let found = intercepted(
        &site,
        &[("i", &format!("type={class}"))],
        &line,
        bodies.map(|body| json!({ "body": body })).into(),
        2,
    );
    let headers = [json!({ "timestamp": "1767225600000", "table": "orders" }), json!({ "timestamp": "1767225601000" })];
    assert_eq!(found.iter().map(|event| event["header"].clone()).collect::<Vec<_>>(), headers);
}

#[test]
fn a_lua_script_drops_splits_and_fails_on_single_events() {
    let site = Site::new("");
    let script = "function intercept(e)\n if e.body == 'spin' then while true do end end\n if e.body == 'file' then io.open('x') end\n\
        if e.body == 'two' then return { { body = 'a' }, { body = 'b', headers = { n = 2 } } } end\n if e.body ~= 'drop' then return e end\nend";
    site.write("plugins.d/mine.lua", script);
    let events = ["spin", "two", "drop", "file", "last"].map(|body| json!({ "body": body }));
    let found = intercepted(&site, &[("i", "type=lua script=mine")], "", events.into(), 3);
    assert_eq!(
        json!(found),
        json!([{ "header": {}, "body": "a" }, { "header": { "n": "2" }, "body": "b" }, { "header": {}, "body": "last" }])
    );
    site.run("topic tail _dead -c flume").says(&["longer than its `timeout`", "mine.lua:3:"]);
    site.write("plugins.d/mine.lua", "\nfunction (");
    site.run("check flume").expect(2).says(&["mine.lua:2:"]);
}

#[test]
fn a_lua_step_adds_and_changes_columns() {
    let site = Site::new(
        "tables: { t: { from: x, steps: [{ pattern: '{level} {text}' }, { lua: { script: size, columns: [size] } }, \
         { save_as: [level, { column: size, type: long }] }] } }",
    );
    site.write("plugins.d/size.lua", "function transform(row)\n if row.level == 'debug' then return false end\n row.size, row.level = #row.text, row.level:upper()\n return row\nend");
    assert_eq!(site.pipe("parse -c m.yaml", "warn four\ndebug x\n").stdout, "{\"level\":\"WARN\",\"size\":4}\n");
}

#[test]
fn a_java_source_and_sink_are_mapped_to_programs_that_get_their_keys() {
    let site = Site::new("");
    let lines = "a.plugins.com.example.In = exec echo \"$FLUME_GREETING_TEXT\"; exec sleep 100\n\
        a.plugins.com.example.Out = exec while read -r batch; do echo \"$batch\" >> \"$FLUME_FILE\"; echo OK; done";
    site.write(
        "flume",
        file("type=com.example.In greeting.text=hello", "type=memory", "type=com.example.Out file=out") + lines,
    );
    let agent = site.agent("flume");
    site.wait_for("out", "[{\"header\":{},\"body\":\"hello\"}]\n");
    agent.stop();
}

#[test]
fn selectors_replicate_multiplex_and_balance() {
    let multiplexing = "type=multiplexing header=kind mapping.x.1=c mapping.y=c,d optional.x.1=e";
    for (selector, expected, note) in [
        ("optional=e", ["0123", "0123", "01"], "not copied to the optional topic `e`"),
        (&format!("{multiplexing} default=d"), ["01", "123", "0"], ""),
        (multiplexing, ["01", "1", "0"], "no topic is given for their header `kind`"),
        ("type=load_balancing", ["03", "1", "2"], ""),
    ] {
        let (site, port) = (Site::new(""), free_port());
        let selector: String = selector.split(' ').map(|key| format!(" selector.{key}")).collect();
        let channels = "a.channels=c d e\na.sources.r.channels=c d e\na.channels.d.type=memory\na.channels.e.type=memory\na.channels.e.capacity=2\na.sinks=";
        site.write(
            "flume",
            file(&format!("type=http bind=127.0.0.1 port={port}{selector}"), "type=memory", "") + channels,
        );
        let _agent = site.agent("flume");
        for (number, kind) in ["x.1", "y", "z", ""].into_iter().enumerate() {
            assert_eq!(post(port, json!([{ "headers": { "kind": kind }, "body": number }]).to_string()), 200);
        }
        assert_eq!(
            ["c", "d", "e"].map(|name| site.run(&format!("topic tail {name} -c flume")).stdout.replace('\n', "")),
            expected
        );
        site.run("status -c flume").says(&[note]);
    }
}

#[test]
fn a_channel_fills_to_its_capacity_and_a_reload_keeps_it_and_the_metrics_say_so() {
    let (site, port, monitoring) = (Site::new(""), free_port(), free_port());
    let whole = file(
        &format!("type=netcat bind=127.0.0.1 port={port}"),
        "type=memory capacity=5 keep-alive=0",
        "type=file_roll sink.directory=out",
    );
    site.write("flume", whole.replace("a.sinks=k", ""));
    let flags =
        format!("-Dflume.monitoring.type=HTTP -Dflume.monitoring.bind=127.0.0.1 -Dflume.monitoring.port={monitoring}");
    let agent = site.agent(&format!("flume {flags} -Xmx20m"));
    assert_eq!(answers(port, "1\r\n2\n3\n4\n5\n6\n7"), "OK\n".repeat(5) + &"FAILED: the channel is full\n".repeat(2));
    let metrics = || json_lines(&http(monitoring, "GET /METRICS", "", "").1).remove(0);
    let channel = [
        "Type",
        "ChannelSize",
        "ChannelCapacity",
        "ChannelFillPercentage",
        "EventPutSuccessCount",
        "EventTakeSuccessCount",
    ];
    assert_eq!(channel.map(|name| metrics()["CHANNEL.c"][name].clone()), ["CHANNEL", "5", "5", "100.0", "5", "0"]);
    assert_eq!(
        ["GET /", "GET /other", "OPTIONS /metrics"].map(|start| http(monitoring, start, "", "").0),
        [200, 404, 403]
    );

    site.write("flume", whole.replace("=memory", "=memroy"));
    site.wait_for_message("did you mean `memory`?", 1);
    site.write("flume", whole);
    site.wait_until("it is drained", || metrics()["CHANNEL.c"]["EventTakeSuccessCount"] == "5");
    assert_eq!(
        [&metrics()["SOURCE.r"]["EventAcceptedCount"], &metrics()["SINK.k"]["EventDrainSuccessCount"]],
        ["5", "5"]
    );
    agent.stop();
    assert_eq!(site.read_all("out"), "1\r\n2\n3\n4\n5\n");
}

#[test]
fn flume_ngs_flags_choose_the_agent_the_files_and_what_is_logged() {
    let (site, port) = (Site::new(""), free_port());
    let source = "type=syslogtcp host=127.0.0.1 port=${PORT} keepFields=priority,hostname keystore-password=hunter2";
    site.write(
        "first",
        file(source, "type=memory", "type=null") + &file("type=broken", "", "").replace("\na.", "\nb."),
    );
    site.write("second", "a.sinks.k.type = logger");
    let properties =
        "-Dflume.root.logger=DEBUG,console -Dorg.apache.flume.log.printconfig=true -Dorg.apache.flume.log.rawdata=true";
    let resolver = "-DpropertiesImplementation=org.apache.flume.node.EnvVarResolverProperties";
    let mut command = site.command(&format!(
        "agent -name a -conf-file first --conf-file=second -C lib --no-reload-conf {properties} {resolver}"
    ));
    command.env("PORT", port.to_string());
    let agent = site.spawn(command);
    site.wait_until("it listens", || is_listening(port));
    exchange(port, "<13>1 2026-01-01T01:00:00.5+01:00 h hi\n");
    let headers = "{host=h, Severity=5, Facility=1, priority=13, version=1, timestamp=1767225600500}";
    site.wait_for_message(
        &format!("Event: {{ headers:{headers} body: 3C 31 33 3E 68 20 68 69 {:24}<13>h hi }}", ""),
        1,
    );
    agent.stop();
    let messages = site.read("messages");
    assert!(
        messages.contains("a.sinks.k.type = logger")
            && messages.contains("body=\"<13>h hi\"")
            && !messages.contains("hunter2"),
        "{messages}"
    );
    site.run("check first").expect(2).says(&["no source type `broken`", "`b.channels.c.type` is missing"]);
    site.run("agent -n c -f first").expect(2).says(&["there is no agent `c`", "`a`, `b`"]);
    site.run("run -c first").expect(2).says(&["this is a Flume file"]);
    site.run(&format!("avro-client -H 127.0.0.1 -p {port} -F first")).expect(1).says(&["0 events had been delivered"]);
}

#[test]
fn taildir_takes_its_groups_headers_and_offsets_and_does_not_repeat_a_renamed_file() {
    let site = Site::new("");
    let source = r"type=taildir filegroups=g,h filegroups.g=logs/a\\.log.* filegroups.h=logs/b headers.g.kind=a byteOffsetHeader=true fileHeader=true fileHeaderKey=at";
    site.write("flume", file(source, "type=memory", TO_JSON));
    site.write("logs/a.log", "one\r\ntwo\n");
    site.write("logs/b2", "never\n");
    let agent = site.agent("flume");
    site.wait_until("it is read", || site.read_all("out").lines().count() == 2);
    site.rename("logs/a.log", "logs/a.log.1");
    site.write("logs/b", "three\n");
    site.wait_until("it is read", || site.read_all("out").lines().count() >= 3);
    agent.stop();
    let event = |body: &str, name: &str, offset: &str| json!({ "header": { "at": site.path(name), "byteoffset": offset }, "body": body });
    let mut expected =
        [event("one", "logs/a.log", "0"), event("two", "logs/a.log", "5"), event("three", "logs/b", "0")];
    expected[..2].iter_mut().for_each(|event| event["header"]["kind"] = json!("a"));
    assert_eq!(json_lines(&site.read_all("out")), expected);
}

#[test]
fn exec_waits_for_a_full_channel_and_ends_all_that_its_shell_started() {
    let site = Site::new("");
    let command = "a.sources.r.shell=/bin/sh -c\na.sources.r.command=seq 1 5000; sleep 1000 & echo $! > child; wait";
    site.write("flume", file("type=exec", "type=memory capacity=100", "type=file_roll sink.directory=out") + command);
    let agent = site.agent("flume");
    let expected: String = (1..=5000).map(|number| format!("{number}\n")).collect();
    site.wait_until("all is written", || site.read_all("out") == expected && site.read("child").ends_with('\n'));
    agent.stop();
    let state = format!("/proc/{}/stat", site.read("child").trim());
    site.wait_until("the child has ended", || {
        std::fs::read_to_string(&state).ok().is_none_or(|state| state.contains(") Z"))
    });
}

#[test]
fn seq_and_stress_make_what_is_asked_for_and_the_agent_stays() {
    for (source, expected) in [
        ("type=seq totalEvents=3", "0\n1\n2\n"),
        (
            "type=org.apache.flume.source.StressSource size=2 maxTotalEvents=2 maxEventsPerSecond=50",
            "\x7f\x7f\n\x7f\x7f\n",
        ),
    ] {
        let site = Site::new("");
        site.write("flume", file(source, "type=memory", "type=file_roll sink.directory=out"));
        let agent = site.agent("flume");
        site.wait_until("all is written", || site.read_all("out") == expected);
        site.run("status -c flume -n a").expect(0).says(&[&agent.0.id().to_string()]);
    }
}

#[test]
fn each_real_file_passes_or_is_refused_for_a_cause_that_is_true_of_it() {
    // Other people's classes, which they have put into Flume's packages.
    const NOT_FLUMES: [&str; 2] = ["FlumeAwsS3", "ElasticSearchNginxEventSerializer"];
    let Some(corpus) = millrace_testkit::corpus("flume-configs") else { return };
    let (site, mut passed) = (Site::new(""), 0);
    for entry in std::fs::read_to_string(corpus.join("index.tsv")).unwrap().lines().skip(1) {
        let [name, _, _, _, _, types, needs_class, ..] = entry.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{entry}")
        };
        let text = String::from_utf8_lossy(&std::fs::read(corpus.join(name)).unwrap()).into_owned();
        let ran = site.finish(site.command("check").arg(corpus.join(name)));
        let errors: Vec<&str> = ran.stderr.lines().filter_map(|line| line.strip_prefix("error: ")).collect();
        for error in &errors {
            let (place, message) = error.split_once(": ").unwrap();
            let line = text.lines().nth(place.rsplit(':').nth(1).unwrap().parse::<usize>().unwrap() - 1).unwrap();
            let quoted = message.split('`').nth(1).unwrap_or_default();
            let is_true = match message.contains("is a Java class") {
                true => {
                    line.contains(quoted)
                        && (needs_class == "yes"
                            || types.contains(quoted)
                            || NOT_FLUMES.iter().any(|end| quoted.ends_with(end)))
                }
                false => message.starts_with("the agent has no channel") && line.contains(quoted),
            };
            assert!(is_true, "{error}");
        }
        assert_eq!(ran.code, if errors.is_empty() { 0 } else { 2 }, "{name}");
        passed += usize::from(errors.is_empty());
    }
    assert!(passed > 0 && site.list("") == ["logs", "m.yaml"]);
}

#[test]
fn taildir_goes_on_from_where_java_flume_has_come_in_the_meantime() {
    use std::os::unix::fs::MetadataExt;
    let site = Site::new("");
    let source = "type=taildir filegroups=g filegroups.g=logs/a positionFile=positions";
    site.write("flume", file(source, "type=memory", "type=file_roll sink.directory=out"));
    site.write("m.yaml", site.run("convert flume").expect(0).stdout);
    site.write("logs/a", "ours\n");
    site.once();
    site.append("logs/a", "java\nagain\n");
    let inode = site.path("logs/a").metadata().unwrap().ino();
    site.write("positions", json!([{ "inode": inode, "pos": 10, "file": site.path("logs/a") }]).to_string());
    site.once();
    site.once();
    assert_eq!(site.read_all("out"), "ours\nagain\n");
}

#[test]
fn a_database_that_is_away_for_a_start_costs_nothing() {
    let site = Site::new(
        "topics: { app: { store: sql, url: 'sqlite:db/topics.db' } }\nsources: { app: { type: tail, paths: logs/a } }",
    );
    site.write("logs/a", "one\n");
    site.once();
    site.rename("db", "away");
    site.append("logs/a", "two\n");
    site.append("m.yaml", "\nsinks: { out: { type: file, from: app, path: out } }");
    site.run("run -c m.yaml --once").expect(1).says(&["unread events are not in it"]);
    site.rename("db", "empty");
    site.rename("away", "db");
    site.once();
    assert_eq!(site.read("out"), "one\ntwo\n");
}
