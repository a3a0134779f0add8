//! Digests of content. A [`Digest`] is well formed, so its parts are safe in a path or a URL.

use std::fmt;

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use sandtree_error::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("sha256", hex)) if hex.len() == 64 && is_hex(hex) => Ok(Self(text)),
            Some(("sha512", hex)) if hex.len() == 128 && is_hex(hex) => Ok(Self(text)),
            _ => Err(format!("{text:?} is not a sha256 or sha512 digest")),
        }
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::sha256();
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }

    pub fn short(&self) -> &str {
        &self.hex()[..16]
    }

    /// A hasher of the same algorithm.
    pub fn hasher(&self) -> Hasher {
        if self.0.starts_with("sha512") { Hasher::new("sha512", &SHA512) } else { Hasher::sha256() }
    }

    pub fn verify(&self, what: &str, bytes: &[u8]) -> Result<()> {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        self.must_be(what, &hasher.finish())
    }

    pub fn must_be(&self, what: &str, found: &Self) -> Result<()> {
        if self == found { Ok(()) } else { Err(corrupt(what, format!("its digest is {found}, not {self}"))) }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Hasher {
    name: &'static str,
    context: Context,
}

impl Hasher {
    fn new(name: &'static str, algorithm: &'static Algorithm) -> Self {
        Self { name, context: Context::new(algorithm) }
    }

    pub fn sha256() -> Self {
        Self::new("sha256", &SHA256)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
    }

    pub fn finish(self) -> Digest {
        let hex: String = self.context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Digest(format!("{}:{hex}", self.name))
    }
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn corrupt(what: &str, why: impl fmt::Display) -> Error {
    let hint = "pull again; if that fails too, the source is damaged: push or save the image anew";
    Error::new("image_corrupt", format!("{what} is corrupt: {why}"), hint)
}
