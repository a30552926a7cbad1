//! The few fields of a pod that name its containers. The rest, its environment above all, is skipped unread.

use std::collections::BTreeMap;

use cpucache_sampler::Pod;
use serde::Deserialize;

/// How far a pod's creation may lie from the time in its Job's name, if a CronJob chose that name.
const CRON_MINUTES: u64 = 31 * 24 * 60;

/// The answer to a list request.
#[derive(Debug, Deserialize)]
pub struct PodList {
    pub metadata: Metadata,
    pub items: Option<Vec<PodObject>>,
}

/// A pod as the API server sends it.
#[derive(Clone, Debug, Deserialize)]
pub struct PodObject {
    pub metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub resource_version: String,
    uid: String,
    namespace: String,
    name: String,
    creation_timestamp: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    static_pod_uid: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Owner {
    kind: String,
    name: String,
    controller: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
    state: State,
    last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    terminated: Terminated,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: String,
}

impl From<PodObject> for Pod {
    fn from(PodObject { metadata, status }: PodObject) -> Self {
        Self {
            workload: metadata.workload().to_owned(),
            // The API server holds only a mirror of a static pod, under a uid that no cgroup has.
            uid: metadata.annotations.static_pod_uid.unwrap_or(metadata.uid),
            namespace: metadata.namespace,
            name: metadata.name,
            labels: metadata.labels,
            containers: status.containers(),
        }
    }
}

impl Metadata {
    /// The outermost owner. Controllers derive their children's names from their own, so this takes no request.
    fn workload(&self) -> &str {
        let Some(owner) = self
            .owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))
        else {
            return &self.name;
        };
        let label = |key| self.labels.get(key).map(String::as_str);
        let outer = match owner.kind.as_str() {
            "ReplicaSet" => label("pod-template-hash")
                .or(label("rollouts-pod-template-hash"))
                .and_then(|hash| without_suffix(&owner.name, hash)),
            "ReplicationController" => label("deploymentconfig"),
            "Job" => self.cron_job(&owner.name),
            "Node" => without_suffix(&self.name, &owner.name).or(Some(&self.name)),
            _ => None,
        };
        outer.unwrap_or(&owner.name)
    }

    /// A CronJob appends the minute of its schedule, since 1970. A date such as `backup-20260101` is far from that.
    fn cron_job<'a>(&self, job: &'a str) -> Option<&'a str> {
        let (name, minute) = job.rsplit_once('-')?;
        let created: jiff::Timestamp = self.creation_timestamp.as_ref()?.parse().ok()?;
        ((created.as_second() / 60).abs_diff(minute.parse().ok()?) < CRON_MINUTES).then_some(name)
    }
}

fn without_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    name.strip_suffix(suffix)?.strip_suffix('-')
}

impl Status {
    /// A container that has ended counts too: its processes' counts may be waiting for its name.
    fn containers(&self) -> Vec<(String, String)> {
        let lists = [
            &self.container_statuses,
            &self.init_container_statuses,
            &self.ephemeral_container_statuses,
        ];
        let mut containers = Vec::new();
        for status in lists.into_iter().flatten() {
            let ids = [
                &status.id,
                &status.state.terminated.id,
                &status.last_state.terminated.id,
            ];
            let ids = ids.into_iter().filter_map(|id| id.split_once("://"));
            containers.extend(ids.map(|(_runtime, id)| (id.to_owned(), status.name.clone())));
        }
        containers.dedup();
        containers
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(object: Value) -> Pod {
        serde_json::from_value::<PodObject>(object).unwrap().into()
    }

    #[test]
    fn the_workload_is_the_outermost_owner() {
        for (kind, owner, labels, workload) in [
            (
                "ReplicaSet",
                "cart-v2-7d9c5b6f4",
                json!({"pod-template-hash": "7d9c5b6f4"}),
                "cart-v2",
            ),
            (
                "ReplicaSet",
                "cart-6c8f",
                json!({"rollouts-pod-template-hash": "6c8f"}),
                "cart",
            ),
            ("ReplicaSet", "cart-v2", json!({}), "cart-v2"),
            (
                "ReplicaSet",
                "cart-v2",
                json!({"pod-template-hash": "2"}),
                "cart-v2",
            ),
            (
                "ReplicationController",
                "cart-3",
                json!({"deploymentconfig": "cart"}),
                "cart",
            ),
            ("StatefulSet", "db-1", json!({}), "db-1"),
            ("DaemonSet", "agent", json!({}), "agent"),
            (
                "Job",
                "nightly-report-29453760",
                json!({}),
                "nightly-report",
            ),
            ("Job", "backup-20260101", json!({}), "backup-20260101"),
            ("Job", "migrate-2", json!({}), "migrate-2"),
            ("Job", "migrate", json!({}), "migrate"),
            ("Node", "node-1", json!({}), "etcd"),
            ("Node", "node-2", json!({}), "etcd-node-1"),
        ] {
            let owners = json!([{"kind": "Secret", "name": "x"}, {"kind": kind, "name": owner, "controller": true}]);
            let metadata = json!({
                "name": "etcd-node-1", "creationTimestamp": "2026-01-01T00:00:02Z",
                "labels": labels, "ownerReferences": owners,
            });
            assert_eq!(
                pod(json!({"metadata": metadata})).workload,
                workload,
                "{kind} {owner}"
            );
        }
        assert_eq!(
            pod(json!({"metadata": {"name": "debug"}})).workload,
            "debug"
        );
    }

    #[test]
    fn a_static_pod_goes_by_the_uid_in_its_cgroup() {
        let annotations = json!({"kubernetes.io/config.mirror": "0f3a", "other": "x"});
        assert_eq!(
            pod(json!({"metadata": {"uid": "mirror", "annotations": annotations}})).uid,
            "0f3a"
        );
    }

    #[test]
    fn containers_of_every_kind_and_state_are_named() {
        let ended = |id| json!({"terminated": {"exitCode": 0, "containerID": id}});
        let status = json!({
            "containerStatuses": [
                {"name": "app", "containerID": "containerd://a2", "lastState": ended("containerd://a1")},
                {"name": "pulling", "state": {"waiting": {}}, "lastState": {}},
            ],
            "initContainerStatuses": [{"name": "init", "containerID": "cri-o://b", "state": ended("cri-o://b")}],
            "ephemeralContainerStatuses": [{"name": "debug", "state": ended("docker://c")}],
        });
        let expected = [("a2", "app"), ("a1", "app"), ("b", "init"), ("c", "debug")];
        assert_eq!(
            pod(json!({"metadata": {}, "status": status})).containers,
            expected.map(|(id, name)| (id.to_owned(), name.to_owned()))
        );
    }
}
