use arbitrary::Result;
use klamm_sim::Scenario;

/// Any [`Step`](klamm_sim::Step)s, in any setup, keep every invariant of the whole simulation.
pub fn simulation(data: &[u8]) -> Result<()> {
    Scenario::from_bytes(data).run().unwrap();
    Ok(())
}
