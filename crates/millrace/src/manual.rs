//! What the command line says of itself, for shells and for `man`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;

use crate::cli::Cli;

pub fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "millrace", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// One page, with a section for each command.
pub fn page() -> Result<ExitCode> {
    fn add(command: &clap::Command, out: &mut dyn Write) -> io::Result<()> {
        for own in command.get_subcommands().filter(|own| !own.is_hide_set() && own.get_name() != "help") {
            let (man, mut text) = (Man::new(own.clone()), Vec::new());
            man.render_description_section(&mut text).and_then(|()| man.render_options_section(&mut text))?;
            writeln!(out, ".SH \"{}\"", own.get_bin_name().unwrap_or_default())?;
            let lines = text.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.starts_with(b".SH "));
            out.write_all(&Vec::from_iter(lines).concat()).and_then(|()| add(own, out))?;
        }
        Ok(())
    }
    let (mut command, out) = (Cli::command(), &mut io::stdout().lock());
    command.build();
    let man = Man::new(command.clone());
    [Man::render_title, Man::render_name_section, Man::render_synopsis_section, Man::render_description_section]
        .iter()
        .try_for_each(|part| part(&man, out))?;
    add(&command, out)?;
    Ok(ExitCode::SUCCESS)
}
