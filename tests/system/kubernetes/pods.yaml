# Each container takes its own number of page faults.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: cart}
    spec:
      selector: {matchLabels: {app: cart}}
      template:
        metadata: {labels: {app: cart}}
        spec:
          initContainers:
            - <<: &workload {image: "localhost/workload:test", command: [/workload]}
              name: init
              args: [touch, "30000"]
          containers:
            - {<<: *workload, name: app, args: [rename, cart, touch, "60000", repeat, "9999", sleep, "500", touch, "1"]}
            - {<<: *workload, name: sidecar, args: [threads, "4", touch, "10000", sleep, "999999"]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: report}
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - {<<: *workload, name: main, args: [fork, "10", touch, "8000"]}
  # The unknown step makes it fail, so that it is restarted again and again.
  - apiVersion: v1
    kind: Pod
    metadata: {name: crasher}
    spec:
      containers:
        - {<<: *workload, name: main, args: [touch, "25000", fail]}
