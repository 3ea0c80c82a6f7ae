import com.fasterxml.jackson.databind.ObjectMapper;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.Arrays;
import java.util.Date;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads topics to their ends as a sink connector would: by Java's consumer, and through a JsonConverter with its
 * default settings. The arguments are the brokers and then the topics. It prints [topic, key, value] for each message.
 */
public class ReadTopics {
    public static void main(String[] arguments) throws Exception {
        var keys = new JsonConverter();
        keys.configure(Map.of(), true);
        var values = new JsonConverter();
        values.configure(Map.of(), false);
        var json = new ObjectMapper();
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = Arrays.stream(arguments).skip(1)
                .flatMap(topic -> consumer.partitionsFor(topic).stream())
                .map(found -> new TopicPartition(found.topic(), found.partition()))
                .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var message : consumer.poll(Duration.ofMillis(100))) {
                    var key = plain(keys.toConnectData(message.topic(), message.key()).value());
                    var value = plain(values.toConnectData(message.topic(), message.value()).value());
                    System.out.writeBytes(json.writeValueAsBytes(Arrays.asList(message.topic(), key, value)));
                    System.out.println();
                }
            }
        }
    }

    /** Connect's decimals, instants and bytes become text, so that a bare number in their place shows. */
    static Object plain(Object value) {
        if (value instanceof Struct struct) {
            var fields = new LinkedHashMap<String, Object>();
            for (var field : struct.schema().fields()) {
                fields.put(field.name(), plain(struct.get(field)));
            }
            return fields;
        } else if (value instanceof List<?> items) {
            return items.stream().map(ReadTopics::plain).toList();
        } else if (value instanceof BigDecimal decimal) {
            return decimal.toPlainString();
        } else if (value instanceof Date date) {
            return date.toInstant().toString();
        } else if (value instanceof byte[] bytes) {
            return HexFormat.of().formatHex(bytes);
        }
        return value;
    }
}
