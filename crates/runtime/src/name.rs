//! Sandbox names. One is safe as a file name, as part of a branch name, and before the colon of `NAME:PATH`.

use std::fmt;
use std::str::FromStr;

use sandtree_error::Error;
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    pub(crate) fn generate(kind: &str) -> Self {
        Self(format!("{kind}-{}", sandtree_files::random_hex(6)))
    }

    /// As a sandbox of `job`, whose names start with its own so that they meet no other job's.
    pub fn within(self, job: &Self) -> Result<Self, Error> {
        if self == *job || self.0.starts_with(&format!("{job}.")) { Ok(self) } else { format!("{job}.{self}").parse() }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_valid = text.len() <= MAX_LENGTH
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            && !(text.contains("..") || text.ends_with('.') || text.ends_with(".lock"));
        is_valid.then(|| Self(text.into())).ok_or_else(|| {
            Error::new(
                "name_invalid",
                format!("{text:?} cannot be a sandbox's name"),
                "use up to 64 letters, digits, '.', '_' and '-', starting with a letter or digit, as in a branch name",
            )
        })
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_a_path_or_a_branch_could_misread_are_refused() {
        for bad in ["", ".", "..", "a/b", "-x", ".hidden", "a:b", "a b", "a..b", "x.lock", "é", &"a".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad}");
        }
        assert!("fix-1.2_b".parse::<Name>().is_ok() && Name::generate("run").as_str().parse::<Name>().is_ok());
    }
}
