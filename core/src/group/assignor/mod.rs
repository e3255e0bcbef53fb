//! Sharing partitions between members.
