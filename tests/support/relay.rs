//! A network between a controller and a server, which a test can break.

use tokio::io::{copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Account;

pub struct Relay {
    /// `127.0.0.1:PORT`.
    pub address: String,
    flow: watch::Sender<Flow>,
    server: watch::Sender<String>,
    _task: JoinSet<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    RequestsOnly,
    Stalled,
}

impl Relay {
    /// Points the account at a new relay to its server.
    pub async fn before(account: &mut Account) -> Relay {
        let relay = Relay::to(account.server.replace("https://", "")).await;
        account.server = format!("https://{}", relay.address);
        relay
    }

    pub async fn to(server: String) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (flow, mut task) = (watch::Sender::new(Flow::Open), JoinSet::new());
        let (state, (server, target)) = (flow.subscribe(), watch::channel(server));
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, target.borrow().clone(), state.clone()));
            }
        });
        Relay { address, flow, server, _task: task }
    }

    /// New connections go to this account's server.
    pub fn redirect(&self, account: &Account) {
        self.server.send_replace(account.server.replace("https://", ""));
    }

    /// While stalled, connections stay open and carry nothing. They are cut when it ends.
    pub fn stall(&self, stalled: bool) {
        self.flow.send_replace(if stalled { Flow::Stalled } else { Flow::Open });
    }

    /// A stall in which requests still arrive.
    pub fn lose_replies(&self) {
        self.flow.send_replace(Flow::RequestsOnly);
    }
}

async fn carry(mut client: TcpStream, server: String, mut flow: watch::Receiver<Flow>) {
    let Ok(mut server) = TcpStream::connect(server).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    tokio::select! {
        biased;
        _ = flow.wait_for(|flow| *flow != Flow::Open) => {}
        _ = copy_bidirectional(&mut client, &mut server) => return,
    }
    let requests_arrive = *flow.borrow() == Flow::RequestsOnly;
    tokio::select! {
        _ = flow.wait_for(|flow| *flow == Flow::Open) => {}
        _ = copy(&mut client, &mut server), if requests_arrive => {}
    }
}
