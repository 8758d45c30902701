//! Kafka's numbers for where a setting's value comes from.

pub const SET_ON_TOPIC: i8 = 1;
pub const SET_ON_CLUSTER: i8 = 3;
pub const SET_AT_START: i8 = 4;
pub const DEFAULT: i8 = 5;
pub const SET_ON_LOGGER: i8 = 6;
pub const SET_ON_GROUP: i8 = 8;
