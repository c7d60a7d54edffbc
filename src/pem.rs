//! The one place that reads users' certificates and keys. No error quotes them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::cli::BadInput;

const MAX_BYTES: u64 = 4 << 20;

/// Text that should be PEM, and its name for messages.
pub struct Pem {
    name: String,
    text: String,
}

impl Pem {
    pub fn new(name: &str, bytes: &[u8]) -> Result<Pem, BadInput> {
        if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(BadInput(format!("{name} is UTF-16; save it as UTF-8")));
        }
        // In files that were joined, each byte-order mark would hide the certificate after it.
        Ok(Pem { name: name.to_owned(), text: String::from_utf8_lossy(bytes).replace('\u{feff}', "") })
    }

    pub fn open(path: &Path) -> Result<Pem, BadInput> {
        Pem::open_as(&path.display().to_string(), path)
    }

    /// Messages give `name` in place of the path.
    pub fn open_as(name: &str, path: &Path) -> Result<Pem, BadInput> {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(size) if size as u64 <= MAX_BYTES => Pem::new(name, &bytes),
            Ok(_) => Err(BadInput(format!("{name} is larger than {} MiB", MAX_BYTES >> 20))),
            Err(error) => Err(BadInput(format!("cannot read {name}: {error}"))),
        }
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, BadInput> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(all) if all.is_empty() => Err(BadInput(format!("{} holds no PEM certificate", self.name))),
            all => all.map_err(|_| BadInput(format!("{} holds PEM that is cut or garbled", self.name))),
        }
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, BadInput> {
        // Like Go, this takes the key's format from its content, not from its label.
        let text = self.text.replace(" ED25519 PRIVATE KEY-", " PRIVATE KEY-");
        let labelled = PrivateKeyDer::from_pem_slice(text.as_bytes()).ok();
        labelled
            .and_then(|key| PrivateKeyDer::try_from(key.secret_der().to_vec()).ok())
            .ok_or_else(|| BadInput(format!("{} holds no whole PEM private key without a passphrase", self.name)))
    }
}

/// Makes ring the process's rustls provider, unless one is installed already.
pub fn install_crypto_provider() {
    #[expect(deprecated, reason = "ring lacks post-quantum algorithms, but needs no further C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Makes a client trust these authorities alone.
pub fn trust_only(client: reqwest::ClientBuilder, roots: &[CertificateDer]) -> reqwest::Result<reqwest::ClientBuilder> {
    let roots: reqwest::Result<Vec<_>> = roots.iter().map(|root| reqwest::Certificate::from_der(root)).collect();
    Ok(client.tls_certs_only(roots?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_files_as_people_save_them_or_names_the_cause() {
        let made = rcgen::generate_simple_self_signed([]).unwrap();
        let saved = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let (certificate, key) = (saved(made.cert.pem()), saved(made.signing_key.serialize_pem()));
        let joined = Pem::new("f", format!("{certificate}{certificate}{key}").as_bytes()).unwrap();
        assert_eq!(joined.certificates().unwrap(), [made.cert.der().clone(), made.cert.der().clone()]);
        assert_eq!(joined.key().unwrap().secret_der(), made.signing_key.serialize_der());

        let cause = |bytes: &[u8]| Pem::new("f", bytes).and_then(|pem| pem.certificates()).unwrap_err().0;
        for bytes in [&[][..], key.as_bytes(), made.cert.der()] {
            assert_eq!(cause(bytes), "f holds no PEM certificate");
        }
        assert_eq!(cause(&certificate.as_bytes()[..100]), "f holds PEM that is cut or garbled");
        let utf16: Vec<u8> = certificate.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(cause(&utf16), "f is UTF-16; save it as UTF-8");
    }
}
