//! OAuth's client credentials grant. librdkafka needs curl for it, which is not built in, so its
//! settings are taken out here and the tokens are fetched for it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use serde_json::Value;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use viewmill_change::{Code, Error, Result};

use crate::authorities::SYSTEM_AUTHORITIES;
use crate::{PATIENCE, now_millis};

/// The server that gives tokens, and the last that it gave, which all of a topic's clients share.
pub(crate) struct Issuer {
    url: String,
    client_id: String,
    authorization: String,
    scope: Option<String>,
    agent: ureq::Agent,
    last: Mutex<Option<Token>>,
}

#[derive(Clone)]
struct Token {
    text: String,
    expires_millis: i64,
    /// It is given out until half of its life is over.
    stale_millis: i64,
}

fn refusal(setting: &str, cause: &str) -> Error {
    Code::BadOption.error(format!("option \"kafka.{setting}\" {cause}"))
}

/// Takes one of the settings that must be given. Some have a second, longer name.
fn required(settings: &mut BTreeMap<String, String>, name: &str) -> Result<String> {
    let long = settings.remove(&format!("sasl.oauthbearer.client.credentials.{name}"));
    let name = format!("sasl.oauthbearer.{name}");
    settings.remove(&name).or(long).ok_or_else(|| refusal(&name, "is required for OAuth"))
}

/// Takes the settings that say which authorities the issuer's certificate may come from.
fn authorities(settings: &mut BTreeMap<String, String>) -> Result<RootCerts> {
    let path = settings.remove("https.ca.location").filter(|path| path != "probe");
    let (setting, pem) = match (path, settings.remove("https.ca.pem")) {
        (Some(_), Some(_)) => {
            return Err(refusal("https.ca.pem", "and \"kafka.https.ca.location\" are both given"));
        }
        (Some(path), None) => (Some("https.ca.location"), std::fs::read(path).unwrap_or_default()),
        (None, Some(pem)) => (Some("https.ca.pem"), pem.into_bytes()),
        (None, None) => (None, SYSTEM_AUTHORITIES.as_bytes().to_vec()),
    };
    let mut certificates = Vec::new();
    for item in parse_pem(&pem).map_while(|item| item.ok()) {
        if let PemItem::Certificate(certificate) = item {
            certificates.push(certificate);
        }
    }
    match setting {
        Some(setting) if certificates.is_empty() => {
            Err(refusal(setting, "gives no certificate in PEM form"))
        }
        _ => Ok(RootCerts::new_with_certs(&certificates)),
    }
}

/// The `exp` claim of a JSON Web Token, in seconds since 1970.
fn claimed_expiry(token: &str) -> Option<f64> {
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}

impl Issuer {
    /// Takes OAuth's settings out of librdkafka's. There is no issuer unless they name one.
    pub fn take(settings: &mut BTreeMap<String, String>) -> Result<Option<Self>> {
        let is = |setting: &str, wanted: &str| {
            settings.get(setting).is_some_and(|value| value.eq_ignore_ascii_case(wanted))
        };
        let is_bearer = is("sasl.mechanism", "OAUTHBEARER") || is("sasl.mechanisms", "OAUTHBEARER");
        let is_unsecured = is("enable.sasl.oauthbearer.unsecure.jwt", "true");
        let is_oidc = is("sasl.oauthbearer.method", "oidc");
        let issuer = match (is_bearer, is_oidc, is_unsecured) {
            (true, true, false) => Some(Self::new(settings)?),
            (true, false, true) | (false, false, _) => None,
            (true, true, true) => {
                return Err(refusal("enable.sasl.oauthbearer.unsecure.jwt", "excludes oidc"));
            }
            (false, true, _) => {
                let cause = "needs \"kafka.sasl.mechanism\" = 'OAUTHBEARER'";
                return Err(refusal("sasl.oauthbearer.method", cause));
            }
            (true, false, false) => {
                let error = refusal("sasl.oauthbearer.method", "must be 'oidc' for OAUTHBEARER");
                return Err(error.with_hint(
                    "also set \"kafka.sasl.oauthbearer.token.endpoint.url\", \
                     \"kafka.sasl.oauthbearer.client.id\" and \
                     \"kafka.sasl.oauthbearer.client.secret\"",
                ));
            }
        };
        let is_unknown = |setting: &&String| {
            setting.starts_with("sasl.oauthbearer.") && *setting != "sasl.oauthbearer.config"
        };
        match settings.keys().find(is_unknown) {
            Some(setting) => Err(refusal(setting, "is not supported").with_hint(
                "OAuth takes \"kafka.sasl.oauthbearer.method\" = 'oidc', with a token endpoint, \
                 a client's id and secret, and a scope",
            )),
            None => Ok(issuer),
        }
    }

