//! What the providers' own HTTP clients share.

use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 20;

/// An exchange that gave no whole reply.
pub struct Broken {
    /// The request may have arrived.
    pub sent: bool,
    /// Without the URL, whose query can hold a signature.
    pub cause: String,
}

impl From<reqwest::Error> for Broken {
    fn from(error: reqwest::Error) -> Broken {
        let sent = !error.is_connect() && !error.is_builder();
        Broken { sent, cause: format!("{:#}", anyhow::Error::from(error.without_url())) }
    }
}

/// It follows no redirect, which would carry a credential to a server that nobody has named.
pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("herdbook/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
}

/// Sends a request, and reads the whole reply, whatever its status.
pub async fn exchange(request: reqwest::RequestBuilder) -> Result<(reqwest::Response, Vec<u8>), Broken> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Broken { sent: true, cause: format!("the reply is over {} MiB", MAX_REPLY_BYTES >> 20) });
        }
        body.extend_from_slice(&chunk);
    }
    Ok((response, body))
}
