import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;

/** Runs Debezium's engine with debezium.properties, and writes each change to the file "out" as a line of JSON. */
public class Embedded {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.load(Files.newBufferedReader(Path.of("debezium.properties")));
        var out = Files.newBufferedWriter(Path.of("out"));
        DebeziumEngine.create(Json.class).using(settings).notifying((changes, committer) -> {
            try {
                for (var change : changes) {
                    out.write(change.value());
                    out.newLine();
                    committer.markProcessed(change);
                }
                out.flush();
            } catch (java.io.IOException error) {
                throw new java.io.UncheckedIOException(error);
            }
            committer.markBatchFinished();
        }).build().run();
    }
}
