// node schema.cjs DASHBOARD...: checks dashboards against Grafana's published types. An unknown key is an error.
const fs = require("fs");
const path = require("path");
const Ajv = require("ajv");
const { createGenerator } = require("ts-json-schema-generator");

const types = path.join(process.env.NODE_PATH, "@grafana/schema/dist/types");
const panels = ["timeseries", "stat", "bargauge"];
const options = (panel) => `import { Options as ${panel} } from "${types}/raw/composable/${panel}/panelcfg/x/types.gen";`;
// Grafana fills in the panel options that are left out.
fs.writeFileSync(
  "roots.ts",
  `import { Dashboard } from "${types}/raw/dashboard/x/types.gen";
   import { GraphFieldConfig } from "@grafana/schema";
   ${panels.map(options).join("\n")}
   export type Root = {
     dashboard?: Dashboard;
     custom?: GraphFieldConfig;
     ${panels.map((panel) => `${panel}?: Partial<${panel}>;`).join("\n")}
   };`,
);
const schema = createGenerator({ path: "roots.ts", skipTypeCheck: true }).createSchema("Root");
const validate = new Ajv({ strict: false, allErrors: true }).compile(schema);

function check(where, value) {
  if (validate(value)) return;
  for (const error of validate.errors) console.error(where, error.instancePath, error.message, error.params);
  process.exitCode = 1;
}

for (const file of process.argv.slice(2)) {
  const dashboard = JSON.parse(fs.readFileSync(file));
  check(file, { dashboard });
  for (const panel of dashboard.panels.filter((panel) => panel.type !== "row")) {
    check(`${file}: ${panel.title}`, { [panel.type]: panel.options, custom: panel.fieldConfig.defaults.custom });
  }
}
if (validate({ stat: { textMode: "no such mode" } })) throw new Error("the schema accepts anything");
