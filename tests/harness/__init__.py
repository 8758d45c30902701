"""Runs the built `sakia` binary as its users do, for the end-to-end tests and the benchmarks.

| module     | holds                                                                |
|------------|----------------------------------------------------------------------|
| `broker`   | one `sakia serve` process, and the other commands of the binary      |
| `cluster`  | several brokers on one store                                         |
| `stores`   | a directory, MinIO and its buckets                                   |
| `proxy`    | a proxy before MinIO that injects faults and counts requests         |
| `wire`     | a connection that sends any Kafka request at any version             |
| `client`   | the common requests, as methods of that connection                   |
| `batches`  | record batches made by hand, valid or not                            |
| `clients`  | the real Kafka clients behind one interface                          |
| `shares`   | members of share groups, made by hand or real, and their progress    |
| `workload` | a real producer and consumer that check a cluster while it is abused |
| `crowd`    | connections that send half a frame                                   |
| `storage`  | what the tiers hold, and writing and reading in bulk                 |
| `logins`   | logins, users and ACLs; with `denials` and `certificates`            |
| `fleet`    | `sakia fleet`, Zenoh's Python client and Chromium                    |
| `producer` | a program other than Sakia that follows the bus's convention         |
| `imports`  | `sakia import`, and its source: a second Sakia or a real Kafka       |
| `registry` | a schema registry's REST API, and small schemas for it               |
| `rewind`   | the commands for cuts, forks and undelete; letting garbage go        |
| `contents` | all that a cluster serves, as plain values                           |
| `kinds`    | the kinds of object and fact that the format has, and that stores do |

Everything listens and connects on loopback only.
"""
