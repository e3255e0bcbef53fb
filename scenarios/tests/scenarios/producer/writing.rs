//! What is sent is what is stored, and the sender hears of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use kafka_protocol::messages::ProduceRequest;
use klamm_core::{Compression, Error, Header, Interceptor, Payload, ProducerRecord, Receipt};
use klamm_scenarios::wire::Tap;
use klamm_scenarios::{Scenario, Wait, World, ms, wait_until};
use klamm_testkit::Record;
use klamm_testkit::proxy::api;

use super::{acknowledged, logged, noise, results, send};
use crate::support::{assert_says, now_millis, range};

/// A `linger.ms` that no scenario waits out.
const NEVER: u32 = 100_000;

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(every_shape_of_record_is_read_back_with_each_codec),
        Scenario::new(a_receipt_has_the_time_of_sending).one_driver(),
        Scenario::new(a_receipt_has_the_brokers_time_where_the_topic_keeps_that)
            .kafka_only()
            .one_driver(),
        Scenario::new(records_linger_in_one_batch_until_a_flush).one_driver(),
        Scenario::new(a_full_batch_does_not_linger).one_driver(),
        Scenario::new(requests_stay_within_their_limit).one_driver(),
        Scenario::new(weaker_acks_write_every_record_in_order),
        Scenario::new(threads_share_a_small_buffer_and_keep_their_order),
        Scenario::new(callbacks_have_run_in_order_when_a_flush_ends),
        Scenario::new(a_panicking_callback_holds_nothing_up)
            .sim_only()
            .one_driver(),
        Scenario::new(interceptors_change_records_and_hear_outcomes_in_order).one_driver(),
        Scenario::new(slow_callbacks_hold_sends_back_and_do_not_hold_up_close)
            .sim_only()
            .one_driver(),
        Scenario::new(a_dropped_producer_sends_what_is_left).sim_only(),
        Scenario::new(an_unwatched_send_allocates_nothing).sim_only(),
    ]
}

fn every_shape_of_record_is_read_back_with_each_codec(world: &World) {
    let many = (0..9).fold(Record::to(0), |record, n| record.header("same", [n]));
    let shapes = [
        Record::to(0),
        Record::to(0).key("").value(""),
        Record::to(0).key("tombstone"),
        Record::to(0)
            .value("grüße")
            .header("", "")
            .null_header("ключ"),
        many,
        Record::to(0).value(noise(200_000)),
        Record::to(0).value(vec![7; 300_000]),
    ];
    let topic = world.topic(1);
    let mut expected = Vec::new();
    for codec in Compression::ALL {
        let producer = world.reader().set("compression.type", codec).producer();
        for (shape, age) in shapes.iter().zip([5, 9000, 0, 70, 1, 300, 2]) {
            let shape = shape.clone().timestamp(now_millis() - age);
            let headers = shape.headers.iter();
            let record = ProducerRecord::to(&topic)
                .key(shape.key.as_ref())
                .value(shape.value.as_ref())
                .timestamp(shape.timestamp.unwrap())
                .headers(headers.map(|h| Header::new(&h.key, h.value.as_deref())));
            producer.send(record).unwrap().detach();
            expected.push(shape);
        }
        producer.close().unwrap();
    }

    let stored: Vec<_> = world.read(&topic).into_iter().map(|it| it.record).collect();
    assert!(stored == expected, "the log differs from what was sent");
}

fn a_receipt_has_the_time_of_sending(world: &World) {
    let (topic, before) = (world.topic_with(2, 3), now_millis());
    let producer = world.reader().producer();

    let record = ProducerRecord::to(&topic).partition(1).value("x");
    let receipt = producer.send(record).unwrap().wait().unwrap();

    let place = (
        receipt.topic(),
        receipt.partition(),
        receipt.offset().unwrap().get(),
    );
    assert_eq!(place, (&*topic, 1, 3));
    assert!((before - 1..=now_millis()).contains(&receipt.timestamp()));
    let stored = world.read(&topic).pop().unwrap().record;
    assert_eq!(stored.timestamp, Some(receipt.timestamp()));
}

