//! Certificates in files, as the commands read them.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::folder::Folder;

/// Refuses every question, over TLS. Gives its URL and its certificate.
fn server() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "it is the provider that herdbook uses")]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for caller in listener.incoming() {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), caller.unwrap());
            if tls.read(&mut [0]).is_ok() && tls.write_all(b"HTTP/1.1 410 Gone\r\ncontent-length: 0\r\n\r\n").is_ok() {
                _ = tls.read_to_end(&mut Vec::new());
            }
        }
    });
    (url, made.cert.pem())
}

#[test]
fn a_reader_trusts_its_ca_file_or_names_what_is_wrong_with_it() {
    let (folder, (url, certificate)) = (Folder::with(""), server());
    let ask = |status, authority: &str| {
        folder.write("ca.crt", authority);
        folder.error(status, &format!("status --server {url} --ca-file ca.crt"))
    };
    assert!(ask(1, &format!("\u{feff}{certificate}")).contains("answers 410"));
    assert!(ask(2, "").contains("ca.crt holds no PEM certificate"));
    let stranger = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    assert!(ask(1, &stranger).contains("--ca-file"));
}
