//! Takes HTTP connections. None is left waiting for a place, so a probe is answered at any load.
//!
//! A connection past `--max-connections` is a spare. It may make one request, which is refused
//! unless it is a probe. When there are too many spares, the oldest makes way for the next.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use crate::{Context, GREETING_TIME, next_connection};

const MAX_SPARES: usize = 64;
/// A spare has at least this long for its request, however many come after it.
const SPARE_TIME: Duration = Duration::from_millis(200);

/// A connection's place among the `--max-connections`.
#[derive(Clone)]
pub(super) struct Place(Arc<Mutex<Option<OwnedSemaphorePermit>>>);

impl Place {
    /// Frees it for another, as this connection now counts against another limit until it is closed.
    pub fn give_up(&self) {
        self.0.lock().take();
    }
}

struct Spare {
    arrival: Instant,
    task: JoinHandle<()>,
}

pub(crate) async fn accept(listener: TcpListener, context: &Arc<Context>) {
    let routes = super::routes(context);
    let spare_routes = super::spare_routes(context);
    let places = Arc::new(Semaphore::new(context.config.max_connections));
    let mut spares = VecDeque::new();
    loop {
        let stream = next_connection(&listener).await;
        let Ok(peer) = stream.peer_addr() else { continue };
        let tls = context.tls.clone().map(TlsAcceptor::from);
        if let Ok(place) = places.clone().try_acquire_owned() {
            tokio::spawn(serve(stream, peer, tls, routes.clone(), Some(place)));
        } else {
            make_room(&mut spares).await;
            let task = tokio::spawn(serve(stream, peer, tls, spare_routes.clone(), None));
            spares.push_back(Spare { arrival: Instant::now(), task });
        }
    }
}

async fn make_room(spares: &mut VecDeque<Spare>) {
    spares.retain(|spare| !spare.task.is_finished());
    if spares.len() >= MAX_SPARES
        && let Some(Spare { arrival, mut task }) = spares.pop_front()
    {
        let _ = tokio::time::timeout_at(arrival + SPARE_TIME, &mut task).await;
        task.abort();
    }
}

/// A connection with no `place` is closed after its first request.
async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    routes: Router,
    place: Option<OwnedSemaphorePermit>,
) {
    let keeps_alive = place.is_some();
    let place = Place(Arc::new(Mutex::new(place)));
    let routes = TowerToHyperService::new(routes);
    let routes =
        hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(place.clone());
            hyper::service::Service::call(&routes, request)
        });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(GREETING_TIME).keep_alive(keeps_alive);
    match tls {
        None => drop(http.serve_connection(TokioIo::new(stream), routes).with_upgrades().await),
        Some(tls) => {
            if let Ok(Ok(stream)) = tokio::time::timeout(GREETING_TIME, tls.accept(stream)).await {
                let _ = http.serve_connection(TokioIo::new(stream), routes).with_upgrades().await;
            }
        }
    }
}
