// Runs two endless loops, each pinned to a CPU of its own, and ends the program once they have run side by side for
// long enough to be judged: 80 ms, or $SIDE_BY_SIDE_MS. On a loaded machine that takes longer.
//
// A workload's first line says what `cpucache sharing` must find: `FS`, `TS`, `nothing`, `inconclusive` or `risk`.
// The lines that it must name end in `// here`.

#define LINE_ALIGNED __attribute__((aligned(256)))

typedef void (*loop)(void);

void run_threads(loop first, loop second);
void run_processes(loop first, loop second);

// Pins the calling thread to the nth CPU that it may use.
void pin(int nth);
