//! The manual's examples.

use std::path::PathBuf;

use crate::site::{Site, json_lines};

fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn the_readmes_example_prints_what_the_readme_shows() {
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap();
    let args = readme.lines().filter_map(|line| line.strip_prefix("cargo run -q -- ")).next_back().unwrap();
    let site = Site::new("");
    ["examples/nginx.yaml", "examples/access.log"]
        .iter()
        .for_each(|name| site.write(name, std::fs::read(root().join(name)).unwrap()));
    let ran = site.run(args).expect(0);
    assert_eq!(json_lines(&ran.stdout).len(), 8);
    let shown = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    ran.says(&shown.lines().filter(|line| *line != "...").collect::<Vec<_>>());
}

#[test]
fn every_configuration_in_the_manual_passes_check() {
    let pages =
        root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([root().join("README.md")]);
    let mut checked = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|kind| kind == "md")) {
        for block in std::fs::read_to_string(&page)
            .unwrap()
            .split("```yaml\n")
            .skip(1)
            .filter_map(|rest| rest.split("```").next())
        {
            if [
                "sources:",
                "tables:",
                "sinks:",
                "topics:",
                "data_dir:",
                "disk:",
                "alerts:",
                "contacts:",
                "channels:",
                "server:",
                "cluster:",
                "enrol:",
            ]
            .iter()
            .any(|section| block.starts_with(section))
            {
                Site::new(block).run("check m.yaml").expect(0);
                checked += 1;
            }
        }
    }
    assert!(checked >= 10);
}

#[test]
fn every_whole_flume_file_in_the_manual_passes_check() {
    let pages = ["flume", "plugins"]
        .map(|name| std::fs::read_to_string(root().join(format!("docs/{name}.md"))).unwrap())
        .concat();
    let blocks = pages.split("```properties\n").skip(1).filter_map(|rest| rest.split("```").next());
    let whole = blocks.filter(|block| {
        block.lines().any(|line| {
            line.split(['=', ' ']).next().is_some_and(|key| key.matches('.').count() == 1 && key.ends_with(".channels"))
        })
    });
    let blocks: Vec<_> = whole.collect();
    assert!(!blocks.is_empty());
    blocks.into_iter().for_each(|block| drop(Site::new("").pipe("check -", block).expect(0)));
}
