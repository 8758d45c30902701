//! A topic that comes and goes.

use super::admin::{create, delete, reassign};
use super::consumer::Reader;
use super::{Client, producer};
use crate::judge::Policy;

/// Creates a topic, uses it and deletes it, over and over under one name.
pub(crate) async fn churn(mut client: Client) {
    let mut deleted = Vec::new();
    while client.rest().await {
        let place = create(&mut client, "churn", Policy::Keep, 1).await[0];
        // A broker that trails may still describe the topic that was deleted.
        if deleted.contains(&place.topic.id) {
            continue;
        }
        for _ in 0..client.dice().within(1..6) {
            client.hang_up();
            producer::write_one(&mut client, place).await;
            client.rest().await;
        }
        reassign(&mut client, place).await;
        Reader::new(place, 0, false).poll(&mut client, 0).await;
        delete(&mut client, place.topic.id).await;
        deleted.push(place.topic.id);
    }
}
