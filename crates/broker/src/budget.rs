use parking_lot::{Condvar, Mutex};

/// Memory that connections borrow. One that holds some must not wait for more.
pub struct Budget {
    free: Mutex<usize>,
    returned: Condvar,
}

pub struct Loan<'a>(&'a Budget, usize);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { free: Mutex::new(bytes), returned: Condvar::new() }
    }

    pub fn try_borrow(&self, bytes: usize) -> Option<Loan<'_>> {
        let mut free = self.free.lock();
        *free = free.checked_sub(bytes)?;
        Some(Loan(self, bytes))
    }

    pub fn borrow(&self, bytes: usize) -> Loan<'_> {
        let mut free = self.free.lock();
        self.returned.wait_while(&mut free, |free| *free < bytes);
        *free -= bytes;
        Loan(self, bytes)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += self.1;
        self.0.returned.notify_all();
    }
}
