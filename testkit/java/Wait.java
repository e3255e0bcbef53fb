import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.common.errors.RetriableException;

/** Kafka answers most requests before their effect has spread, so commands wait for the effect. */
final class Wait {
    private static final long PATIENCE = TimeUnit.SECONDS.toNanos(60);

    private Wait() {}

    /** Repeats {@code check} until it holds. An error that Kafka calls retriable means "not yet". */
    static void until(String what, Callable<Boolean> check) throws Exception {
        long start = System.nanoTime();
        Throwable last = null;
        while (System.nanoTime() - start < PATIENCE) {
            try {
                if (check.call()) {
                    return;
                }
            } catch (ExecutionException e) {
                if (!(e.getCause() instanceof RetriableException)) {
                    throw e;
                }
                last = e.getCause();
            }
            Thread.sleep(10);
        }
        TimeoutException timeout = new TimeoutException("timed out waiting until " + what);
        timeout.initCause(last);
        throw timeout;
    }
}
