# Writes an invented hour of a small fleet, ending at the Unix time `end`, in OpenMetrics format.
#
# On worker-1, analytics/scan floods the cache from minute 20 to 40, which slows the shop's pods, and a Job runs for one
# second. On worker-2, a rollout of shop/search at minute 30 doubles its misses. Two more nodes count no cache events,
# and db-1 is a host of another CPU family with no pods. Series have only the target labels `job` and `instance`.

function put(name, labels, value) {
    printf "%s{job=\"cpucache\",instance=\"%s\"%s} %.4f %d\n", name, node, labels, value, now
}

function add(name, labels, gain) {
    total[node, name, labels] += gain
    put(name, labels, total[node, name, labels])
}

function counts(scope, labels, cpu, ipc, mpki, access_per_miss,    name, instructions, misses) {
    name = "cpucache_" scope
    add(name "_cpu_seconds_total", labels, cpu)
    add(name "_context_switches_total", labels, 900 * cpu)
    add(name "_page_faults_total", labels, 400 * cpu)
    add(name "_runqueue_wait_seconds_total", labels, 0.1 * cpu)
    add(name "_migrations_total", labels, 20 * cpu)
    if (reason != "") return
    instructions = 3e9 * cpu * ipc
    misses = instructions * mpki / 1000
    add(name "_cycles_total", labels, 3e9 * cpu)
    add(name "_memory_stall_cycles_total", labels, 100 * misses)
    add(name "_llc_fill_bytes_total", labels, 64 * misses * (labels ~ /scan/ ? 3 : 1))
    add(name "_instructions_total", labels, instructions)
    add(name "_reads_total", labels ",level=\"l1\",kind=\"access\"", 0.3 * instructions)
    add(name "_reads_total", labels ",level=\"l1\",kind=\"miss\"", 0.01 * instructions + misses)
    add(name "_reads_total", labels ",level=\"l2\",kind=\"access\"", 0.01 * instructions + misses)
    add(name "_reads_total", labels ",level=\"l2\",kind=\"miss\"", 0.004 * instructions + misses)
    if (access_per_miss) add(name "_reads_total", labels ",level=\"llc\",kind=\"access\"", access_per_miss * misses)
    add(name "_reads_total", labels ",level=\"llc\",kind=\"miss\"", misses)
}

function target(name, cpu, ipc, mpki, access_per_miss,    labels, c) {
    labels = ",target=\"" name "\""
    counts("target", labels, cpu, ipc, mpki, access_per_miss)
    put("cpucache_target_processes", labels, 1)
    if (name in culprits && minute > 20)
        add("cpucache_target_interference_cycles_total", labels ",culprit=\"" culprits[name] "\"", flood * 3e9 * cpu * (1 - ipc / 2))
    add("cpucache_target_counted_seconds_total", labels ",counter=\"page_faults\"", cpu)
    for (c = 1; reason == "" && c in counters; c++)
        add("cpucache_target_counted_seconds_total", labels ",counter=\"" counters[c] "\"", cpu * (flood ? 0.8 : 1))
}

function pod(namespace, workload, suffix, cpu, ipc, mpki, access_per_miss,    labels) {
    labels = sprintf(",target=\"%s/%s\",namespace=\"%s\",pod=\"%s-%s\",container=\"app\"",
        namespace, workload, namespace, workload, suffix)
    target(namespace "/" workload, cpu, ipc, mpki, access_per_miss)
    counts("container", labels, cpu, ipc, mpki, access_per_miss)
    put("cpucache_container_processes", labels, 1)
    if (workload == "cart") counts("process", labels ",comm=\"java\",pid=\"4242\"", cpu, ipc, mpki, access_per_miss)
    if (workload == "cart") counts("thread", ",target=\"shop/cart\",thread=\"http-worker\"", cpu, ipc, mpki, access_per_miss)
}

function exporter(name, why, family,    c) {
    node = name
    reason = why == "" ? "" : ",reason=\"" why "\""
    put("cpucache_build_info", ",version=\"0.1.0\"", 1)
    put("cpucache_cpu_info", ",vendor=\"amd\",family=\"" (family ? family : "invented") "\"", 1)
    put("cpucache_counter_available", ",counter=\"page_faults\"", 1)
    for (c = 1; c in counters; c++) put("cpucache_counter_available", ",counter=\"" counters[c] "\"" reason, why == "")
    put("cpucache_config_last_reload_successful", "", 1)
    put("cpucache_kubernetes_watch_up", "", 1)
    add("cpucache_kubernetes_watch_errors_total", "", minute == 50)
    add("cpucache_otlp_pushes_total", ",result=\"failure\"", 0)
    put("process_start_time_seconds", "", end - 86400)
    add("process_cpu_seconds_total", "", 0.02 + 0.01 * rand())
    put("process_resident_memory_bytes", "", 12e6 + 1e6 * rand())
    put("cpucache_sampler_map_memory_bytes", "", 12e6)
    put("cpucache_sampler_collection_duration_seconds", "", 0.002 + 0.001 * rand())
    add("cpucache_sampler_read_seconds_total", "", 0.05)
    add("cpucache_sampler_skipped_reads_total", "", 5000 * flood)
    for (c in losses) add("cpucache_sampler_" losses[c] "_total", "", 0)
    for (c in limits) put("cpucache_sampler_processes_" limits[c], "", 0)
    target("host", load(0.2), 0.9, 1.5, 4)
}

# CPU seconds in one scrape interval.
function load(cores) { return 30 * cores * (0.85 + 0.3 * rand()) }

BEGIN {
    srand(1)
    culprits["shop/cart"] = "analytics/scan"
    culprits["postgresql.service"] = "backup.service"
    split("l1_access l1_miss l2_access l2_miss llc_access llc_miss cycles instructions", counters)
    split("missed_switches lost_events map_overflows", losses)
    split("over_limit in_other awaiting_pod", limits)
    for (minute = -5; minute <= 60; minute += 0.5) {
        now = end - 60 * (60 - minute)
        flood = minute > 20 && minute <= 40
        exporter("worker-1", "")
        pod("analytics", "scan", "0", load(flood ? 4 : 0.1), 0.5, flood ? 30 : 4, 1.25)
        pod("shop", "cart", "7d9c5b6f4-x2k8p", load(2), flood ? 1.2 : 2, flood ? 3 : 1, flood ? 2 : 5)
        pod("shop", "db", "0", load(1.5), flood ? 0.8 : 1.1, flood ? 5 : 3, flood ? 2 : 3)
        if (minute >= 50 && minute < 52) pod("batch", "report", "29453760-q7v", minute == 50, 1, 10, 2)
        exporter("worker-2", "")
        if (minute <= 30) pod("shop", "search", "5f6b8d7c9-m4tzq", load(3), 1.7, 2, 4)
        else pod("shop", "search", "86c4f9b5d-hw9rn", load(3), 1.4, 4, 2.5)
        pod("odd", "no-accesses", "0", load(0.1), 1, 0.5, 0)
        pod("odd", "excess-misses", "0", load(0.1), 1, 0.7, 0.5)
        exporter("db-1.example.org:10164", "", "another")
        target("postgresql.service", load(2), flood ? 1.5 : 2, flood ? 3 : 1, flood ? 2 : 5)
        target("backup.service", load(flood), 0.5, 10, 1.1)
        target("a \\\"quoted\\\" name", load(0.1), 1, 1, 2)
        flood = 0
        exporter("virtual-1", "no_pmu")
        pod("shop", "web", "6b7f5c8d4-p9lcs", load(1))
        exporter("refused-1", "no_permission")
    }
    print "# EOF"
}
