//! Grafana's JSON for panels, variables and a dashboard's layout.

use serde_json::{Value, json};

const COLUMNS: usize = 24;

fn data_source() -> Value {
    json!({"type": "prometheus", "uid": "${datasource}"})
}

/// A chart with its queries.
pub struct Panel {
    json: Value,
    queries: Vec<Value>,
    height: usize,
}

impl Panel {
    /// Lines over time.
    pub fn graph(title: &str, unit: &str, description: &str) -> Self {
        let legend =
            json!({"showLegend": true, "displayMode": "list", "placement": "bottom", "calcs": []});
        let options = json!({"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}});
        Self::new("timeseries", 9, title, unit, description, options)
            .with("color", json!({"mode": "palette-classic"}))
            .with(
                "custom",
                json!({"lineWidth": 2, "fillOpacity": 0, "showPoints": "never"}),
            )
    }

    /// A bar for each series.
    pub fn bars(title: &str, unit: &str, description: &str) -> Self {
        let options = json!({
            "orientation": "horizontal", "displayMode": "basic", "namePlacement": "left", "valueMode": "text",
            "sizing": "manual", "minVizHeight": 16, "maxVizHeight": 28, "text": {"titleSize": 13, "valueSize": 14},
            "reduceOptions": {"calcs": ["lastNotNull"]},
        });
        Self::new("bargauge", 9, title, unit, description, options).colour("blue")
    }

    /// A whole number for each series, under its name.
    pub fn numbers(title: &str, description: &str) -> Self {
        let options = json!({
            "orientation": "vertical", "textMode": "value_and_name", "colorMode": "value", "graphMode": "none",
            "wideLayout": false, "text": {"titleSize": 13, "valueSize": 28},
            "reduceOptions": {"calcs": ["lastNotNull"]},
        });
        Self::new("stat", 4, title, "none", description, options).colour("text")
    }

    fn new(
        kind: &str,
        height: usize,
        title: &str,
        unit: &str,
        description: &str,
        options: Value,
    ) -> Self {
        let json = json!({
            "type": kind, "title": title, "description": description, "datasource": data_source(), "options": options,
            "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
        });
        Self {
            json,
            queries: Vec::new(),
            height,
        }
    }

    pub fn query(mut self, legend: &str, expression: &str) -> Self {
        let is_graph = self.json["type"] == "timeseries";
        // This least step makes $__rate_interval two minutes or more, which holds two pushes at OTLP's default pace.
        self.queries.push(json!({
            "refId": char::from(b'A' + self.queries.len() as u8), "expr": expression, "legendFormat": legend,
            "range": is_graph, "instant": !is_graph, "interval": "30s",
        }));
        self
    }

    /// What the panel says when there is no data.
    pub fn when_empty(self, text: &str) -> Self {
        self.with("noValue", text.into())
    }

    pub fn link(self, title: &str, url: &str) -> Self {
        self.with("links", json!([{"title": title, "url": url}]))
    }

    /// Green at zero, and orange above.
    pub fn counting_faults(self) -> Self {
        let steps = json!([{"color": "green", "value": null}, {"color": "orange", "value": 1}]);
        self.with("color", json!({"mode": "thresholds"}))
            .with("thresholds", json!({"mode": "absolute", "steps": steps}))
    }

    fn colour(self, name: &str) -> Self {
        self.with("color", json!({"mode": "fixed", "fixedColor": name}))
    }

    fn with(mut self, setting: &str, value: Value) -> Self {
        self.json["fieldConfig"]["defaults"][setting] = value;
        self
    }
}

/// A filter that offers the values of `label` in `series`, and is named after it.
pub fn filter(title: &str, series: &str, label: &str) -> Value {
    json!({
        "type": "query", "name": label, "label": title, "datasource": data_source(), "refresh": 2, "sort": 1,
        "query": format!("label_values({series}, {label})"), "multi": true, "includeAll": true, "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    })
}

/// Makes a [`filter`] take exactly one value.
pub fn single(mut filter: Value) -> Value {
    filter["multi"] = false.into();
    filter["includeAll"] = false.into();
    filter["current"] = json!({"text": "", "value": ""});
    filter
}

/// A choice among fixed values, of which the first is the default.
pub fn choice(title: &str, name: &str, values: &[&str], description: &str) -> Value {
    json!({
        "type": "custom", "name": name, "label": title, "description": description, "query": values.join(","),
        "current": {"text": values[0], "value": values[0]},
    })
}

/// Panels side by side, under a heading unless that is empty.
pub struct Row(pub &'static str, pub Vec<Panel>);

pub struct Dashboard {
    /// Names the file and, after `cpucache-`, the uid.
    pub name: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    pub variables: Vec<Value>,
    pub rows: Vec<Row>,
}

impl Dashboard {
    pub fn into_json(mut self) -> Value {
        let source = json!({"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"});
        self.variables.insert(0, source);
        let others = json!({
            "type": "dashboards", "title": "cpucache", "tags": ["cpucache"], "includeVars": true, "keepTime": true,
            "asDropdown": false, "targetBlank": false, "icon": "dashboard", "tooltip": "",
        });
        json!({
            "uid": format!("cpucache-{}", self.name), "title": format!("cpucache / {}", self.title),
            "description": self.description, "tags": ["cpucache"], "schemaVersion": 39, "editable": true,
            "graphTooltip": 1, "time": {"from": "now-1h", "to": "now"}, "refresh": "1m", "links": [others],
            "templating": {"list": self.variables}, "panels": lay_out(self.rows),
        })
    }
}

fn lay_out(rows: Vec<Row>) -> Vec<Value> {
    let (mut placed, mut y) = (Vec::new(), 0);
    let mut place = |mut json: Value, x: usize, y: usize, w: usize, h: usize| {
        json["id"] = (placed.len() + 1).into();
        json["gridPos"] = json!({"x": x, "y": y, "w": w, "h": h});
        placed.push(json);
    };
    for Row(heading, panels) in rows {
        if !heading.is_empty() {
            place(
                json!({"type": "row", "title": heading, "collapsed": false, "panels": []}),
                0,
                y,
                COLUMNS,
                1,
            );
            y += 1;
        }
        let (width, height) = (COLUMNS / panels.len(), panels[0].height);
        for (
            index,
            Panel {
                mut json, queries, ..
            },
        ) in panels.into_iter().enumerate()
        {
            json["targets"] = queries.into();
            place(json, index * width, y, width, height);
        }
        y += height;
    }
    placed
}
