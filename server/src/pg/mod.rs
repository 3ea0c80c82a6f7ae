//! The PostgreSQL protocol. Each connection has a thread of its own and blocks on its socket, so
//! that a short statement crosses no queue. `pgwire` supplies the messages.

mod connection;
mod copy;
pub(crate) mod decode;
mod encode;
mod execute;
mod extended;
mod startup;
mod stream;
mod wire;

use std::sync::Arc;

use tokio::sync::Semaphore;
use viewmill_change::Error;

use crate::Context;

/// Connections past the limit that are let in far enough to cancel a statement or hear why not.
const SPARE_CONNECTIONS: usize = 32;

pub(crate) async fn accept(listener: tokio::net::TcpListener, context: &Arc<Context>) {
    let [threads, sessions] = [SPARE_CONNECTIONS, 0]
        .map(|spare| Arc::new(Semaphore::new(context.config.max_connections + spare)));
    while let Ok(permit) = threads.clone().acquire_owned().await {
        let (stream, context, sessions) =
            (crate::next_connection(&listener).await, context.clone(), sessions.clone());
        let Ok(stream) =
            stream.into_std().and_then(|stream| stream.set_nonblocking(false).map(|()| stream))
        else {
            continue;
        };
        let all = context.config.max_connections + SPARE_CONNECTIONS;
        (context.config.on_client_threads)(
            all - threads.available_permits(),
            context.service.subscribers(),
        );
        // If there is no thread to be had, the connection is closed.
        let _ = std::thread::Builder::new()
            .name("client".into())
            .stack_size(viewmill_sql::STACK_BYTES)
            .spawn(move || {
                let (mut wire, mut ticket) = (wire::Wire::new(stream), None);
                if let Err(error) =
                    Error::catch(|| connection::serve(&mut wire, &context, &sessions, &mut ticket))
                {
                    let _ = wire
                        .report("FATAL", &context.clients.check().err().unwrap_or(error), "")
                        .and_then(|()| wire.flush());
                }
                drop((ticket, permit));
            });
    }
}
