//! `user`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Api, print_list, print_text, segment};
use crate::Misuse;
use crate::cli::{FolderArgs, ReportFormat};

const ROLES: [&str; 4] = ["tenant", "viewer", "editor", "admin"];

#[derive(Args)]
pub struct UserArgs {
    #[command(flatten)]
    folder: FolderArgs,
    #[command(subcommand)]
    command: UserCommand,
}

#[derive(Subcommand)]
enum UserCommand {
    /// Lists the users
    List {
        #[arg(long, value_enum, default_value_t)]
        format: ReportFormat,
    },
    /// Adds a user, and prints a link with which they sign in and choose a password
    Add {
        user: String,
        #[arg(long, value_parser = ROLES, default_value = "viewer")]
        role: String,
    },
    /// Prints a link that signs a user in once, within a day
    Link { user: String },
    /// Sets a user's password from the terminal or the first line of standard input, and ends their sessions
    Password { user: String },
    /// Changes a user's role
    Role {
        user: String,
        #[arg(value_parser = ROLES)]
        role: String,
    },
    /// Removes a user, with their sessions and tokens
    Remove { user: String },
    /// Prints a new API token for a user
    Token {
        user: String,
        /// What it is for
        #[arg(long = "for", value_name = "PURPOSE", default_value = "command line")]
        purpose: String,
        /// [default: the user's]
        #[arg(long, value_parser = ROLES)]
        role: Option<String>,
        /// Such as 90d [default: never]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Lists the API tokens
    Tokens {
        #[arg(long, value_enum, default_value_t)]
        format: ReportFormat,
    },
    /// Revokes an API token
    Revoke { id: String },
}

fn ask_password() -> Result<String> {
    if !io::stdin().is_terminal() {
        return Ok(io::stdin().lines().next().transpose()?.unwrap_or_default());
    }
    let password = rpassword::prompt_password("New password: ")?;
    (rpassword::prompt_password("Again: ")? == password)
        .then_some(password)
        .ok_or_else(|| Misuse::error("the two differ"))
}

pub fn user(args: UserArgs) -> Result<ExitCode> {
    let (api, none) = (Api::new(&args.folder)?, &Value::Null);
    let path = |user: &str| format!("users/{}", segment(user));
    let link = |user: &str| anyhow::Ok(print_text(&api.json("POST", &(path(user) + "/link"), none)?["url"])?);
    match args.command {
        UserCommand::List { format } => {
            print_list(&api.json("GET", "users", none)?, &["name", "role", "has_password", "created"], format)?
        }
        UserCommand::Add { user, role } => {
            api.json("POST", "users", &json!({ "name": user, "role": role })).and_then(|_| link(&user))?
        }
        UserCommand::Link { user } => link(&user)?,
        UserCommand::Password { user } => {
            drop(api.json("PATCH", &path(&user), &json!({ "password": ask_password()? }))?)
        }
        UserCommand::Role { user, role } => drop(api.json("PATCH", &path(&user), &json!({ "role": role }))?),
        UserCommand::Remove { user } => drop(api.json("DELETE", &path(&user), none)?),
        UserCommand::Token { user, purpose, role, expires_in } => {
            let token = json!({ "user": user, "name": purpose, "role": role, "expires_in": expires_in });
            print_text(&api.json("POST", "tokens", &token)?["secret"])?;
        }
        UserCommand::Tokens { format } => {
            print_list(&api.json("GET", "tokens", none)?, &["id", "user", "role", "expires", "used", "name"], format)?
        }
        UserCommand::Revoke { id } => drop(api.json("DELETE", &format!("tokens/{}", segment(&id)), none)?),
    }
    Ok(ExitCode::SUCCESS)
}
