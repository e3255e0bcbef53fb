//! Catches a handler that acknowledges a record before it has stored it, then passes the cure.
//!
//! ```text
//! cargo run -p klamm-sim --example early_ack
//! ```

use klamm_core::Records;
use klamm_sim::{Failure, HandlerResult, Store, Trial};

fn acknowledge_then_store(records: Records, store: &mut Store) -> HandlerResult {
    for record in &records {
        records.ack_through(&record);
        store.put(record)?;
    }
    Ok(())
}

fn store_then_acknowledge(records: Records, store: &mut Store) -> HandlerResult {
    Ok(records.process(|record| store.put(record))?)
}

fn main() -> Result<(), Failure> {
    let caught = Trial::new(acknowledge_then_store).run_seeds(0..100);
    println!("{}\n", caught.expect_err("this handler loses records"));

    Trial::new(store_then_acknowledge).run_seeds(0..100)?;
    println!("Storing first passes the same 100 seeds.");
    Ok(())
}
