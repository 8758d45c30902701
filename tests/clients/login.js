// Drives kafkajs for tests/e2e/test_login_clients.py: logs in, writes a value and prints what it reads in a group.
// The argument is JSON: the broker, the topic, the files for TLS, and the SASL settings with any token.

const fs = require("node:fs");
const { Kafka, Partitioners, logLevel } = require("kafkajs");

const { broker, topic, files, sasl } = JSON.parse(process.argv[2]);
const ssl = Object.fromEntries(Object.entries(files).map(([name, path]) => [name, fs.readFileSync(path)]));
if (sasl?.token) sasl.oauthBearerProvider = async () => ({ value: sasl.token });
const kafka = new Kafka({ brokers: [broker], ssl, sasl, connectionTimeout: 30000, logLevel: logLevel.NOTHING });

async function main() {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages: [{ value: "hello" }] });

  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  const value = await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    consumer.run({ eachMessage: async ({ message }) => resolve(message.value) }).catch(reject);
  });
  console.log(String(value));
  await Promise.all([producer.disconnect(), consumer.disconnect()]);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
