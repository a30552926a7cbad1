# shellcheck shell=dash
# What `demo` runs in the guest.
set -e
for name in cart auth backup; do ln chase "$name"; done
echo 'targets: [{name: "{{comm}}", comm: [cart, auth, backup]}]' >config.yaml

# back_up AFTER FOR: both in seconds.
back_up() { backup pin 1 set 32768 sleep "$1"000 every 20 $((50 * $2)) [ store 8000 ] sleep 1000000 & }

cpucache serve --config config.yaml &
server=$!
until wget -qO /dev/null http://127.0.0.1:10164/readyz 2>/dev/null; do sleep 1; done
cart pin 0 set 2048 load 32768 every 20 1000000 [ random 3000 burn 30000 ] &
auth pin 0 set 16 every 20 1000000 [ load 2000 burn 10000 ] &
back_up 60 60
offender=$!
for left in $(seq 180 -2 0); do
    sleep 2 &
    echo "$left"
    wget -qO- http://127.0.0.1:10164/metrics | grep -v '^#'
    wait $!
done >scrapes
kill "$server" "$offender"
wait "$server"
echo BEGIN scrapes
gzip -1 <scrapes | base64
echo END

cpucache top --view targets --config config.yaml --interval 8s --iterations 3 >tables &
viewer=$!
until [ -s tables ]; do sleep 1; done
back_up 0 60
wait "$viewer"
echo BEGIN top
cat tables
echo END
