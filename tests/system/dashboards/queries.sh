# shellcheck shell=bash
# Runs the dashboards' own queries as Grafana would. Source it after scripts/lib.sh.
#
# $store is the address of a Prometheus API, and $at the Unix time at which the dashboards' hour ends.
# Variables are given as JSON, such as {"scope": "container"}. The rest take their defaults from the store.

store=http://127.0.0.1:9090
at=
# The time range and the data source's scrape interval, in seconds.
range=3600 step=30

# invent AWK_FILE [AWK_OPTION...]: stores the hour that this program writes, and sets $at to that hour's end.
invent() {
    at=$((EPOCHSECONDS / 60 * 60 - 60))
    awk -v end="$at" "${@:2}" -f "$ROOT/tests/system/dashboards/$1" >"$SCRATCH/series.txt"
    store_series "$SCRATCH/series.txt"
}

# store_series OPENMETRICS_FILE
store_series() {
    "$("$ROOT/scripts/tool" promtool)" tsdb create-blocks-from openmetrics --quiet --max-block-duration=24h "$1" "$SCRATCH/tsdb"
}

# start_prometheus CONFIG [FLAG...]: starts it in the sandbox, on what has been stored.
start_prometheus() {
    "$("$ROOT/scripts/tool" prometheus)" --config.file="$1" --storage.tsdb.path="$SCRATCH/tsdb" \
        --web.listen-address="${store#*//}" "${@:2}" >/var/log/prometheus.log 2>&1 &
    wait_for 60 fetch "$store/-/ready"
}

# shellcheck disable=SC2016 # jq's variables
fill_in='def fill_in($values): split("$") | .[0] + (.[1:] | map(
    capture("^\\{?(?<name>\\w+)\\}?(?<rest>[\\s\\S]*)") | ($values[.name] // error("no $\(.name)")) + .rest) | add // "");'

# variables BOARD GIVEN: prints the text that stands for each variable, as JSON.
variables() {
    local values variable query
    values=$(jq --null-input --compact-output --argjson given "$2" --argjson range "$range" --argjson step "$step" \
        '{__rate_interval: "\(4 * $step)s", __range: "\($range)s", __range_s: "\($range)"} + $given')
    while read -r variable; do
        query=$(jq -r --argjson values "$values" "$fill_in"'
            select(.type == "query" and .allValue == null and $values[.name] == null).query | fill_in($values)' <<<"$variable")
        values=$(options "$query" | jq --slurp --compact-output --argjson it "$variable" --argjson values "$values" '
            map(if $it.regex then match($it.regex[1:-1]).captures[0].string else . end)
            | map(gsub("(?<special>[][\\\\$^*{}+?.()|])"; "\\\\\(.special)"))
            | {($it.name): ($it.allValue // if $it.includeAll then "(\(join("|")))" else .[0] // $it.current.value end)}
            + $values')
    done < <(jq --compact-output '.templating.list[1:][]' "$ROOT/dashboards/$1.json")
    echo "$values"
}

# options VARIABLE_QUERY: prints each of the values on offer as a JSON string.
options() {
    local end=${at:-$EPOCHSECONDS}
    if [[ $1 =~ ^label_values\((.*),\ ([a-z]+)\)$ ]]; then
        timed_fetch --get --data "start=$((end - range))&end=$end" --data-urlencode "match[]=${BASH_REMATCH[1]}" \
            "$store/api/v1/label/${BASH_REMATCH[2]}/values" | jq '.data[]'
    elif [[ $1 =~ ^query_result\((.*)\)$ ]]; then
        ask query "${BASH_REMATCH[1]}" | jq '.data.result[] | "{target=\"\(.metric.target)\"} \(.value[1])"'
    fi
}

# queries BOARD VARIABLES: prints "BOARD: TITLE", the API's endpoint and the PromQL of every query, between tabs.
# Each query stays on one line, with carriage returns for its line breaks.
queries() {
    jq -r --arg board "$1" --argjson values "$(variables "$1" "$2")" "$fill_in"'
        .panels[] | .title as $title | .targets[]?
        | "\($board): \($title)\t\(if .instant then "query" else "query_range" end)\t\(.expr | fill_in($values) | gsub("\n"; "\r"))"
    ' "$ROOT/dashboards/$1.json"
}

# Adds each request's seconds to the file $timings, if that is set.
timed_fetch() { fetch --write-out '%{stderr}%{time_total}\n' "$@" 2>>"${timings:-/dev/null}"; }

# ask query|query_range PROMQL: prints the answer, at $at or over the range up to it. An empty $at means now.
ask() {
    local end=${at:-$EPOCHREALTIME}
    timed_fetch --data "time=$end&start=$((${end%.*} - range))&end=${end%.*}&step=$step" \
        --data-urlencode "query=${2//$'\r'/$'\n'}" "$store/api/v1/$1"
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
    found=$(queries "${1%%:*}" "$2" | grep -F "$1"$'\t') || die "there is no panel '$1'"
    while IFS=$'\t' read -r _ endpoint promql; do ask "$endpoint" "$promql"; done <<<"$found" | expect_series "$1" "$3"
}

# expect_data VARIABLES [EXCEPT]: every query must return data, but for those that match the regular expression.
expect_data() {
    local all board title endpoint promql answer
    all=$(for board in fleet workload health; do queries "$board" "$1"; done | grep -vE "${2:-^$}")
    while IFS=$'\t' read -r title endpoint promql; do
        answer=$(ask "$endpoint" "$promql" || true)
        [[ $answer == *'"result":[{'* ]] || die "'$title' has no data with $1: $promql: $answer"
    done <<<"$all"
    log "ok: $(wc -l <<<"$all") dashboard queries return data with $1"
}
