// Drives kafkajs for tests/e2e/test_other_clients.py: fills "input", copies it to "output" in transactions, and
// prints that. The argument is a broker's address.

const assert = require("node:assert/strict");
const { Kafka, CompressionTypes, Partitioners, logLevel } = require("kafkajs");

const PARTITIONS = 5;
const PER_PARTITION = 40;
const kafka = new Kafka({ brokers: [process.argv[2]], logLevel: logLevel.NOTHING });

async function connected(client) {
  await client.connect();
  return client;
}

function producer(options) {
  const createPartitioner = Partitioners.DefaultPartitioner;
  return connected(kafka.producer({ createPartitioner, idempotent: true, maxInFlightRequests: 1, ...options }));
}

// Gives each batch of a topic to `handle` as the member of a group, and calls `finish` before it leaves.
async function consume(groupId, topic, autoCommit, handle, finish) {
  const consumer = await connected(kafka.consumer({ groupId, maxWaitTimeInMs: 100 }));
  await consumer.subscribe({ topic, fromBeginning: true });
  let count = 0;
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    const eachBatch = async ({ batch }) => {
      await handle(batch).catch(reject);
      count += batch.messages.length;
      if (count >= PARTITIONS * PER_PARTITION) resolve();
    };
    consumer.run({ autoCommit, eachBatch }).catch(reject);
  });
  await finish?.();
  await consumer.disconnect();
}

async function main() {
  const writer = await producer();
  for (let partition = 0; partition < PARTITIONS; partition++) {
    const messages = Array.from({ length: PER_PARTITION }, (_, n) => ({ partition, value: `${partition}-${n}` }));
    await writer.send({ topic: "input", messages, compression: CompressionTypes.GZIP });
  }

  const copier = await producer({ transactionalId: "copier" });
  await consume("copiers", "input", false, async ({ topic, partition, messages }) => {
    const offset = String(Number(messages.at(-1).offset) + 1);
    for (const end of ["abort", "commit"]) {
      const transaction = await copier.transaction();
      await transaction.send({ topic: "output", messages: messages.map(({ value }) => ({ partition, value })) });
      const topics = [{ topic, partitions: [{ partition, offset }] }];
      await transaction.sendOffsets({ consumerGroupId: "copiers", topics });
      await transaction[end]();
    }
  });

  const admin = await connected(kafka.admin());
  const print = async ({ messages }) => messages.forEach(({ value }) => console.log(String(value)));
  await consume("reader", "output", true, print, async () => {
    const [group] = (await admin.describeGroups(["reader"])).groups;
    assert.deepEqual([group.state, group.members.length], ["Stable", 1]);
  });
  await admin.deleteGroups(["reader"]);
  assert.deepEqual((await admin.listGroups()).groups.map(({ groupId }) => groupId), ["copiers"]);
  await Promise.all([writer, copier, admin].map((client) => client.disconnect()));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
