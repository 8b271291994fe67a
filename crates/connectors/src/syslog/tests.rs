use super::*;
use crate::testing::{damage, draft, shown};

fn native(message: &str) -> String {
    let mut draft = draft();
    push_native(message.as_bytes(), &mut draft);
    shown(&mut draft).remove(0)
}

#[test]
fn each_dialect_gives_what_is_certain_in_it() {
    for (message, expected) in [
        (
            "<165>1 2003-10-11T22:14:15.003+02:00 h a 7 ID47 [x@1 k=\"a\\\"b\\]\" k=\"2\"][y] \u{feff}text",
            "app=a facility=20 host=h msgid=ID47 pid=7 sd.x@1.k=a\"b],2 sd.y= severity=5 timestamp=1065903255003|text",
        ),
        ("<0>1 - - - - - -", "facility=0 severity=0|"),
        ("<13>1 - h a - - [not data] text", "app=a facility=1 host=h severity=5|[not data] text"),
        (
            "<34>Dec  5 22:14:15 h su[12]: text",
            "app=su facility=4 host=h pid=12 severity=2 timestamp=1796508855000|text",
        ),
        ("<34>Dec 5 22:14:15 su: text", "app=su facility=4 severity=2 timestamp=1796508855000|text"),
        ("<34>Dec 05 2020 22:14:15: %ASA-6-1: text", "app=%ASA-6-1 facility=4 severity=2 timestamp=1607206455000|text"),
        ("<34>2026-12-05T22:14:15Z h two words", "facility=4 host=h severity=2 timestamp=1796508855000|two words"),
        ("<189>date=1 time=2", "facility=23 parsed=partly severity=5 timestamp=1798156800000|date=1 time=2"),
        ("<192>no such priority", "parsed=partly timestamp=1798156800000|<192>no such priority"),
    ] {
        assert_eq!(native(message), expected);
    }
}

#[test]
fn flumes_headers_never_cost_the_start_of_a_message() {
    let (flume, mut draft) = (Flume::new(FlumeOptions::default()).unwrap(), draft());
    let messages =
        ["<13>Dec  5 22:14:15 h su: text", "<13>Dec  5 22:14:15 su[1]: text", "<13>Dec  5 22:14:15 text", "text"];
    messages.iter().for_each(|message| flume.push(message.as_bytes(), &mut draft));
    let expected = [
        "Facility=1 Severity=5 host=h priority=13 timestamp=1796508855000|su: text".to_owned(),
        format!("Facility=1 Severity=5|{}", messages[1]),
        format!("Facility=1 Severity=5|{}", messages[2]),
        "Facility=0 Severity=0 flume.syslog.status=Invalid|text".to_owned(),
    ];
    assert_eq!(shown(&mut draft), expected);
}

#[test]
fn any_message_becomes_one_event() {
    let flume = Flume::new(FlumeOptions::default()).unwrap();
    let mut rng = fastrand::Rng::with_seed(9);
    for message in ["<165>1 2003-10-11T22:14:15.003Z h a 7 ID47 [x k=\"v\"] é", "<34>Dec  5 22:14:15 h su[12]: text"] {
        for _ in 0..4000 {
            let (damaged, mut draft) = (damage(message.as_bytes(), &mut rng), draft());
            push_native(&damaged, &mut draft);
            flume.push(&damaged, &mut draft);
            let batches = draft.take_batches();
            assert_eq!(batches[0].iter().filter(|event| damaged.ends_with(event.body)).count(), 2);
        }
    }
}

#[test]
fn the_three_framings_mix_however_the_stream_is_cut() {
    let mut rng = fastrand::Rng::with_seed(10);
    for _ in 0..1000 {
        let (mut stream, mut expected) = (String::new(), Vec::new());
        for number in 0..rng.usize(..8) {
            let framing = rng.usize(..4);
            let message = format!("<13>{number}{}", if framing == 0 { "\n12 <1>x" } else { " 12 x" });
            stream += &[
                format!("{} {message}", message.len()),
                format!("{message}\n"),
                format!("{message}\0"),
                format!("{message}\r\n"),
            ][framing];
            expected.push(message);
        }
        let (mut framer, mut found, mut start, mut end) = (Framer::new(1024), Vec::new(), 0, 0);
        while end < stream.len() {
            end = stream.len().min(end + rng.usize(1..9));
            let mut rest = &stream.as_bytes()[start..end];
            framer
                .split(&mut rest, false, &mut draft(), |message, _| {
                    found.push(String::from_utf8(message.to_vec()).unwrap())
                })
                .unwrap();
            start = end - rest.len();
        }
        assert_eq!(found, expected);
    }
}
