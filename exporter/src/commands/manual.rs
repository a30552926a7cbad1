//! `cpucache completions` and `cpucache man`, both made from the command line's definition.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::ValueHint;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(cpucache completions bash)
  cpucache completions zsh > ~/.zfunc/_cpucache
  cpucache completions fish > ~/.config/fish/completions/cpucache.fish")]
pub struct CompletionsArgs {
    /// The shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

/// Print the manual page, or write the pages of all commands
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cpucache man | man -l -
  sudo cpucache man --dir /usr/local/share/man/man1")]
pub struct ManArgs {
    /// Write cpucache.1, cpucache-stat.1 and so on to this directory
    #[arg(long, value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
}

pub fn completions(
    args: &CompletionsArgs,
    mut definition: clap::Command,
) -> anyhow::Result<ExitCode> {
    // The generator panics at a failed write, so it gets one that cannot fail.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "cpucache", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(args: &ManArgs, definition: clap::Command) -> anyhow::Result<ExitCode> {
    match &args.dir {
        None => clap_mangen::Man::new(definition.disable_help_subcommand(true))
            .render(&mut io::stdout())?,
        Some(dir) => fs::create_dir_all(dir)
            .and_then(|()| clap_mangen::generate_to(definition, dir))
            .with_context(|| format!("cannot write the manual pages to {}", dir.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}
