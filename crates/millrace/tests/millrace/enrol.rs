//! Edge agents and their server.

use serde_json::{Value, json};

use crate::client::{Caller, each, served};
use crate::site::{Site, numbered};

const IDLE: &str = "sources: { own: { type: tail, paths: ['logs/*.log'] } }";

fn agent(admin: &Caller, token: &Value, more: &str) -> Site {
    Site::new(&format!("enrol: {{ server: 'http://127.0.0.1:{}', token: {token}, name: web1, {more} }}\n", admin.port))
}

fn copying(path: &str) -> Value {
    json!({
        "sources": { "app": { "type": "tail", "paths": ["logs/*.log"] } },
        "sinks": { "copy": { "type": "file", "from": "app", "path": path } },
    })
}

#[test]
fn an_agent_runs_the_last_good_pipeline_of_its_label_with_or_without_the_server() {
    let (server, daemon, admin) = served(IDLE);
    let token = admin.call("POST", "enrolments", json!({ "name": "web" })).expect(201);
    let publish = |pipeline: Value| admin.call("PUT", "labels/web", json!({ "pipeline": pipeline }));
    publish(copying("first")).expect(200);
    let edge = agent(&admin, &token["secret"], "labels: web");
    edge.append("logs/a.log", numbered(0..100));
    let running = edge.start();
    edge.wait_for("first", &numbered(0..100));
    let listed = || admin.get("agents")[0].clone();
    edge.wait_until("it has reported", || {
        listed()["is_current"] == true && each(&listed()["report"]["stages"], "/in").contains(&json!(100))
    });

    let flaw = publish(json!({ "sinks": { "copy": { "type": "file", "from": "app", "pth": "x" } } })).expect(422);
    assert!(flaw.to_string().contains("pth"), "{flaw}");
    admin.call("PUT", "labels/web", json!({ "pipeline": copying("x"), "version": 7 })).expect(409);
    // Only the agent's own machine can tell that this is wrong.
    publish(copying("${env:MILLRACE_NOT_SET}")).expect(200);
    edge.wait_until("it has refused", || listed()["report"]["warnings"].to_string().contains("MILLRACE_NOT_SET"));
    assert_eq!((&listed()["is_current"], &listed()["report"]["runs"]), (&json!(false), &json!({ "web": 1 })));

    daemon.stop();
    drop(running);
    edge.append("logs/a.log", numbered(100..200));
    let _running = edge.start();
    edge.wait_for("first", &numbered(0..200));
    let _daemon = server.start();
    publish(copying("second")).expect(200);
    edge.wait_until("it is current", || listed()["is_current"] == true && listed()["report"]["warnings"] == json!([]));
    edge.append("logs/a.log", numbered(200..300));
    edge.wait_for("second", &numbered(200..300));
    assert_eq!(each(&admin.get("labels/web"), "/version"), [3, 2, 1]);
}

#[test]
fn a_token_only_enrols_and_an_agent_cannot_be_sent_a_command() {
    let (_server, _daemon, admin) = served(IDLE);
    let token = admin.call("POST", "enrolments", json!({ "name": "web", "expires_in": "1h" })).expect(201);
    let (secret, nobody) = (&token["secret"], Caller::nobody(admin.port));
    assert_eq!(each(&admin.get("enrolments"), "/secret"), [Value::Null]);
    let bearer =
        Caller { port: admin.port, headers: format!("Authorization: Bearer {}\r\n", secret.as_str().unwrap()) };
    bearer.send("GET", "agents", "").expect(401);
    let command = json!({ "sources": { "x": { "type": "exec", "command": "date" } } });
    assert!(admin.call("PUT", "labels/web", json!({ "pipeline": command })).status >= 400);
    assert_eq!(admin.get("labels"), json!([]));

    let edge = agent(&admin, secret, "");
    edge.append("m.yaml", IDLE);
    let _running = edge.start();
    edge.wait_until("it has reported", || admin.get("agents")[0]["heard"].is_string());
    nobody.call("POST", "agent/enrol", json!({ "token": secret, "name": "web1" })).expect(409);
    nobody.call("POST", "agent/report", json!({ "name": "web1", "secret": secret, "report": {} })).expect(401);
    admin.send("DELETE", &format!("enrolments/{}", token["id"].as_str().unwrap()), "").expect(204);
    nobody.call("POST", "agent/enrol", json!({ "token": secret, "name": "web2" })).expect(401);
    admin.send("DELETE", "agents/web1", "").expect(204);
    edge.wait_until("it says why", || edge.run("status -c m.yaml").stdout.contains("was revoked"));
    assert!(!edge.read("messages").contains(secret.as_str().unwrap()));
}
