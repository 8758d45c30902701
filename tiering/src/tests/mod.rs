//! The tiers, the jobs and garbage collection, on real nodes.

mod audit;
mod audit_signed;
mod census;
mod collection;
mod compaction;
mod crashes;
mod delivery;
mod local;
mod pages;
mod pins;
mod reads;
mod recompression;
mod replacing;
mod retention;
mod slices;
mod tail;
mod tiering;
mod trim;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sakia_records::{BatchBuilder, Codec, NewRecord, Producer, Rules, batches, records, validate};
use sakia_state::proto::{command, outcome};
use sakia_state::{ObjectId, PartitionId, State};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::{BatchOrder, NewBatch};
use tokio::time::{Instant, sleep};

use crate::testing::*;
use crate::{Read, ReadError, ReadRequest, Tiers};
