import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;

/**
 * Runs queries as one streaming job of Apache Flink. The arguments are a folder and the watermark's delay in
 * milliseconds. Each NAME.csv there is a table of id, who, url, amount and ts, and each NAME.sql a query that only
 * appends. It prints [query, watermark, row] for each result, with the watermark that let the row out.
 */
public class FlinkQueries {
    static final Map<String, String> SETTINGS = Map.of(
        "jobmanager.bind-host", "127.0.0.1",
        "jobmanager.rpc.address", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1",
        "taskmanager.host", "127.0.0.1",
        "rest.bind-address", "127.0.0.1",
        "rest.address", "127.0.0.1",
        "rest.bind-port", "0",
        "parallelism.default", "1",
        "restart-strategy.type", "none",
        "table.local-time-zone", "UTC");

    /** Flink's own generator emits on a timer, so which rows it finds late differs from run to run. */
    record AfterEachRow(long delay) implements WatermarkGenerator<Row> {
        public void onEvent(Row row, long time, WatermarkOutput output) {
            output.emitWatermark(new org.apache.flink.api.common.eventtime.Watermark(time - delay));
        }

        public void onPeriodicEmit(WatermarkOutput output) {}
    }

    /** An operator passes a watermark on after the rows that it closes, so each row waits here for the next one. */
    public static class Print extends AbstractStreamOperator<String> implements OneInputStreamOperator<Row, String> {
        static final ObjectMapper JSON = new ObjectMapper();
        final String query;
        final List<List<Object>> waiting = new ArrayList<>();

        Print(String query) {
            this.query = query;
        }

        public void processElement(StreamRecord<Row> record) {
            var values = new ArrayList<>();
            for (int at = 0; at < record.getValue().getArity(); at++) {
                var value = record.getValue().getField(at);
                values.add(value instanceof LocalDateTime time ? millis(time) : value);
            }
            waiting.add(values);
        }

        public void processWatermark(Watermark watermark) throws Exception {
            for (var row : waiting) {
                System.out.println(JSON.writeValueAsString(List.of(query, watermark.getTimestamp(), row)));
            }
            waiting.clear();
        }

        public void finish() throws Exception {
            processWatermark(Watermark.MAX_WATERMARK);
        }
    }

    static long millis(LocalDateTime time) {
        return time.toInstant(ZoneOffset.UTC).toEpochMilli();
    }

    static Row parse(String line) {
        var fields = line.split(",");
        return Row.of(
            Long.valueOf(fields[0]), fields[1], fields[2], Long.valueOf(fields[3]), LocalDateTime.parse(fields[4]));
    }

    static List<Path> files(Path folder, String extension) throws Exception {
        try (var all = Files.list(folder)) {
            return all.filter(path -> path.toString().endsWith(extension)).sorted().toList();
        }
    }

    static String stem(Path path) {
        return path.getFileName().toString().split("\\.")[0];
    }

    public static void main(String[] arguments) throws Exception {
        var folder = Path.of(arguments[0]);
        long delay = Long.parseLong(arguments[1]);
        var streams = StreamExecutionEnvironment.createLocalEnvironment(1, Configuration.fromMap(SETTINGS));
        var tables = StreamTableEnvironment.create(streams);
        var type = Types.ROW_NAMED(
            new String[] {"id", "who", "url", "amount", "ts"},
            Types.LONG, Types.STRING, Types.STRING, Types.LONG, Types.LOCAL_DATE_TIME);
        var schema = Schema.newBuilder()
            .column("id", "BIGINT").column("who", "STRING").column("url", "STRING").column("amount", "BIGINT")
            .column("ts", "TIMESTAMP(3)").watermark("ts", "SOURCE_WATERMARK()").build();
        var watermarks = WatermarkStrategy.<Row>forGenerator(context -> new AfterEachRow(delay))
            .withTimestampAssigner((row, previous) -> millis(row.getFieldAs(4)));
        for (var file : files(folder, ".csv")) {
            var rows = Files.readAllLines(file).stream().skip(1).map(FlinkQueries::parse).toList();
            var stream = streams.fromData(rows, type).assignTimestampsAndWatermarks(watermarks);
            tables.createTemporaryView(stem(file), stream, schema);
        }
        for (var file : files(folder, ".sql")) {
            var rows = tables.toDataStream(tables.sqlQuery(Files.readString(file)));
            rows.transform(stem(file), Types.STRING, new Print(stem(file)));
        }
        streams.execute();
    }
}
