//! A certificate authority for one test.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};

use super::Scratch;

pub struct Authority<'a> {
    /// The path of `ca.crt`.
    pub certificate: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    scratch: &'a Scratch,
}

impl Authority<'_> {
    pub fn new(scratch: &Scratch) -> Authority<'_> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "herdbook tests");
        let issuer = CertifiedIssuer::self_signed(params, key()).unwrap();
        scratch.write("ca.key", issuer.key().serialize_pem());
        Authority { certificate: scratch.write("ca.crt", issuer.pem()).display().to_string(), issuer, scratch }
    }

    /// Writes `NAME.crt` and `NAME.key`, for loopback and with that common name, and gives their paths.
    pub fn issue(&self, name: &str) -> (String, String) {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = key();
        let write = |ending, pem| self.scratch.write(&format!("{name}.{ending}"), pem).display().to_string();
        (write("crt", params.signed_by(&key, &self.issuer).unwrap().pem()), write("key", key.serialize_pem()))
    }

    pub fn issue_with_byte_order_marks(&self, name: &str) {
        for path in <[String; 2]>::from(self.issue(name)) {
            std::fs::write(&path, format!("\u{feff}{}", std::fs::read_to_string(&path).unwrap())).unwrap();
        }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }
}

/// The curve that kubeadm offers.
fn key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}
