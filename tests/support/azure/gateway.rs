//! What stands before the fake's Compute API: logins, throttling, scripted faults, and the log of calls.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use serde_json::{Value, json};

use super::compute::{Request, Response, error, reply};
use super::world::World;
use super::{Api, CLIENT_SECRET};

/// How many times faster than Azure's the throttling buckets fill.
const SPEED: f64 = 100.0;

/// A call that the fake has answered.
#[derive(Clone, Debug)]
pub struct Call {
    pub api: Api,
    pub method: String,
    pub path: String,
    /// For a login, the kind of credential.
    pub body: Value,
    pub status: u16,
    pub if_match: bool,
}

/// An answer to give instead of the true one.
#[derive(Clone)]
pub struct Fault {
    pub api: Api,
    pub method: &'static str,
    pub status: u16,
    pub code: &'static str,
    pub retry_after: Option<u64>,
    /// How many such calls go well first, and how many then fail.
    pub after: usize,
    pub times: usize,
    /// The call has its effect all the same.
    pub carried_out: bool,
}

impl Fault {
    pub fn once(method: &'static str, api: Api, status: u16, code: &'static str) -> Fault {
        Fault { api, method, status, code, retry_after: None, after: 0, times: 1, carried_out: false }
    }
}

/// Runs just before the next PATCH of a scale set is served, as somebody else's write might.
pub type Race = Box<dyn FnOnce(&mut World) + Send>;

pub struct Gateway {
    pub world: World,
    pub calls: Vec<Call>,
    pub faults: Vec<Fault>,
    pub race: Option<Race>,
    pub client_secret: String,
    pub tokens: BTreeSet<String>,
    /// Where links in replies lead.
    pub origin: String,
    /// Traffic that the OpenAPI files do not allow.
    pub(super) violations: Vec<String>,
    buckets: HashMap<String, (f64, Instant)>,
}

impl Gateway {
    pub(super) fn new(origin: String) -> Gateway {
        Gateway {
            world: World { page_size: 200, ..World::default() },
            calls: Vec::new(),
            faults: Vec::new(),
            race: None,
            client_secret: CLIENT_SECRET.into(),
            tokens: BTreeSet::new(),
            origin,
            violations: Vec::new(),
            buckets: HashMap::new(),
        }
    }

    /// Entra ID's token endpoint, and the one of a managed identity. `form` is the form or the query.
    pub(super) fn log_in(&mut self, request: &Request, form: &HashMap<String, String>) -> Response {
        let (kind, valid) = match (form.get("client_secret"), form.get("client_assertion")) {
            (Some(secret), _) => ("secret", *secret == self.client_secret),
            (_, Some(assertion)) => ("workload", assertion == "federated-token"),
            _ => ("managed", request.path == "/identity"),
        };
        let audience = form.get("scope").or(form.get("resource")).map(|scope| scope.trim_end_matches("/.default"));
        let token = format!("token-{}", uuid::Uuid::new_v4());
        let response = if valid && audience == Some(&self.origin) {
            self.tokens.insert(token.clone());
            let expires_on = (jiff::Timestamp::now().as_second() + 3600).to_string();
            reply(
                200,
                json!({"token_type": "Bearer", "access_token": token, "expires_in": 3600, "expires_on": expires_on, "resource": self.origin}),
            )
        } else {
            let description = format!("AADSTS7000215: Invalid client secret provided.\r\nTrace ID: {token}");
            reply(401, json!({"error": "invalid_client", "error_description": description, "error_codes": [7000215]}))
        };
        self.log(request, json!(kind), &response);
        response
    }

    pub(super) fn answer(&mut self, request: &Request, token: &str) -> Response {
        self.world.advance();
        let response = match self.tokens.contains(token) {
            true => self.throttle(request).unwrap_or_else(|| self.serve(request)),
            false => error(401, "ExpiredAuthenticationToken", "The access token has expired."),
        };
        self.log(request, request.body.clone(), &response);
        response
    }

    fn serve(&mut self, request: &Request) -> Response {
        if let Some(race) = self.race.take_if(|_| request.api() == Api::Set && request.method == "PATCH") {
            race(&mut self.world);
            self.world.sets.values_mut().for_each(|set| set.etag += 1);
        }
        let applies =
            |fault: &&mut Fault| fault.api == request.api() && fault.method == request.method && fault.times > 0;
        match self.faults.iter_mut().find(applies) {
            Some(fault) if fault.after == 0 => {
                fault.times -= 1;
                if fault.carried_out {
                    self.world.serve(request);
                }
                Response {
                    retry_after: fault.retry_after,
                    ..error(fault.status, fault.code, "As the test has scripted.")
                }
            }
            fault => {
                fault.into_iter().for_each(|fault| fault.after -= 1);
                self.world.serve(request)
            }
        }
    }

    /// Compute's token buckets: their size, and what each gains in a minute.
    fn throttle(&mut self, request: &Request) -> Option<Response> {
        let (size, refill, scope) = match (request.api(), &*request.method) {
            (Api::VmList, _) => (900.0, 300.0, "subscription"),
            (Api::InstanceList, _) => (250.0, 1500.0, "reads"),
            (Api::Operation, _) => (45.0, 15.0, &*request.path),
            (_, "GET") => (36.0, 12.0, &*request.path),
            _ => (12.0, 4.0, &*request.path),
        };
        let per_second = refill / 60.0 * SPEED;
        let (left, at) = self.buckets.entry(format!("{} {scope}", request.method)).or_insert((size, Instant::now()));
        (*left, *at) = (size.min(*left + at.elapsed().as_secs_f64() * per_second), Instant::now());
        if *left >= 1.0 {
            *left -= 1.0;
            return None;
        }
        let refusal =
            error(429, "OperationNotAllowed", "The server rejected the request because of too many requests.");
        Some(Response { retry_after: Some(((1.0 - *left) / per_second).ceil() as u64), ..refusal })
    }

    fn log(&mut self, request: &Request, body: Value, response: &Response) {
        let (method, path, if_match) = (request.method.clone(), request.path.clone(), request.if_match.is_some());
        self.calls.push(Call { api: request.api(), method, path, body, status: response.status, if_match });
    }
}
