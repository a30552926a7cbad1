//! Who is pushing, in the terms of OpenTelemetry's semantic conventions.

use std::collections::BTreeMap;

/// What the exporter knows about its place.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub host_name: String,
    pub kubernetes_node: Option<String>,
    /// Tells apart two exporters on one machine.
    pub port: Option<u16>,
}

#[derive(Debug)]
pub struct Resource {
    pub attributes: BTreeMap<String, String>,
    /// The `node` label of every data point.
    pub node: String,
}

impl Resource {
    /// The `configured` attributes win over those that are found.
    pub fn new(identity: &Identity, configured: &BTreeMap<String, String>) -> Self {
        let kubernetes_node = configured
            .get("k8s.node.name")
            .or(identity.kubernetes_node.as_ref());
        // A pod's host name is the pod's own, so the node's name comes first.
        let node = kubernetes_node
            .or(configured.get("host.name"))
            .unwrap_or(&identity.host_name)
            .clone();
        // The same after a restart, so that stores carry on the same series.
        let instance = identity
            .port
            .map_or_else(|| node.clone(), |port| format!("{node}:{port}"));
        let found = [
            ("service.name", "cpucache"),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("service.instance.id", &instance),
            ("host.name", &node),
        ];
        let found = found
            .into_iter()
            .chain(kubernetes_node.map(|node| ("k8s.node.name", node.as_str())));
        let found = found.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Self {
            attributes: found.chain(configured.clone()).collect(),
            node,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_goes_by_its_node() {
        let identity = Identity {
            host_name: "pod-x7".into(),
            kubernetes_node: Some("n1".into()),
            port: Some(10164),
        };
        let Resource { attributes, node } = Resource::new(&identity, &BTreeMap::new());
        assert_eq!(
            [
                &node,
                &attributes["host.name"],
                &attributes["k8s.node.name"]
            ],
            ["n1"; 3]
        );
        assert_eq!(attributes["service.instance.id"], "n1:10164");
    }

    #[test]
    fn a_configured_host_name_names_the_node() {
        let identity = Identity {
            host_name: "3f2a".into(),
            ..Identity::default()
        };
        let Resource { attributes, node } =
            Resource::new(&identity, &[("host.name".into(), "db1".into())].into());
        assert_eq!([&node, &attributes["service.instance.id"]], ["db1"; 2]);
        assert!(!attributes.contains_key("k8s.node.name"));
    }
}
