//! The registry's errors. Clients act on the codes, which are Confluent's.

use serde::{Deserialize, Serialize};

pub const BAD_REQUEST: u32 = 400;
pub const NO_ROUTE: u32 = 404;
pub const WRONG_METHOD: u32 = 405;
pub const INCOMPATIBLE: u32 = 409;
pub const TOO_LARGE: u32 = 413;
pub const NOT_JSON: u32 = 415;
pub const UNPROCESSABLE: u32 = 422;
pub const UNAVAILABLE: u32 = 503;
pub const NO_LOGIN: u32 = 40101;
pub const DENIED: u32 = 40301;
pub const NO_SUBJECT: u32 = 40401;
pub const NO_VERSION: u32 = 40402;
pub const NO_SCHEMA: u32 = 40403;
pub const SUBJECT_DELETED: u32 = 40404;
pub const SUBJECT_NOT_DELETED: u32 = 40405;
pub const VERSION_DELETED: u32 = 40406;
pub const VERSION_NOT_DELETED: u32 = 40407;
pub const NO_CONFIG: u32 = 40408;
pub const NO_MODE: u32 = 40409;
pub const BAD_SCHEMA: u32 = 42201;
pub const BAD_VERSION: u32 = 42202;
pub const BAD_LEVEL: u32 = 42203;
pub const BAD_MODE: u32 = 42204;
pub const NOT_PERMITTED: u32 = 42205;
pub const REFERENCED: u32 = 42206;
pub const BAD_SUBJECT: u32 = 42208;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiError {
    pub error_code: u32,
    #[serde(default)]
    pub message: String,
}

impl ApiError {
    pub fn new(error_code: u32, message: impl ToString) -> ApiError {
        ApiError { error_code, message: message.to_string() }
    }

    /// A code of five digits begins with its HTTP status.
    pub fn status(&self) -> u32 {
        if self.error_code < 1000 { self.error_code } else { self.error_code / 100 }
    }

    pub(crate) fn bad_schema(reason: impl std::fmt::Display) -> ApiError {
        ApiError::new(BAD_SCHEMA, format_args!("Invalid schema: {reason}"))
    }

    /// A change that gets this may still take effect, and is safe to repeat.
    pub fn store_away() -> ApiError {
        ApiError::new(UNAVAILABLE, "The broker cannot reach its store or its sequencer; try again")
    }
}
