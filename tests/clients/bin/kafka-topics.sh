#!/usr/bin/env bash
# The two uses that librdkafka's suite has for Kafka's tool of this name:
#
#   kafka-topics.sh --bootstrap-server ADDRESS --delete --topic NAME
#   kafka-topics.sh --bootstrap-server ADDRESS --alter --topic NAME --partitions COUNT
exec "$PYTHON" - "$@" <<'END'
import sys

import kafka

_, _, address, action, _, topic, *rest = sys.argv
admin = kafka.KafkaAdminClient(bootstrap_servers=address)
if action == "--delete":
    admin.delete_topics([topic])
else:
    admin.create_partitions({topic: int(rest[1])})
admin.close()
END
