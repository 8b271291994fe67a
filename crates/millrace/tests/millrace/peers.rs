//! Events both ways with Java Flume, ZooKeeper, rsyslog, PostgreSQL, and real Scribe and Beats clients.

use std::process::Command;

use millrace_testkit::peers::{self, Postgres, free_port, is_listening, succeed, tool};
use serde_json::json;

use crate::site::{BINARY, Daemon, Site, assert_same, json_lines, numbered};
use crate::wire::{answers, post};

fn java_flume(site: &Site, file: &str) -> Option<Daemon> {
    let mut command = site.here(peers::flume(&site.path(""))?);
    command.args(["-n", "a", "-f", file]);
    Some(site.spawn_talkative(command))
}

#[test]
fn events_pass_through_java_flume_by_every_protocol_and_come_back_unchanged() {
    let site = Site::new("");
    let Some(_) = peers::flume(&site.path("")) else { return };
    for (name, kind) in [("jks", "JKS"), ("p12", "PKCS12")] {
        let keytool = |args: String| {
            succeed(site.here(tool("keytool").unwrap()).args(args.split(' ')).args([
                "-storepass",
                "secret",
                "-noprompt",
            ]))
        };
        keytool(format!(
            "-genkeypair -keyalg RSA -dname CN=elsewhere -keypass secret -storetype {kind} -keystore key.{name}"
        ));
        keytool(format!("-exportcert -keystore key.{name} -file cert.{name}"));
        keytool(format!("-importcert -storetype {kind} -keystore trust.{name} -file cert.{name}"));
    }
    let tls = |name: &str, kind: &str| {
        let server = format!("ssl=true keystore=key.{name} keystore-password=secret keystore-type={kind}");
        (server, format!("ssl=true truststore=trust.{name} truststore-password=secret truststore-type={kind}"))
    };
    let (deflate, jks, p12) = ("compression-type=deflate", tls("jks", "JKS"), tls("p12", "PKCS12"));
    let routes = [
        ("avro", String::new(), String::new()),
        ("avro", deflate.to_owned(), deflate.to_owned()),
        ("avro", jks.0.clone(), jks.1.clone()),
        ("avro", format!("{deflate} {}", p12.0), format!("{deflate} {}", p12.1)),
        ("thrift", String::new(), String::new()),
        ("thrift", "protocol=binary".to_owned(), "protocol=binary".to_owned()),
    ];
    let keys = |prefix: String, keys: String| {
        keys.split_whitespace().map(|key| format!("a.{prefix}.{key}\n")).collect::<String>()
    };
    let names = |letter: char| (0..routes.len()).map(|at| format!("{letter}{at} ")).collect::<String>();
    let start = format!("a.channels={}\na.sinks={}\n", names('c'), names('k'));
    let (entry, mut ports) = (free_port(), Vec::new());
    let mut edge = format!("{start}a.sources=r\na.sources.r.channels={}\n", names('c'));
    edge += &keys("sources.r".to_owned(), format!("type=http bind=127.0.0.1 port={entry}"));
    let mut relay = format!("{start}a.sources={}\n", names('r'));
    let mut collector = relay.clone();
    for (at, (kind, server, client)) in routes.iter().enumerate() {
        let (there, back) = (free_port(), free_port());
        let channel = keys(format!("channels.c{at}"), "type=memory capacity=5000".to_owned());
        let source = |port| {
            keys(format!("sources.r{at}"), format!("type={kind} channels=c{at} bind=127.0.0.1 port={port} {server}"))
        };
        let sink = |port| {
            keys(format!("sinks.k{at}"), format!("type={kind} channel=c{at} hostname=127.0.0.1 port={port} {client}"))
        };
        edge += &(channel.clone() + &sink(there));
        relay += &(channel.clone() + &source(there) + &sink(back));
        let out = format!("type=file_roll channel=c{at} sink.directory=out{at} sink.serializer=json");
        collector += &(channel + &source(back) + &keys(format!("sinks.k{at}"), out));
        ports.push(there);
    }
    [("edge", edge), ("relay", relay), ("collector", collector)].iter().for_each(|(name, text)| site.write(name, text));
    let _running = (site.agent("collector"), site.agent("edge"), java_flume(&site, "relay"));

    let event = |number: usize| json!({ "header": { "n": number.to_string(), "中": "文" }, "body": "é\n".repeat(number % 7 * 900) });
    let events: Vec<_> = (0..350).map(event).chain([json!({ "header": {}, "body": "" })]).collect();
    assert_eq!(post(entry, json!(events).to_string()), 200);
    for at in 0..routes.len() {
        site.wait_until(&format!("route {at} has delivered"), || {
            site.read_all(&format!("out{at}")).matches('\n').count() >= events.len()
        });
        assert!(json_lines(&site.read_all(&format!("out{at}"))) == events, "route {at}");
    }

    site.write("lines", "one\ntwo\n");
    site.write("headers", "from = client");
    site.run(&format!("avro-client -H 127.0.0.1 -p {} -F lines -R headers", ports[0])).expect(0);
    site.wait_until("the client's lines arrive", || {
        site.read_all("out0").ends_with("{\"header\":{\"from\":\"client\"},\"body\":\"two\"}\n")
    });
}

