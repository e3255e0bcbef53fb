//! barnabas on a current-thread Tokio runtime. It always checks CRCs, and does not commit.

use anyhow::{Result, bail};
use barnabas_client::{Consumer, Transport};
use barnabas_core::RangeAssignor;
use barnabas_tokio::tls::TokioTls;
use barnabas_tokio::{EARLIEST, IsolationLevel, Tokio};
use bench_harness::{Pass, Tally};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    bench_harness::run(|pass| match pass.settings {
        // It asks for 10 MiB a partition anyway.
        [] | [("max.partition.fetch.bytes", _)] => runtime.block_on(consume(Tokio, &pass)),
        [("security.protocol", "SSL"), ("ssl.ca.location", ca)] => {
            let mut roots = RootCertStore::empty();
            roots.add(CertificateDer::from_pem_file(ca)?)?;
            runtime.block_on(consume(TokioTls::with_roots(roots), &pass))
        }
        settings => bail!("barnabas cannot take {settings:?}"),
    })
}

async fn consume(transport: impl Transport, pass: &Pass<'_>) -> Result<()> {
    let bootstrap: Vec<_> = pass.bootstrap.split(',').map(String::from).collect();
    let isolation = IsolationLevel::ReadCommitted;
    let mut consumer = Consumer::new(transport, &bootstrap, "bench", isolation).await?;
    let topics = pass.topics.iter().map(|&topic| topic.into()).collect();
    consumer
        .subscribe(&pass.group, topics, Box::new(RangeAssignor), EARLIEST)
        .await?;

    let listens = pass.job == "listen";
    let (mut tally, mut delays) = (Tally::default(), Vec::new());
    while tally.records < pass.records {
        for partition in consumer.poll().await? {
            for record in partition.iter() {
                let (key, value) = (record.key(), record.value());
                tally.add(record.offset(), key.as_deref(), value.as_deref());
                if listens {
                    delays.push(bench_harness::delay(value.as_deref())?);
                }
            }
        }
    }
    pass.finish_with(tally, &delays)?;
    Ok(consumer.unsubscribe().await?)
}
