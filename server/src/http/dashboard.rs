//! The dashboard's files. They are part of a release binary, and a debug one reads them from the
//! checkout at each request. They hold no data, and need no login.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use rust_embed::Embed;

use crate::Context;

#[derive(Embed)]
#[folder = "dashboard/"]
struct Files;

pub(super) fn routes() -> Router<Arc<Context>> {
    let mut routes = Router::new();
    for name in Files::iter() {
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/{name}"), "text/css; charset=utf-8"),
            Some("js") => (format!("/{name}"), "text/javascript; charset=utf-8"),
            _ => (format!("/{name}"), "text/plain; charset=utf-8"),
        };
        let bytes = move || Files::get(&name).map_or(Cow::default(), |file| file.data);
        routes = routes.route(&path, get(async move || super::typed(media_type, bytes())));
    }
    routes
}
