//! A client whose end cannot hold up its owner.

use std::ops::{Deref, DerefMut};
use std::sync::mpsc::sync_channel;
use std::time::Duration;

const FAREWELL: Duration = Duration::from_secs(1);

/// librdkafka may never finish closing a client whose broker has died. So that is done on a thread of its own, and is
/// waited for only briefly.
pub struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send> From<T> for Detached<T> {
    fn from(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap_or_else(|| unreachable!("only its drop takes it"))
    }
}

impl<T: Send> DerefMut for Detached<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap_or_else(|| unreachable!("only its drop takes it"))
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let (client, (done, has_ended)) = (self.0.take(), sync_channel(1));
        let close = move || {
            let t = std::time::Instant::now();
            drop(client);
            if t.elapsed() > FAREWELL {
                tracing::warn!("DIAG closed after {:?}", t.elapsed());
            }
            done.send(()).ok();
        };
        if std::thread::Builder::new().name("closing".to_owned()).spawn(close).is_ok()
            && has_ended.recv_timeout(FAREWELL).is_err()
        {
            tracing::warn!("a Kafka client is slow to close, and is left to it {}", std::any::type_name::<T>());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, channel};

    use super::*;

    #[test]
    fn a_client_that_never_closes_is_left_behind() {
        struct Stuck(Receiver<()>);
        impl Drop for Stuck {
            fn drop(&mut self) {
                self.0.recv().ok();
            }
        }
        let (release, released) = channel();
        drop(Detached::from(Stuck(released)));
        assert!(release.send(()).is_ok(), "it is still closing");
    }
}
