use millrace_model::options::{List, Size};

use serde::Deserialize;

use super::*;

#[derive(Debug, Deserialize, PartialEq)]
struct Example {
    paths: List<String>,
    size: Option<Size>,
}

fn read(yaml: &[u8]) -> Result<Example, String> {
    let mut problems = Problems::default();
    let pipeline = Pipeline::from_yaml(yaml, Path::new("."), Secrets::Read, &mut problems);
    let example = pipeline.sources.last().and_then(|entry| {
        let mut options = entry.options();
        problems.keep(options.take::<Example>().and_then(|example| options.finish().map(|()| example)))
    });
    example.filter(|_| problems.is_empty()).ok_or_else(|| problems.render("f.yaml", yaml))
}

#[test]
fn scalars_stay_as_they_were_written() {
    let example = read(b"sources:\n  a: { paths: [010, no, 1e3, '${1}'], size: 1KiB }").unwrap();
    assert_eq!(
        example,
        Example { paths: List(["010", "no", "1e3", "${1}"].map(String::from).into()), size: Some(Size(1024)) }
    );
}

#[test]
fn anchors_merge_and_marks_and_line_ends_do_not_matter() {
    let yaml = "\u{feff}---\r\nsources:\r\n  a: &a { paths: x, size: 1B }\r\n  b:\r\n    <<: *a\r\n    size: 2B\r\n";
    let utf16: Vec<u8> = yaml.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [yaml.as_bytes(), &utf16] {
        assert_eq!(read(bytes), Ok(Example { paths: List(vec!["x".into()]), size: Some(Size(2)) }));
    }
}

#[test]
fn each_error_has_its_line_and_a_way_out() {
    let cases: [(&[u8], &[&str]); 9] = [
        (b"sources:\n  a:\n    pahts: x\n", &["f.yaml:3:5: unknown key `pahts`", "did you mean `paths`?"]),
        (b"sources:\n  a:\n    paths: x\n    sise: 1B\n", &["f.yaml:4:5", "did you mean `size`?"]),
        (b"sources:\n  a:\n    paths: x\n    size: 10\n", &["f.yaml:4:11", "with a unit"]),
        (b"sources:\n  a:\n    size: 1B\n", &["f.yaml:2:3: `paths` is missing"]),
        (b"source: {}\n", &["f.yaml:1:1", "did you mean `sources`?"]),
        (b"sources:\n\ta: 1\n", &["f.yaml:2", "not tabs"]),
        (b"sources:\n  a: { paths: x }\n  a: { paths: y }\n", &["f.yaml:3:3: `a` is given twice"]),
        (b"sources:\n  a: { paths: '${env:MILLRACE_NOT_SET}' }\n", &["f.yaml:2", "`MILLRACE_NOT_SET` is not set"]),
        (b"sources:\n  a: { paths: caf\xe9 }\n", &["f.yaml:2", "not UTF-8"]),
    ];
    for (yaml, expected) in cases {
        let message = read(yaml).unwrap_err();
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn an_error_never_shows_a_secret() {
    let message = read(b"sources:\n  a: { paths: x, size: '${env:CARGO_PKG_NAME}' }\n").unwrap_err();
    assert!(
        message.contains("`${env:CARGO_PKG_NAME}` is not a size") && !message.contains("millrace-pipeline"),
        "{message}"
    );
}

#[test]
fn a_file_of_aliases_cannot_grow_without_bound() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let yaml: String = std::iter::once("a0: &a0 x\n".to_owned()).chain(levels).collect();
    assert!(read(yaml.as_bytes()).unwrap_err().contains("more than 1000000 values"));
}