#[test]
fn java_flumes_client_is_served() {
    let port = free_port();
    let site = Site::new(&format!(
        "sources: {{ in: {{ type: avro, listen: {port} }} }}\nsinks: {{ out: {{ type: file, from: in, path: out }} }}"
    ));
    let Some(client) = peers::flume_client(&site.path("")) else { return };
    let _running = site.start();
    site.write("lines", numbered(0..52));
    succeed(site.here(client).args(["-H", "127.0.0.1", "-p", &port.to_string(), "-F", "lines"]));
    site.wait_for("out", &numbered(0..52));
}

#[test]
fn a_spooling_agent_started_as_flume_ng_delivers_every_line_to_a_java_collector() {
    let (site, port) = (Site::new(""), free_port());
    site.write("collected/.keep", "");
    site.write(
        "collector",
        crate::agent::file(
            &format!("type=avro bind=127.0.0.1 port={port} compression-type=deflate"),
            "type=memory capacity=500",
            "type=file_roll sink.directory=collected sink.rollInterval=0",
        ),
    );
    let Some(_collector) = java_flume(&site, "collector") else { return };
    let agent = crate::agent::file(
        r"type=spooldir spoolDir=spool includePattern=^.*\\.log$ ignorePattern=^skip.*$ deletePolicy=immediate",
        "type=file checkpointDir=state/checkpoint dataDirs=state/data",
        "type=avro hostname=127.0.0.1 port=${env:COLLECTOR} compression-type=deflate",
    );
    site.write("conf/agent.conf", agent.replace("\na.", "\nagent."));
    let options = "-Xms1g -Xmx1g -XX:+UseG1GC -Dcom.sun.management.jmxremote -Dflume.log.file=agent.log";
    site.write(
        "conf/flume-env.sh",
        format!("export JAVA_HOME=/nowhere\nJAVA_OPTS=\"$JAVA_OPTS {options}\"\nexport COLLECTOR={port}\n"),
    );
    for (name, lines) in [("a.log", 0..900), ("b.log", 900..1500), ("skip.log", 0..1), ("c.tmp", 0..1)] {
        site.write(&format!("spool/{name}"), numbered(lines));
    }
    std::os::unix::fs::symlink(BINARY, site.path("flume-ng")).unwrap();
    let mut command = site.here(Command::new(site.path("flume-ng")));
    command
        .args("agent --conf conf --conf-file conf/agent.conf --name agent -Dflume.root.logger=INFO,LOGFILE".split(' '));
    let agent = site.spawn(command);
    site.wait_until("all has arrived", || {
        site.read_all("collected").len() >= numbered(0..1500).len() && site.list("spool").len() == 2
    });
    agent.stop();
    assert_same(&site.read_all("collected"), &numbered(0..1500));
    assert_eq!(site.list("spool"), ["c.tmp", "skip.log"]);
    assert!(site.read("logs/agent.log").contains("running"));
    assert!(site.path("state/checkpoint/millrace/commits.a").exists() && site.list("state/data/millrace").len() == 1);
}

#[test]
fn a_java_file_channel_is_refused_until_it_is_drained_and_then_taildir_goes_on() {
    let site = Site::new("");
    let channel = "type=file checkpointDir=checkpoint dataDirs=one,two minimumRequiredSpace=2000000 maxFileSize=1000000 capacity=10000";
    let source = format!(
        "type=TAILDIR filegroups=g filegroups.g={}/.*log positionFile={}",
        site.path("logs").display(),
        site.path("positions").display()
    );
    let whole = crate::agent::file(&source, channel, "type=file_roll sink.directory=out sink.rollInterval=0");
    site.write("whole", &whole);
    site.write("filling", whole.replace("a.sinks=k", ""));
    site.write("draining", whole.replace("a.sources=r", ""));
    site.write("out/.keep", "");
    site.write("logs/app.log", numbered(0..250));
    let Some(java) = java_flume(&site, "filling") else { return };
    site.wait_until("Flume has read the log", || {
        site.read("positions").contains(&format!("\"pos\":{}", numbered(0..250).len()))
    });
    site.run("agent -n a -f whole").expect(2).says(&["in use by Java Flume"]);
    drop(java);

    let look = || ["checkpoint", "one", "two"].map(|folder| (site.list(folder), site.read_all(folder)));
    let before = look();
    site.run("agent -n a -f whole")
        .expect(2)
        .says(&["still holds 250 of Java Flume's events", "`a.sources` commented out"]);
    assert!(look() == before);

    let mut java = java_flume(&site, "draining").unwrap();
    site.wait_until("Flume has drained it", || site.read_all("out") == numbered(0..250));
    java.signal(rustix::process::Signal::TERM);
    java.0.wait().unwrap();
    site.rename("logs/app.log", "logs/app.1.log");
    site.append("logs/app.1.log", numbered(250..300));
    let agent = site.agent("whole");
    site.wait_until("the rest has arrived", || site.read_all("out").len() >= numbered(0..300).len());
    agent.stop();
    assert_same(&site.read_all("out"), &numbered(0..300));
    assert_eq!(json_lines(&site.read("positions"))[0][0]["pos"], numbered(0..300).len());
}

