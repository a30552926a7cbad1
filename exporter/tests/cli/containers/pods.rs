//! Pods, in cgroups named as the kubelet names them, with an API server that the test plays.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::FAULTS;
use crate::support::*;

fn uid(pod: usize) -> String {
    format!("5e1b7c2a-90aa-4c1e-8a52-{pod:012}")
}

/// Serves a list of pods and no change after it. With no list, it is out of service.
fn exporter_watching(pods: Option<Vec<Value>>, config: &str) -> (Exporter, TempDir) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let status = if pods.is_some() {
        "200 OK"
    } else {
        "503 Service Unavailable"
    };
    let list = json!({"kind": "PodList", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}, "items": pods});
    thread::spawn(move || {
        let mut watches = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            _ = write!(
                stream,
                "HTTP/1.1 {status}\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n"
            );
            if head.contains("watch=true") {
                watches.push(stream);
            } else {
                _ = write!(stream, "{list}");
            }
        }
    });
    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    let text = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {}}],
    });
    fs::write(&kubeconfig, text.to_string()).unwrap();
    let launch = Launch::new(&exact(config)).arg("--kubernetes.node-name=node");
    let exporter = launch
        .arg("--kubernetes.kubeconfig")
        .arg(kubeconfig)
        .spawn();
    exporter.address();
    (exporter, folder)
}

#[test]
fn with_the_api_server_away_a_target_that_needs_no_pod_name_counts_at_once() {
    let Some(root) = Cgroup::scratch() else {
        return;
    };
    let container = root.child(&format!("kubepods/pod{}/{}", uid(99), "a".repeat(64)));
    let program = Program::new();
    let mut workload = program.start_after(&format!("cgroup {}", container.folder()));
    let (exporter, _folder) =
        exporter_watching(None, &format!("targets: {{name: t, comm: {program}}}"));
    exporter.scrape();
    workload.run("touch 5000");
    exporter.scrape().assert_touched("t", 5000);
}

#[test]
fn a_sandbox_is_recognised_under_every_runtime_and_a_crashed_container_goes_on_from_its_total() {
    let Some(root) = Cgroup::scratch() else {
        return;
    };
    let (sandbox, listed) = ("5".repeat(64), "a".repeat(64));
    let runtimes = [
        ("openshift", "crio-", "pod"),
        ("gvisor", "", "exe"),
        ("kata", "kata_", "qemu"),
    ];
    let pod = |(index, (name, ..)): (usize, &(&str, &str, &str))| {
        let status = json!({"name": "main", "containerID": format!("containerd://{listed}")});
        json!({
            "metadata": {"uid": uid(index), "name": name, "namespace": "shop", "resourceVersion": "1"},
            "status": {"containerStatuses": [status]},
        })
    };
    let config = "targets: {name: t, kubernetes: {namespaces: shop}}\nkeep_exited: 1s";
    let (exporter, _folder) =
        exporter_watching(Some(runtimes.iter().enumerate().map(pod).collect()), config);
    let program = Program::new();
    let cgroup = |pod, name: &str| root.child(&format!("kubepods/pod{}/{name}", uid(pod)));
    let mut running = Vec::new();
    for (index, (_, prefix, comm)) in runtimes.iter().enumerate() {
        let cgroup = cgroup(index, &format!("{prefix}{sandbox}"));
        let steps = format!("rename {comm} cgroup {} touch 3000", cgroup.folder());
        running.push((program.start_after(&steps), cgroup));
    }
    let (crashing, main) = (cgroup(0, &listed), [("container", "main")]);
    let crash = |pages| {
        let _workload = program.start_after(&format!("cgroup {} touch {pages}", crashing.folder()));
        exporter.scrape_until("the container", |now| now.get(FAULTS, &main).is_some())
    };
    crash(2000);
    // Ten seconds after its end, a container's group is gone.
    thread::sleep(std::time::Duration::from_millis(10_500));
    let scrape = exporter.scrape_until("the sandboxes alone", |now| {
        now.select(FAULTS, &[("container", "POD")]).len() == 3 && now.get(FAULTS, &main).is_none()
    });
    for (name, ..) in runtimes {
        scrape.assert_faults(scrape.value(FAULTS, &[("pod", name)]), 3000.0..3100.0);
    }
    let scrape = crash(100);
    scrape.assert_faults(scrape.value(FAULTS, &main), 2100.0..2200.0);
}
