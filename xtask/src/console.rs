//! The console's checks, and the types of its API client.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub const TYPES: &str = "console/src/api/schema.d.ts";

/// The build has installed its packages.
fn npm(args: &str) -> Command {
    let mut command = Command::new("npm");
    command.args(args.split(' ')).current_dir(crate::root().join("console"));
    command
}

pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(output.stdout)
}

/// The OpenAPI document.
pub fn document(binary: &Path) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("m.yaml"), "server: { listen: 7420 }")?;
    output(Command::new(binary).args(["api", "GET", "openapi.json", "-c", "m.yaml"]).current_dir(&folder))
}

/// What [`TYPES`] must hold for this binary's API.
pub fn types(binary: &Path) -> Result<String> {
    let file = tempfile::Builder::new().suffix(".json").tempfile()?;
    std::fs::write(&file, document(binary)?)?;
    Ok(String::from_utf8(output(
        npm("exec --no -- openapi-typescript").arg(file.path()).args(["--default-non-nullable", "false"]),
    )?)?)
}

/// `tsc`, the linter, and the tests in Chromium.
pub fn test(binary: &Path) -> Result<()> {
    for args in ["run check", "test"] {
        eprintln!("$ npm {args}");
        ensure!(npm(args).env("MILLRACE", binary).status().context("cannot run npm")?.success(), "`npm {args}` failed");
    }
    Ok(())
}