#[test]
fn a_configuration_in_zookeeper_is_waited_for_and_watched_across_an_outage() {
    let (site, port, source) = (Site::new(""), free_port(), free_port());
    let start = || peers::zookeeper(&site.path(""), port).map(|command| site.spawn_talkative(command));
    let Some(zookeeper) = start() else { return };
    let store = |out: &str| {
        let text = crate::agent::file(
            &format!("type=netcat bind=127.0.0.1 port={source}"),
            "type=memory",
            &format!("type=file_roll sink.directory={out}"),
        );
        let write = async {
            let client = zookeeper_client::Client::connect(&format!("127.0.0.1:{port}")).await?;
            let options = zookeeper_client::CreateMode::Persistent.with_acls(zookeeper_client::Acls::anyone_all());
            client.mkdir("/agents/a", &options).await?;
            client.set_data("/agents/a", text.as_bytes(), None).await
        };
        is_listening(port) && millrace_net::runtime().unwrap().block_on(write).is_ok()
    };
    let agent = site.spawn(site.command(&format!("agent -n a -z 127.0.0.1:{port} -p /agents")));
    site.wait_for_message("/agents/a in ZooKeeper is missing", 1);
    site.wait_until("it is stored", || store("first"));
    site.wait_until("the source listens", || is_listening(source));
    drop(zookeeper);
    assert_eq!(answers(source, "one\n"), "OK\n");
    site.wait_until("it is written", || site.read_all("first") == "one\n");
    let _zookeeper = start();
    site.wait_until("it is stored", || store("second"));
    site.wait_for_message("reloaded", 1);
    assert_eq!(answers(source, "two\n"), "OK\n");
    agent.stop();
    assert_eq!((site.read_all("first"), site.read_all("second")), ("one\n".to_owned(), "two\n".to_owned()));
}

#[test]
fn a_scribe_client_gets_a_topic_for_each_category_and_try_later_when_one_is_full() {
    let port = free_port();
    let site = Site::new(&format!(
        "topics: {{ 'held_*': {{ capacity: 2 }} }}\n\
         sources: {{ apps: {{ type: scribe, listen: {port}, to: '%{{category}}', wait: 2s }} }}\n\
         sinks: {{ out: {{ type: file, from: 'logs_*', path: 'out/%{{category}}' }} }}"
    ));
    let Some(mut client) = peers::python(&format!(
        "from scribe import scribe\nfrom thrift.transport import TSocket, TTransport\nfrom thrift.protocol import TBinaryProtocol\n\
         transport = TTransport.TFramedTransport(TSocket.TSocket('127.0.0.1', {port}))\n\
         client = scribe.Client(TBinaryProtocol.TBinaryProtocol(transport, strictRead=False, strictWrite=False))\n\
         transport.open()\n\
         log = lambda *pairs: client.Log([scribe.LogEntry(*pair) for pair in pairs])\n\
         while log(('logs_web', 'one\\n'), ('logs_db', '二'), ('../x', 'bad'), ('logs_web', 'three')): pass\n\
         while log(('held_up', '1'), ('held_up', '2')): pass\n\
         assert log(('held_up', '3')) == scribe.ResultCode.TRY_LATER\n\
         assert log(('logs_web', 'four')) == scribe.ResultCode.OK"
    )) else {
        return;
    };
    let running = site.start();
    succeed(&mut client);
    site.wait_for("out/logs_web", "one\nthree\nfour\n");
    site.wait_for("out/logs_db", "二\n");
    drop(running);
    site.once();
    assert_eq!(site.run("topic tail held_up -c m.yaml").stdout, "1\n2\n");
    site.run("topic tail _dead -c m.yaml").says(&["bad", "a name that a topic of this source cannot have"]);
    assert_eq!(site.read("out/logs_web"), "one\nthree\nfour\n");
}

