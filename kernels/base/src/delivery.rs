//! Hands over a kernel of whichever type was picked.

use crate::Kernel;

pub enum Delivery<'a> {
    /// On the heap, for a step that is built once.
    Keep(&'a mut Option<Box<dyn Kernel>>),
    /// From the stack, for a step that is built in each run and so must not allocate.
    Lend(&'a mut dyn FnMut(&dyn Kernel)),
}

impl Delivery<'_> {
    pub fn send(self, kernel: impl Kernel + 'static) {
        match self {
            Self::Keep(place) => *place = Some(Box::new(kernel)),
            Self::Lend(borrower) => borrower(&kernel),
        }
    }
}
