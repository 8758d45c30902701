// Drives the Java client for tests/e2e/test_other_clients.py. Arguments: bootstrap servers, scenario, group protocol.

import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.*;

public class Check {
    static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    static final int PER_PARTITION = 40;
    static final int TOTAL = CODECS.size() * PER_PARTITION;
    static final Duration POLL = Duration.ofMillis(100);
    static String bootstrap;

    public static void main(String[] arguments) {
        bootstrap = arguments[0];
        try (Admin admin = Admin.create(settings(Map.of()))) {
            switch (arguments[1]) {
                case "admin" -> administer(admin);
                case "pipeline" -> pipeline(admin, arguments[2]);
                case "queue" -> queue(admin);
                default -> throw new IllegalArgumentException(arguments[1]);
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    static void expect(Object actual, Object expected) {
        if (!actual.equals(expected)) throw new IllegalStateException(actual + " is not " + expected);
    }

    static Map<String, Object> settings(Map<String, Object> extra) {
        Map<String, Object> all = new HashMap<>(extra);
        all.put("bootstrap.servers", bootstrap);
        return all;
    }

    static Producer<String, String> producer(Map<String, Object> extra) {
        return new KafkaProducer<>(settings(extra), new StringSerializer(), new StringSerializer());
    }

    static Consumer<String, String> consumer(String group, String protocol) {
        Map<String, Object> extra = Map.of("group.id", group, "group.protocol", protocol, "max.poll.records", 9,
                "auto.offset.reset", "earliest", "enable.auto.commit", false, "isolation.level", "read_committed");
        return new KafkaConsumer<>(settings(extra), new StringDeserializer(), new StringDeserializer());
    }

    static void administer(Admin admin) throws Exception {
        var partition = new TopicPartition("t", 0);
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, "t");
        var change = new AlterConfigOp(new ConfigEntry("retention.ms", "7200000"), AlterConfigOp.OpType.SET);
        admin.createTopics(List.of(new NewTopic("t", 1, (short) 3), new NewTopic("gone", 1, (short) 1))).all().get();
        admin.createPartitions(Map.of("t", NewPartitions.increaseTo(2))).all().get();
        admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
        admin.deleteTopics(List.of("gone")).all().get();
        expect(admin.listTopics().names().get(), Set.of("t"));
        expect(admin.describeTopics(List.of("t")).allTopicNames().get().get("t").partitions().size(), 2);
        expect(admin.describeConfigs(List.of(resource)).all().get().get(resource).get("retention.ms").value(), "7200000");
        expect(admin.describeCluster().nodes().get().size(), 1);
        var inSync = admin.describeTopics(List.of("t")).allTopicNames().get().get("t").partitions().get(1).isr();
        expect(inSync.stream().map(Node::id).toList(), List.of(1, 1000000001, 1000000002));
        var shorter = Optional.of(new NewPartitionReassignment(List.of(1, 1000000001)));
        admin.alterPartitionReassignments(Map.of(partition, shorter)).all().get();
        expect(admin.listPartitionReassignments().reassignments().get(), Map.of());
        expect(admin.electLeaders(ElectionType.PREFERRED, null).partitions().get(), Map.of());
        expect(admin.describeMetadataQuorum().quorumInfo().get().leaderId(), 1);
        var features = admin.describeFeatures().featureMetadata().get().finalizedFeatures();
        expect(features.get("transaction.version").maxVersionLevel(), (short) 2);

        try (var producer = producer(Map.of("transactional.id", "writer"))) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("t", 0, null, "undecided")).get();
            expect(admin.listTransactions().all().get().iterator().next().transactionalId(), "writer");
            var described = admin.describeTransactions(List.of("writer")).description("writer").get();
            expect(described.state(), TransactionState.ONGOING);
            expect(described.topicPartitions(), Set.of(partition));
            var active = admin.describeProducers(List.of(partition)).partitionResult(partition).get().activeProducers();
            expect(active.get(0).currentTransactionStartOffset(), OptionalLong.of(0));
            admin.fenceProducers(List.of("writer")).all().get();
            try {
                producer.commitTransaction();
                throw new IllegalStateException("a fenced producer committed");
            } catch (ProducerFencedException expected) {
                System.out.println("fenced");
            }
        }
        expect(admin.listOffsets(Map.of(partition, OffsetSpec.latest())).partitionResult(partition).get().offset(), 2L);
        admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(1))).all().get();
    }

    static ShareConsumer<String, String> worker(Map<String, Object> extra) {
        Map<String, Object> all = settings(extra);
        all.put("group.id", "workers");
        var worker = new KafkaShareConsumer<>(all, new StringDeserializer(), new StringDeserializer());
        worker.subscribe(List.of("jobs"));
        return worker;
    }

    /** Waits for records, and prints the offset and the delivery count of each on one line. */
    static List<ConsumerRecord<String, String>> take(ShareConsumer<String, String> worker) {
        List<ConsumerRecord<String, String>> records = new ArrayList<>();
        while (records.isEmpty()) worker.poll(POLL).forEach(records::add);
        var shown = records.stream().map(it -> it.offset() + ":" + it.deliveryCount().orElseThrow()).toList();
        System.out.println(String.join(",", shown));
        return records;
    }

    static void commit(ShareConsumer<String, String> worker) {
        expect(List.copyOf(worker.commitSync().values()), List.of(Optional.empty()));
    }

    static Map<TopicPartition, SharePartitionOffsetInfo> progress(Admin admin) throws Exception {
        return admin.listShareGroupOffsets(Map.of("workers", new ListShareGroupOffsetsSpec())).all().get().get("workers");
    }

    /** Works through the six records of "jobs", which are one batch, and then through the last two again. */
    static void queue(Admin admin) throws Exception {
        var partition = new TopicPartition("jobs", 0);
        Map<String, Object> strict = Map.of(
                "share.acknowledgement.mode", "explicit", "share.acquire.mode", "record_limit", "max.poll.records", 3);
        try (var worker = worker(strict)) {
            var first = take(worker);
            worker.acknowledge(first.get(0), AcknowledgeType.ACCEPT);
            worker.acknowledge(first.get(1), AcknowledgeType.RENEW);
            worker.acknowledge(first.get(2), AcknowledgeType.REJECT);
            commit(worker);
            expect(worker.acquisitionLockTimeoutMs(), Optional.of(600_000));
            expect(progress(admin).get(partition).startOffset(), 1L);
            expect(progress(admin).get(partition).lag(), Optional.of(4L));
            var group = admin.describeShareGroups(List.of("workers")).all().get().get("workers");
            expect(group.groupState(), GroupState.STABLE);
            expect(group.members().iterator().next().assignment().topicPartitions(), Set.of(partition));
            expect(admin.listGroups(ListGroupsOptions.forShareGroups()).all().get().size(), 1);
            // The client hands a renewed record out again by itself. It may have fetched ahead, so the order varies.
            while (progress(admin).get(partition).startOffset() < 6) {
                for (var record : take(worker)) {
                    boolean wasRenewed = record.offset() == 1 && record.deliveryCount().orElseThrow() == 1;
                    worker.acknowledge(record, wasRenewed ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT);
                }
                commit(worker);
            }
        }
        admin.alterShareGroupOffsets("workers", Map.of(partition, 4L)).all().get();
        try (var worker = worker(Map.of())) {
            take(worker);
            commit(worker);
        }
        expect(progress(admin).get(partition).lag(), Optional.of(0L));
        admin.deleteShareGroupOffsets("workers", Set.of("jobs")).all().get();
        expect(progress(admin), Map.of());
        admin.deleteShareGroups(List.of("workers")).all().get();
        expect(admin.listGroups().all().get().size(), 0);
    }

    /** Fills "input" with a codec for each partition, copies it to "output" with two workers, and prints that. */
    static void pipeline(Admin admin, String protocol) throws Exception {
        for (int partition = 0; partition < CODECS.size(); partition++) {
            try (var producer = producer(Map.of("compression.type", CODECS.get(partition)))) {
                List<Future<RecordMetadata>> sent = new ArrayList<>();
                for (int number = 0; number < PER_PARTITION; number++) {
                    sent.add(producer.send(new ProducerRecord<>("input", partition, null, partition + "-" + number)));
                }
                for (var each : sent) each.get();
            }
        }
        var copied = new AtomicInteger();
        var assigned = new CountDownLatch(2);
        var pool = Executors.newCachedThreadPool();
        var workers = new ExecutorCompletionService<Void>(pool);
        for (String name : List.of("first", "second")) workers.submit(() -> copy(name, protocol, assigned, copied));
        workers.take().get();
        workers.take().get();
        pool.shutdown();

        try (var consumer = consumer("reader", protocol)) {
            if (protocol.equals("classic")) consumer.subscribe(java.util.regex.Pattern.compile("out.*"));
            else consumer.subscribe(new SubscriptionPattern("out.*"));
            for (int count = 0; count < TOTAL; ) {
                for (var record : consumer.poll(POLL)) {
                    System.out.println(record.value());
                    count++;
                }
            }
            consumer.commitSync();
            var group = admin.describeConsumerGroups(List.of("reader")).all().get().get("reader");
            expect(group.type(), GroupType.parse(protocol));
            expect(group.members().size(), 1);
        }
        expect(admin.listConsumerGroupOffsets("reader").partitionsToOffsetAndMetadata().get().size(), CODECS.size());
        admin.deleteConsumerGroups(List.of("reader")).all().get();
        expect(admin.listGroups().all().get().stream().map(GroupListing::groupId).toList(), List.of("copiers"));
    }

    /** Aborts every third transaction, and each one until both workers have had partitions. */
    static Void copy(String name, String protocol, CountDownLatch assigned, AtomicInteger copied) throws Exception {
        try (var consumer = consumer("copiers", protocol); var producer = producer(Map.of("transactional.id", name))) {
            producer.initTransactions();
            consumer.subscribe(List.of("input"));
            for (int round = 0; copied.get() < TOTAL; ) {
                var records = consumer.poll(POLL);
                if (records.isEmpty()) continue;
                if (round++ == 0) assigned.countDown();
                producer.beginTransaction();
                for (var record : records) {
                    producer.send(new ProducerRecord<>("output", record.partition(), null, record.value()));
                }
                producer.flush();
                boolean commit = round % 3 != 0 && assigned.await(100, TimeUnit.MILLISECONDS);
                try {
                    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                } catch (CommitFailedException rebalanced) {
                    commit = false;
                }
                if (commit) {
                    producer.commitTransaction();
                    copied.addAndGet(records.count());
                } else {
                    producer.abortTransaction();
                    for (var each : records.partitions()) consumer.seek(each, records.records(each).get(0).offset());
                }
            }
        }
        return null;
    }
}
