//! Gives a pool to its sessions in the order in which they asked. A mutex would let the last holder straight back in.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

#[derive(Default)]
struct Tickets {
    issued: u64,
    served: u64,
}

#[derive(Default)]
pub(super) struct Turns {
    tickets: Mutex<Tickets>,
    advanced: Condvar,
}

/// Dropping it lets the next in.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    pub waited: Duration,
}

impl Turns {
    fn tickets(&self) -> MutexGuard<'_, Tickets> {
        self.tickets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Turn<'_> {
        let mut tickets = self.tickets();
        let own = tickets.issued;
        tickets.issued += 1;
        if tickets.served == own {
            return Turn { turns: self, waited: Duration::ZERO };
        }
        let start = Instant::now();
        drop(self.advanced.wait_while(tickets, |tickets| tickets.served != own));
        Turn { turns: self, waited: start.elapsed() }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut tickets = self.turns.tickets();
        tickets.served += 1;
        if tickets.served != tickets.issued {
            self.turns.advanced.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_wait_are_served_in_order_before_the_holder_returns() {
        let turns = Turns::default();
        let order = Mutex::new(Vec::new());
        let run = |session: u64| {
            let _turn = turns.take();
            order.lock().unwrap().push(session);
        };
        std::thread::scope(|scope| {
            let held = turns.take();
            for session in 1..=4 {
                scope.spawn(move || run(session));
                while turns.tickets().issued <= session {
                    std::thread::yield_now();
                }
            }
            drop(held);
            run(0);
        });
        assert_eq!(*order.lock().unwrap(), [1, 2, 3, 4, 0]);
    }
}
