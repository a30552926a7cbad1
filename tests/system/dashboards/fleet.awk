# Writes an invented hour of `nodes` nodes with `pods` pods each, scraped every `step` seconds up to the Unix time `end`,
# in OpenMetrics format. It has the families that the fleet dashboard reads. One pod in fifty has lost cycles.

function series(name, labels, rate,    now, value) {
    for (now = end - 3840; now <= end; now += step)
        printf "cpucache_%s{job=\"cpucache\",instance=\"node-%d\"%s} %.0f %d\n", name, node, labels, rate ? value += step * rate * rand() : 1, now
}

BEGIN {
    srand(1)
    misses = ",level=\"llc\",kind=\"miss\""
    for (node = 0; node < nodes; node++) {
        series("build_info")
        series("cpu_info", ",family=\"invented\"")
        series("counter_available", ",counter=\"llc_miss\"")
        for (pod = 0; pod < pods; pod++) {
            workload = (node * pods + pod) % int(nodes * pods / 10 + 1)
            target = ",target=\"shop/app-" workload "\""
            container = target ",namespace=\"shop\",pod=\"app-" workload "-" node "\",container=\"app\""
            load = 1 + rand()
            series("target_cpu_seconds_total", target, load)
            series("target_runqueue_wait_seconds_total", target, load)
            series("target_page_faults_total", target, 1e3 * load)
            series("target_cycles_total", target, 3e9 * load)
            series("target_reads_total", target misses, 1e6 * load)
            series("target_llc_fill_bytes_total", target, 1e8 * load)
            if (rand() < 0.02) series("target_interference_cycles_total", target ",culprit=\"scan\"", 5e8 * load)
            series("container_cpu_seconds_total", container, load)
            series("container_llc_fill_bytes_total", container, 1e8 * load)
        }
    }
    print "# EOF"
}
