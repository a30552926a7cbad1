# shellcheck shell=bash
# Runs the dashboards' own queries as Grafana would. Source it after scripts/lib.sh.
#
# $store is the address of a Prometheus API, and $at the Unix time at which the dashboards' hour ends.
# Variables are given as JSON, such as {"scope": "container"}. The rest are at All.

store=http://127.0.0.1:9090
at=

# start_prometheus CONFIG [FLAG...]: starts it in the sandbox, holding the invented hour, and sets $at to that hour's end.
start_prometheus() {
    at=$((EPOCHSECONDS / 60 * 60 - 60))
    awk -v end="$at" -f "$ROOT/tests/system/dashboards/series.awk" >"$SCRATCH/series.txt"
    "$("$ROOT/scripts/tool" promtool)" tsdb create-blocks-from openmetrics --quiet "$SCRATCH/series.txt" "$SCRATCH/tsdb"
    "$("$ROOT/scripts/tool" prometheus)" --config.file="$1" --storage.tsdb.path="$SCRATCH/tsdb" \
        --web.listen-address="${store#*//}" "${@:2}" >/var/log/prometheus.log 2>&1 &
    wait_for 60 fetch "$store/-/ready"
}

# queries VARIABLES: prints "BOARD: TITLE", the API's endpoint and the PromQL of every query, between tabs.
queries() {
    jq -r --argjson given "$1" '
        ({__rate_interval: "2m", __rate_interval_ms: "120000", __range: "3600s", __range_s: "3600"}
            + (.templating.list | map({key: .name, value: (.allValue // .current.value)}) | from_entries)
            + $given) as $values
        | (.uid | ltrimstr("cpucache-")) as $board | .panels[] | .title as $title | .targets[]?
        | (.expr | split("$") | .[0] + (.[1:] | map(
            capture("^\\{?(?<name>\\w+)\\}?(?<rest>[\\s\\S]*)") | ($values[.name] // error("no $\(.name)")) + .rest
          ) | add // "") | split("\n") | join(" ")) as $promql
        | "\($board): \($title)\t\(if .instant then "query" else "query_range" end)\t\($promql)"
    ' "$ROOT"/dashboards/*.json
}

# ask query|query_range PROMQL: prints the answer, at $at or over the hour up to it. An empty $at means now.
ask() {
    local end=${at:-$EPOCHREALTIME}
    fetch --data "time=$end&start=$((${end%.*} - 3600))&end=${end%.*}&step=30" \
        --data-urlencode "query=$2" "$store/api/v1/$1"
}

# expect_series WHAT TEST: the jq expression TEST must hold for the series in the answers on standard input.
# Each series is its labels, with `values` and `last`.
expect_series() {
    jq --slurp --arg what "$1" --arg test "$2" '
        def near($x): (. - $x | fabs) <= 0.001 * $x;
        [.[] | (.data.result // error(.error))[]
            | .metric + ((.values // [.value]) | map(.[1] | tonumber) | {values: ., last: .[-1]})]
        | if ['"$2"'] == [true] then empty else error("\($what) should give \($test)\nbut gave \(map(del(.values)))") end'
}

# expect_panel "BOARD: TITLE" VARIABLES TEST
expect_panel() {
    local found endpoint promql
    found=$(queries "$2" | grep -F "$1"$'\t') || die "there is no panel '$1'"
    while IFS=$'\t' read -r _ endpoint promql; do ask "$endpoint" "$promql"; done <<<"$found" | expect_series "$1" "$3"
}

# expect_data VARIABLES [EXCEPT]: every query must return data, but for those that match the regular expression.
expect_data() {
    local all title endpoint promql answer
    all=$(queries "$1" | grep -vE "${2:-^$}")
    while IFS=$'\t' read -r title endpoint promql; do
        answer=$(ask "$endpoint" "$promql" || true)
        [[ $answer == *'"result":[{'* ]] || die "'$title' has no data with $1: $promql: $answer"
    done <<<"$all"
    log "ok: $(wc -l <<<"$all") dashboard queries return data with $1"
}
