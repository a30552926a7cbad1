// A JVM under load: a pool of threads builds, sorts and prints orders, so that the collector and the compilers run too.
import java.util.*;
import java.util.concurrent.*;

public class Orders {
    record Order(String customer, long cents) {}

    static int batch() {
        Random random = ThreadLocalRandom.current();
        Map<String, List<Order>> byCustomer = new HashMap<>();
        for (int nth = 0; nth < 5000; nth++) {
            Order order = new Order("customer " + random.nextInt(200), random.nextInt(100_000));
            byCustomer.computeIfAbsent(order.customer(), name -> new ArrayList<>()).add(order);
        }
        byCustomer.values().forEach(orders -> orders.sort(Comparator.comparingLong(Order::cents)));
        return byCustomer.toString().length();
    }

    public static void main(String[] arguments) throws InterruptedException {
        ExecutorService pool = Executors.newFixedThreadPool(4);
        while (true) pool.invokeAll(Collections.<Callable<Integer>>nCopies(64, Orders::batch));
    }
}
