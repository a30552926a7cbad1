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

    /// The step is left to the data source, which knows how far apart the scrapes are.
    pub fn query(mut self, legend: &str, expression: &str) -> Self {
        let is_graph = self.json["type"] == "timeseries";
        self.queries.push(json!({
            "refId": char::from(b'A' + self.queries.len() as u8), "expr": expression, "legendFormat": legend,
            "range": is_graph, "instant": !is_graph,
        }));
        if self.json["type"] != "bargauge" {
            return self;
        }
        // Grafana drops the name of a lone bar, unless the panel itself sets one.
        let name = legend.replace("{{", "${__field.labels.").replace("}}", "}");
        self.with("displayName", name.into())
    }

    /// What the panel says when there is no data.
    pub fn when_empty(mut self, text: &str) -> Self {
        if self.json["type"] != "timeseries" {
            return self.with("noValue", text.into());
        }
        // A graph's tooltip would show the sentence for each line that has a gap.
        let description = self.json["description"].as_str().unwrap_or_default();
        self.json["description"] = format!("{description}\n\nIf it is empty: {text}").into();
        self
    }

    /// Puts each bar's name above it, where a long one has room.
    pub fn long_names(mut self) -> Self {
        self.json["options"]["namePlacement"] = "top".into();
        self.json["options"]["minVizHeight"] = 36.into();
        self.json["options"]["maxVizHeight"] = 44.into();
        self
    }

    /// Piles a graph's lines on one another, as the parts of a whole.
    pub fn stacked(self) -> Self {
        let stacking = json!({"mode": "normal", "group": "A"});
        self.with(
            "custom",
            json!({"lineWidth": 1, "fillOpacity": 60, "showPoints": "never", "stacking": stacking}),
        )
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

/// A variable that takes its values from Prometheus whenever the time range moves.
pub struct Variable(Value);

impl Variable {
    fn new(name: &str, query: &str) -> Self {
        Self(json!({
            "type": "query", "name": name, "datasource": data_source(), "refresh": 2, "sort": 1, "query": query,
            "multi": true, "includeAll": true, "current": {"text": "All", "value": "$__all"},
        }))
    }

    /// Offers the values of `label` in `series`, and is named after it. All means all those on offer.
    pub fn filter(title: &str, series: &str, label: &str) -> Self {
        let mut filter = Self::new(label, &format!("label_values({series}, {label})"));
        filter.0["label"] = title.into();
        filter
    }

    /// Holds the targets that a query returns, out of sight.
    pub fn hidden_targets(name: &str, query: &str) -> Self {
        let mut variable = Self::new(name, &format!("query_result({query})"));
        variable.0["hide"] = 2.into();
        // A process chooses its own name, and one with a quote or a line break must not reach a query's text.
        variable.0["regex"] = r#"/^\{target="([^"\n]+)"\}/"#.into();
        variable
    }

    /// Makes All match the series that lack the label too.
    pub fn optional(mut self) -> Self {
        self.0["allValue"] = ".*".into();
        self
    }

    /// Starts at the first value, and offers no All.
    pub fn without_all(mut self) -> Self {
        self.0["includeAll"] = false.into();
        self.0["current"] = json!({"text": "", "value": ""});
        self
    }

    /// Takes exactly one value.
    pub fn single(mut self) -> Self {
        self.0["multi"] = false.into();
        self.without_all()
    }
}

/// A choice among fixed values, of which the first is the default.
pub fn choice(title: &str, name: &str, values: &[&str], description: &str) -> Variable {
    Variable(json!({
        "type": "custom", "name": name, "label": title, "description": description, "query": values.join(","),
        "current": {"text": values[0], "value": values[0]},
    }))
}

/// Panels side by side, under a heading unless that is empty.
pub struct Row(pub &'static str, pub Vec<Panel>);

pub struct Dashboard {
    /// Names the file and, after `cpucache-`, the uid.
    pub name: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    pub variables: Vec<Variable>,
    pub rows: Vec<Row>,
}

impl Dashboard {
    pub fn into_json(self) -> Value {
        let source = json!({"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"});
        let variables = self.variables.into_iter().map(|variable| variable.0);
        let variables: Vec<_> = [source].into_iter().chain(variables).collect();
        // The links carry no variables: hidden ones would arrive fixed, and an All may not be on offer there.
        let others = json!({
            "type": "dashboards", "title": "cpucache", "tags": ["cpucache"], "includeVars": false, "keepTime": true,
            "asDropdown": false, "targetBlank": false, "icon": "dashboard", "tooltip": "",
        });
        json!({
            "uid": format!("cpucache-{}", self.name), "title": format!("cpucache / {}", self.title),
            "description": self.description, "tags": ["cpucache"], "schemaVersion": 39, "editable": true,
            "graphTooltip": 1, "time": {"from": "now-1h", "to": "now"}, "refresh": "1m", "links": [others],
            "templating": {"list": variables}, "panels": lay_out(self.rows),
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
