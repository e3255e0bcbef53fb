//! Running a user's handler in place of the simulated applications.

use std::error::Error;
use std::fmt;
use std::rc::Rc;

use klamm_core::Records;

use super::{Failure, Report, Scenario, Store};
use crate::Message;

/// What a handler returns. After an error the consumer polls on.
pub type HandlerResult = Result<(), Box<dyn Error>>;

pub(super) type Handler = Box<dyn FnMut(Records, &mut Store) -> HandlerResult>;

/// Runs your handler on a group of consumers under faults, and checks that no offset is committed
/// before its record has been stored, and that every record is stored in the end.
///
/// ```
/// klamm_sim::Trial::new(|records, store| {
///     for record in &records {
///         store.put(record)?;
///     }
///     records.ack();
///     Ok(())
/// })
/// .run_seeds(0..20)?;
/// # Ok::<(), klamm_sim::Failure>(())
/// ```
#[derive(Clone)]
pub struct Trial {
    pub(super) new_handler: Rc<dyn Fn() -> Handler>,
    pub(super) new_message: Option<Rc<dyn Fn(u64) -> Message>>,
}

impl Trial {
    /// Each consumer gets a clone of `handler` when it starts, and loses it when it crashes.
    ///
    /// The handler is also given an empty delivery now and then, as by a poll that timed out.
    pub fn new(
        handler: impl FnMut(Records, &mut Store) -> HandlerResult + Clone + 'static,
    ) -> Self {
        Self::with_factory(move || handler.clone())
    }

    /// Like [`new`](Self::new), for a handler that cannot be cloned.
    pub fn with_factory<H>(new_handler: impl Fn() -> H + 'static) -> Self
    where
        H: FnMut(Records, &mut Store) -> HandlerResult + 'static,
    {
        Self {
            new_handler: Rc::new(move || Box::new(new_handler())),
            new_message: None,
        }
    }

    /// Fills the topics with your own records. `message` is given 0, 1, 2 and so on.
    #[must_use]
    pub fn messages<M: Into<Message>>(mut self, message: impl Fn(u64) -> M + 'static) -> Self {
        self.new_message = Some(Rc::new(move |number| message(number).into()));
        self
    }

    /// Runs the scenario of each seed, and shrinks the first that fails.
    ///
    /// # Errors
    ///
    /// When an [`Invariant`](crate::Invariant) is broken.
    pub fn run_seeds(&self, seeds: impl IntoIterator<Item = u64>) -> Result<(), Failure> {
        seeds
            .into_iter()
            .try_for_each(|seed| super::failure::check_seed(seed, Some(self)).map(drop))
    }

    /// Runs one scenario, such as one from proptest, without shrinking it.
    ///
    /// # Errors
    ///
    /// When an [`Invariant`](crate::Invariant) is broken.
    pub fn run(&self, scenario: &Scenario) -> Result<Report, Failure> {
        super::failure::check(scenario, Some(self))
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial").finish_non_exhaustive()
    }
}