fn a_receipt_has_the_brokers_time_where_the_topic_keeps_that(world: &World) {
    let topic = world.topic_set(1, &[("message.timestamp.type", "LogAppendTime")]);
    let (producer, before) = (world.reader().producer(), now_millis());

    let receipt = producer
        .send(ProducerRecord::to(&topic).timestamp(5))
        .unwrap()
        .wait()
        .unwrap();

    assert!(receipt.timestamp() >= before);
    assert_eq!(
        world.read(&topic)[0].record.timestamp,
        Some(receipt.timestamp())
    );
}

fn records_linger_in_one_batch_until_a_flush(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let producer = world
        .reader()
        .via(&relay)
        .set("linger.ms", NEVER)
        .producer();

    let sends = send(&producer, &topic, 0..50);
    thread::sleep(ms(200));
    assert_eq!(relay.requests(api::PRODUCE), 0);
    producer.flush().wait().unwrap();

    assert_eq!(relay.requests(api::PRODUCE), 1);
    assert_eq!(acknowledged(sends), range(0..50));
    let status = producer.status();
    assert_eq!((status.records_written, status.buffered_bytes), (50, 0));
}

fn a_full_batch_does_not_linger(world: &World) {
    let topic = world.topic(1);
    let producer = world
        .reader()
        .set("linger.ms", NEVER)
        .set("batch.size", 200)
        .producer();

    let mut sends = send(&producer, &topic, 0..50);

    assert_eq!(acknowledged(sends.drain(..10).collect()), range(0..10));
}

fn requests_stay_within_their_limit(world: &World) {
    let (topic, relay) = (world.topic(8), world.relay());
    let largest = Arc::new(Mutex::new(0));
    let seen = largest.clone();
    relay.on_request(api::PRODUCE, move |frame| {
        let mut largest = seen.lock().unwrap();
        *largest = frame.bytes.len().max(*largest);
        klamm_testkit::proxy::Action::Forward
    });
    let setup = world.reader().via(&relay).set("linger.ms", NEVER);
    let producer = setup.set("max.request.size", 5000).producer();

    for n in 0..400 {
        let record = ProducerRecord::to(&topic).partition(n % 8).value(&[0; 100]);
        producer.send(record).unwrap().detach();
    }
    producer.close().unwrap();

    assert!(
        (3000..=5000).contains(&*largest.lock().unwrap()),
        "{largest:?}"
    );
    assert_eq!(world.end_offsets(&topic), [50; 8]);
}

fn weaker_acks_write_every_record_in_order(world: &World) {
    for acks in [0, 1] {
        let (topic, relay) = (world.topic(1), world.relay());
        let requests = Tap::<ProduceRequest>::on(&relay);
        let setup = world.reader().via(&relay).set("acks", acks);
        let producer = setup.set("batch.size", 200).producer();

        let receipts = results(send(&producer, &topic, 0..500));
        producer.close().unwrap();

        let has_offset = |result: &Result<Receipt, _>| result.as_ref().unwrap().offset().is_some();
        assert!(receipts.iter().all(|it| has_offset(it) == (acks == 1)));
        assert!(requests.requests().iter().all(|it| it.acks == acks));
        wait_until("all is in the log", || world.end_offsets(&topic) == [500]);
        assert_eq!(logged(world, &topic), range(0..500));
    }
}

fn threads_share_a_small_buffer_and_keep_their_order(world: &World) {
    let topic = world.topic(1);
    let setup = world
        .reader()
        .set("buffer.memory", 20_000)
        .set("compression.type", "lz4");
    let producer = setup.producer();

    thread::scope(|scope| {
        for (first, width) in [(0, 1), (1000, 20), (2000, 100), (3000, 2000)] {
            let (producer, topic) = (&producer, &topic);
            scope.spawn(move || {
                for number in first..first + 300 {
                    let record = ProducerRecord::to(topic).value(format!("{number:<width$}"));
                    producer.send(record).unwrap().detach();
                    assert!(producer.status().buffered_bytes <= 20_000);
                }
            });
        }
    });
    producer.close().unwrap();

    let mut log = logged(world, &topic);
    log.sort_by_key(|number| number / 1000);
    let expected = [0, 1000, 2000, 3000].map(|first| range(first..first + 300));
    assert_eq!(log, expected.concat());
}

