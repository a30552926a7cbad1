// Draws the dashboard named in the page's address, over the time range that the address gives.
import "uplot/dist/uPlot.min.css";
import {
  FieldConfigOptionsRegistry,
  ThemeContext,
  applyFieldOverrides,
  createDataFrame,
  createTheme,
  dateTime,
  getDisplayValueAlignmentFactors,
} from "@grafana/data";
import { BarGauge, BigValue, GlobalStyles, PanelChrome, TimeSeries } from "@grafana/ui";
import React from "react";
import { createRoot } from "react-dom/client";

const [COLUMN, ROW, GAP] = [70, 38, 8];
const theme = createTheme();
const given = Object.fromEntries(new URLSearchParams(location.search));
const [start, end] = [given.end - given.range, Number(given.end)];

async function load(panel, variables) {
  const data = [];
  for (const { expr, instant, legendFormat } of panel.targets ?? []) {
    const query = expr.replace(/\$\{?(\w+)\}?/g, (_, name) => variables[name]);
    const body = new URLSearchParams({ query, start, end, time: end, step: given.step });
    const answer = await fetch(`/api/v1/${instant ? "query" : "query_range"}`, { method: "POST", body });
    for (const { metric, value, values = [value] } of (await answer.json()).data.result) {
      const { displayName, ...config } = structuredClone(panel.fieldConfig.defaults);
      const name = (displayName ?? legendFormat).replace(/(?:{{|\${__field\.labels\.)(\w+)}+/g, (_, label) => metric[label] ?? "");
      const times = { name: "Time", type: "time", values: values.map(([time]) => time * 1000) };
      const numbers = { name, type: "number", values: values.map(([, number]) => Number(number)), config };
      data.push(createDataFrame({ fields: [times, numbers] }));
    }
  }
  const fieldConfigRegistry = new FieldConfigOptionsRegistry();
  const fieldConfig = { defaults: {}, overrides: [] };
  return applyFieldOverrides({ data, theme, fieldConfig, fieldConfigRegistry, replaceVariables: (text) => text });
}

function Chart({ panel: { type, options, fieldConfig }, frames, width, height }) {
  if (frames.length === 0) return <center style={{ opacity: 0.7 }}>{fieldConfig.defaults.noValue ?? "No data"}</center>;
  if (type === "timeseries") {
    const timeRange = { from: dateTime(start * 1000), to: dateTime(end * 1000), raw: {} };
    return <TimeSeries {...{ width, height, frames, timeRange }} timeZone="utc" structureRev={1} legend={options.legend} />;
  }
  const fields = frames.map((frame) => frame.fields[1]);
  // As in Grafana, a lone bar has a name only if its panel sets one.
  const isNamed = type === "stat" || fields.length > 1 || fieldConfig.defaults.displayName;
  const values = fields.map((field) => ({ ...field.display(field.values.at(-1)), title: isNamed ? field.name : undefined }));
  const alignmentFactors = getDisplayValueAlignmentFactors(values.map((display) => ({ display })));
  const shared = { ...options, theme, alignmentFactors };
  if (type === "stat") {
    const size = { width: width / values.length, height, disableWideLayout: !options.wideLayout };
    const numbers = values.map((value) => <BigValue key={value.title} {...shared} {...size} value={value} />);
    return <div style={{ display: "flex" }}>{numbers}</div>;
  }
  const field = { ...fields[0].config, max: Math.max(...values.map((value) => value.numeric)) };
  const bar = { width, field, height: Math.min(options.maxVizHeight, height / values.length - 2) };
  return values.map((value, index) => (
    <div key={index} style={{ marginBottom: 2 }}>
      <BarGauge {...shared} {...bar} value={value} display={fields[index].display} valueDisplayMode={options.valueMode} />
    </div>
  ));
}

function Panel({ panel, frames }) {
  const { x, y, w, h } = panel.gridPos;
  const size = { width: w * COLUMN - GAP, height: h * ROW - GAP };
  return (
    <div style={{ position: "absolute", left: x * COLUMN + GAP / 2, top: y * ROW + GAP / 2 }}>
      {panel.type === "row" ? (
        <h5 style={{ margin: 6 }}>{panel.title}</h5>
      ) : (
        <PanelChrome title={panel.title} {...size}>
          {(width, height) => <Chart {...{ panel, frames, width, height }} />}
        </PanelChrome>
      )}
    </div>
  );
}

async function main() {
  const { panels } = await (await fetch(`${given.dashboard}.json`)).json();
  const variables = await (await fetch(`${given.dashboard}.variables.json`)).json();
  const frames = await Promise.all(panels.map((panel) => load(panel, variables)));
  const { y, h } = panels.at(-1).gridPos;
  createRoot(document.getElementById("root")).render(
    <ThemeContext.Provider value={theme}>
      <GlobalStyles />
      <main style={{ position: "relative", height: (y + h) * ROW, background: theme.colors.background.canvas }}>
        {panels.map((panel, index) => (
          <Panel key={panel.id} panel={panel} frames={frames[index]} />
        ))}
      </main>
    </ThemeContext.Provider>,
  );
}

main();
