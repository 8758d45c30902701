//! Sakia's Kafka client.
