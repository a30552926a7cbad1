// 60000000 turns. Two stages of a pipeline each publish their progress in a volatile field of one object.
// functions: decode encode
public class Sequences {
    static final class Near {
        volatile long decoded, encoded;
    }

    static final class Far {
        volatile long decoded;
        long p1, p2, p3, p4, p5, p6, p7, p8, p9, p10, p11, p12, p13, p14, p15;
        volatile long encoded;
    }

    static void decode(Near progress, long turns) { for (long i = 0; i < turns; i++) progress.decoded++; }
    static void encode(Near progress, long turns) { for (long i = 0; i < turns; i++) progress.encoded++; }
    static void decode(Far progress, long turns) { for (long i = 0; i < turns; i++) progress.decoded++; }
    static void encode(Far progress, long turns) { for (long i = 0; i < turns; i++) progress.encoded++; }

    public static void main(String[] arguments) throws InterruptedException {
        long turns = Long.parseLong(arguments[0]);
        boolean padded = System.getenv("PADDED") != null;
        // A line may end between the fields of any one object, so the work goes through several.
        Near[] near = {new Near(), new Near(), new Near(), new Near()};
        Far far = new Far();
        Thread other = new Thread(() -> {
            for (long done = 0; done < turns; done += 100_000) {
                if (padded) encode(far, 100_000); else encode(current(near), 100_000);
            }
        });
        other.start();
        for (long done = 0; done < turns; done += 100_000) {
            if (padded) decode(far, 100_000); else decode(current(near), 100_000);
        }
        other.join();
    }

    static Near current(Near[] all) { return all[(int) (System.currentTimeMillis() / 50 % all.length)]; }
}
