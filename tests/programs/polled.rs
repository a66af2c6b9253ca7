//! An async function whose polls run on two threads. Every tenth is suspended for long.
use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{thread, time::Duration};

struct Pause(bool);

impl Future for Pause {
    type Output = ();
    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        if std::mem::replace(&mut self.0, true) { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[inline(never)]
fn decode(n: u64) -> u64 {
    black_box(n + 1)
}

#[inline(never)]
async fn root(request: u64) -> u64 {
    let first = decode(request);
    Pause(false).await;
    black_box(decode(first))
}

fn is_ready(task: Pin<&mut (dyn Future<Output = ()> + Send)>) -> bool {
    task.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

fn main() {
    for request in 0..41 {
        let mut task: Pin<Box<dyn Future<Output = ()> + Send>> =
            black_box(Box::pin(async move { drop(black_box(root(black_box(request)).await)) }));
        assert!(!is_ready(task.as_mut()));
        thread::sleep(Duration::from_millis(if request % 10 == 7 { 50 } else { 2 }));
        if request < 40 {
            assert!(thread::spawn(move || is_ready(task.as_mut())).join().unwrap());
        }
    }
}
