// A pointer chase beside arithmetic.
public class Waits {
    static final int LENGTH = 1 << 24;
    static long sink;

    static int chase(int[] next, int at) {
        for (int step = 0; step < 100000; step++) at = next[at];
        return at;
    }

    static long arithmetic(long value) {
        for (int step = 0; step < 10000000; step++) value = value * value + 1;
        return value;
    }

    public static void main(String[] arguments) {
        int[] next = new int[LENGTH];
        for (int at = 0; at < LENGTH; at++) next[at] = (at * 1664525 + 1013904223) & (LENGTH - 1);
        for (int round = 0; round < 40; round++) sink += arithmetic(chase(next, round));
    }
}
