// Drives the Java client's delegation tokens for tests/e2e/test_other_clients.py. Arguments: bootstrap servers, mechanism.

import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.security.auth.KafkaPrincipal;
import org.apache.kafka.common.security.token.delegation.DelegationToken;
import org.apache.kafka.common.serialization.*;

public class Tokens {
    static final KafkaPrincipal ALICE = new KafkaPrincipal("User", "alice");
    static final KafkaPrincipal SCHEDULER = new KafkaPrincipal("User", "scheduler");
    static String bootstrap;
    static String mechanism;

    public static void main(String[] arguments) {
        bootstrap = arguments[0];
        mechanism = arguments[1];
        try (Admin scheduler = Admin.create(login("scheduler", "password of scheduler", false))) {
            run(scheduler);
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    static void expect(Object actual, Object expected) {
        if (!actual.equals(expected)) throw new IllegalStateException(actual + " is not " + expected);
    }

    static void expectFailure(Future<?> result, Class<?> expected) throws InterruptedException {
        try {
            throw new IllegalStateException(result.get() + " is not " + expected);
        } catch (ExecutionException error) {
            expect(error.getCause().getClass(), expected);
        }
    }

    static Map<String, Object> login(String name, String password, boolean isToken) {
        String jaas = "org.apache.kafka.common.security.scram.ScramLoginModule required username=\"" + name
                + "\" password=\"" + password + "\" tokenauth=\"" + isToken + "\";";
        return Map.of("bootstrap.servers", bootstrap, "security.protocol", "SASL_PLAINTEXT", "sasl.mechanism", mechanism,
                "sasl.jaas.config", jaas, "group.id", "g", "auto.offset.reset", "earliest", "enable.auto.commit", false);
    }

    static void printNext(Consumer<String, String> consumer) {
        ConsumerRecords<String, String> records;
        do records = consumer.poll(Duration.ofMillis(100)); while (records.isEmpty());
        records.forEach(record -> System.out.println(record.value()));
    }

    static void run(Admin scheduler) throws Exception {
        var forOther = new CreateDelegationTokenOptions().owner(new KafkaPrincipal("User", "admin"));
        expectFailure(scheduler.createDelegationToken(forOther).delegationToken(), DelegationTokenAuthorizationException.class);
        var forAlice = new CreateDelegationTokenOptions().owner(ALICE).renewers(List.of(SCHEDULER));
        DelegationToken token = scheduler.createDelegationToken(forAlice).delegationToken().get();
        expect(List.of(token.tokenInfo().owner(), token.tokenInfo().tokenRequester()), List.of(ALICE, SCHEDULER));
        expect(scheduler.describeDelegationToken().delegationTokens().get(), List.of(token));

        var settings = login(token.tokenInfo().tokenId(), token.hmacAsBase64String(), true);
        try (Admin delegated = Admin.create(settings)) {
            expect(delegated.listTopics().names().get(), Set.of("t"));
            expectFailure(delegated.createDelegationToken().delegationToken(), UnsupportedByAuthenticationException.class);
        }
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("t"));
            producer.send(new ProducerRecord<>("t", "first")).get();
            printNext(consumer);

            var hour = new RenewDelegationTokenOptions().renewTimePeriodMs(3_600_000);
            long expiry = scheduler.renewDelegationToken(token.hmac(), hour).expiryTimestamp().get();
            expect(expiry < token.tokenInfo().expiryTimestamp(), true);
            producer.send(new ProducerRecord<>("t", "renewed")).get();
            printNext(consumer);

            scheduler.expireDelegationToken(token.hmac()).expiryTimestamp().get();
            try {
                printNext(consumer);
            } catch (SaslAuthenticationException error) {
                System.out.println("refused");
            }
            consumer.close(Duration.ZERO);
        }
        expectFailure(scheduler.renewDelegationToken(token.hmac()).expiryTimestamp(), DelegationTokenNotFoundException.class);
    }
}
