use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

use super::output;

/// Print the script that makes a shell complete these commands
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(tracer-cli completions bash)    # in ~/.bashrc
  source <(tracer-cli completions zsh)     # in ~/.zshrc, after compinit
  tracer-cli completions fish | source     # in ~/.config/fish/config.fish")]
pub struct Arguments {
    /// The shell to write it for
    shell: Shell,
}

impl Arguments {
    pub fn run(self, mut program: clap::Command) -> Result<()> {
        let name = program.get_name().to_owned();
        let script = if self.shell == Shell::Bash {
            // With a hyphen in the program's name, clap_complete's labels for the commands do not match each other.
            // So the script is made for another name, and only its `complete` lines, which end in that, get ours.
            let stand_in = name.replace('-', "_");
            generate(Shell::Bash, &mut program, &stand_in)?
                .replace(&format!(" {stand_in}\n"), &format!(" {name}\n"))
        } else {
            generate(self.shell, &mut program, &name)?
        };
        output::write_file(Path::new("-"), |out| Ok(out.write_all(script.as_bytes())?))
    }
}

fn generate(shell: Shell, program: &mut clap::Command, name: &str) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, program, name, &mut script);
    Ok(String::from_utf8(script)?)
}
