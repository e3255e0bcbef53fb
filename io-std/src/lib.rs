//! A Kafka client on blocking `std::net` sockets.