#[test]
fn a_beats_client_is_acknowledged_and_its_host_file_and_time_arrive() {
    let port = free_port();
    let site = Site::new(&format!(
        "sources: {{ in: {{ type: beats, listen: {port}, body_key: message }} }}\n\
         sinks: {{ out: {{ type: file, from: in, path: out, line_prefix: '%t %{{host}} %{{file}} ' }} }}"
    ));
    let Some(mut client) = peers::python(&format!(
        "from pylogbeat import PyLogBeatClient\n\
         event = lambda n: {{'@timestamp': '2026-01-01T00:00:00.005Z', 'host': {{'name': 'h'}}, 'log': {{'file': {{'path': '/a'}}}}, 'message': str(n)}}\n\
         with PyLogBeatClient('127.0.0.1', {port}, timeout=60) as client:\n  \
           for start in (0, 3000): client.send([event(n) for n in range(start, start + 3000)])"
    )) else {
        return;
    };
    let running = site.start();
    succeed(&mut client);
    drop(running);
    site.once();
    assert_same(
        &site.read("out"),
        &(0..6000).map(|number| format!("1767225600005 h /a {number}\n")).collect::<String>(),
    );
}

#[test]
fn rsyslog_is_understood_in_both_formats_and_framings_and_over_udp() {
    let (Some(rsyslog), port) = (tool("rsyslogd"), free_port()) else { return };
    let site = Site::new(&format!(
        "sources: {{ in: {{ type: syslog, listen: {port} }} }}\n\
         sinks: {{ out: {{ type: file, from: in, path: out, line_prefix: '%{{facility}} %{{severity}} %{{host}} %{{app}} %{{pid}} ' }} }}"
    ));
    let forward = |options: &str| format!("action(type=\"omfwd\" target=\"127.0.0.1\" port=\"{port}\" {options})\n");
    let actions = [
        r#"protocol="tcp" TCP_Framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format""#,
        r#"protocol="tcp" template="RSYSLOG_TraditionalForwardFormat""#,
        r#"protocol="udp" template="RSYSLOG_ForwardFormat""#,
    ];
    let (folder, log) = (site.path(""), site.path("logs/app.log"));
    let input =
        format!(r#"input(type="imfile" file="{}" tag="app[7]:" facility="local3" severity="warning")"#, log.display());
    let start = format!(
        r#"global(workDirectory="{}" localHostname="web1" net.enableDNS="off") module(load="imfile") {input}"#,
        folder.display()
    );
    site.write(
        "rsyslog.conf",
        format!("{start}\nif $programname == 'app' then {{\n{}}}\n", actions.map(forward).concat()),
    );
    site.write("logs/app.log", numbered(0..50));
    let (_running, mut rsyslog) = (site.start(), site.here(rsyslog));
    rsyslog.args(["-n", "-i", "NONE", "-f"]).arg(site.path("rsyslog.conf"));
    let _rsyslog = site.spawn(rsyslog);
    site.wait_until("all has arrived", || site.read("out").lines().count() >= 150);
    let mut lines: Vec<String> = site.read("out").lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(
        lines,
        numbered(0..50).lines().flat_map(|line| vec![format!("19 4 web1 app 7 {line}"); 3]).collect::<Vec<_>>()
    );
}

#[test]
fn a_jdbc_channel_in_postgresql_keeps_what_was_acknowledged_through_a_crash_of_either() {
    let (Some(mut postgres), site, port) = (Postgres::new(), Site::new(""), free_port()) else { return };
    let channel = format!(
        "type=jdbc driver.url=jdbc:postgresql://127.0.0.1:{}/postgres db.username=postgres db.password=hunter2 keep-alive=1",
        postgres.port
    );
    let whole = crate::agent::file(
        &format!("type=netcat bind=127.0.0.1 port={port}"),
        &channel,
        "type=file_roll sink.directory=out",
    );
    site.write("flume", whole.replace("a.sinks=k", ""));
    let agent = site.agent("flume");
    assert_eq!(answers(port, "one\n"), "OK\n");
    postgres.stop();
    assert!(answers(port, "refused\n").starts_with("FAILED: "));
    postgres.start();
    site.wait_until("it takes events again", || answers(port, "two\n") == "OK\n");
    drop(agent);
    site.write("flume", whole);
    let _agent = site.agent("flume");
    site.wait_until("it is drained", || site.read_all("out") == "one\ntwo\n");
    assert!(!site.read("messages").contains("hunter2") && !site.read_all("home").contains("hunter2"));
}
