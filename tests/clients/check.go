// Drives sarama for tests/e2e/test_other_clients.py: fills "input" with a codec for each partition, then prints its
// committed records as the member of a group. The argument is a broker's address.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/Shopify/sarama"
)

const perPartition = 40

// This sarama sends zstd in a version of Produce in which Kafka refuses it.
var codecs = []sarama.CompressionCodec{
	sarama.CompressionNone, sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4,
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func settings() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V2_1_0_0
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.CommitInterval = 100 * time.Millisecond
	// Without this it commits in version 1, which Kafka 4 has dropped.
	config.Consumer.Offsets.Retention = 24 * time.Hour
	return config
}

type printer struct {
	left atomic.Int32
	done func()
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(string(message.Value))
		session.MarkMessage(message, "")
		if p.left.Add(-1) == 0 {
			p.done()
		}
	}
	return nil
}

func main() {
	brokers := os.Args[1:]
	for partition, codec := range codecs {
		config := settings()
		config.Producer.Compression = codec
		producer := must(sarama.NewSyncProducer(brokers, config))
		for number := 0; number < perPartition; number++ {
			value := sarama.StringEncoder(fmt.Sprintf("%d-%d", partition, number))
			_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: "input", Partition: int32(partition), Value: value})
			check(err)
		}
		check(producer.Close())
	}

	group := must(sarama.NewConsumerGroup(brokers, "reader", settings()))
	running, stop := context.WithCancel(context.Background())
	handler := &printer{done: stop}
	handler.left.Store(int32(len(codecs) * perPartition))
	for running.Err() == nil {
		check(group.Consume(running, []string{"input"}, handler))
	}
	check(group.Close())

	admin := must(sarama.NewClusterAdmin(brokers, settings()))
	if state := must(admin.DescribeConsumerGroups([]string{"reader"}))[0].State; state != "Empty" {
		log.Panicf("the group is %s", state)
	}
	if count := len(must(admin.DescribeTopics([]string{"input"}))[0].Partitions); count != len(codecs) {
		log.Panicf("the topic has %d partitions", count)
	}
}