    fn new(settings: &mut BTreeMap<String, String>) -> Result<Self> {
        const GRANT: &str = "sasl.oauthbearer.grant.type";
        settings.remove("sasl.oauthbearer.method");
        if settings.remove(GRANT).is_some_and(|grant| grant != "client_credentials") {
            return Err(refusal(GRANT, "can only be 'client_credentials'"));
        }
        let url = required(settings, "token.endpoint.url")?;
        if url.contains('@') || !url.starts_with("http://") && !url.starts_with("https://") {
            return Err(refusal(
                "sasl.oauthbearer.token.endpoint.url",
                "must be an http:// or https:// URL with no password in it",
            ));
        }
        let client_id = required(settings, "client.id")?;
        let credentials = format!("{client_id}:{}", required(settings, "client.secret")?);
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(PATIENCE / 2))
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(TlsConfig::builder().root_certs(authorities(settings)?).build());
        Ok(Self {
            url,
            client_id,
            authorization: format!("Basic {}", BASE64_STANDARD.encode(credentials)),
            scope: settings.remove("sasl.oauthbearer.scope"),
            agent: config.build().into(),
            last: Mutex::default(),
        })
    }

    /// A token with at least half of its life left, or the reason that there is none.
    pub fn token(&self) -> Result<OAuthToken, String> {
        let mut last = self.last.lock();
        let token = match last.clone() {
            Some(token) if now_millis() < token.stale_millis => token,
            _ => self
                .fetch()
                .map_err(|cause| format!("no OAuth token came from {}: {cause}", self.url))?,
        };
        *last = Some(token.clone());
        Ok(OAuthToken {
            token: token.text,
            principal_name: self.client_id.clone(),
            lifetime_ms: token.expires_millis,
        })
    }

    fn fetch(&self) -> Result<Token, String> {
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let asked_millis = now_millis();
        let request = self.agent.post(&self.url).header("Authorization", &self.authorization);
        let mut response = request.send_form(form).map_err(|error| error.to_string())?;
        let body = response.body_mut().read_to_vec().map_err(|error| error.to_string())?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !response.status().is_success() {
            // Only the code is shown, as the rest could repeat what was sent.
            let code = answer["error"].as_str().map(|code| format!(" ({code:.40})"));
            return Err(format!("it answered {}{}", response.status(), code.unwrap_or_default()));
        }
        let text = answer["access_token"].as_str().ok_or("its answer has no access_token")?;
        let granted = answer["expires_in"].as_f64().map(|life| asked_millis as f64 / 1000.0 + life);
        let expiry = granted.into_iter().chain(claimed_expiry(text)).reduce(f64::min);
        let expiry = expiry.ok_or("its answer does not say when the token expires")?;
        // librdkafka multiplies it by a thousand.
        let expires_millis = ((expiry * 1000.0) as i64).clamp(0, i64::MAX / 2000);
        Ok(Token {
            text: text.into(),
            expires_millis,
            stale_millis: asked_millis.midpoint(expires_millis),
        })
    }
}
