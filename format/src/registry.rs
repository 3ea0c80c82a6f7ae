//! A client of a Confluent schema registry. A schema is fetched once for each id.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use ureq::tls::{RootCerts, TlsConfig};
use viewmill_change::{Code, Column, OptionList, Result, text};

use crate::avro::Schema;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CACHED_SCHEMAS: usize = 4096;
const MAX_REFERENCES: usize = 256;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Registry {
    url: String,
    authorization: Option<String>,
    agent: ureq::Agent,
    schemas: HashMap<u32, Arc<Schema>>,
}

fn versions(subject: &str) -> String {
    format!("subjects/{}/versions", utf8_percent_encode(subject, ESCAPED))
}

impl Registry {
    /// Only Avro has one.
    pub fn for_format(format: crate::Format, options: &mut OptionList) -> Result<Option<Self>> {
        match format {
            crate::Format::Avro => Self::new(options).map(Some),
            _ if options.get("schema_registry").is_some() => {
                Err(Code::BadOption.error("option \"schema_registry\" needs format = 'avro'"))
            }
            _ => Ok(None),
        }
    }

    fn new(options: &mut OptionList) -> Result<Self> {
        let url = options.required("schema_registry")?;
        if url.contains('@') || !url.starts_with("http://") && !url.starts_with("https://") {
            let error = Code::BadOption.error("option \"schema_registry\" must be an http:// or https:// URL with no password in it");
            return Err(
                error.with_hint("give those as schema_registry_user and schema_registry_password")
            );
        }
        let (user, password) =
            (options.text("schema_registry_user"), options.text("schema_registry_password"));
        if user.is_none() && password.is_some() {
            return Err(options.missing("schema_registry_user"));
        }
        let authorization = user.map(|user| {
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{}", password.unwrap_or_default()))
            )
        });
        let mut tls = TlsConfig::builder();
        if let Some(path) = options.text("schema_registry_ca") {
            let pem = std::fs::read(&path).unwrap_or_default();
            let certificate = ureq::tls::Certificate::from_pem(&pem).map_err(|_| {
                OptionList::invalid(
                    "schema_registry_ca",
                    &path,
                    "the path of a certificate in PEM form",
                )
            })?;
            tls = tls.root_certs(RootCerts::new_with_certs(&[certificate]));
        }
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(tls.build());
        Ok(Self {
            url: url.trim_end_matches('/').into(),
            authorization,
            agent: config.build().into(),
            schemas: HashMap::new(),
        })
    }

    /// It fails as `BadData` if the registry has no such thing, and otherwise as `Unreachable`.
    fn call(&self, path: &str, body: Option<Value>) -> Result<Value> {
        let failed = |cause: String| {
            Code::Unreachable.error(format!("schema registry {}: {cause}", self.url))
        };
        let mut request = ureq::http::Request::builder().uri(format!("{}/{path}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let response = match body {
            Some(body) => request
                .method("POST")
                .header("Content-Type", "application/vnd.schemaregistry.v1+json")
                .body(body.to_string())
                .map(|request| self.agent.run(request)),
            None => request.body(()).map(|request| self.agent.run(request)),
        };
        let mut response = response
            .map_err(|error| failed(error.to_string()))?
            .map_err(|error| failed(error.to_string()))?;
        let answer: Value = serde_json::from_slice(
            &response.body_mut().read_to_vec().map_err(|error| failed(error.to_string()))?,
        )
        .unwrap_or_default();
        let said = text::shortened(answer["message"].as_str().unwrap_or_default().into());
        match (response.status().as_u16(), answer["error_code"].as_u64()) {
            (200, _) if answer.is_object() => Ok(answer),
            (404, Some(40401..=40403)) => {
                Err(Code::BadData.error(format!("the schema registry has no {path}")))
            }
            (401 | 403, _) => Err(failed(response.status().to_string())
                .with_hint("check schema_registry_user and schema_registry_password")),
            _ => Err(failed(format!("{path} was answered with {} {said}", response.status()))),
        }
    }

    /// Adds the schema at `path`, after those that it refers to.
    fn load(&self, path: String, schema: &mut Schema, seen: &mut Vec<String>) -> Result<()> {
        if seen.contains(&path) || seen.len() > MAX_REFERENCES {
            return Ok(());
        }
        let answer = self.call(&path, None)?;
        if let Some(other) = answer["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            return Err(Code::Unsupported.error(format!(
                "{path} is a {} schema, not an Avro one",
                text::shortened(other.into())
            )));
        }
        seen.push(path);
        for reference in answer["references"].as_array().into_iter().flatten() {
            let (subject, version) = (
                reference["subject"].as_str().unwrap_or_default(),
                reference["version"].as_i64().unwrap_or(-1),
            );
            self.load(format!("{}/{version}", versions(subject)), schema, seen)?;
        }
        schema.add(answer["schema"].as_str().unwrap_or_default().as_bytes())
    }

    fn fetch(&self, path: String) -> Result<Schema> {
        let mut schema = Schema::default();
        self.load(path, &mut schema, &mut Vec::new()).map(|()| schema)
    }

    pub(crate) fn schema(&mut self, id: u32) -> Result<Arc<Schema>> {
        if !self.schemas.contains_key(&id) {
            if self.schemas.len() == MAX_CACHED_SCHEMAS {
                self.schemas.clear();
            }
            self.schemas.insert(id, Arc::new(self.fetch(format!("schemas/ids/{id}"))?));
        }
        Ok(self.schemas[&id].clone())
    }

    /// The columns of a subject's latest schema.
    pub fn columns(&self, subject: &str) -> Result<Vec<Column>> {
        self.fetch(format!("{}/latest", versions(subject)))?.columns()
    }

    /// Gives a subject a schema, and returns its id.
    pub(crate) fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let id = self.call(&versions(subject), Some(json!({"schema": schema})))?["id"].as_u64();
        id.and_then(|id| id.try_into().ok())
            .ok_or_else(|| Code::Unreachable.error("the schema registry gave no id"))
    }
}
