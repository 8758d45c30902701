//! Choosing imported topics, and asking a broker about them.

use anyhow::{anyhow, ensure};
use clap::Args;
use sakia_client::{Cluster, Error, check};
use sakia_protocol::ResponseError;
use sakia_protocol::import::{Action, ImportRequest, ImportResponse};

use crate::commands::connect::Connect;
use crate::commands::feature::has_format_feature;

#[derive(Debug, Args)]
pub(super) struct Selection {
    /// A topic; repeat it for more
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    topic: Vec<String>,

    /// The topics whose whole names match this regular expression, now and later
    #[arg(long, value_name = "REGEX")]
    pattern: Vec<String>,

    /// All topics, now and later
    #[arg(long, conflicts_with_all = ["topic", "pattern"])]
    all: bool,
}

impl Selection {
    pub(super) fn request(&self, action: Action) -> ImportRequest {
        let (topics, patterns) = (self.topic.clone(), self.pattern.clone());
        ImportRequest { action: action.into(), topics, patterns, ..ImportRequest::default() }
    }
}

pub(super) struct Broker(Cluster);

impl Broker {
    pub(super) async fn connect(connect: &Connect) -> anyhow::Result<Broker> {
        let mut cluster = connect.cluster().await?;
        // Any other broker would close the connection without a word.
        let remedy = "--bootstrap must name an upgraded Sakia, and not the source";
        ensure!(has_format_feature(&mut cluster).await?, "the broker that answered has no imports; {remedy}");
        Ok(Broker(cluster))
    }

    /// Only a check of batches, which can take hours, is asked again after a passing failure at the source.
    pub(super) async fn ask(&mut self, request: &ImportRequest) -> anyhow::Result<ImportResponse> {
        let answer = self.0.ask(request, |reply| match check(reply.error_code as i16, Some(&reply.error_message)) {
            Err(Error::Answered(code, text)) if code.is_retriable() && request.action() == Action::CheckBatches => {
                Err(Error::Unavailable(text))
            }
            Err(Error::Answered(code, text)) if code.is_retriable() || code == ResponseError::InvalidRequest => {
                Err(Error::Fatal(text))
            }
            checked => checked.map(|()| reply),
        });
        answer.await.map_err(|error| anyhow!(error))
    }
}
