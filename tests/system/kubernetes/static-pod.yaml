# It runs before the exporter does, and takes 1,000 page faults a second.
apiVersion: v1
kind: Pod
metadata: {name: static, namespace: kube-system}
spec:
  containers:
    - name: main
      image: localhost/workload:test
      command: [/workload, repeat, "9999", sleep, "1000", touch, "1000"]
