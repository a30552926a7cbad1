# shellcheck shell=dash
# In an arm64 guest whose two CPUs run at once: Arm's instructions are decoded, and its stacks unwound, from timer samples.
set -ex
export SIDE_BY_SIDE_MS=500
cpucache sharing -F -d 60 -- ./atomic_counters | tee /tmp/findings
head -n 1 /tmp/findings | grep -q '^FS|1|.*|count_hits@atomic_counters|.*|count_misses@atomic_counters|.*|adjacent;+0x0/+0x8;8B/8B$'
# The emulated CPUs may fall behind and drop samples. The run is then inconclusive, with the status 4.
for _ in 1 2 3 4 5 6; do
    status=0
    cpucache sharing -F --fail-on-false-sharing -d 60 -- ./padded >/tmp/findings || status=$?
    [ "$status" = 4 ] || break
done
cat /tmp/findings
[ "$status" = 0 ]
[ ! -s /tmp/findings ]

cpucache hotspots -e cpu-clock:u --folded /tmp/stacks -- ./waits chase
grep ';_start;.*;main;chase ' /tmp/stacks

echo 'profiling: {enabled: true}' >/tmp/config.yaml
cpucache serve --config /tmp/config.yaml &
until wget -q -O- http://127.0.0.1:10164/readyz; do sleep 1; done
./waits chase 100000 &
wget -O /tmp/profile.gz 'http://127.0.0.1:10164/debug/pprof/profile?seconds=3&event=cpu_clock'
zcat /tmp/profile.gz | grep -q arithmetic
