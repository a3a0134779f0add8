//! A server's public key, of the kinds whose signatures can be checked here.

use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};

use super::wire::Fields;

pub(super) const KINDS: &str = "Ed25519, ECDSA on P-256 or P-384, or RSA of 2048 to 8192 bits";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum HostKey {
    Ed25519(Vec<u8>),
    P256(Vec<u8>),
    P384(Vec<u8>),
    Rsa { exponent: Vec<u8>, modulus: Vec<u8> },
}

impl HostKey {
    pub fn parse(blob: &[u8]) -> Option<Self> {
        let mut fields = Fields(blob);
        let key = Self::read(fields.string()?, &mut fields)?;
        fields.end().map(|()| key)
    }

    /// Also takes the key out of a certificate, which a server shows even to a client that knows only its key.
    /// The rest of the certificate is not read, and counts for nothing.
    pub fn parse_shown(blob: &[u8]) -> Option<Self> {
        let mut fields = Fields(blob);
        let Some(kind) = fields.string()?.strip_suffix(b"-cert-v01@openssh.com") else { return Self::parse(blob) };
        let _nonce = fields.string()?;
        Self::read(kind, &mut fields)
    }

    fn read(kind: &[u8], fields: &mut Fields) -> Option<Self> {
        match kind {
            b"ssh-ed25519" => Some(Self::Ed25519(fields.string()?.into())),
            b"ecdsa-sha2-nistp256" if fields.string()? == b"nistp256" => Some(Self::P256(fields.string()?.into())),
            b"ecdsa-sha2-nistp384" if fields.string()? == b"nistp384" => Some(Self::P384(fields.string()?.into())),
            b"ssh-rsa" => {
                let (exponent, modulus) = (fields.magnitude()?.into(), fields.magnitude()?);
                (256..=1024).contains(&modulus.len()).then(|| Self::Rsa { exponent, modulus: modulus.into() })
            }
            _ => None,
        }
    }

    /// As `known_hosts` names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Ed25519(_) => "ssh-ed25519",
            Self::P256(_) => "ecdsa-sha2-nistp256",
            Self::P384(_) => "ecdsa-sha2-nistp384",
            Self::Rsa { .. } => "ssh-rsa",
        }
    }

    pub fn has_signed(&self, data: &[u8], signature: &[u8]) -> bool {
        self.verify(data, signature).is_some()
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Option<()> {
        let mut fields = Fields(signature);
        let (algorithm, value) = (fields.string()?, fields.string()?);
        fields.end()?;
        let on_curve = |algorithm: &'static dyn VerificationAlgorithm, point: &[u8], value: &[u8]| {
            UnparsedPublicKey::new(algorithm, point).verify(data, value).ok()
        };
        match self {
            Self::Rsa { exponent, modulus } => {
                let parameters = match algorithm {
                    b"rsa-sha2-256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                    b"rsa-sha2-512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                    _ => return None,
                };
                let key = RsaPublicKeyComponents { n: modulus, e: exponent };
                key.verify(parameters, data, &padded(value, modulus.len())?).ok()
            }
            _ if algorithm != self.kind().as_bytes() => None,
            Self::Ed25519(point) => on_curve(&signature::ED25519, point, value),
            Self::P256(point) => on_curve(&signature::ECDSA_P256_SHA256_FIXED, point, &pair(value, 32)?),
            Self::P384(point) => on_curve(&signature::ECDSA_P384_SHA384_FIXED, point, &pair(value, 48)?),
        }
    }
}

fn padded(digits: &[u8], width: usize) -> Option<Vec<u8>> {
    Some([&vec![0; width.checked_sub(digits.len())?], digits].concat())
}

/// The two numbers of an ECDSA signature, side by side at a fixed width.
fn pair(value: &[u8], width: usize) -> Option<Vec<u8>> {
    let mut fields = Fields(value);
    let both = [padded(fields.magnitude()?, width)?, padded(fields.magnitude()?, width)?];
    fields.end().map(|()| both.concat())
}
