//! What a sandbox may see and what may come back from it, as data with reasons. This crate does no input or output.

pub mod environment;
pub mod folders;
pub mod protected;

use std::path::Path;

use sandtree_error::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Writes go to the sandbox's own layers. It reads system folders, toolchains and the workspace, with no network.
    #[default]
    Confined,
}

impl std::str::FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "confined" => Ok(Self::Confined),
            _ => Err("this version enforces one profile: confined".into()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub profile: Profile,
}

impl Policy {
    /// Reads a policy file strictly: a rule that would not be enforced is an error, never passed over.
    pub fn parse(file: &Path, bytes: &[u8]) -> Result<Self> {
        let invalid = |offset: usize, cause: &str| {
            let line = 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
            Error::new(
                "policy_invalid",
                format!("{}, line {line}: {cause}", file.display()),
                "this version enforces `profile = \"confined\"` and no other rule; remove the rest",
            )
        };
        let text = str::from_utf8(bytes).map_err(|cause| invalid(cause.valid_up_to(), "the file is not UTF-8"))?;
        toml::from_str(text).map_err(|cause| invalid(cause.span().map_or(0, |span| span.start), cause.message()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_that_is_not_enforced_is_refused_with_its_line() {
        let parse = |text: &str| Policy::parse(Path::new("p.toml"), text.as_bytes());
        assert_eq!(parse("\u{feff}# note\r\nprofile = \"confined\"\r\n"), Ok(Policy::default()));
        assert!(parse("\nhide = [\".env\"]").unwrap_err().message.starts_with("p.toml, line 2: unknown field `hide`"));
        assert!(parse("profile = \"exclusive\"").unwrap_err().message.contains("exclusive"));
    }
}