fn callbacks_have_run_in_order_when_a_flush_ends(world: &World) {
    let topic = world.topic(1);
    let producer = world.reader().set("batch.size", 200).producer();
    let heard = Arc::new(Mutex::new(Vec::new()));

    for pending in send(&producer, &topic, 0..100) {
        let heard = heard.clone();
        pending.then(move |result| {
            thread::sleep(ms(1));
            heard
                .lock()
                .unwrap()
                .push(result.unwrap().offset().unwrap().get());
        });
    }
    producer.flush().wait().unwrap();

    assert_eq!(*heard.lock().unwrap(), range(0..100));
}

fn a_panicking_callback_holds_nothing_up(world: &World) {
    let (topic, producer) = (world.topic(1), world.reader().producer());

    for pending in send(&producer, &topic, 0..2) {
        pending.then(|_| std::panic::resume_unwind(Box::new(())));
    }

    producer.flush().timeout(ms(30_000)).wait().unwrap();
}

fn slow_callbacks_hold_sends_back_and_do_not_hold_up_close(world: &World) {
    let topic = world.topic(1);
    let setup = world
        .reader()
        .set("buffer.memory", 100_000)
        .set("max.block.ms", 2000);
    let producer = setup.producer();
    let is_over = Arc::new(AtomicBool::new(false));

    let refusal = (0..100_000).find_map(|_| {
        let is_over = is_over.clone();
        let dawdle = move |_| {
            if !is_over.load(Ordering::Relaxed) {
                thread::sleep(ms(100));
            }
        };
        let sent = producer.send(ProducerRecord::to(&topic));
        sent.map(|pending| pending.then(dawdle)).err()
    });

    assert_says(&refusal.unwrap(), &["callbacks are too far behind"]);
    producer.close_within(ms(100)).unwrap();
    is_over.store(true, Ordering::Relaxed);
}

struct Stamp(&'static str, Arc<Mutex<Vec<String>>>);

impl Interceptor for Stamp {
    fn on_send(&self, record: &mut ProducerRecord<'_>) {
        record.remove_headers("secret");
        record.add_header(self.0, Payload::NULL);
    }

    fn on_acknowledgement(&self, _: &str, result: Result<&Receipt, &Error>) {
        let outcome = result.map(|receipt| receipt.offset().unwrap().get());
        self.1
            .lock()
            .unwrap()
            .push(format!("{} {:?}", self.0, outcome.ok()));
    }
}

fn interceptors_change_records_and_hear_outcomes_in_order(world: &World) {
    let (topic, heard) = (world.topic(1), Arc::new(Mutex::new(Vec::new())));
    let producer = world.reader().producer_with(|builder| {
        builder
            .interceptor(Stamp("a", heard.clone()))
            .interceptor(Stamp("b", heard.clone()))
    });
    let record = || {
        ProducerRecord::to(&topic)
            .header("secret", "x")
            .header("kept", "y")
    };

    producer.send(record().value(vec![0; 2 << 20])).unwrap_err();
    producer.send(record()).unwrap().detach();
    let watched = producer.send(record()).unwrap();
    producer.flush().wait().unwrap();

    let outcomes = [
        "a None",
        "b None",
        "a Some(0)",
        "b Some(0)",
        "a Some(1)",
        "b Some(1)",
    ];
    assert_eq!(*heard.lock().unwrap(), outcomes);
    assert_eq!(acknowledged(vec![watched]), [1]);
    let expected = Record::to(0)
        .header("kept", "y")
        .null_header("a")
        .null_header("b");
    assert_eq!(world.read(&topic)[0].record.headers, expected.headers);
}

fn a_dropped_producer_sends_what_is_left(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let producer = world
        .reader()
        .via(&relay)
        .set("linger.ms", NEVER)
        .producer();
    let sends = send(&producer, &topic, 0..5);

    drop(producer);

    assert_eq!(acknowledged(sends), range(0..5));
    wait_until("it has hung up", || relay.open_connections() == 0);
}

fn an_unwatched_send_allocates_nothing(world: &World) {
    let topic = world.topic(1);
    let producer = world
        .reader()
        .set("linger.ms", NEVER)
        .set("batch.size", 1 << 20)
        .producer();
    let send_many = || {
        for _ in 0..10_000 {
            let record = ProducerRecord::to(&topic)
                .key("k")
                .value("v")
                .header("h", "x");
            producer.send(record).unwrap().detach();
        }
    };
    send_many();

    let allocations = allocation_counter::measure(send_many).count_total;

    // The batch doubles at most twice.
    assert!(allocations <= 2, "{allocations}");
}
